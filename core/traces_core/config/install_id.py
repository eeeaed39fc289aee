"""The random id that identifies this installation to other machines, whatever its host name."""

import os
import tempfile
from contextlib import suppress

from traces_core.fileio.files import describe_error, read_small_file
from traces_core.model.errors import TracesError
from traces_core.model.json_values import compute_digest


def read_install_id(directory: str) -> str | None:
    """Return the id stored in `directory`, or None if nothing has been exported or sent yet."""
    try:
        data = read_small_file(f"{directory}/install", limit_mib=1) or b""
        return data.decode("utf-8-sig").strip() or None
    except (OSError, ValueError) as error:
        raise TracesError(
            f"{directory}/install cannot be read ({describe_error(error)}), and without it "
            "dispatches could count twice elsewhere. Check its permissions."
        ) from None


def ensure_install_id(directory: str) -> str:
    """Return the id stored in `directory`, creating it if there is none.

    If none can be stored, the result is derived from the host name and `directory`, so that
    repeated exports agree.
    """
    install_id = read_install_id(directory)
    if not install_id:
        try:
            _create_install_id(directory)
        except OSError:
            return compute_digest(os.fsencode(f"{os.uname().nodename} {directory}"))
        install_id = read_install_id(directory)
    if not install_id:
        raise TracesError(f"{directory}/install is empty. Restore it, or delete it.")
    return install_id


def _create_install_id(directory: str) -> None:
    os.makedirs(directory, mode=0o700, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=directory, buffering=1) as temporary_file:
        print(os.urandom(8).hex(), file=temporary_file)
        os.fsync(temporary_file.fileno())
        with suppress(FileExistsError):  # keep the id that a concurrent process created first
            os.link(temporary_file.name, f"{directory}/install")
