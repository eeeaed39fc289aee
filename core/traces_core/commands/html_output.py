"""Writes the page that a command's `--html` flag asks for."""

import os
import stat

from traces_core.fileio.files import describe_error, open_private
from traces_core.model.errors import TracesError
from traces_core.query.context import Context

STDOUT_PATH = "/dev/stdout"


def write_html(context: Context, destination: str, html: str, is_private: bool = False) -> str:
    """Write `html` to the file `destination`, or to stdout for "-", and return the path.

    With `is_private`, the file has mode 0600 before anything is written to it.
    """
    is_stdout = destination == "-"
    path = STDOUT_PATH if is_stdout else context.settings.caller.resolve_path(destination)
    if context.rendered_pages is not None:
        context.rendered_pages[:] = [html.encode()]  # a query runs again after a ledger recovery
        return path
    opener = _open_with_private_mode if is_private else None
    try:
        with open(os.dup(1) if is_stdout else path, "w", encoding="utf-8", opener=opener) as file:
            file.write(html)
    except OSError as error:
        raise TracesError(
            f"{path} cannot be written ({describe_error(error)}). Use a different path."
        ) from None
    return path


def _open_with_private_mode(path: str, flags: int) -> int:
    """Open `path`. A regular file is truncated only after its mode has been set to 0600."""
    descriptor = open_private(path, flags & ~os.O_TRUNC)
    try:
        if stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.fchmod(descriptor, 0o600)
            os.ftruncate(descriptor, 0)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor
