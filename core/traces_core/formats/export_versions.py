"""Selects among several export lines about one item.

Each selection is the maximum of a total order, so it does not depend on the order of imports.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from traces_core.formats.dispatch_identity import get_identity_key
from traces_core.formats.export_lines import AnyDataLine, DispatchLine, OfferLine, UsageLine
from traces_core.model.result import RANK_BY_RESULT, Result

L = TypeVar("L", bound=AnyDataLine)

OPEN_STATUSES = (Result.RUNNING, Result.UNKNOWN)  # of a result, and of an execution


class DispatchVersions(Struct, gc=False):
    """The lines that one dispatch is built from."""

    best: DispatchLine
    best_with_text: DispatchLine | None
    best_with_cost: DispatchLine | None


def select_versions(lines: Sequence[DispatchLine]) -> DispatchVersions:
    """`lines` must be about one dispatch."""
    with_text, with_cost = [line for line in lines if line.details], list(filter(_has_cost, lines))
    return DispatchVersions(
        select_best_line(lines),
        select_best_line(with_text) if with_text else None,
        select_best_line(with_cost) if with_cost else None,
    )


def select_best_line(lines: Sequence[DispatchLine]) -> DispatchLine:
    """Return the most complete of the non-empty `lines`, and of those the newest.

    An installation's newer export can correct a token count. Between installations, the lower
    count is from an older copy of the transcript.
    """
    if len(lines) == 1:
        return lines[0]
    ascending = sorted(lines, key=_rank_line)
    best_by_install = {line.install: line for line in ascending}
    return max(
        best_by_install.values(),
        key=lambda line: (_rank_completeness(line), _count_tokens(line), _rank_line(line)),
    )


def select_newest_line(lines: Iterable[L]) -> L:
    """Select among the versions of an offer, of usage, or of a recorder's entry."""

    def rank_line(line: L) -> tuple[Any, ...]:
        extent: tuple[float, ...] = ()
        if isinstance(line, OfferLine):
            extent = (line.last, len(line.offered))
        elif isinstance(line, UsageLine):
            extent = (len(line.requests), sum(line.requests[-1].tokens))
        return extent, line.exported_at, msgspec.json.encode(line)

    return max(lines, key=rank_line)


def remove_superseded_lines(lines: Sequence[L]) -> list[L]:
    """Return those of one group's `lines` that can be selected, whatever is added later."""
    dispatch_lines: dict[Hashable, list[DispatchLine]] = defaultdict(list)
    other_lines: dict[str, list[AnyDataLine]] = defaultdict(list)
    for line in lines:
        if isinstance(line, DispatchLine):
            dispatch_lines[get_identity_key(line)].append(line)
        else:
            other_lines[line.record_key].append(line)
    kept_ids = {id(select_newest_line(versions)) for versions in other_lines.values()}
    for versions in dispatch_lines.values():
        # Of equal lines the last is selected, and the earlier one is the one that is stored.
        kept_ids.update(map(id, astuple(select_versions(versions[::-1]))))
    return [line for line in lines if id(line) in kept_ids]


def _rank_line(line: DispatchLine) -> tuple[Any, ...]:
    precedence, body = -RANK_BY_RESULT[line.result], msgspec.json.encode(line)
    return _rank_completeness(line), line.exported_at, precedence, bool(line.details), body


def _rank_completeness(line: DispatchLine) -> tuple[int, ...]:
    # An agent that is running again has the ending of its first run.
    has_ended_run = line.execution is not None and line.execution.status not in OPEN_STATUSES
    is_resumed = has_ended_run and line.result is Result.RUNNING
    return (
        line.result_basis == "verdict",
        line.result not in OPEN_STATUSES or is_resumed,
        line.outcome != "none",
        len(line.sources),
        has_ended_run,
        _has_cost(line),
        _count_tokens(line) > 0,
    )


def _has_cost(line: DispatchLine) -> bool:
    return line.execution is not None and line.execution.cost_usd is not None


def _count_tokens(line: DispatchLine) -> int:
    tokens = line.execution.tokens if line.execution else None
    return sum(astuple(tokens)) if tokens else 0
