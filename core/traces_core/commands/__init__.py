"""The command registry. Every interface runs the same typed queries and gets typed answers.

Commands are registered by import path, so running one imports no other.
"""

from importlib import import_module
from typing import Any

COMMANDS = {
    name: f"traces_core.{path}"
    for name, path in {
        "why": "commands.why.Why",
        "show": "commands.show.Show",
        "timeline": "commands.timeline.Timeline",
        "list": "commands.list_dispatches.List",
        "pending": "commands.list_dispatches.Pending",
        "stale": "commands.list_dispatches.Stale",
        "failures": "commands.failures.Failures",
        "overview": "commands.overview.Overview",
        "agents": "commands.agents.Agents",
        "stats": "commands.stats.Stats",
        "cost": "commands.cost.Cost",
        "compare": "commands.compare.Compare",
        "report": "commands.report.Report",
        "runs": "commands.runs.Runs",
        "alerts": "commands.alerts.Alerts",
        "alerts mute": "commands.mute.Mute",
        "alerts unmute": "commands.mute.Unmute",
        "alerts test": "commands.alerts_test.TryChannels",
        "record decision": "commands.record.RecordDecision",
        "record outcome": "commands.record.RecordOutcome",
        "record failure": "commands.record.RecordFailure",
        "record evidence": "commands.record.RecordEvidence",
        "record governance": "commands.record.RecordGovernance",
        "record resolve": "commands.record.RecordResolve",
        "record run": "commands.record.RecordRun",
        "record -": "commands.record_lines.RecordLines",
        "export": "commands.export.Export",
        "import": "commands.import_files.Import",
        "forget": "commands.forget.Forget",
        "rebuild": "commands.rebuild.Rebuild",
        "check": "commands.check.Check",
        "doctor": "commands.doctor.Doctor",
        "status": "commands.status.Status",
        "statusline": "commands.statusline.Statusline",
        "metrics": "commands.metrics.Metrics",
        "db route-health": "toolkit.reports.health.RouteHealth",
        "db route-stats": "toolkit.reports.routes.RouteStats",
        "db route-weights": "toolkit.reports.routes.RouteWeights",
        "db route-delta": "toolkit.reports.routes.RouteDelta",
        "db route-signal": "toolkit.reports.health.RouteSignal",
        "db evidence-recent": "toolkit.reports.evidence.EvidenceRecent",
        "db evidence-failures": "toolkit.reports.evidence.EvidenceFailures",
        "db evidence-file-history": "toolkit.reports.evidence.EvidenceFileHistory",
        "db evidence-route-context": "toolkit.reports.evidence.EvidenceRouteContext",
        "db evidence-decide": "toolkit.reports.evidence.EvidenceDecide",
        "db review-roi": "toolkit.reports.reviews.ReviewRoi",
        "db review-fps": "toolkit.reports.reviews.ReviewFps",
        "db stack-usage": "toolkit.reports.routes.StackUsage",
        "db governance": "toolkit.reports.governance.Governance",
    }.items()
}


def load_command(path: str) -> Any:
    """Import and return the command class at the dotted `path`."""
    module_name, _, class_name = path.rpartition(".")
    return getattr(import_module(module_name), class_name)
