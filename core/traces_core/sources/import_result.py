"""What the source of imports builds. `ingest.merge` matches its lines with local dispatches."""

from traces_core.formats.export_lines import DispatchLine
from traces_core.sources.base import BuildResult


class ImportResult(BuildResult):
    lines: list[list[DispatchLine]] = []  # for each of `dispatches`, all lines about it
    own_install: str = ""  # the id of this installation, if any line is from it
