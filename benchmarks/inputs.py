"""Generate each source's files from a size and a seed, and append single live records."""

import json
import random
import subprocess
import sys
import time
import uuid
from pathlib import Path

from benchmarks import synthetic
from examples.codex_rollout import RolloutBuilder
from examples.opencode_database import DatabaseBuilder, add_sample_sessions
from examples.sandbox import Sandbox
from examples.transcript import TranscriptBuilder
from tests.helpers import learning_db as db
from tests.helpers.runs import write_run
from traces_core.formats import recorder_lines

MAKE_TRANSCRIPTS = Path(__file__).parents[2] / "shared/tools/make_transcripts.py"
EVENTS_PER_DISPATCH = 1.7  # in a synthetic log


class Input:
    """The files of one source. A subclass's `sizes` ends with a typical size and ten times that."""

    label = ""  # distinguishes several inputs of one source
    unit = "dispatches"
    import_argv = ("why",)  # the command that performs the first import
    baseline_files = ()  # files whose `json.loads` time is the baseline for the first import
    missing_dependency = None

    def __init__(self, sandbox, size, seed):
        self.sandbox, self.rng = sandbox, random.Random(seed)
        self.generate_files(size, seed)

    def generate_live_decision(self):
        return synthetic.generate_decision(self.rng, time.time(), "live", "live", "")

    def generate_decisions(self, count, seed):
        events = synthetic.generate_events(round(count * EVENTS_PER_DISPATCH), seed)
        return (event for event in events if event["type"] == "decision")

    def verify_import(self):
        assert self.sandbox.query_json("list", "--source", self.name)["total"]

    write_live_record = None  # a method in the sources that support live writes


class Log(Input):
    name, unit, sizes = "log", "events", (2000, 100_000, 1_000_000)

    def generate_files(self, size, seed):
        self.baseline_files = [self.sandbox.log]
        with self.sandbox.log.open("wb") as log:
            log.writelines(map(synthetic.encode_line, synthetic.generate_events(size, seed)))

    def write_live_record(self):
        with self.sandbox.log.open("ab") as log:
            log.write(synthetic.encode_line(self.generate_live_decision()))


class Transcripts(Input):
    name, unit, sizes = "transcript", "MB", (100, 1000)
    missing_dependency = (
        None if MAKE_TRANSCRIPTS.exists() else "../shared/tools/make_transcripts.py"
    )

    small_files_per_megabyte = 8

    def generate_files(self, size, seed):
        flags = [f"--megabytes={size}", f"--seed={seed}"]
        flags.append(f"--small-files={self.small_files_per_megabyte * size}")
        output = subprocess.check_output(
            [sys.executable, MAKE_TRANSCRIPTS, self.sandbox.projects, *flags]
        )
        self._dispatch_count = json.loads(output.splitlines()[-1])["dispatches"]
        self._live_transcript = TranscriptBuilder(self.sandbox.projects, time.time(), "live")

    def verify_import(self):
        assert self.sandbox.query_json("list", "--kind", "agent")["total"] == self._dispatch_count

    def write_live_record(self):
        self._live_transcript.write_agent_call()


