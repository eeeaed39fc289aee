"""Renders the template waterfall.html. Its script builds the rows from JSON, as text nodes."""

import base64
import hashlib
from collections.abc import Iterator, Sequence
from datetime import datetime, tzinfo

import msgspec
from markupsafe import Markup
from msgspec import Struct

from traces_core.model.dispatch import Dispatch
from traces_core.model.dispatch_record import DispatchRecord
from traces_core.model.result import Result
from traces_core.render import dispatch_tree, formatting
from traces_core.render.dispatch_tree import Group, Totals, TreeNode
from traces_core.render.dispatches import format_result, format_route
from traces_core.render.html_page import load_template, read_asset
from traces_core.render.terminal import format_clock_time
from traces_core.render.time_axis import Interval, compute_segments
from traces_core.render.waterfall_details import Details, build_section, format_label

RESULTS_BY_RUN_STATUS = {"completed": Result.CLEAN, "error": Result.FAILED} | dict.fromkeys(
    ("interrupted", "denied", "killed"), Result.STOPPED
)


class Bar(Struct, array_like=True):
    start: float
    end: float  # equal to `start` if it is unknown
    result: str


class Row(Struct, kw_only=True):
    level: int  # 1 for a group
    name: str
    task: str = ""
    result: str = ""
    result_label: str = ""
    short_id: str = ""
    model: str = ""
    duration: str = ""
    cost: str = ""  # of its subtree
    failed_count: int  # in its subtree
    bars: list[Bar]
    details: Details


def list_bars(dispatch: Dispatch, record: DispatchRecord, now: float) -> list[Bar]:
    """Return one bar for each run of `dispatch`. A run that is still active ends at `now`."""
    runs = record.details.runs
    bars = []
    for run in runs[:-1]:
        result = RESULTS_BY_RUN_STATUS.get(run.status, Result.UNKNOWN)
        bars.append(Bar(run.started_at, max(run.started_at, run.ended_at or 0), result))
    start, end = (runs[-1].started_at, runs[-1].ended_at) if runs else (dispatch.ts, None)
    if end is None and dispatch.result is Result.RUNNING:
        end = now
    elif end is None and not bars and dispatch.execution:
        end = min(start + (dispatch.execution.duration_ms or 0) / 1000, max(now, start))
    return [*bars, Bar(start, max(start, end or 0), dispatch.result)]


class Waterfall(Struct, kw_only=True):
    """The input of the page. `bars` and `details` are indexed by `TreeNode.index`."""

    session: str | None
    totals: Totals
    notes: Sequence[str]
    groups: Sequence[Group]
    bars: Sequence[list[Bar]]
    details: Sequence[Details]
    zone: tzinfo | None

    def render_page(self) -> str:
        rows = [row for group in self.groups for row in self._iter_rows(group)]
        intervals: list[Interval] = [(bar.start, bar.end) for bars in self.bars for bar in bars]
        segments = compute_segments(intervals + [(group.ts, group.ts) for group in self.groups])
        utc_offsets = [_get_utc_offset(segment.start, self.zone) for segment in segments]
        data = {"rows": rows, "segments": segments, "utc_offsets": utc_offsets}
        style = read_asset("waterfall.css")
        script = read_asset("waterfall_axis.js") + read_asset("waterfall.js")
        return load_template("waterfall.html", self.zone).render(
            session=formatting.format_session(self.session),
            totals=self.totals,
            cost=dispatch_tree.format_total_cost(self.totals),
            start=segments[0].start,
            elapsed=formatting.format_duration(segments[-1].end - segments[0].start),
            is_truncated=self.totals.row_count > len(self.bars),
            notes=self.notes,
            # Without "<", no text can end the script element or start a comment in it.
            data=Markup(msgspec.json.encode(data).decode().replace("<", "\\u003c")),
            style=Markup(style),
            style_hash=_compute_csp_hash(style),
            script=Markup(script),
            script_hash=_compute_csp_hash(script),
        )

    def _iter_rows(self, group: Group) -> Iterator[Row]:
        nodes = dispatch_tree.iter_nodes(group.children)
        rows = [self._build_dispatch_row(node, depth) for node, depth, _ in nodes]
        end = max(group.ts, *(bar.end for row in rows for bar in row.bars))
        duration = formatting.format_duration(end - group.ts) if end > group.ts else ""
        details = Details(
            fields=[
                ("Started", format_clock_time(group.ts, self.zone, seconds=True)),
                ("Total", dispatch_tree.format_totals(group.totals)),
            ]
        )
        if group.prompt and group.prompt.text:
            details.sections.append(build_section("User prompt (excerpt)", group.prompt.text))
        yield Row(
            level=1,
            name=format_label(dispatch_tree.format_group_title(group)),
            duration=duration,
            cost=_format_cost_cell(group.totals),
            failed_count=group.totals.failed_count,
            bars=[Bar(group.ts, end, "group")],
            details=details,
        )
        yield from rows

    def _build_dispatch_row(self, node: TreeNode, depth: int) -> Row:
        dispatch, details = node.dispatch, self.details[node.index]
        if node.children:
            details.fields.append(("Subtree", dispatch_tree.format_totals(node.totals)))
        return Row(
            level=depth + 2,
            name=format_label(format_route(dispatch)),
            task=format_label(dispatch.task or ""),
            result=dispatch.result,
            result_label=format_result(dispatch)[0],
            short_id=format_label(formatting.abbreviate_id(dispatch.id)),
            model=format_label(dispatch_tree.format_model(dispatch)),
            duration=dispatch_tree.format_duration(dispatch),
            cost=_format_cost_cell(node.totals),
            failed_count=node.totals.failed_count,
            bars=self.bars[node.index],
            details=details,
        )


def _format_cost_cell(totals: Totals) -> str:
    return (dispatch_tree.format_total_cost(totals) or "").removeprefix("cost ")


def _get_utc_offset(ts: float, zone: tzinfo | None) -> float:
    """Return the offset of `zone` at `ts` in seconds. None is this process's time zone."""
    local_time = (
        datetime.fromtimestamp(ts, zone) if zone else datetime.fromtimestamp(ts).astimezone()
    )
    offset = local_time.utcoffset()
    return offset.total_seconds() if offset else 0


def _compute_csp_hash(source: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}"
