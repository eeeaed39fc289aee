"""Reports on the health of the router's feedback loop."""

import math
from collections import Counter

from traces_core.config.settings import Settings
from traces_core.model.dispatch import HealthState
from traces_core.query.base import Query
from traces_core.query.context import Context
from traces_core.sources.toolkit.database import ReadOnlyConnection, Row
from traces_core.sources.toolkit.tables import NOVEMBER_SCHEMA, build_decisions_sql
from traces_core.toolkit.coverage_notes import list_coverage_notes
from traces_core.toolkit.evidence_queries import (
    INVALID_AGENT_PREFIX,
    NOT_TEST_CONDITION,
    build_weights_sql,
)
from traces_core.toolkit.log_queries import LogQueries
from traces_core.toolkit.reports.base import (
    DbReport,
    DbReportAnswer,
    ReportTable,
    compute_percentage,
    filter_route_rows,
    read_weight_rows,
)

STRONG_BASES = ("rejection_detected", "tool_errors_only", "acceptance_detected")
OUTCOME_BASES = (*STRONG_BASES, "default_no_complaint", "repeat_dispatch_weak", "acceptance_shared")
ROUTE_FIT_PREFIX = "route_fit:"
SIGNAL_EXIT_STATUS = 3

# Each summary line: its label, the key that must have a value, and its format string.
SUMMARY_LINES = (
    (
        "Feedback loop",
        "outcome_pct",
        "{feedback_loop}: {entries_with_outcomes} of {total} routes have an outcome",
    ),
    (
        "Silent",
        "silent_success_share",
        "{silent_success_share:.0%}: {default_success} scored on no complaint, "
        "{strong_feedback} on an error or a reaction",
    ),
    (
        "Fallback",
        "fallback_band",
        "{fallback_count} of {dispatch_total} ({fallback_rate_pct}%), {fallback_band}",
    ),
    (
        "Agents",
        "distinct_agents",
        "{distinct_agents}, effectively {effective_agents}; the top two account for "
        "{top2_agent_concentration_pct}%",
    ),
    (
        "Skills",
        "distinct_skills",
        "{distinct_skills}, effectively {effective_skills}; the top two account for "
        "{top2_skill_concentration_pct}%",
    ),
    (
        "Route fit",
        "route_fit_negative_rate_pct",
        "{route_fit_negative} of {route_fit_total} verdicts are negative",
    ),
    ("Misroutes", "misroute_rate_pct", "{misroute_count} reported in {dispatch_total} dispatches"),
    (
        "Corrections",
        "correction_rate_pct",
        "in {routed_sessions_with_correction} of {routed_sessions} routed sessions",
    ),
)


def _compute_signal(log: LogQueries) -> dict[str, int]:
    counts = {
        "failures": log.decision_counts["blamed"] + log.unmatched_counts.routing_failures,
        "scored": log.decision_counts[HealthState.NUMERIC],
        "would_act": log.decision_counts["advised"],
    }
    return counts | {"signal": bool(counts["failures"] or counts["would_act"])}


class RouteSignal(Query[DbReportAnswer]):
    """Check whether the log has any signal for the health gate to act on. Exit with 3 if so.

    Example: traces-client db route-signal
    """

    def build_answer(self, context: Context) -> DbReportAnswer:
        data = _compute_signal(LogQueries(context.snapshot))
        notes = list_coverage_notes(context)
        summary = {
            "Routing-relevant failures": str(data["failures"]),
            "Decisions with numeric health": str(data["scored"]),
            "Advice to demote or tiebreak": str(data["would_act"]),
            "Verdict": "SIGNAL" if data["signal"] else "NO-SIGNAL",
        }
        exit_status = SIGNAL_EXIT_STATUS if data["signal"] else 0
        return DbReportAnswer(data=data, facts=summary, notes=notes, exit=exit_status)


