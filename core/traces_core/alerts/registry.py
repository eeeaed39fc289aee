"""All alert rules, by name.

A rule is a function of one snapshot, so its history can be replayed. Rules count events instead of
hours, so a quiet week fires nothing.
"""

from importlib import import_module

from traces_core.alerts.rules.base import Rule

RULE_MODULES = (
    "traces_core.toolkit.rules.markers",
    "traces_core.toolkit.rules.outcomes",
    "traces_core.alerts.rules.routes",
    "traces_core.toolkit.rules.demotion",
    "traces_core.toolkit.rules.log_integrity",
    "traces_core.toolkit.rules.consistency",
    "traces_core.alerts.rules.sessions",
    "traces_core.alerts.rules.spend",
    "traces_core.alerts.rules.ledger",
)
RULES: dict[str, Rule] = {
    rule.name: rule for module in RULE_MODULES for rule in import_module(module).RULES
}