class SparseTranscripts(Transcripts):
    """Like a real history: a thirteenth of the dispatches per MB, and mostly tool output."""

    label, small_files_per_megabyte = "sparse-transcript", 5

    def generate_files(self, size, seed):
        super().generate_files(size // 13, seed)
        written_bytes = sum(path.stat().st_size for path in self.sandbox.projects.rglob("*.jsonl"))
        while written_bytes < size * 10**6:
            ts = time.time() - 86400 * self.rng.uniform(1, 90)
            session_id = str(uuid.UUID(int=self.rng.getrandbits(128)))
            session = TranscriptBuilder(self.sandbox.projects, ts, session_id)
            session.write_user("Fix the rounding of totals.")
            for step in range(self.rng.randrange(20, 500)):
                tokens = (3, 200, 20_000 + 300 * step, 300)
                tool_id = session.write_tool_call("Bash", {"command": "cat a.py"}, tokens=tokens)
                output = "    total = add_line_items(invoice, total)\n" * self.rng.randrange(150)
                session.write_tool_result(tool_id, output, stdout=output)
            written_bytes += session.path.stat().st_size


class CodexRollouts(Input):
    """Sessions of about 1 MB, mostly tool output. Each has two subagents."""

    name, unit, sizes = "codex", "MB", (100, 1000)

    def generate_files(self, size, seed):
        self._dispatch_count, written_bytes = 0, 0
        while written_bytes < size << 20:
            ts = time.time() - 3600 - self.rng.random() * 90 * 86400
            session = RolloutBuilder(self.sandbox.home / ".codex", ts)
            threads = [session]
            self._write_turn(session, "Review the export", self.rng.randrange(20, 140))
            for role in self.rng.sample(synthetic.AGENTS, 2):
                threads.append(child := session.spawn_agent("review", role=role))
                self._write_turn(child, None, self.rng.randrange(5, 55))
                child.end_turn("No defects.")
                session.receive_state(child, {"completed": "No defects."})
                self._dispatch_count += 1
            session.end_turn("Done.")
            written_bytes += sum(thread.path.stat().st_size for thread in threads)
        self._live_session = RolloutBuilder(self.sandbox.home / ".codex", time.time())
        self._live_session.start_turn("Continue")

    def _write_turn(self, thread, prompt, step_count):
        thread.start_turn(prompt)
        for _ in range(step_count):
            thread.add_message("I will read the next file.")
            output = "    total = add_line_items(invoice, total)\n" * self.rng.randrange(300)
            thread.call_tool("exec_command", output, cmd="cat a.py")
            thread.add_usage()

    def verify_import(self):
        assert self.sandbox.query_json("list")["total"] == self._dispatch_count

    def write_live_record(self):
        self._live_session.call_tool("spawn_agent", task_name="live", message="Review it.")


class OpenCodeDatabase(Input):
    name, unit, sizes = "opencode", "sessions", (500, 5000)

    def generate_files(self, size, seed):
        path = self.sandbox.home / "data/opencode/opencode.db"
        database = DatabaseBuilder(path, time.time() - 3600)
        self._sessions = add_sample_sessions(database, size)

    def verify_import(self):
        assert self.sandbox.query_json("list")["total"] == len(self._sessions)

    def write_live_record(self):
        self.rng.choice(self._sessions).start_subagent("Live")


class Database(Input):
    name, sizes = "database", (10_000, 100_000)

    def generate_files(self, size, seed):
        path, decisions = self.sandbox.database, list(self.generate_decisions(size, seed))
        db.execute_sql(path, db.SCHEMA)
        db.insert_rows(path, "evidence_route_decisions", *map(db.build_decision_row, decisions))
        db.insert_rows(path, "telemetry_runs", *map(db.build_run_row, decisions))
        keys = {f"{decision['agent']}:{decision['skill']}" for decision in decisions}
        db.insert_rows(path, "learnings", *map(db.build_weight_row, keys))
        times = (decision["ts"] for decision in decisions)
        db.insert_rows(
            path, "governance_events", *map(db.build_governance_row, times, range(2 * size))
        )

    def write_live_record(self):
        db.insert_rows(
            self.sandbox.database,
            "evidence_route_decisions",
            db.build_decision_row(self.generate_live_decision()),
        )


class Recorder(Input):
    name, sizes = "recorder", (10_000, 100_000)

    def generate_files(self, size, seed):
        encoded = []
        for decision in self.generate_decisions(size, seed):
            common_fields = {"id": recorder_lines.generate_id(), "ts": decision["ts"]}
            route_fields = {name: decision[name] for name in ("session", "agent", "skill")}
            completion_fields = {
                "status": "error" if self.rng.random() < 0.1 else "completed",
                "cost_usd": 0.1,
            }
            encoded.append(
                recorder_lines.encode_line(
                    "decision", common_fields | route_fields | {"task": decision["request_snippet"]}
                )
            )
            encoded.append(recorder_lines.encode_line("ending", common_fields | completion_fields))
        recorder_lines.append_lines(f"{self.sandbox.data}/recorded", b"".join(encoded))

    def write_live_record(self):
        line = recorder_lines.encode_line(
            "decision", {"id": recorder_lines.generate_id(), "agent": "live"}
        )
        recorder_lines.append_lines(f"{self.sandbox.data}/recorded", line)


class Runs(Input):
    name, unit, sizes = "run", "runs", (200, 2000)

    def generate_files(self, size, seed):
        for number in range(size):
            created_at = time.time() - self.rng.random() * 365 * 86400
            write_run(self.sandbox, f"run-{number}", createdAt=created_at)


class Imports(Input):
    """Export files from ten machines."""

    name, sizes = "import", (100_000, 1_000_000)

    def generate_files(self, size, seed):
        self.baseline_files = [self.sandbox.home / f"host-{number}" for number in range(10)]
        self.import_argv, self._totals_by_host = ("import", *self.baseline_files), {}
        for number, path in enumerate(self.baseline_files):
            with Sandbox.create_temporary() as machine, path.open("wb") as export_file:
                Log(machine, round(size / 10 * EVENTS_PER_DISPATCH), seed + number)
                self._totals_by_host[path.name] = machine.query_json("stats")["total"]
                host_env = {"TRACES_HOST": path.name}
                exporter = machine.spawn_process(
                    "traces-client", "export", env=host_env, stdout=export_file
                )
                assert exporter.wait() == 0

    def verify_import(self):
        groups = self.sandbox.query_json("stats", "--by", "host")["groups"]
        assert len(groups) == len(self._totals_by_host)
        for group in groups:
            ignored_fields = {"name": "", "trend": []}
            assert group | ignored_fields == self._totals_by_host[group["name"]] | ignored_fields
        self.sandbox.run_command("record", "decision", "--agent", "mine")


INPUTS = {
    input_class.label or input_class.name: input_class
    for input_class in (
        Log,
        Transcripts,
        SparseTranscripts,
        CodexRollouts,
        OpenCodeDatabase,
        Database,
        Recorder,
        Runs,
        Imports,
    )
}
