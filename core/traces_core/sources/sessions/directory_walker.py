"""Directory listing for the sources that search a tree for session files."""

import os


class DirectoryWalker:
    """Lists directories, and collects the errors of those that cannot be read."""

    def __init__(self) -> None:
        self.errors: dict[str, OSError] = {}  # by directory

    def list_names(self, directory: str) -> list[str]:
        """Return the names in `directory`, or none if it is missing or unreadable."""
        try:
            return os.listdir(directory)
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            self.errors[directory] = error
            return []
