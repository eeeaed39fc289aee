"""Masks the credentials in the recorder's files, which are this product's own."""

from contextlib import suppress

RECORDER_SOURCE = "recorder"


def mask_recorder_file(path: str) -> None:
    """Mask the lines that an earlier release wrote. A read-only file is masked only when read."""
    from traces_core.formats.recorder_parser import mask_records

    with suppress(OSError), open(path, "r+b") as file:
        mask_records(file)
