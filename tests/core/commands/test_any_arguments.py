"""Every command answers valid arguments, and raises only TracesError for arbitrary ones."""

from contextlib import suppress

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.helpers import learning_db as db
from tests.helpers.log_events import (
    build_decision,
    build_event_series,
    build_legacy_decision,
    build_outcome,
)
from tests.helpers.runs import write_run
from traces_core.commands import COMMANDS, cli, load_command
from traces_core.config.settings import Caller, Settings
from traces_core.ingest.synced_ledger import SyncedLedger
from traces_core.model.errors import TracesError
from traces_core.query.context import Context

EDGE_CASES = [
    *("", " ", "0", "-1", "1", "9" * 30, "1e999", "nan", "²", "١٢"),
    *("5000w", "0001-01-01", "9999-12-31", "2100", "2026-05", "..", "1d..", "..1d"),
    *("%", ":", "go", "go:review", "s", "run", "day"),
]
VALUES = st.sampled_from(EDGE_CASES) | st.text(
    st.characters(min_codepoint=1, codec="utf-8"), max_size=6
)

# Valid arguments for each command that needs some.
VALID_ARGUMENTS = {
    "record decision": {"agent": "go", "id": "decision-1"},
    "record outcome": {"id": "decision-1", "outcome": "success"},
    "record failure": {"route": "go:review", "reason": "wrong agent", "routing_relevant": "yes"},
    "record evidence": {"route": "go:review"},
    "record governance": {"event_type": "gate"},
    "record run": {"topic": "routing"},
    "db route-stats": {"by": "agent"},
    "db route-delta": {"from": "2026-05", "to": "2026-06"},
    "db evidence-file-history": {"target": "a.py"},
    "db evidence-route-context": {"key": "go:review"},
    "db evidence-decide": {"key": "go:review"},
}

# These commands use the caller's files or standard streams, so arbitrary arguments are only
# parsed. Each command runs once, in a subprocess, with these arguments.
LOCAL_ARGUMENTS = {
    "alerts mute": ["legacy-marker", "--for", "1h"],
    "alerts unmute": ["legacy-marker"],
    "record -": [],
    "export": [],
    "import": ["export.jsonl"],
    "rebuild": [],
    "forget": ["--session", "s1", "--yes"],
}


def test_commands_answer_or_raise_traces_error_for_any_arguments(sandbox):
    sandbox.append_events(*build_event_series(12), build_outcome(999))
    db.execute_sql(sandbox.database, db.SCHEMA)
    db.insert_rows(
        sandbox.database, "evidence_route_decisions", db.build_decision_row(build_decision())
    )
    write_run(sandbox)
    event_id = sandbox.query_json("record", "governance", "--event-type", "gate")["id"]
    valid_arguments = VALID_ARGUMENTS | {"record resolve": {"id": event_id}}
    caller_settings = Settings(Caller.capture_process())
    ledger = SyncedLedger(caller_settings)
    answered_commands = set()

    def execute_command(name, arguments):
        query = cli.build_command(load_command(COMMANDS[name]), arguments, name)
        if query.is_local:
            return
        context = Context(settings=caller_settings, ledger=ledger)
        answer = query.execute_query(context)
        for as_json in (True, False):
            cli.render_answer(answer, context, as_json, 40, True)
        answered_commands.add(name)

    for name in COMMANDS:
        if name not in LOCAL_ARGUMENTS:
            execute_command(name, valid_arguments.get(name, {}))
    assert answered_commands == COMMANDS.keys() - LOCAL_ARGUMENTS.keys()

    @settings(max_examples=8 * settings().max_examples)
    @given(st.sampled_from(sorted(COMMANDS)), st.data())
    def run_arbitrary_arguments(name, data):
        command_class = load_command(COMMANDS[name])
        fields = [field.encode_name for field in msgspec.structs.fields(command_class)]
        overrides = data.draw(st.dictionaries(st.sampled_from(fields), VALUES, max_size=3))
        # Without valid required arguments, most examples would stop at validation.
        defaults = data.draw(st.sampled_from([valid_arguments.get(name, {}), {}]))
        with suppress(TracesError):
            execute_command(name, defaults | overrides)

    run_arbitrary_arguments()


def test_local_commands_answer_valid_arguments(sandbox, remote_sandbox):
    remote_sandbox.append_events(build_decision(session="remote"))
    (sandbox.home / "export.jsonl").write_text(remote_sandbox.run_command("export").stdout)
    sandbox.append_events(*build_event_series(3, build_legacy_decision))
    for name, argv in LOCAL_ARGUMENTS.items():
        stdin = b'{"type":"decision","agent":"go"}' if name == "record -" else b""
        process = sandbox.run_command(*name.split(), *argv, input=stdin)
        assert process.returncode == 0, (name, process.stderr)
        assert process.stdout.strip(), name
