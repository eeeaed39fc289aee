"""Rules on the values of the routing marker."""

from collections.abc import Iterator

from traces_core.alerts.rules.base import Rule, RuleContext
from traces_core.alerts.sliding_window import BAD, BAD_IN_FAN_OUT, GOOD, Samples, Window, count_bad
from traces_core.model.alert import Alert
from traces_core.toolkit.log_queries import LogQueries
from traces_core.toolkit.rules.decision_samples import IGNORED
from traces_core.toolkit.rules.decision_windows import (
    LOG_EVIDENCE,
    DecisionCheck,
    find_decision_episodes,
)

SESSION_START = (
    "SELECT MIN(ts) FROM dispatches WHERE session = "
    "(SELECT session FROM dispatches d WHERE d.row_id = toolkit_decisions.row_id)"
)
# A session that was already running can keep the old hooks that it started with.
IS_LEGACY = (
    "is_legacy OR "
    f"(lacks_gate_fields AND log_time > :gated_since AND ({SESSION_START}) >= :gated_since)"
)
# A legacy marker also blanks the other fields, and has its own rule.
IS_UNINFORMATIVE = "is_fan_out_member OR is_legacy OR lacks_gate_fields"
MIN_BASELINE_SIZE, BASELINE_SIZE = 20, 30


def _build_sample_sql(is_bad: str, is_ignored: str = "0") -> str:
    return (
        f"CASE WHEN {is_ignored} THEN {IGNORED} "
        f"WHEN {is_bad} THEN IIF(is_fan_out_member, {BAD_IN_FAN_OUT}, {BAD}) ELSE {GOOD} END"
    )


def find_legacy_markers(rule: Rule, context: RuleContext) -> Iterator[Alert]:
    window = Window(10, context.thresholds.legacy_marker)
    summary = "Decisions carry no usable health= token"
    check = DecisionCheck(_build_sample_sql(IS_LEGACY), window, summary)
    return find_decision_episodes(rule, context, check)


def find_invalid_values(rule: Rule, context: RuleContext) -> Iterator[Alert]:
    window = Window(20, context.thresholds.invalid_values)
    summary = "Decisions carry an invalid complexity"
    check = DecisionCheck(_build_sample_sql("is_invalid"), window, summary)
    return find_decision_episodes(rule, context, check)


class FieldLossWindow(Window, frozen=True):
    """Fires when every sample in the window is bad, and at most a tenth were before it."""

    def should_fire(self, samples: Samples, end: int) -> bool:
        start = end - self.size
        if start < MIN_BASELINE_SIZE or samples[start - 1] != GOOD or GOOD in samples[start:end]:
            return False
        baseline = count_bad(samples, start - BASELINE_SIZE, start)
        return baseline.count <= baseline.of / 10


def find_lost_fields(rule: Rule, context: RuleContext) -> Iterator[Alert]:
    window = FieldLossWindow(context.thresholds.field_lost, context.thresholds.field_lost)
    complexity_sql = _build_sample_sql("lacks_complexity", f"{IS_UNINFORMATIVE} OR is_invalid")
    model_sql = _build_sample_sql("lacks_model", f"{IS_UNINFORMATIVE} OR NOT needs_model")
    for sample_sql, summary, subject in (
        (complexity_sql, "Decisions no longer record a complexity", "complexity"),
        (model_sql, "Medium and complex decisions no longer record a model", "model"),
    ):
        check = DecisionCheck(sample_sql, window, summary, subject)
        yield from find_decision_episodes(rule, context, check)


def find_fallback_spike(rule: Rule, context: RuleContext) -> Iterator[Alert]:
    fire_count = context.thresholds.fallback_spike
    check = DecisionCheck(
        _build_sample_sql("is_fallback", is_ignored="is_fan_out_member"),
        Window(50, fire_count, clear_count=fire_count * 10 // 17),
        f"The fallback agent, general-purpose, receives {fire_count} or more of 50 dispatches",
    )
    worker_era_start = LogQueries(context.snapshot).find_worker_era_start()
    return find_decision_episodes(rule, context, check, final_location=worker_era_start)


RULES = [
    Rule(
        "legacy-marker",
        "warning",
        find_legacy_markers,
        cause="The router leaves health= out of its [do-route] marker or malforms it, or an old "
        "recorder was restored.",
        advice="Review the latest change to the router's marker step (skills/meta/do/SKILL.md), "
        "and run the toolkit's install.sh again.",
        is_cacheable=True,
        evidence=LOG_EVIDENCE,
    ),
    Rule(
        "invalid-values",
        "warning",
        find_invalid_values,
        cause="The router uses a word other than trivial, simple, medium or complex.",
        advice="`traces-client why` shows the rejected value. Correct it in the router's prompt.",
        is_cacheable=True,
        evidence=LOG_EVIDENCE,
    ),
    Rule(
        "field-lost",
        "warning",
        find_lost_fields,
        cause="The router's marker lost the token, or gives a value that the recorder rejects.",
        advice="Review the latest change to the router's marker step, and run the toolkit's "
        "install.sh again.",
        is_cacheable=True,
        evidence=LOG_EVIDENCE,
    ),
    Rule(
        "fallback-spike",
        "warning",
        find_fallback_spike,
        cause="The router cannot find its specialists: an agent was renamed or its index is stale.",
        advice="List those dispatches with `traces-client list --agent general-purpose`.",
        is_cacheable=True,
        evidence=LOG_EVIDENCE,
    ),
]