class RouteHealth(DbReport):
    """Show feedback coverage, outcome basis, fallback share and concentration, over all time.

    Example: traces-client db route-health
    """

    def needs_snapshot(self, settings: Settings) -> bool:
        return True

    def build_answer(self, context: Context) -> DbReportAnswer:
        answer = super().build_answer(context)
        if answer.facts:
            answer.data["route_signal"] = _compute_signal(LogQueries(context.snapshot))
        return answer

    def read_report(self, connection: ReadOnlyConnection, context: Context) -> DbReportAnswer:
        weight_rows = read_weight_rows(connection)
        decision_counts = connection.fetch_rows(
            f"SELECT agent, skill, COUNT(*) AS count FROM {build_decisions_sql(connection)} "
            "WHERE agent != '' GROUP BY agent, skill"
        )
        if not weight_rows and not decision_counts:
            return DbReportAnswer(data={"total": 0, "entries_with_outcomes": 0})
        basis_counts = _read_basis_counts(connection)
        route_rows = filter_route_rows(weight_rows)
        dispatch_count = sum(row["count"] for row in decision_counts)
        data = _summarize_coverage(route_rows)
        data |= _summarize_bases(basis_counts)
        data |= _summarize_corrections(connection, route_rows)
        if dispatch_count:
            data |= _summarize_dispatches(connection, weight_rows, decision_counts, dispatch_count)
        data |= _summarize_route_fit(basis_counts)
        data |= _summarize_misroutes(connection, dispatch_count)
        table_rows = [[basis, count] for basis, count in basis_counts.items() if count]
        table = ReportTable(["basis", "count"], table_rows)
        return DbReportAnswer(data=data, facts=_format_summary(data), tables=[table])


def _read_basis_counts(connection: ReadOnlyConnection) -> dict[str, int]:
    table_sql = connection.build_table_sql("routing_outcome_basis", "basis", "count")
    rows = connection.fetch_rows(
        f"SELECT basis, TOTAL(count) AS total FROM {table_sql} GROUP BY basis"
    )
    return {str(row["basis"]): int(row["total"]) for row in rows}


def _summarize_coverage(route_rows: list[Row]) -> Row:
    """Count the routes that have at least one outcome."""
    route_count = len(route_rows)
    covered_count = sum(bool(row["success_count"] or row["failure_count"]) for row in route_rows)
    coverage_percent = compute_percentage(covered_count, route_count)
    return {
        "total": route_count,
        "baseline": route_count - covered_count,
        "boosted": sum(bool(row["success_count"]) for row in route_rows),
        "decayed": sum(bool(row["failure_count"]) for row in route_rows),
        "entries_with_outcomes": covered_count,
        "outcome_pct": coverage_percent,
        "governed_path_coverage": coverage_percent,
        "feedback_loop": "CLOSED" if route_rows and 2 * covered_count >= route_count else "OPEN",
    }


def _summarize_bases(basis_counts: dict[str, int]) -> Row:
    counts = {basis: basis_counts.get(basis, 0) for basis in OUTCOME_BASES}
    strong_count = sum(counts[basis] for basis in STRONG_BASES)
    default_count = counts["default_no_complaint"]
    total = strong_count + default_count
    return {
        "basis": counts,
        "strong_feedback": strong_count,
        "default_success": default_count,
        "silent_success_share": default_count / total if total else None,
    }


def _summarize_corrections(connection: ReadOnlyConnection, route_rows: list[Row]) -> Row:
    corrections = connection.fetch_rows(
        "SELECT session_id, confidence >= 0.65 AS is_confident "
        f"FROM {build_weights_sql(connection)} "
        f"WHERE topic = 'user-correction' AND category = 'correction' AND {NOT_TEST_CONDITION}"
    )
    routed_sessions = {row["session_id"] for row in route_rows if row["session_id"]}
    corrected_sessions = {
        row["session_id"] for row in corrections if row["session_id"] and row["is_confident"]
    }
    corrected_count = len(routed_sessions & corrected_sessions)
    corrected_percent = compute_percentage(corrected_count, len(routed_sessions)) or 0.0
    return {
        "routed_sessions": len(routed_sessions),
        "routed_sessions_with_correction": corrected_count,
        "correction_rate_instrumented": bool(corrections),
        "correction_rate_pct": corrected_percent if corrections else None,
        "unattributed_corrections": len(corrected_sessions - routed_sessions),
    }


