"""Answers the first query from the newest sessions, while a daemon imports the whole history."""

import heapq
import math
import os
from collections.abc import Iterator
from contextlib import closing, suppress

from msgspec.structs import replace

from traces_core.config.settings import Settings
from traces_core.ingest.scanner import list_roots
from traces_core.ingest.synced_ledger import SyncedLedger
from traces_core.ledger import format_1, quarantine
from traces_core.query.base import A, Query
from traces_core.query.context import Context
from traces_core.sources.sessions.recency import SessionFiles
from traces_core.sources.sessions.source import SessionSource

MIN_HISTORY_BYTES = 16 << 20  # a smaller history is imported whole almost as quickly
MAX_ROUTER_BYTES = 4 << 20  # of the other sources, which are always read whole
MAX_PREVIEW_SHARE = 0.25  # of the history; reading more would only delay the import
PREVIEW_NOTE = "Your history is still being imported, so this omits route statistics and alerts."


def preview_answer(query: Query[A], context: Context) -> A | None:
    """Return None unless the ledger is empty, and the newest sessions determine the answer."""
    settings = context.settings
    if not (query.supports_preview and _is_first_import(settings)):
        return None
    total_bytes, sessions = _find_sessions(settings)
    if total_bytes < MIN_HISTORY_BYTES:
        return None
    with closing(SyncedLedger(settings, "preview")) as ledger:
        ledger.scanners.get_scanners(list_roots(settings))
        unread, read_bytes, match_ts = next(sessions, None), 0, math.inf
        while unread and read_bytes < MAX_PREVIEW_SHARE * total_bytes:
            # Without a match yet, each round reads as much as all earlier rounds together.
            batch_end = 2 * read_bytes if match_ts == math.inf else -1
            while unread and (read_bytes <= batch_end or unread.latest_ts >= match_ts):
                for path in unread.paths:
                    ledger.scanners.add_hint(unread.root, path)
                read_bytes += unread.byte_count
                unread = next(sessions, None)
            answer = query.execute_query(replace(context, ledger=ledger))
            match_ts = query.prepare_preview(answer) or math.inf
            if match_ts < math.inf and (unread is None or unread.latest_ts < match_ts):
                context.set_clock(query.now)
                answer.notes.append(PREVIEW_NOTE)
                return answer
    return None


def _is_first_import(settings: Settings) -> bool:
    """Return whether the source files are all the history that there is."""
    directory = settings.data_directory
    return not (
        settings.is_ephemeral
        or os.path.exists(settings.ledger_file)
        or format_1.list_ledger_files(directory)
        or quarantine.list_quarantined_files(directory)
    )


def _find_sessions(settings: Settings) -> tuple[int, Iterator[SessionFiles]]:
    """Return the size of all sessions, or 0 if a preview cannot help, and them, newest first."""
    total_bytes, router_bytes, iterators = 0, 0, []
    for source, root in list_roots(settings):
        with suppress(OSError):  # the query reports it
            if not isinstance(source, SessionSource):
                files = source.list_files(root, None).files
                router_bytes += sum(file.stat.size for file in files if file.stat)
            elif not source.is_disabled(settings.session_filter):
                byte_count, sessions = source.list_newest_sessions(root, settings)
                total_bytes += byte_count
                iterators.append(sessions)
    merged = heapq.merge(*iterators, key=lambda session: -session.latest_ts)
    return total_bytes if router_bytes <= MAX_ROUTER_BYTES else 0, iter(merged)
