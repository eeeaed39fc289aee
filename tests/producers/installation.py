"""Installs a producer from npm and the checkout's route-traces, and runs a driver in the sandbox.

Each release has a cached directory in the current virtual environment, with the layout that
`sandbox` expects: `npm/`, `bin/` and, if its driver runs the daemon, `product/`.
"""

import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

PRODUCERS_PACKAGE_DIRECTORY = Path(__file__).parent
CHECKOUT_DIRECTORY = PRODUCERS_PACKAGE_DIRECTORY.parents[1]
CACHE_DIRECTORY = Path(sys.prefix, "producers")
SYSTEM_PYTHON = "/usr/bin/python3"  # the sandbox contains no other interpreter
NPM_ARCHITECTURE = "arm64" if platform.machine() == "aarch64" else "x64"


def list_missing_requirements(*sandbox_programs: str) -> list[str]:
    """Describe each requirement that this machine lacks; `sandbox_programs` must be in /usr/bin."""
    missing = [name for name in ("bwrap", "npm") if not shutil.which(name)]
    missing += [
        f"/usr/bin/{name}" for name in sandbox_programs if not shutil.which(name, path="/usr/bin")
    ]
    python_check = "import ensurepip, sys; sys.exit(sys.version_info < (3, 11))"
    if not is_successful(SYSTEM_PYTHON, "-c", python_check):
        missing.append(f"{SYSTEM_PYTHON} 3.11+ with venv support")
    namespace_check = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "true"]
    if "bwrap" not in missing and not is_successful(*namespace_check):
        missing.append("permission for bwrap to create namespaces")
    return missing


def is_successful(*command: str) -> bool:
    if not shutil.which(command[0]):
        return False
    return subprocess.run(command, capture_output=True).returncode == 0


def build_npm_environment(user_environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that npm needs to reach the user's registry from a temporary HOME."""
    user_config = os.path.join(user_environment.get("HOME", "/"), ".npmrc")
    inherited = {
        name: value
        for name, value in user_environment.items()
        if name.upper().startswith(("NPM_", "NODE_"))
    }
    return {"NPM_CONFIG_USERCONFIG": user_config} | inherited


def resolve_version(package: str, version: str, environment: Mapping[str, str]) -> str:
    """Return `version`, or the release that it refers to if it is a tag such as `latest`."""
    if version[0].isdigit():
        return version
    command = ["npm", "view", f"{package}@{version}", "version"]
    return subprocess.check_output(command, env=environment, text=True).strip()


def install_producer(
    package: str, version: str, executable: str, environment: Mapping[str, str]
) -> Path:
    """Install a release unless it is cached, and return its directory.

    `executable` is relative to node_modules. Its link in `bin/` marks a complete installation.
    """
    directory = CACHE_DIRECTORY / f"{Path(executable).name}-{version}"
    link = directory / "bin" / Path(executable).name
    if not link.exists():
        shutil.rmtree(directory, ignore_errors=True)
        link.parent.mkdir(parents=True)
        command = ["npm", "install", "--ignore-scripts", "--prefix", directory / "npm"]
        subprocess.run([*command, f"{package}@{version}"], env=environment, check=True)
        link.symlink_to(Path("../npm/node_modules", executable))
        if not link.exists():
            raise FileNotFoundError(f"{package}@{version} did not install {executable}")
    return directory


def install_product(directory: Path, environment: Mapping[str, str]) -> None:
    """Install the checkout's current code: pip rebuilds a local directory on every call."""
    python = directory / "product/bin/python"
    if not (directory / "product/bin/pip").exists():
        command = [SYSTEM_PYTHON, "-m", "venv", directory / "product"]
        subprocess.run(command, env=environment, check=True)
    command = [python, "-m", "pip", "install", "--quiet", CHECKOUT_DIRECTORY]
    subprocess.run(command, env=environment, check=True)


def run_in_sandbox(directory: Path, home_directory: Path, module: str, *arguments: str) -> int:
    """Run a module of this package with `home_directory` at /home/user; return its exit status."""
    shutil.copytree(
        PRODUCERS_PACKAGE_DIRECTORY,
        home_directory / "driver/tests/producers",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    sandbox = [PRODUCERS_PACKAGE_DIRECTORY / "sandbox", home_directory]
    product_python = directory.resolve() / "product/bin/python"
    python = product_python if product_python.exists() else SYSTEM_PYTHON
    command = [*sandbox, "env", "--chdir=driver", python, "-m", module, *arguments]
    environment = {"PATH": os.environ["PATH"], "PRODUCERS": str(directory)}
    return subprocess.run(command, env=environment, stdin=subprocess.DEVNULL).returncode
