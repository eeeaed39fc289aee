"""Mirrors the routing snapshot in each of cyberine's `run.json` files."""

import os
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Raw, Struct

from traces_core.config.settings import Settings
from traces_core.fileio.files import (
    ParsedFileCache,
    decode_json,
    describe_error,
    get_file_stat,
    is_stat_stable,
    read_small_file,
)
from traces_core.formats.routing import MAX_RUN_MIB, Run, parse_run
from traces_core.model.dispatch_record import DispatchDetails, DispatchRecord, Tag
from traces_core.model.json_values import compute_digest
from traces_core.model.record import Record
from traces_core.model.source_files import ChangeEvent
from traces_core.sources.base import (
    ALL_POSITIONS,
    BuildContext,
    BuildResult,
    Chunk,
    FileInfo,
    FileListing,
    FileRecords,
    ReadRequest,
    ReadState,
    Root,
    Source,
)

INDEX_CACHE_SIZE = 20_000
RETRY_SECONDS = 0.05  # before a second attempt at a new file, which may be half written
HAS_RECORD = b"1"  # the cursor of a file whose snapshot is stored


class IndexRoot(Root, frozen=True):
    """A directory of index entries, each of which points to a run."""


class IndexEntry(Struct, frozen=True, rename="camel"):
    run_id: str
    runs_dir: str | None = None
    cwd: str | None = None


class RunRecord(Record, tag="run"):
    run: Run

    @property
    def record_key(self) -> str:
        return compute_digest(msgspec.json.encode([self.run.id, self.run.routing]))

    def get_project(self) -> str:
        return self.run.project or ""


class CyberineSource(Source):
    name = "run"
    environment_variables = ("CYBERINE_HOME",)
    has_many_files = True

    def get_roots(self, settings: Settings) -> list[Root]:
        caller = settings.caller
        homes = map(str.strip, (caller.env.get("CYBERINE_HOME") or "~/.cyberine").split(","))
        indexes = [caller.resolve_path(f"{home}/runs") for home in homes if home]
        run_directories = [
            caller.resolve_path(".local/runs"),
            *map(settings.resolve_config_path, settings.config.run_dirs),
        ]
        return [
            *(IndexRoot(path, scope=f"index-{_hash_path(path)}") for path in indexes),
            *(Root(path, scope=f"runs-{_hash_path(path)}") for path in run_directories),
        ]

    def list_files(self, root: Root, changed: Collection[str] | None) -> FileListing:
        children = _list_children(root.path)
        if isinstance(root, IndexRoot):
            paths = list(filter(None, map(_resolve_index_entry, children)))
        else:
            paths = [f"{directory}/run.json" for directory in (root.path, *children)]
        listing = FileListing()
        for path in paths:
            with suppress(OSError):
                if stat := get_file_stat(path):
                    listing.files.append(FileInfo(_hash_path(path), path, stat))
        return listing

    def get_record_type(self) -> Any:
        return RunRecord

    def read_records(self, request: ReadRequest) -> Iterator[Chunk]:
        """A file that cannot be parsed keeps its last valid snapshot, or gets an empty one."""
        path, stat = request.file.path, request.file.stat
        assert stat
        modified_at = stat.modified_ns / 1e9
        run, error = _read_run(path, modified_at)
        if error and not request.cursor and not is_stat_stable(stat):
            time.sleep(RETRY_SECONDS)
            run, error = _read_run(path, modified_at)
        chunk = Chunk(state=ReadState(cursor=HAS_RECORD, error=error))
        if not (error and request.cursor):
            record = RunRecord(run.ts or 0, run)
            chunk.records, chunk.replaces = {run.group_key: [record]}, ALL_POSITIONS
            if not error:
                chunk.changes = [
                    ChangeEvent("dispatch", run.group_key, record.record_key, record.ts)
                ]
        yield chunk

    def build_dispatches(
        self, parts: Sequence[FileRecords[RunRecord]], context: BuildContext
    ) -> BuildResult:
        copies: dict[str, list[RunRecord]] = defaultdict(list)  # several paths can lead to a run
        for part in parts:
            copies[part.group_key] += part.records
        originals = (min(records, key=lambda each: each.run.path) for records in copies.values())
        return BuildResult(dispatches=list(map(_build_dispatch, originals)))


def _hash_path(path: str) -> str:
    return compute_digest(os.fsencode(path))


def _read_run(path: str, modified_at: float) -> tuple[Run, str]:
    """Return the run at `path` and "", or an empty run and the reason."""
    try:
        return parse_run(read_small_file(path, MAX_RUN_MIB) or b"", path, modified_at), ""
    except (OSError, ValueError) as error:
        return parse_run(b"{}", path, modified_at), describe_error(error)


def _build_dispatch(record: RunRecord) -> DispatchRecord:
    run, statuses = record.run, record.run.statuses
    return DispatchRecord(
        id=run.id,
        ts=record.ts,
        session=run.group_key,
        kind="run",
        agent=next((worker for worker, status in statuses.items() if status == "picked"), ""),
        skill="",
        sources="run",
        project=run.project or "",
        router="cyberine",
        group_key=run.group_key,
        details=DispatchDetails(
            tags=tuple(Tag("candidate", worker) for worker in statuses),
            record_keys=(record.record_key,),
            candidates=tuple(run.list_candidates()),
            run=Raw(msgspec.json.encode(run)),
        ),
    )


def _resolve_index_entry(entry_path: str) -> str | None:
    """Return the path of the `run.json` that the index entry at `entry_path` points to."""
    try:
        entry = _read_index_entry(entry_path) if entry_path.endswith(".json") else None
    except (OSError, ValueError):
        return None
    paths = []
    if entry and entry.runs_dir:
        paths += [f"{entry.runs_dir}/{entry.run_id}/run.json", f"{entry.runs_dir}/run.json"]
    if entry and entry.cwd:
        paths.append(f"{entry.cwd}/.local/runs/{entry.run_id}/run.json")
    return next(filter(os.path.isfile, paths), None)


def _list_children(directory: str) -> list[str]:
    try:
        return [f"{directory}/{name}" for name in os.listdir(directory)]
    except OSError:
        return []


_read_index_entry = ParsedFileCache(lambda data: decode_json(data, IndexEntry), 1, INDEX_CACHE_SIZE)
