"""The evidence of a listed dispatch survives the toolkit's `prune`."""

import sqlite3
import time
from contextlib import closing

import pytest

from tests.helpers import learning_db as db
from tests.helpers.ledger_files import clear_root_page
from tests.helpers.log_events import DAY_SECONDS, build_decision, build_event_series

OLD_TS = int(time.time()) - 200 * DAY_SECONDS
RECENT_TS = int(time.time()) - DAY_SECONDS
MISROUTE = {"outcome": "failure", "outcome_basis": "route_fit:wrong-skill"}


@pytest.fixture(autouse=True)
def december_database(sandbox):
    db.execute_sql(sandbox.database, db.SCHEMA + db.DECEMBER_MIGRATION)


def insert_dispatch_rows(sandbox, *events, **columns):
    decision_rows = (db.build_decision_row(event, **columns) for event in events)
    db.insert_rows(sandbox.database, "evidence_route_decisions", *decision_rows)
    run_rows = (db.build_run_row(event, git_sha="abc123") for event in events)
    db.insert_rows(sandbox.database, "telemetry_runs", *run_rows)


def ingest_misroutes(sandbox, count=1):
    events = build_event_series(count, origin=OLD_TS)
    sandbox.append_events(*events)
    insert_dispatch_rows(sandbox, *events, **MISROUTE)
    db.insert_rows(
        sandbox.database, "evidence_sessions", {"session_id": "s1", "project_path": "/proj/shop"}
    )
    assert count_failures(sandbox) == count


def prune_database(sandbox):
    db.execute_sql(sandbox.database, db.PRUNE)
    return sandbox.list_dispatches()


def count_failures(sandbox):
    return sum(dispatch.result == "failed" for dispatch in sandbox.list_dispatches())


def get_ledger_path(sandbox):
    (path,) = (path for path in sandbox.data.rglob("*") if path.suffix in (".db", ".sqlite"))
    return path


def count_stored_rows(sandbox):
    with closing(sqlite3.connect(get_ledger_path(sandbox))) as connection:
        sql = (
            "SELECT COUNT(*) FROM records JOIN files f ON f.id = file_id WHERE source = 'database'"
        )
        return connection.execute(sql).fetchone()[0]


def list_firing_rules(sandbox):
    return [alert["rule"] for alert in sandbox.query_json("alerts")["alerts"]]


def rebuild_ledger(sandbox):
    assert sandbox.query_json("rebuild")["dispatches"]


def simulate_upgrade(sandbox):
    with closing(sqlite3.connect(get_ledger_path(sandbox))) as connection, connection:
        connection.execute("UPDATE files SET version = 'older'")


def exclude_other_directory(sandbox):
    sandbox.write_config('[transcripts]\nexclude = ["/proj/other"]')


def corrupt_ledger(sandbox):
    clear_root_page(get_ledger_path(sandbox), "dispatches")


def corrupt_file_table(sandbox):
    clear_root_page(get_ledger_path(sandbox), "files")


def continue_session(sandbox):
    event = build_decision(origin=RECENT_TS)
    sandbox.append_events(event)
    insert_dispatch_rows(sandbox, event)


@pytest.mark.parametrize("is_prune_ingested", [True, False])
@pytest.mark.parametrize(
    "change",
    [rebuild_ledger, simulate_upgrade, exclude_other_directory, corrupt_ledger, continue_session],
)
def test_pruned_evidence_survives_change(sandbox, change, is_prune_ingested):
    ingest_misroutes(sandbox, 300)
    db.execute_sql(sandbox.database, db.PRUNE)
    if is_prune_ingested:
        assert count_failures(sandbox) == 300
    change(sandbox)
    assert count_failures(sandbox) == 300
    assert {dispatch.evidence.git_sha for dispatch in sandbox.list_dispatches()} == {"abc123"}
    assert "stores-disagree" not in list_firing_rules(sandbox)


def test_pruned_evidence_survives_loss_of_file_table(sandbox):
    ingest_misroutes(sandbox)
    prune_database(sandbox)
    corrupt_file_table(sandbox)
    assert count_failures(sandbox) == 1


def test_pruned_evidence_survives_rebuild_with_unreadable_database(sandbox):
    ingest_misroutes(sandbox)
    db.execute_sql(sandbox.database, db.PRUNE)
    content = sandbox.database.read_bytes()
    sandbox.database.write_bytes(b"not a database" * 100)
    sandbox.run_command("rebuild")
    sandbox.database.write_bytes(content)
    assert count_failures(sandbox) == 1


def test_transcript_call_keeps_evidence_and_database_only_dispatch_is_removed(sandbox):
    transcript = sandbox.create_transcript(at=OLD_TS)
    prompt = "[do-route] agent=go skill=review"
    transcript.write_completion(
        transcript.write_agent_call("go", "Fix the importer", prompt=prompt)
    )
    events = [build_decision(2, origin=OLD_TS), build_decision(900, "py:test", origin=OLD_TS)]
    insert_dispatch_rows(sandbox, *events, **MISROUTE)
    assert count_failures(sandbox) == 2
    (dispatch,) = prune_database(sandbox)
    assert (dispatch.agent, dispatch.result) == ("go", "failed")
    assert count_stored_rows(sandbox) == 2


@pytest.mark.parametrize("removal", ["forget", "exclude", "delete log"])
def test_pruned_evidence_leaves_ledger_with_dispatch(sandbox, removal):
    ingest_misroutes(sandbox)
    prune_database(sandbox)
    assert count_stored_rows(sandbox) == 2
    if removal == "forget":
        sandbox.query_json("forget", "--session", "s1", "--yes")
    elif removal == "exclude":
        sandbox.write_config('[transcripts]\nexclude = ["/proj/shop"]')
    else:
        sandbox.log.unlink()
    assert sandbox.query_json("list")["dispatches"] == []
    assert count_stored_rows(sandbox) == 0
    if removal != "delete log":
        assert sandbox.find_files_containing("Fix the importer") == []


def test_restored_rows_replace_pruned_evidence(sandbox):
    ingest_misroutes(sandbox)
    prune_database(sandbox)
    insert_dispatch_rows(sandbox, build_decision(origin=OLD_TS))
    assert [dispatch.result for dispatch in sandbox.list_dispatches()] == ["clean"]
    assert count_stored_rows(sandbox) == 2


def test_deletion_of_newest_row_is_mirrored(sandbox):
    ingest_misroutes(sandbox, 3)
    db.execute_sql(sandbox.database, "DELETE FROM evidence_route_decisions WHERE id = 3")
    assert count_failures(sandbox) == 2


@pytest.mark.parametrize(
    ("recent_count", "row_count", "is_firing"),
    [(0, 0, False), (2, 2, False), (5, 0, True), (8, 3, True)],
)
def test_first_import_after_prune_reports_only_stopped_recorder(
    sandbox, recent_count, row_count, is_firing
):
    recent_events = build_event_series(recent_count, origin=RECENT_TS)
    sandbox.append_events(*build_event_series(20, origin=OLD_TS), *recent_events)
    insert_dispatch_rows(sandbox, *recent_events[:row_count])
    assert ("stores-disagree" in list_firing_rules(sandbox)) == is_firing
