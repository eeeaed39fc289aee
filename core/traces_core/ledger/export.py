"""Converts the ledger's contents to the lines of an export. Spans are built from these too."""

import math
import os
import time
from collections.abc import Iterator
from typing import Any, get_args

import msgspec
from msgspec import Raw

from traces_core.config.install_id import ensure_install_id
from traces_core.formats.export_details import extract_details
from traces_core.formats.export_lines import (
    IMPORT_SOURCE,
    AnyDataLine,
    DispatchLine,
    OfferLine,
    RecordLine,
    UsageLine,
)
from traces_core.formats.recorder_entries import (
    DISPATCH_GROUP_PREFIX,
    OTHER_GROUP_PREFIX,
    RecorderEntry,
)
from traces_core.ledger.agent_queries import iter_available_agents
from traces_core.ledger.filters import DispatchFilter
from traces_core.ledger.id_queries import HAS_PREFIX
from traces_core.ledger.snapshot import Snapshot
from traces_core.ledger.usage_queries import iter_usage_rows
from traces_core.model.dispatch import Candidate, Dispatch, HealthState
from traces_core.model.dispatch_record import Concern, DispatchRecord
from traces_core.model.result import Result, ResultEvidence
from traces_core.protocol.messages import encode_json

TEXT_TAG_ROLE = "dispatch reason"  # the one role whose tags are free text
CONCERNS = get_args(Concern)

Origin = tuple[str, str, float]  # the fields `install`, `host` and `exported_at` of a line


class Exporter:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, settings = snapshot, snapshot.settings
        self._host, self._exported_at = settings.host[:255], time.time()
        self._own_origin = (
            ensure_install_id(settings.data_directory),
            self._host,
            self._exported_at,
        )

    def build_line(
        self, record: DispatchRecord, dispatch: Dispatch, with_text: bool = False
    ) -> DispatchLine:
        """`dispatch` is the current form of `record`."""
        details, agent_name = record.details, dispatch.agent or ""
        line = DispatchLine(
            dispatch.ts,
            *self._get_origin(record),
            id=record.id,
            earlier_ids=tuple(sorted(details.earlier_ids)),
            kind=record.kind,
            agent=agent_name if agent_name.lower() == record.agent else record.agent,
            skill=record.skill,
            session=dispatch.session,
            sources=tuple(dispatch.sources),
            result=dispatch.result,
            result_basis=dispatch.result_basis,
            lapses_to=None,
            state=dispatch.state,
            cause=dispatch.cause,
            alive_at=record.last_active_at or None,
            outcome=_cast_literal(record.outcome),
            outcome_basis=_cast_literal(record.outcome_basis or None),
            model=record.model or None,
            complexity=record.complexity or None,
            router=record.router or None,
            health_state=HealthState(record.health_state) if record.health_state else None,
            marks=tuple(flag for flag in record.flags.split() if flag not in CONCERNS),
            mentions=tuple(tag for tag in details.tags if with_text or tag.role != TEXT_TAG_ROLE),
            candidates=tuple(
                each if with_text else Candidate(each.id, each.status, each.rank)
                for each in dispatch.candidates
            ),
            execution=dispatch.execution,
            concerns=_cast_literal(tuple(dispatch.concerns)),
            overruled=dispatch.overruled,
            ambiguous=dispatch.ambiguous,
            agent_version=dispatch.agent_version,
        )
        if dispatch.result is Result.RUNNING:
            line.lapses_to = ResultEvidence(Result(record.fallback_result), record.result_basis)
        if record.is_imported and details.origin:
            line.sources = details.origin.sources
            # An import without text has none to give, and must not replace text elsewhere.
            with_text = with_text and details.origin.has_text
        if with_text:
            line.task, line.project = dispatch.task, dispatch.project
            line.details = details.run or Raw(encode_json(extract_details(dispatch)))
        return line

    def iter_usage_lines(
        self, dispatch_filter: DispatchFilter, with_text: bool
    ) -> Iterator[UsageLine]:
        """A dispatch that has only a total has no such line, because its own line has that."""
        for row in iter_usage_rows(self._snapshot, dispatch_filter):
            key = row.key
            if not row.requests[0].is_dispatch_total:
                yield UsageLine(
                    row.requests[0].ts,
                    *self._get_host_origin(key.host),
                    session=key.session,
                    dispatch=key.dispatch_id,
                    agent=key.agent,
                    skill=key.skill,
                    model=key.model,
                    rebuild_cause=_cast_literal(key.rebuild_cause),
                    requests=row.requests,
                    project=key.project if with_text else "",
                )

    def iter_backup_lines(self, period: DispatchFilter) -> Iterator[OfferLine | RecordLine]:
        """Yield what a backup holds besides dispatches."""
        for each in iter_available_agents(self._snapshot, period):
            yield OfferLine(
                each.first_ts,
                *self._own_origin,
                last=each.last_ts,
                session=each.session,
                kind=_cast_literal(each.kind),
                project=each.project,
                offered=each.names.splitlines(),
            )
        since, until = period.since or 0, period.until or math.inf
        for entry in iter_recorder_entries(self._snapshot):
            if since <= entry.ts < until:
                location = (entry.file_name, entry.line)
                yield RecordLine(
                    entry.ts, *self._own_origin, entry.entry_type, *location, entry.fields
                )
        for line in iter_imported_entries(self._snapshot):
            if since <= line.ts < until:
                line.host = line.host or self._host
                line.record_file = os.path.basename(line.record_file)
                yield line

    def _get_host_origin(self, host: str) -> Origin:
        """Return the origin of the latest import from `host`, or this installation's for ""."""
        for file in self._snapshot.list_files(IMPORT_SOURCE) if host else ():
            if file.path == host:
                return file.owner, host, float(file.cursor)
        return self._own_origin

    def _get_origin(self, record: DispatchRecord) -> Origin:
        """An import keeps its origin. So does a local dispatch that was moved with its backup."""
        origin = record.details.origin
        if origin is None:
            return self._own_origin
        exported_at = origin.exported_at if record.is_imported else self._exported_at
        return origin.install, origin.host or self._host, exported_at


def iter_recorder_entries(snapshot: Snapshot) -> Iterator[RecorderEntry]:
    decoder = msgspec.json.Decoder(RecorderEntry)
    return (decoder.decode(body) for _, body in _iter_entry_bodies(snapshot, "recorder"))


def iter_imported_entries(snapshot: Snapshot) -> Iterator[RecordLine]:
    """Each line's `host` is its installation's current name, or "" for this installation."""
    decoder = msgspec.json.Decoder(AnyDataLine)
    for host, body in _iter_entry_bodies(snapshot, IMPORT_SOURCE):
        if isinstance(line := decoder.decode(body), RecordLine):
            line.host = host
            yield line


def _iter_entry_bodies(snapshot: Snapshot, source: str) -> Iterator[tuple[str, bytes]]:
    """Yield the file path and the body of each record of `source` in the recorder's groups."""
    sql = (
        "SELECT file_id, body FROM records "
        f"WHERE group_id IN (SELECT id FROM record_groups WHERE key {HAS_PREFIX})"
    )
    for prefix in (DISPATCH_GROUP_PREFIX, OTHER_GROUP_PREFIX):
        for file_id, body in snapshot.execute_sql(sql, prefix=prefix):
            if (file := snapshot.files.by_id[file_id]).source == source:
                yield file.path, body


def _cast_literal(value: object) -> Any:
    """Pass a stored value to a field whose Literal type the sources already guarantee."""
    return value
