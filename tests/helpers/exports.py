"""Helpers that fill a sandbox with dispatches from every source, and export and import them."""

import json

from tests.helpers import learning_db as db
from tests.helpers.log_events import (
    T0,
    build_decision,
    build_legacy_decision,
    build_outcome,
    build_report,
)
from tests.helpers.runs import write_run

ROUTING = {"candidates": [{"id": "local", "status": "picked"}, {"id": "far", "status": "skipped"}]}


def record_lines(sandbox, *records):
    lines = "".join(json.dumps(record) + "\n" for record in records)
    process = sandbox.run_command("record", "-", input=lines.encode())
    assert process.returncode == 0, process.stderr


def write_all_sources(sandbox, word="invoice", at=T0):
    """Write dispatches to every source from time `at`, with `word` in each private field."""
    decision_fields = {"origin": at, "session": "routed", "request_snippet": f"Fix {word}"}
    outcome_fields = {"origin": at, "session": "routed"}
    first_decision = build_decision(
        0, stack=["lint"], alternates=["py:review"], dispatch_reason=word, **decision_fields
    )
    sandbox.append_events(
        first_decision,
        build_outcome(30, reason="rejection", **outcome_fields),
        build_report(31, reason=word, **outcome_fields),
        build_legacy_decision(
            60, "py:", complexity_invalid=word, novel={word: word}, n=word, **decision_fields
        ),
        build_outcome(90, "py:", reason=word, outcome=word, **outcome_fields),
        build_decision(120, "idle:", d_flags=[word], **decision_fields),
    )

    db.execute_sql(sandbox.database, db.SCHEMA)
    rows = [first_decision, build_decision(500, "unlogged:", **decision_fields)]
    db.insert_rows(sandbox.database, "evidence_route_decisions", *map(db.build_decision_row, rows))
    db.insert_rows(sandbox.database, "telemetry_runs", db.build_run_row(first_decision))
    db.insert_rows(sandbox.database, "learnings", db.build_weight_row("go:review", value=word))
    db.insert_rows(sandbox.database, "evidence_events", {"target": word, "metadata": word})
    event = db.build_governance_row(at + 1, payload=word) | {"session_id": "routed"}
    db.insert_rows(sandbox.database, "governance_events", event)

    transcript = sandbox.create_transcript("talked", at + 1000, cwd=f"/proj/{word}", gitBranch=word)
    transcript.write_agent_listing("Explore", "planner", "idle")
    transcript.write_user(f"Look at {word}")
    call = transcript.write_agent_call(
        "Explore", f"Find {word}", stated_reason=word, prompt=word, model="haiku"
    )
    subagent = transcript.create_subagent("a1", word)
    subagent.write_tool_call("Edit", {"file_path": f"/proj/{word}.py"}, tokens=(10, 20, 300, 40))
    subagent.write_completion(
        subagent.write_agent_call("planner", word, prompt=f"{word}?"),
        f"API Error: {word}",
        agent="a2",
    )
    subagent.write_assistant(word)
    transcript.at = subagent.at
    transcript.write_completion(call, word)
    transcript.write_tool_result(
        transcript.write_tool_call("Skill", {"skill": "tidy", "args": word}), word
    )
    transcript.write_launch(transcript.write_agent_call("planner", word, prompt=f"{word}!"), "a3")

    routing = {
        "reasons": [word],
        "candidates": [candidate | {"reasons": [word]} for candidate in ROUTING["candidates"]],
    }
    write_run(
        sandbox, "run-1", routing=routing, cwd=f"/proj/{word}", createdAt=at + 2000, task=word
    )
    common_fields = {"id": "job-1", "ts": at + 3000, "project": f"/proj/{word}", "session": "own"}
    record_lines(
        sandbox,
        common_fields
        | {"type": "decision", "agent": "local", "task": word, "reason": word, "routing": routing},
        common_fields
        | {"type": "ending", "status": "error", "error": word, "reason": word, "cost_usd": 0.5},
        common_fields | {"type": "outcome", "outcome": "success", "reason": word},
        common_fields
        | {"type": "evidence", "id": "e1", "route": "local:", "target": word, "error": word},
        common_fields | {"type": "governance", "id": "g1", "event_type": "blocked", "detail": word},
    )


def export_to_file(sandbox, *flags, host="alpha", name="export.jsonl"):
    process = sandbox.run_command("export", *flags, env={"TRACES_HOST": host})
    assert (process.returncode, process.stderr) == (0, "")
    (path := sandbox.home / name).write_text(process.stdout)
    return path


def import_files(sandbox, *paths):
    process = sandbox.run_command("import", *paths)
    assert (process.returncode, process.stderr) == (0, "")
    return process.stdout
