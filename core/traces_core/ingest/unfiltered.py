"""A temporary copy of the ledger that also has what the configuration excludes, for `forget`."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from traces_core.config.settings import SessionFilter
from traces_core.ingest.synchronizer import Synchronizer
from traces_core.ledger.locks import ignore_progress
from traces_core.ledger.snapshot import Snapshot


@contextmanager
def open_unfiltered_snapshot(snapshot: Snapshot) -> Iterator[Snapshot]:
    """Yield `snapshot` if nothing is excluded. Otherwise read the excluded files into memory."""
    if snapshot.settings.session_filter == SessionFilter():
        yield snapshot
        return
    settings = snapshot.settings.remove_session_filter()
    synchronizer = Synchronizer(settings.ledger_file, True, "client", ignore_progress)
    with closing(synchronizer.storage.connection):
        snapshot.connection.backup(synchronizer.storage.connection)
        synchronizer.open_storage()
    with closing(connection := synchronizer.storage.connection):
        status = synchronizer.sync_sources(settings, is_idle=False)
        metadata, files = synchronizer.metadata, synchronizer.files
        yield Snapshot(connection, metadata, files, status, settings, snapshot.now, {})
