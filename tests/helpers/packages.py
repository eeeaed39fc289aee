"""Copies the product's packages."""

import shutil


def copy_package(package, directory):
    """Copy the imported `package` into `directory`."""
    # Another test's process can be writing NAME.pyc.NUMBER, which it then renames.
    ignore = shutil.ignore_patterns("*.pyc.*")
    shutil.copytree(package.__path__[0], f"{directory}/{package.__name__}", ignore=ignore)
