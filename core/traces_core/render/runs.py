"""Formats a routing snapshot. Unrecognized versions and statuses are shown as recorded."""

from typing import Any

from traces_core.formats.routing import Run
from traces_core.render import formatting
from traces_core.render.terminal import Style, TerminalWriter

STATUS_DESCRIPTIONS: dict[str, tuple[str, Style]] = {
    "picked": ("was picked", "good"),
    "considered": ("was considered, but not picked", "warn"),
    "skipped": ("was skipped, and never reached the router", "bad"),
}
HEADER_LABELS = {
    "kind": "Kind",
    "tier": "Tier",
    "confidence": "Confidence",
    "source": "Source",
    "recommendedMode": "Mode",
    "picked": "Picked",
    "failover": "Failover",
}
KNOWN_ROUTING_KEYS = {*HEADER_LABELS, "version", "capturedAt", "candidates", "generalReasons"}
CANDIDATE_LABELS = {"rank": "rank", "tier": "tier", "costModel": "cost", "resolvedModel": "model"}

NO_ROUTING_MESSAGE = (
    "This run has no routing block, which is normal. The file does not say which of these applies: "
    "the fleet was pinned by --fleet or CYBERINE_BUILD_FLEET; a routing map in fleet.json matched "
    "the task; or the run predates snapshots. A foreground run writes no run.json at all."
)


def flatten_value(value: object) -> str:
    """Format the JSON `value` on one line, omitting empty items."""
    if isinstance(value, dict):
        return "; ".join(
            f"{key} {text}" for key, item in value.items() if (text := flatten_value(item))
        )
    if isinstance(value, list):
        return ", ".join(filter(None, map(flatten_value, value)))
    return "" if value is None else str(value)


def _write_reasons(writer: TerminalWriter, reasons: object) -> None:
    """Write `reasons`, which is a list or a single value, as bullet points."""
    if not reasons:
        return
    items = reasons if isinstance(reasons, list) else [reasons]
    for reason in items:
        writer.write_paragraph(flatten_value(reason), "    - ")


def _write_candidate(writer: TerminalWriter, candidate: dict[str, Any]) -> None:
    attributes = {
        CANDIDATE_LABELS.get(key, key): value
        for key, value in candidate.items()
        if key not in ("id", "status", "reasons")
    }
    text = flatten_value(candidate.get("id"))
    if details := flatten_value(attributes):
        text += f" ({details})"
    writer.write_paragraph(text, "  ")
    _write_reasons(writer, candidate.get("reasons"))


def write_worker(writer: TerminalWriter, run: Run, worker: str | None) -> None:
    """Write whether `run` picked `worker`, and why."""
    if not worker:
        return
    if candidate := run.find_candidate(worker):
        status = flatten_value(candidate.get("status"))
        description, style = STATUS_DESCRIPTIONS.get(
            status.lower(), (f'has the status "{status}"', "plain")
        )
        writer.write_paragraph((f"{candidate['id']} {description}", style))
        _write_candidate(writer, candidate)
    elif run.has_worker(worker):
        writer.write_paragraph((f"{worker} was picked", "good"))
        writer.write_paragraph(
            "The snapshot has no candidate entry for it, so its reasons are not recorded."
        )
    elif run.routing is not None:
        writer.write_paragraph((f"{worker} is not among this run's candidates", "bold"))
        writer.write_paragraph(
            "A worker with no credential is omitted silently, so it may have had none."
        )


def write_run(writer: TerminalWriter, run: Run, worker: str | None) -> None:
    """Write `run` in full, starting with `worker` if there is one."""
    write_worker(writer, run, worker)
    writer.write_blank_line()
    title = f"Run {run.id}"
    if run.ts:
        title += f", {writer.format_time(run.ts)} ({formatting.format_age(run.ts, writer.now)})"
    writer.write_paragraph((title, "bold"))
    if run.problem:
        hint = "This is its last good version." if run.routing else "Check the file, and try again."
        writer.write_paragraph((f"{run.path} cannot be read: {run.problem}. {hint}", "warn"))
    if run.routing is None:
        if not run.problem:
            writer.write_paragraph(NO_ROUTING_MESSAGE)
        return
    write_routing(writer, run, run.find_candidate(worker) if worker else None)
    writer.write_blank_line()
    writer.write_paragraph(
        ("This is what the router decided at dispatch, not proof of what ran.", "dim")
    )


def write_routing(
    writer: TerminalWriter, run: Run, excluded_candidate: dict[str, Any] | None
) -> None:
    """Write the routing snapshot of `run`, without `excluded_candidate`."""
    routing = run.routing or {}
    fields = [
        (label, flatten_value(routing.get(key)) or None) for key, label in HEADER_LABELS.items()
    ]
    extra_values = {key: value for key, value in routing.items() if key not in KNOWN_ROUTING_KEYS}
    fields.append(("Also", flatten_value(extra_values) or None))
    if run.path:
        version = flatten_value(routing.get("version")) or "unknown"
        fields.append(("File", f"{run.path}, snapshot version {version}"))
    writer.write_fields(fields)

    for status, candidates in _group_candidates_by_status(run).items():
        candidates = [candidate for candidate in candidates if candidate != excluded_candidate]
        if candidates:
            heading = status.capitalize() if status in STATUS_DESCRIPTIONS else status
            writer.write_blank_line()
            writer.write_paragraph((heading, "bold"))
            for candidate in candidates:
                _write_candidate(writer, candidate)
    if routing.get("generalReasons"):
        writer.write_blank_line()
        writer.write_paragraph(("General reasons", "bold"))
        _write_reasons(writer, routing["generalReasons"])


def _group_candidates_by_status(run: Run) -> dict[str, list[dict[str, Any]]]:
    """Group the candidates of `run`, with the recognized statuses first."""
    groups: dict[str, list[dict[str, Any]]] = {status: [] for status in STATUS_DESCRIPTIONS}
    for candidate in run.candidates:
        status = flatten_value(candidate.get("status")).lower() or "no status"
        groups.setdefault(status, []).append(candidate)
    return groups
