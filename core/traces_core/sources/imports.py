"""Builds dispatches from imported export lines. `ingest.importer` stores the lines.

Each installation's lines form one tracked file, whose `path` is that installation's host name.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Any

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from traces_core.config.settings import Settings
from traces_core.formats.dispatch_identity import (
    DisjointSets,
    group_duplicates,
    is_call,
)
from traces_core.formats.export_lines import (
    IMPORT_SOURCE,
    AnyDataLine,
    DispatchLine,
    OfferLine,
    RecordLine,
    UsageLine,
)
from traces_core.formats.export_versions import (
    remove_superseded_lines,
    select_best_line,
    select_newest_line,
    select_versions,
)
from traces_core.formats.recorder_tables import build_table_rows
from traces_core.model.call_ids import get_tool_id
from traces_core.model.dispatch import State
from traces_core.model.dispatch_record import DispatchDetails, DispatchRecord, ImportOrigin
from traces_core.model.session_data import AvailableAgents, TableRow
from traces_core.model.usage import UsageKey, UsageRow, compute_slot
from traces_core.sources.base import BuildContext, BuildResult, FileRecords, Root, Source
from traces_core.sources.import_result import ImportResult


class ImportSource(Source):
    name = IMPORT_SOURCE
    retention = "keep"

    def get_roots(self, settings: Settings) -> list[Root]:
        return []

    def get_record_type(self) -> Any:
        return AnyDataLine

    def build_dispatches(
        self, parts: Sequence[FileRecords[AnyDataLine]], context: BuildContext
    ) -> BuildResult:
        hosts: dict[str, str] = {}
        dispatch_lines: list[DispatchLine] = []
        offers: dict[tuple[str, str], list[OfferLine]] = defaultdict(list)
        entries: dict[str, list[RecordLine]] = defaultdict(list)
        result = ImportResult()
        for part in parts:
            for line in part.records:
                hosts[line.install] = part.file.path
                if isinstance(line, DispatchLine):
                    dispatch_lines.append(line)
                elif isinstance(line, OfferLine):
                    offers[line.session, line.kind].append(line)
                elif isinstance(line, UsageLine):
                    result.usage.append(_build_usage_row(line, part.file.path))
                else:
                    entries[part.group_key].append(line)
        result.own_install = next((install for install, host in hosts.items() if not host), "")
        result.lines = group_duplicates(dispatch_lines)
        result.dispatches = [_combine_lines(lines, hosts) for lines in result.lines]
        result.available_agents = [_build_listing(select_newest_line(o)) for o in offers.values()]
        result.table_rows = [row for lines in entries.values() for row in _iter_table_rows(lines)]
        return result


def _build_usage_row(line: UsageLine, host: str) -> UsageRow:
    names = (line.dispatch, line.agent, line.skill, line.model, line.project, line.rebuild_cause)
    key = UsageKey(IMPORT_SOURCE, line.session, compute_slot(line.ts), *names, host, "", True)
    return UsageRow(line.session, key, line.requests)


def _build_listing(line: OfferLine) -> AvailableAgents:
    names = "\n".join(line.offered)
    return AvailableAgents(line.session, line.ts, line.last, line.kind, line.project, names)


def _iter_table_rows(lines: list[RecordLine]) -> Iterator[TableRow]:
    """Build the rows of one recorded id. Installations that share an entry share its history."""
    versions: dict[Hashable, list[RecordLine]] = defaultdict(list)
    occurrences: Counter[Hashable] = Counter()  # one export can have several equal entries
    for line in sorted(remove_superseded_lines(lines), key=attrgetter("ts", "line", "record_key")):
        key = (line.record_type, line.ts, line.fields.get("route"))
        occurrences[key, line.install, line.exported_at] += 1
        versions[key, occurrences[key, line.install, line.exported_at]].append(line)
    entries = list(versions.values())
    histories = DisjointSets(len(entries))
    histories.merge_by_keys((i, line.install) for i, each in enumerate(entries) for line in each)
    for indexes in histories.list_sets():
        yield from build_table_rows([select_newest_line(entries[i]).entry for i in indexes])


def _combine_lines(lines: list[DispatchLine], hosts: Mapping[str, str]) -> DispatchRecord:
    """Build a dispatch from the best of its `lines`, and take what that lacks from the others."""
    if len(lines) == 1:
        line = lines[0]
        return _build_dispatch(line, line if line.details else None, hosts[line.install])
    versions = select_versions(lines)
    line = versions.best
    dispatch = _build_dispatch(line, versions.best_with_text, hosts[line.install])
    if not is_call(line) and (calls := list(filter(is_call, lines))):
        dispatch.id = select_best_line(calls).id
    if (text_line := versions.best_with_text) and is_call(text_line):
        dispatch.session = dispatch.group_key = text_line.group_key  # which its `details` show
    all_ids = {id_ for each in lines for id_ in each.identifiers}
    earlier_ids = (id_ for id_ in all_ids if get_tool_id(id_) != get_tool_id(dispatch.id))
    dispatch.details.earlier_ids = tuple(sorted(earlier_ids))
    priced = versions.best_with_cost.execution if versions.best_with_cost else None
    if priced and line.execution is None:
        dispatch.details.execution = priced
    elif priced and line.execution and line.execution.cost_usd is None:
        usage = {"cost_usd": priced.cost_usd, "tokens": priced.tokens or line.execution.tokens}
        dispatch.details.execution = replace(line.execution, **usage)
    return dispatch


def _build_dispatch(
    line: DispatchLine, text_line: DispatchLine | None, host: str
) -> DispatchRecord:
    """Take the state from `line`, and the text from `text_line`."""
    dispatch = DispatchRecord(
        id=line.id,
        ts=line.ts,
        session=line.group_key if line.kind == "run" else line.session or "",
        kind=line.kind,
        agent=line.agent.lower(),
        skill=line.skill,
        sources=IMPORT_SOURCE,
        state=str(State.PENDING if line.cause == "expired" else line.state or ""),
        result=str(line.result),
        result_basis=line.result_basis or "",
        last_active_at=line.alive_at or 0,
        outcome=line.outcome,
        outcome_basis=line.outcome_basis or "",
        is_imported=True,
        host=host,
        model=line.model or "",
        complexity=line.complexity or "",
        router=line.router or "",
        health_state=str(line.health_state or ""),
        flags=" ".join(line.marks + line.concerns),
        group_key=line.group_key,
        details=_build_details(line, text_line, host),
    )
    if line.lapses_to:
        dispatch.fallback_result = str(line.lapses_to.result)
        dispatch.result_basis = line.lapses_to.basis
    if line.execution and "model-mismatch" in line.concerns:
        dispatch.unexpected_model = line.execution.model or ""
    if text_line:
        dispatch.task, dispatch.project = text_line.task or "", text_line.project or ""
    return dispatch


def _build_details(
    line: DispatchLine, text_line: DispatchLine | None, host: str
) -> DispatchDetails:
    shown_line = text_line or line
    details = DispatchDetails(
        earlier_ids=line.earlier_ids and tuple(dict.fromkeys(line.earlier_ids)),
        tags=shown_line.mentions and tuple(dict.fromkeys(shown_line.mentions)),
        ambiguity=line.ambiguous,
        agent_version=line.agent_version or "",
        agent_name="" if shown_line.agent == line.agent.lower() else shown_line.agent,
        candidates=shown_line.candidates,
        execution=line.execution,
        concerns=line.concerns,
        overruled=line.overruled,
        origin=ImportOrigin(line.install, host, line.exported_at, line.sources, bool(text_line)),
    )
    if text_line is not line and (line.complexity or line.router or line.mentions):
        details.router_fields = _build_router_fields(line)
    if line.kind == "run":
        details.run = Raw(msgspec.json.encode(shown_line.build_run()))
    elif text_line:
        details.backup = text_line.details
    return details


def _build_router_fields(line: DispatchLine) -> dict[str, Any]:
    """Return the router's fields that a line without text has."""

    def list_tags(role: str) -> list[str]:
        return [tag.name for tag in line.mentions if tag.role == role]

    fields = {"complexity": line.complexity, "router": line.router}
    if not line.mentions:
        return {name: value for name, value in fields.items() if value}
    tag_fields = {
        "stack": list_tags("stack"),
        "alternates": list_tags("alternate"),
        "pipeline": "".join(list_tags("pipeline")),
    }
    return {name: value for name, value in {**fields, **tag_fields}.items() if value}
