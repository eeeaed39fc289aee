"""Coverage-guided fuzzing of each reader: python -m tests.fuzz READER [libFuzzer flags]

Whatever the bytes, every answer can be shown, and an error is one of ours.
"""

import io
import json
import os
import random
import shutil
import sqlite3
import sys
from contextlib import closing, suppress
from itertools import zip_longest

import atheris

with atheris.instrument_imports(include=["traces_core"]):
    from tests.helpers.log_events import parse_chunks
    from traces_core.commands import COMMANDS, cli, load_command
    from traces_core.config.settings import Caller, Settings
    from traces_core.formats.export_lines import EXPORT_VERSION, EndLine, StartLine
    from traces_core.formats.export_parser import InvalidExportError, read_export
    from traces_core.ingest.synced_ledger import SyncedLedger
    from traces_core.ledger.export import Exporter
    from traces_core.ledger.filters import DispatchFilter
    from traces_core.model.errors import TracesError
    from traces_core.otlp.spans import build_span
    from traces_core.protocol.messages import encode_json_line, parse_request
    from traces_core.query.context import Context

    QUERIES = {name: load_command(path) for name, path in COMMANDS.items()}

from examples.codex_rollout import RolloutBuilder
from examples.opencode_database import DatabaseBuilder, add_sample_sessions
from tests.conftest import SandboxFixture
from tests.helpers import exports
from tests.helpers.log_events import T0

COMMAND_NAMES = (
    "list",
    "failures",
    "check",
    "alerts",
    "stats",
    "agents",
    "runs",
    "report",
    "metrics",
)
UNUSUAL_VALUES = [
    None,
    True,
    -1,
    0,
    0.5,
    2**63,
    10**30,
    1e308,
    "",
    " ",
    "\0",
    "\x1b[2J",
    "\ud800",
    "İ:ß",
]
UNUSUAL_VALUES += [
    [],
    {},
    [None],
    [[]],
    {"": {}},
    "9999-12-31T23:59:59Z",
    "0001-01-01T00:00:00+23:59",
]
REQUESTS = [
    b'{"command":"list","args":{"since":"2h","until":"2026-08-27T10:00+02:00","limit":3}}',
    b'{"command":"why","args":{"name":"go","line":"1","now":1780000000,"session":"s"}}',
    b'{"command":"compare","args":{"first":"14d..7d","second":"2026-05"}}',
    b'{"command":"db review-fps","args":{"limit":3,"min_confidence":0.5}}',
    b'{"terminal":{"argv":["stats","--by","day","--now","today"],"width":40,"colour":true}}',
]
CONFIG = b"""host = "a"\nrun_dirs = ["~/r"]\n[thresholds]\nstale_hours = 2\n[transcripts]
exclude = ["~/x"]\n[otlp]\nendpoint = "http://a:b@localhost:1/x"\nheaders = { a = "b" }"""
HOOK = {"type": "command", "command": 'A=1 sh -c "python3 $HOME/routing-decision-recorder.py" | x'}
HOOKS = {"env": {"A": "b"}, "hooks": {"PostToolUse": [{"matcher": "Agent|Wo.*", "hooks": [HOOK]}]}}


def run_query(query, ledger, width=60):
    context = Context(settings=Settings(CALLER), ledger=ledger)
    answer = query.execute_query(context)
    cli.render_answer(answer, context, True, width, False)
    assert b"\x1b" not in cli.render_answer(answer, context, False, width, False)
    return answer


def create_memory_ledger():
    return SyncedLedger(Settings(CALLER, learning_dir="/nonexistent"))


def check_export(snapshot):
    """Everything in the ledger can be exported and parsed again. Return the dispatch ids."""
    exporter, row_ids = Exporter(snapshot), snapshot.list_row_ids(DispatchFilter(kind="any"))
    lines = [
        exporter.build_line(snapshot.get_record(row_id), snapshot.get_dispatch(row_id), True)
        for row_id in row_ids
    ]
    assert all(build_span(snapshot, line).span_id for line in lines)
    lines += exporter.iter_backup_lines(DispatchFilter())
    data = b"".join(map(encode_json_line, [StartLine(EXPORT_VERSION), *lines, EndLine(len(lines))]))
    assert len(list(read_export(io.BytesIO(data)))) == len(lines)
    return [line.id for line in lines[: len(row_ids)]]


def run_all_queries(ledger, names=COMMAND_NAMES):
    for name in names:
        run_query(QUERIES[name](), ledger)
    for id_ in ledger.read_snapshot(Settings(CALLER), 2e9, check_export)[:12]:
        with suppress(TracesError):
            run_query(QUERIES["why"](id=id_), ledger)


def create_file_target(path, names=COMMAND_NAMES, expected_errors=()):
    def target(data):
        path.write_bytes(data)
        with closing(create_memory_ledger()) as ledger, suppress(expected_errors):
            run_all_queries(ledger, names)

    return target


def fuzz_log(data):
    """Any bytes also give the same events whole as cut in two."""
    cut = data[0] * len(data) // 256 if data else 0
    assert parse_chunks([data]) == parse_chunks([data[:cut], data[cut:]])
    create_file_target(SANDBOX.log)(data)


def fuzz_export(data):
    with suppress(InvalidExportError):
        list(read_export(io.BytesIO(data)))
        (SANDBOX.home / "export").write_bytes(data)
        shutil.rmtree(SANDBOX.data, ignore_errors=True)
        with closing(SyncedLedger(Settings(CALLER))) as ledger:
            run_query(QUERIES["import"](files=["export"]), ledger)
            run_all_queries(
                ledger,
                (*COMMAND_NAMES, "db evidence-recent")
                if b'"type":"record"' in data
                else COMMAND_NAMES,
            )


