"""Translates the flags of `forget` into tombstones, and into the recorder's records to erase."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from traces_core.formats.export_lines import IMPORT_SOURCE
from traces_core.ingest.stored_records import decode_records
from traces_core.ledger import records
from traces_core.ledger.agent_queries import iter_available_agents
from traces_core.ledger.export import iter_imported_entries, iter_recorder_entries
from traces_core.ledger.filters import DispatchFilter
from traces_core.ledger.snapshot import Snapshot
from traces_core.ledger.usage_queries import iter_usage_rows, sum_usage
from traces_core.model.call_ids import compute_call_key
from traces_core.model.dispatch_record import DispatchRecord
from traces_core.model.record import Record
from traces_core.model.usage import MAIN_AGENT
from traces_core.sources.registry import load_source


class ForgetSelection:
    """Selects whole groups, each up to a time."""

    def __init__(
        self, snapshot: Snapshot, dispatch_filter: DispatchFilter, session_prefix: str | None
    ) -> None:
        """`session_prefix` is the value of `--session`, which may match no known session."""
        self._snapshot, self._filter = snapshot, dispatch_filter
        self._session_prefix = session_prefix
        until = dispatch_filter.until
        self._before = None if until is None else math.nextafter(until, -math.inf)
        self._cutoff = self._before or snapshot.now
        self._hosts = snapshot.viewpoint.find_hosts(dispatch_filter.host)
        import_files = snapshot.list_files(IMPORT_SOURCE)
        self._import_files = [file for file in import_files if file.path in self._hosts]
        self._recorded_ids: set[str] = set()
        self._import_verdicts: set[tuple[str, str]] = set()  # each a dispatch id and an install id
        self._select_recorded_ids()
        listings = iter_available_agents(snapshot, dispatch_filter)
        self.usage_sessions = self._list_usage_sessions(dispatch_filter)
        self.has_match = (
            snapshot.has_dispatch(dispatch_filter) or any(listings) or bool(self.usage_sessions)
        )

        self.global_cutoff = 0.0  # for all groups
        self.group_cutoffs: dict[str, float] = {}  # by owner and group key
        self.call_cutoffs: dict[str, float] = {}  # by call key; see `Tombstones.calls`
        if dispatch_filter == DispatchFilter(kind="any", until=until):
            self.global_cutoff = self._cutoff
            return
        for key, cutoff in (*self._iter_local_groups(), *self._iter_imported_groups()):
            self._add_cutoff(key, cutoff)
        self._select_copies()

    def select_recorded_line(self, fields: dict[str, Any]) -> bool:
        """Return whether to erase a line of the recorder. Call this in the order of writing."""
        is_selected = self._is_selected_line(fields)
        self.has_match |= is_selected
        return is_selected

    def _is_selected_line(self, fields: dict[str, Any]) -> bool:
        if "install" in fields and (fields["id"], fields["install"]) in self._import_verdicts:
            return True
        if not self._filter.host and self._matches_flags(fields):
            if "id" in fields:
                self._recorded_ids.add(fields["id"])
            return True
        return fields.get("id") in self._recorded_ids and "install" not in fields

    def _select_recorded_ids(self) -> None:
        """A verdict on an import is erased with it; a local dispatch with the same id is not."""
        snapshot, recorded_filter = self._snapshot, replace(self._filter, source="recorder")
        self._recorded_ids.update(snapshot.iter_ids(replace(recorded_filter, is_local=True)))
        for dispatch_id in snapshot.iter_ids(recorded_filter) if self._import_files else ():
            self._import_verdicts.update((dispatch_id, file.owner) for file in self._import_files)
            if (dispatch := snapshot.find_by_id(dispatch_id, whole=True)) and dispatch.is_imported:
                self._recorded_ids.add(dispatch_id)

    def _matches_flags(self, fields: dict[str, Any]) -> bool:
        """Test a recorder's record, which need not belong to a dispatch, against the flags."""
        sessions = self._filter.sessions or (self._session_prefix,)
        if self._session_prefix is not None and fields.get("session") not in sessions:
            return False
        directory, project = f"{fields.get('project')}/", f"{self._filter.project}/"
        is_in_project = directory.startswith(project) or directory.endswith(f"/{project}")
        return bool(fields["ts"] <= self._cutoff and (is_in_project or not self._filter.project))

    def _get_cutoff(self, last_ts: float) -> float:
        """Without `--before`, include a dispatch that a wrong clock has put in the future."""
        return self._before or max(self._cutoff, last_ts)

    def _find_groups(self, dispatch_filter: DispatchFilter) -> dict[str, float]:
        """Return the time of the last match in each group that `dispatch_filter` selects."""
        sessions = dispatch_filter.sessions
        if sessions is None:
            listing_filter = replace(dispatch_filter, host=None, source=None)
            listings = iter_available_agents(self._snapshot, listing_filter)
            sessions = tuple(listing.session for listing in listings)
            sessions += tuple(self._list_usage_sessions(dispatch_filter))
        return dict.fromkeys(sessions, 0.0) | self._snapshot.find_last_times(dispatch_filter)

    def _list_usage_sessions(self, dispatch_filter: DispatchFilter) -> list[str]:
        """Return the sessions whose main thread matches. They need not have a dispatch."""
        totals = sum_usage(self._snapshot, replace(dispatch_filter, agent=MAIN_AGENT), "session")
        return [total.group[0] for total in totals]

    def _iter_local_groups(self) -> Iterator[tuple[str, float]]:
        if self._filter.host:
            return
        local_filter = replace(self._filter, is_local=True)
        sessions = dict.fromkeys(filter(None, self._snapshot.iter_sessions(local_filter)), 0.0)
        for group_key, last_ts in (sessions | self._find_groups(local_filter)).items():
            yield group_key, self._get_cutoff(last_ts)
        # These tombstones keep a backup from restoring the lines that are erased in place.
        for entry in iter_recorder_entries(self._snapshot):
            is_local = "id" in entry.fields and "install" not in entry.fields
            if is_local and self.select_recorded_line(entry.fields | {"ts": entry.ts}):
                yield entry.group_key, self._get_cutoff(entry.ts)

    def _select_copies(self) -> None:
        """Select the copies that forks and imports have of the matches, now or in the future."""
        dispatches_by_group: dict[str, list[DispatchRecord]] = defaultdict(list)
        dispatches_by_group.update((session, []) for session in self.usage_sessions)
        for dispatch in map(self._snapshot.get_record, self._snapshot.list_row_ids(self._filter)):
            # A whole machine's log can have millions, and its own tombstones cover those.
            if self._filter.host is None or dispatch.details.execution:
                dispatches_by_group[dispatch.group_key].append(dispatch)
        for group_key, dispatches in dispatches_by_group.items():
            self._select_group_copies(group_key, dispatches)

    def _select_group_copies(self, group_key: str, dispatches: list[DispatchRecord]) -> None:
        """Select each group that has a call of `dispatches`, up to the end of what it copied."""
        parts = self._load_linked_records(group_key)
        erased = [
            record
            for (owner, key), part in parts.items()
            for record in part
            if key == group_key and record.ts <= self.group_cutoffs.get(owner + key, -math.inf)
        ]
        if not erased:
            return
        call_keys = {compute_call_key(id_, each.ts) for each in dispatches for id_ in each.all_ids}
        # A call that is merged with a router's decision has that decision's time.
        record_keys = {key for dispatch in dispatches for key in dispatch.details.record_keys}
        call_keys |= record_keys & {record.call_key for record in erased}
        # A later fork of a session without calls is recognized by the session's first request.
        own_usage = replace(self._filter, sessions=(group_key,), agent=MAIN_AGENT)
        own_rows = iter_usage_rows(self._snapshot, own_usage)
        request_keys = [request.id for row in own_rows for request in row.requests]
        call_keys.update(request_keys[:1])
        self.call_cutoffs.update(dict.fromkeys(call_keys, max(record.ts for record in erased)))
        call_keys.update(request_keys)
        erased_keys = {record.record_key for record in erased}
        for (owner, key), part in parts.items():
            if any(record.call_key in call_keys for record in part):
                copies = (r for r in part if r.call_key in call_keys or r.record_key in erased_keys)
                self._add_cutoff(owner + key, max(copy.ts for copy in copies))

    def _load_linked_records(self, group_key: str) -> dict[tuple[str, str], list[Record]]:
        """Return the records of a group and of those linked to it, by owner and group key."""
        connection = self._snapshot.connection
        parts: dict[tuple[str, str], list[Record]] = defaultdict(list)
        group_id = records.find_group_id(connection, group_key) or 0
        (group_ids,) = records.find_components(connection, [group_id])
        group_keys = records.read_group_keys(connection, group_ids)
        for group_id, file_id, body in records.iter_group_records(connection, group_ids):
            file = self._snapshot.files.by_id[file_id]
            parts[file.owner, group_keys[group_id]] += decode_records(
                load_source(file.source), [body]
            )
        return parts

    def _add_cutoff(self, key: str, cutoff: float) -> None:
        self.group_cutoffs[key] = max(cutoff, self.group_cutoffs.get(key, cutoff))

    def _iter_imported_groups(self) -> Iterator[tuple[str, float]]:
        if not self._import_files:
            return
        import_filter = replace(self._filter, source=IMPORT_SOURCE)
        last_times = self._find_groups(import_filter)
        is_whole_host = not import_filter.project and import_filter.sessions is None
        if not is_whole_host and (lines := list(iter_imported_entries(self._snapshot))):
            erased_ids = {*self._snapshot.iter_ids(import_filter), *self._recorded_ids}
            for line in lines:
                is_match = self._matches_flags(line.fields | {"ts": line.ts})
                if is_match or line.fields.get("id") in erased_ids:
                    last_times.setdefault(line.group_key, line.ts)
        for file in self._import_files:
            for group_key in records.list_file_groups(self._snapshot.connection, file.id):
                if is_whole_host or group_key in last_times:
                    self.has_match |= self._before is None  # also if another host has it too
                    yield file.owner + group_key, self._get_cutoff(last_times.get(group_key, 0))
