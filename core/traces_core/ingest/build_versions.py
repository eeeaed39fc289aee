"""Finds the sources whose dispatches must be built again, although no record has changed."""

from traces_core import __version__
from traces_core.config.settings import Settings
from traces_core.ledger.file_table import FileTable
from traces_core.ledger.schema import LedgerMetadata
from traces_core.model.credentials import MASKING_VERSION
from traces_core.sources.registry import SOURCE_PATHS, load_source


def list_build_versions(files: FileTable) -> dict[str, str]:
    """Return a value for each source with records, which changes when they must be rebuilt."""
    versions = {}
    for name in filter(files.get_scopes, SOURCE_PATHS):
        source = load_source(name)
        versions[name] = f"{__version__} {source.parser_version} {source.get_build_version()}"
    return versions


def list_outdated_sources(
    metadata: LedgerMetadata, files: FileTable, settings: Settings
) -> list[str]:
    """Return the sources whose dispatches were built by other code, prices, masks or filters."""
    is_filter_changed = metadata.session_filter != settings.session_filter.fingerprint
    return [
        name
        for name, version in list_build_versions(files).items()
        if metadata.build_versions.get(name) != version
        or (is_filter_changed and load_source(name).keeps_history)
        or metadata.masking_version != MASKING_VERSION
    ]
