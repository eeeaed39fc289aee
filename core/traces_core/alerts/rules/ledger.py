"""The rule about the ledger's own file."""

from collections.abc import Iterator

from traces_core.alerts.rules.base import Rule, RuleContext
from traces_core.model.alert import Alert


def find_write_failure(rule: Rule, context: RuleContext) -> Iterator[Alert]:
    status = context.snapshot.status
    if status.write_error and status.is_daemon:
        yield rule.create_alert(f"The ledger cannot be written ({status.write_error})")


RULES = [
    Rule(
        "ledger-unwritable",
        "warning",
        find_write_failure,
        cause="The disk is full, the directory is read-only, or a stalled process holds the lock.",
        advice="Fix that while the daemon runs: it keeps new history in memory, and then saves it.",
    )
]