def _summarize_dispatches(
    connection: ReadOnlyConnection,
    weight_rows: list[Row],
    decision_counts: list[Row],
    dispatch_count: int,
) -> Row:
    """Return the fallback rate, and the distribution of dispatches over agents and skills.

    Since 2026-11 the toolkit routes by skill: "no skill" counts as a skill, general-purpose is a
    regular agent, and only an invalid agent counts as a fallback.
    """
    is_skill_based = connection.schema_version >= NOVEMBER_SCHEMA or any(
        row["agent"] == "main" for row in decision_counts
    )
    if is_skill_based:
        fallback_rows = [row for row in weight_rows if row["key"].startswith(INVALID_AGENT_PREFIX)]
        fallback_count = sum(row["observation_count"] or 0 for row in fallback_rows)
    else:
        fallback_rows = [row for row in decision_counts if row["agent"] == "general-purpose"]
        fallback_count = sum(row["count"] for row in fallback_rows)
    data = {
        "dispatch_total": dispatch_count,
        "fallback_count": fallback_count,
        "fallback_rate_pct": compute_percentage(fallback_count, dispatch_count),
        "fallback_band": _classify_fallback_rate(fallback_count / dispatch_count, is_skill_based),
    }
    data |= _summarize_distribution("agent", decision_counts, should_count_empty=False)
    data |= _summarize_distribution("skill", decision_counts, should_count_empty=is_skill_based)
    primary_column = "skill" if is_skill_based else "agent"
    data["top2_concentration_pct"] = data[f"top2_{primary_column}_concentration_pct"]
    return data


def _classify_fallback_rate(rate: float, is_skill_based: bool) -> str:
    if rate > 0.20:
        return "ALARM-HIGH"
    if is_skill_based:
        return "WATCH" if rate > 0.15 else "OK"
    if rate < 0.08:
        return "ALARM-LOW"
    return "IN BAND" if 0.10 <= rate <= 0.15 else "WATCH"


def _summarize_distribution(
    column: str, decision_counts: list[Row], should_count_empty: bool
) -> Row:
    """Return the concentration and the entropy of the dispatches over the values of `column`."""
    counts: Counter[str] = Counter()
    for row in decision_counts:
        if row[column] or should_count_empty:
            counts[row[column] or "(none)"] += row["count"]
    if not counts:
        return {}
    total = counts.total()
    top_names = sorted(counts, key=lambda name: (-counts[name], name))[:2]
    top_count = sum(counts[name] for name in top_names)
    entropy = sum(count / total * math.log2(total / count) for count in counts.values())
    max_entropy = math.log2(len(counts))
    return {
        f"distinct_{column}s": len(counts),
        f"top2_{column}s": top_names,
        f"top2_{column}_concentration_pct": compute_percentage(top_count, total),
        "top2_target_pct": 50.0,
        f"{column}_entropy_bits": round(entropy, 2),
        f"{column}_entropy_max_bits": round(max_entropy, 2),
        f"{column}_entropy_normalized": round(entropy / max_entropy, 2) if max_entropy else None,
        f"effective_{column}s": round(2**entropy, 1),
    }


def _summarize_route_fit(basis_counts: dict[str, int]) -> Row:
    verdict_counts = {
        basis.removeprefix(ROUTE_FIT_PREFIX): count
        for basis, count in basis_counts.items()
        if basis.startswith(ROUTE_FIT_PREFIX)
    }
    total = sum(verdict_counts.values())
    negative_count = total - verdict_counts.get("ok", 0)
    return {
        "route_fit_counts": verdict_counts,
        "route_fit_total": total,
        "route_fit_negative": negative_count,
        "route_fit_negative_rate_pct": compute_percentage(negative_count, total),
    }


def _summarize_misroutes(connection: ReadOnlyConnection, dispatch_count: int) -> Row:
    rows = connection.fetch_rows(
        f"SELECT observation_count FROM {build_weights_sql(connection)} "
        f"WHERE topic = 'routing' AND category = 'misroute' AND {NOT_TEST_CONDITION}"
    )
    misroute_count = sum(row["observation_count"] or 1 for row in rows)
    return {
        "misroute_count": misroute_count,
        "misroute_rate_instrumented": bool(rows),
        "misroute_rate_pct": compute_percentage(misroute_count, dispatch_count) if rows else None,
    }


def _format_summary(data: Row) -> dict[str, str]:
    return {
        label: "not recorded" if data.get(required_key) is None else template.format(**data)
        for label, required_key, template in SUMMARY_LINES
    }