def fuzz_request(data):
    """It is answered from the fuzzer's own directory only."""
    with suppress(TracesError, cli.HelpRequested):
        request = parse_request(data)
        if request.terminal:
            query = cli.parse_arguments(request.terminal.argv, COMMANDS).command
        elif request.command in QUERIES:
            query = cli.build_command(QUERIES[request.command], request.args, request.command)
        else:
            return
        if not query.is_local and not type(query).__name__.startswith(("Record", "Try")):
            run_query(query, SHARED_LEDGER, request.terminal.width if request.terminal else 0)


def mutate_input(data, max_size, seed):
    """Bytes at random seldom leave JSON whole, so half of the time one value is replaced."""
    rng, rows = random.Random(seed), data.split(b"\n")
    with suppress(ValueError, IndexError, RecursionError):
        at = rng.randrange(2 * len(rows))
        top = [json.loads(rows[at])]
        slots = [(top, 0)]
        for container, key in slots:
            if isinstance(value := container[key], dict | list):
                slots += [(value, k) for k in (value if type(value) is dict else range(len(value)))]
        (container, key), (other, other_key) = rng.choice(slots), rng.choice(slots)
        container[key] = json.loads(
            json.dumps(rng.choice([other[other_key], rng.choice(UNUSUAL_VALUES)]))
        )
        rows[at] = json.dumps(top[0], separators=(",", ":")).encode()
        return b"\n".join(rows)[:max_size]
    return atheris.Mutate(data, max_size)


def create_codex_target():
    """Replace the rollout of a root thread, or of its subagent."""
    session = RolloutBuilder(SANDBOX.home / ".codex", T0)
    session.start_turn("Review it.")
    session.add_message("I will delegate it.")
    children = [session.spawn_agent("review"), session.spawn_agent(message="Plan it.")]
    for child in children:
        child.start_turn()
        child.add_usage()
        child.end_turn("Done.")
        session.receive_state(child, {"completed": "Done."})
    seeds = {thread.path: thread.path.read_bytes() for thread in (session, children[0])}

    def fuzz_rollout(data):
        path = children[0].path if b"thread_spawn" in data else session.path
        create_file_target(path)(data)
        path.write_bytes(seeds[path])

    return fuzz_rollout, list(seeds.values())


def create_opencode_target():
    """Each line of the input replaces the JSON of one row, in a database with both schemas."""
    path = SANDBOX.home / "data/opencode/opencode.db"
    for version in (1, 2):
        with DatabaseBuilder(path, T0 + version, version) as database:
            add_sample_sessions(database, 2)
    connection = sqlite3.connect(path, isolation_level=None)
    rows = [
        (table, row_id, data.encode())
        for table in ("message", "part", "session_message")
        for row_id, data in connection.execute(f"SELECT id, data FROM {table}")
    ]

    def fuzz_rows(data):
        for (table, row_id, original), line in zip_longest(rows, data.split(b"\n")[: len(rows)]):
            sql = f"UPDATE {table} SET data = CAST(? AS TEXT) WHERE id = ?"
            connection.execute(sql, [line or original, row_id])
        connection.execute("UPDATE event_sequence SET seq = seq + 1")
        with closing(create_memory_ledger()) as ledger:
            run_all_queries(ledger)

    return fuzz_rows, [b"\n".join(data for _, _, data in rows)]


def create_targets(sample):
    """Each reader's target and seeds. The sample machine has a file of every kind."""

    def create_sample_target(pattern, *options):
        paths = sorted(sample.home.glob(pattern))
        (path := SANDBOX.home / paths[-1].relative_to(sample.home)).parent.mkdir(parents=True)
        return create_file_target(path, *options), [each.read_bytes() for each in paths]

    (settings := SANDBOX.projects.with_name("settings.json")).parent.mkdir()
    export_seeds = (
        exports.export_to_file(sample, *flags).read_bytes() for flags in ([], ["--with-text"])
    )
    return {
        "log": (fuzz_log, [sample.log.read_bytes()]),
        "transcript": create_sample_target("claude/projects/**/*.jsonl"),
        "recorder": create_sample_target(
            "data/*/recorded/*", (*COMMAND_NAMES, "db evidence-recent", "db governance")
        ),
        "run": create_sample_target(".local/runs/*/run.json"),
        "export": (fuzz_export, [*export_seeds]),
        "config": (create_file_target(SANDBOX.config, ["alerts"], TracesError), [CONFIG]),
        "hooks": (create_file_target(settings, ["alerts"]), [json.dumps(HOOKS).encode()]),
        "request": (fuzz_request, REQUESTS),
    }


def create_target(name, sample):
    """The readers of Codex and OpenCode write files that the other targets must not read."""
    if name == "codex":
        return create_codex_target()
    return create_opencode_target() if name == "opencode" else create_targets(sample)[name]


if __name__ == "__main__":
    with SandboxFixture.create_temporary() as SANDBOX, SandboxFixture.create_temporary() as sample:
        exports.write_all_sources(sample)
        target, seeds = create_target(sys.argv[1], sample)
        os.environ.update((sample if target is fuzz_request else SANDBOX).env)
        CALLER = Caller(os.environ["HOME"], Caller.capture_process().env)
        SHARED_LEDGER = create_memory_ledger()
        (corpus := SANDBOX.home / "corpus").mkdir()
        for number, seed in enumerate(seeds):
            (corpus / str(number)).write_bytes(seed)
        flags = ["-timeout=20", "-max_len=40000", *sys.argv[2:], str(corpus)]
        atheris.Setup([sys.argv[0], *flags], target, custom_mutator=mutate_input)
        atheris.Fuzz()
