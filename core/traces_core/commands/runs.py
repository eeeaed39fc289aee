"""The `runs` command, and lookup of cyberine's routing snapshots."""

import math
import os
from collections import Counter, defaultdict
from typing import Annotated, Literal

from msgspec import Struct
from msgspec.structs import replace

from traces_core.fileio.files import describe_error
from traces_core.formats.routing import MAX_RUN_MIB, Run, parse_run
from traces_core.ledger.filters import DispatchFilter
from traces_core.model.errors import UsageError
from traces_core.query.base import Answer, Limit, Query, describe_flag
from traces_core.query.context import Context
from traces_core.render import formatting
from traces_core.render.runs import STATUS_DESCRIPTIONS, flatten_value
from traces_core.render.terminal import TerminalWriter
from traces_core.sources.registry import load_source


class WorkerStats(Struct):
    name: str
    runs: int  # the number of runs that list this worker
    statuses: dict[str, int]


class RunsAnswer(Answer, kw_only=True):
    runs: list[Run] = []
    workers: list[WorkerStats] = []
    total: int = 0

    @property
    def exit_status(self) -> int:
        return 0 if self.runs or self.workers else 1

    def write_body(self, writer: TerminalWriter) -> None:
        if self.workers:
            self._write_worker_table(writer)
        elif self.runs:
            rows = [format_run_row(writer, run) for run in self.runs]
            writer.write_table(["time", "run", "kind", "picked"], rows)
            if self.total > len(self.runs):
                writer.write_paragraph(
                    (f"The latest {len(self.runs)} of {self.total}; --limit 0 shows all.", "dim")
                )

    def _write_worker_table(self, writer: TerminalWriter) -> None:
        recorded_statuses = [status for worker in self.workers for status in worker.statuses]
        statuses = list(dict.fromkeys([*STATUS_DESCRIPTIONS, *recorded_statuses]))
        header = ["worker", "runs", *statuses]
        rows = []
        for worker in self.workers:
            counts = [str(worker.statuses.get(status, 0)) for status in statuses]
            rows.append([worker.name, str(worker.runs), *counts])
        writer.write_table(header, rows, right_aligned_columns=range(1, len(header)))


def format_run_row(writer: TerminalWriter, run: Run) -> list[str]:
    routing = run.routing or {}
    placeholder = f"(unreadable: {run.problem})" if run.problem else "(no routing block)"
    picked = placeholder if run.routing is None else flatten_value(routing.get("picked"))
    return [writer.format_time(run.ts), run.id, flatten_value(routing.get("kind")), picked]


class Runs(Query[RunsAnswer]):
    """List cyberine's runs, newest first, with the workers that each picked.

    Example: traces-client runs --by worker
    """

    by: Annotated[
        Literal["worker"] | None, describe_flag("count how often each is picked or skipped")
    ] = None
    search: Annotated[
        str | None, describe_flag("only runs whose id or a worker contains this", "TEXT")
    ] = None
    limit: Limit = 20

    def build_answer(self, context: Context) -> RunsAnswer:
        runs = list_runs(context)
        if not runs:
            return RunsAnswer(notes=[_format_no_runs_note(context)])
        if text := (self.search or "").lower():
            runs = [run for run in runs if text in flatten_value([run.id.lower(), *run.statuses])]
            if not runs:
                return RunsAnswer(notes=[f"No run or worker contains {self.search!r}."])
        if not self.by:
            return RunsAnswer(runs=runs[: self.limit or None], total=len(runs))
        workers = _compute_worker_stats(runs)
        notes = []
        if unrouted_count := sum(run.routing is None for run in runs):
            notes.append(
                f"{unrouted_count} of {len(runs)} runs have no routing block, or cannot be read."
            )
        return RunsAnswer(workers=workers[: self.limit or None], total=len(workers), notes=notes)


def _compute_worker_stats(runs: list[Run]) -> list[WorkerStats]:
    """Count each worker's statuses in `runs`, and sort by descending run count."""
    counts_by_worker: dict[str, Counter[str]] = defaultdict(Counter)
    for run in runs:
        for name, status in run.statuses.items():
            counts_by_worker[name][status] += 1
    workers = [
        WorkerStats(name, counts.total(), dict(counts)) for name, counts in counts_by_worker.items()
    ]
    return sorted(workers, key=lambda worker: (-worker.runs, worker.name))


def list_runs(context: Context, ts: float | None = None) -> list[Run]:
    """Return all runs, newest first, or only those at exactly `ts`.

    A run whose file is unreadable has its last valid value, with the error in `problem`.
    """
    dispatch_filter = DispatchFilter(
        kind="run", since=ts, until=None if ts is None else math.nextafter(ts, math.inf)
    )
    errors_by_path = {failure.path: failure.cause for failure in context.snapshot.read_failures}
    runs = context.snapshot.list_runs(dispatch_filter)
    return [replace(run, problem=errors_by_path.get(run.path)) for run in runs]


def resolve_worker(run: Run, name: str) -> str:
    """Expand the partial `name` to a worker of `run`. Return an exact or unknown name as is."""
    if run.has_worker(name):
        return name
    matches = [worker for worker in run.statuses if name.strip().lower() in worker]
    if len(matches) > 1:
        workers = formatting.format_list(matches)
        raise UsageError(f"Several workers match {name!r}: {workers}. Give more of the name.")
    return matches[0] if matches else name


def _format_no_runs_note(context: Context) -> str:
    paths = ", ".join(root.path for root in load_source("run").get_roots(context.settings))
    return f"No runs were found through {paths}. Add their directory to `run_dirs` in config.toml."


def is_file_argument(argument: str) -> bool:
    return argument in ("-", ".") or "/" in argument or argument.lower().endswith(".json")


def find_run(context: Context, argument: str, notes: list[str]) -> Run | None:
    """Find a run by path, id or id prefix. If there is none, append the reason to `notes`."""
    if is_file_argument(argument):
        return _read_run_file(context, argument, notes)
    runs = list_runs(context)
    if not runs:
        notes.append(_format_no_runs_note(context))
        return None
    for run in runs:
        if run.id == argument:
            return run
    matches = [run for run in runs if run.id.lower().startswith(argument.lower())]
    if len(matches) > 1:
        ids = formatting.format_list([run.id for run in matches], limit=3)
        raise UsageError(f"Several runs start with {argument!r}: {ids}. Give more of the id.")
    if not matches:
        notes.append(f"No run starts with {argument!r}. `traces-client runs` lists them.")
        return None
    return matches[0]


def _read_run_file(context: Context, argument: str, notes: list[str]) -> Run | None:
    """Read the path `argument`, which may be a pipe, as in `--run <(cyberine route --json)`."""
    is_stdin = argument == "-"
    path = "standard input" if is_stdin else context.settings.caller.resolve_path(argument)
    if os.path.isdir(path):
        path = f"{path}/run.json"
    max_bytes = MAX_RUN_MIB << 20
    try:
        with open(0 if is_stdin else path, "rb", closefd=not is_stdin) as file:
            data = file.read(max_bytes + 1)
        if len(data) > max_bytes:
            raise ValueError(f"larger than the limit of {MAX_RUN_MIB} MiB")
        return parse_run(data, path)
    except (OSError, ValueError) as error:
        notes.append(
            f"{path} cannot be read as a run ({describe_error(error)}). "
            "Give a run.json, or the output of `cyberine route --json`."
        )
        return None
