"""Runs every rule, and orders the findings."""

from traces_core.commands.findings import agents, context_size, failures, models, rates
from traces_core.commands.findings.base import FindingScope, ReportFinding
from traces_core.commands.findings.inherited_model import find_inherited_models
from traces_core.commands.findings.instrumentation import find_broken_instrumentation
from traces_core.model.alert import Alert

MAX_FINDINGS = 7
USAGE_RULES = (context_size.find_short_cache_ttl, context_size.find_long_contexts)
DISPATCH_RULES = (
    rates.find_significant_increases,
    failures.find_failure_cost,
    failures.find_repeated_causes,
    failures.find_missing_results,
    models.find_model_mismatches,
    models.find_expensive_model_changes,
    find_inherited_models,
    context_size.find_large_forks,
    agents.find_unknown_agents,
)


def collect_findings(scope: FindingScope, alerts: list[Alert]) -> list[ReportFinding]:
    """Return at most MAX_FINDINGS findings, highest cost first.

    A finding about the instrumentation `alerts` comes last, and the limit never drops it.
    """
    rules = (*USAGE_RULES, *(DISPATCH_RULES if scope.counts else ()))
    findings = [finding for rule in rules for finding in rule(scope)]
    findings.sort(
        key=lambda finding: (-(finding.cost_usd or 0), not finding.claim, -finding.dispatches)
    )
    findings += agents.find_unused_agents(scope)
    instrumentation = list(find_broken_instrumentation(alerts))
    return findings[: MAX_FINDINGS - len(instrumentation)] + instrumentation
