"""The typed Python API: a query class for every command, and the types in their answers.

with Client() as client:
    dispatch = client.ask(Why(name="reviewer-code")).dispatch
"""

from typing import TYPE_CHECKING

from traces_client.client import Client
from traces_core.commands import COMMANDS, load_command
from traces_core.commands.change_feed import Change
from traces_core.config.settings import Caller
from traces_core.formats.routing import Run
from traces_core.model.alert import Alert
from traces_core.model.content import Step
from traces_core.model.dispatch import (
    Candidate,
    Dispatch,
    Evidence,
    Execution,
    HealthState,
    OutcomeLine,
    State,
    Tokens,
    Transcript,
)
from traces_core.model.errors import TracesError, UsageError
from traces_core.model.result import Result
from traces_core.model.statistics import Rate, Tally
from traces_core.query.base import Answer, Query

if TYPE_CHECKING:
    from traces_core.commands.agents import Agents
    from traces_core.commands.alerts import Alerts
    from traces_core.commands.alerts_test import TryChannels
    from traces_core.commands.check import Check
    from traces_core.commands.compare import Compare
    from traces_core.commands.cost import Cost
    from traces_core.commands.doctor import Doctor
    from traces_core.commands.export import Export
    from traces_core.commands.failures import Failures
    from traces_core.commands.forget import Forget
    from traces_core.commands.import_files import Import
    from traces_core.commands.list_dispatches import List, Pending, Stale
    from traces_core.commands.metrics import Metrics
    from traces_core.commands.mute import Mute, Unmute
    from traces_core.commands.overview import Overview
    from traces_core.commands.rebuild import Rebuild
    from traces_core.commands.record import (
        RecordDecision,
        RecordEvidence,
        RecordFailure,
        RecordGovernance,
        RecordOutcome,
        RecordResolve,
        RecordRun,
    )
    from traces_core.commands.record_lines import RecordLines
    from traces_core.commands.report import Report
    from traces_core.commands.runs import Runs
    from traces_core.commands.show import Show
    from traces_core.commands.stats import Stats
    from traces_core.commands.status import Status
    from traces_core.commands.statusline import Statusline
    from traces_core.commands.timeline import Timeline
    from traces_core.commands.why import Why
    from traces_core.toolkit.reports.evidence import (
        EvidenceDecide,
        EvidenceFailures,
        EvidenceFileHistory,
        EvidenceRecent,
        EvidenceRouteContext,
    )
    from traces_core.toolkit.reports.governance import Governance
    from traces_core.toolkit.reports.health import RouteHealth, RouteSignal
    from traces_core.toolkit.reports.reviews import ReviewFps, ReviewRoi
    from traces_core.toolkit.reports.routes import RouteDelta, RouteStats, RouteWeights, StackUsage
else:
    _QUERY_PATHS = {path.rpartition(".")[2]: path for path in COMMANDS.values()}

    def __getattr__(name):
        """Import the query class `name` on first access."""
        if name not in _QUERY_PATHS:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return load_command(_QUERY_PATHS[name])


__all__ = [
    "Agents", "Alert", "Alerts", "Answer", "Caller", "Candidate", "Change", "Check", "Client",
    "Compare", "Cost", "Dispatch", "Doctor", "Evidence", "EvidenceDecide", "EvidenceFailures",
    "EvidenceFileHistory", "EvidenceRecent", "EvidenceRouteContext", "Execution", "Export",
    "Failures", "Forget", "Governance", "HealthState", "Import", "List", "Metrics", "Mute",
    "OutcomeLine", "Overview", "Pending", "Query", "Rate", "Rebuild", "RecordDecision",
    "RecordEvidence", "RecordFailure", "RecordGovernance", "RecordLines", "RecordOutcome",
    "RecordResolve", "RecordRun", "Report", "Result", "ReviewFps", "ReviewRoi", "RouteDelta",
    "RouteHealth", "RouteSignal", "RouteStats", "RouteWeights", "Run", "Runs", "Show",
    "StackUsage", "Stale", "State", "Stats", "Status", "Statusline", "Step", "Tally", "Timeline",
    "Tokens", "TracesError", "Transcript", "TryChannels", "Unmute", "UsageError", "Why",
]  # fmt: skip
