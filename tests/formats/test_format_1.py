"""Everything that release 0.2.0 stored is still there, and what it erased stays erased."""

import shutil
import sqlite3
from contextlib import closing

import msgspec
import pytest

from examples.sandbox import wait_until
from tests.formats.format_1 import (
    BACKUP_DIRECTORY,
    CONFIG,
    CONFIG_WITHOUT_EXCLUDE,
    ERASED_WORD,
    PROFILES,
    list_dispatches,
    unpack_home,
)
from tests.helpers.http_servers import serve_collector
from tests.helpers.log_events import build_decision

RELEASED_TAGS = {"Call", "Reply", "Turn", "Slip", "Clue", "Listed", "Beat", "Puzzle"}
STABLE_KEYS = ("id", "host", "ts", "session", "kind", "agent", "skill", "task", "project", "result")
STABLE_EXECUTION_KEYS = ("status", "parent", "model", "tokens", "cost_usd", "tool_errors")


@pytest.fixture
def released_answers(sandbox):
    yield unpack_home(sandbox)
    assert not list(sandbox.data.glob("*.damaged-*"))


def summarize_dispatches(dispatches):
    summaries = [
        {key: dispatch[key] for key in STABLE_KEYS}
        | {key: (dispatch["execution"] or {}).get(key) for key in STABLE_EXECUTION_KEYS}
        for dispatch in dispatches
    ]
    return sorted(summaries, key=lambda summary: (summary["host"], summary["id"]))


def list_expected_dispatches(released_answers, profile):
    """Release 0.2.0 showed imports only in the profile that made them. All profiles now do."""
    imports = [d for d in released_answers[PROFILES[0]] if "import" in d["sources"]]
    own = [d for d in released_answers[profile] if "import" not in d["sources"]]
    return summarize_dispatches(own + imports)


def test_fixture_holds_every_record_type(sandbox, released_answers):
    sources, tags = set(), set()
    sql = "SELECT source, path, body FROM observations JOIN files ON files.id = file"
    for path in sandbox.data.glob("ledger-*.db"):
        with closing(sqlite3.connect(path)) as connection:
            for source, file_key, body in connection.execute(sql):
                sources.add(source)
                if source == "import" or (source, file_key) == ("transcript", b""):
                    tags.update(record[0] for record in msgspec.msgpack.decode(body))
    assert sources == {"log", "database", "transcript", "run", "import", "recorder"}
    assert tags == RELEASED_TAGS | {"dispatch", "offer", "record"}


@pytest.mark.parametrize("profile", PROFILES)
def test_profile_keeps_its_dispatches(sandbox, released_answers, profile):
    expected = list_expected_dispatches(released_answers, profile)
    assert summarize_dispatches(list_dispatches(sandbox, profile)) == expected


@pytest.mark.parametrize(
    ("profile", "session"), [("claude", "deleted"), ("claude-work", "other-deleted")]
)
def test_deleted_history_survives_relink(sandbox, released_answers, profile, session):
    assert any(dispatch["session"] == session for dispatch in released_answers[profile])
    sandbox.append_events(build_decision(20_000, "newcomer:", session))
    dispatches = list_dispatches(sandbox, profile)
    (new_dispatch,) = (dispatch for dispatch in dispatches if dispatch["agent"] == "newcomer")
    dispatches.remove(new_dispatch)
    assert summarize_dispatches(dispatches) == list_expected_dispatches(released_answers, profile)


def test_excluded_history_returns_when_exclusion_ends(sandbox, released_answers):
    assert "excluded" not in {dispatch["session"] for dispatch in list_dispatches(sandbox)}
    sandbox.config.write_text(CONFIG_WITHOUT_EXCLUDE)
    expected = summarize_dispatches(released_answers["without_exclude"])
    assert "excluded" in {summary["session"] for summary in expected}
    assert summarize_dispatches(list_dispatches(sandbox)) == expected


def test_erased_data_stays_erased_when_sources_are_read_again(sandbox, released_answers):
    backup = sandbox.home / BACKUP_DIRECTORY
    source_paths = [
        *sandbox.projects.glob("-proj-private/*.jsonl"),
        sandbox.log,
        sandbox.home / ".local/runs/erased-run/run.json",
    ]
    for path in source_paths:
        content = path.read_bytes()
        assert ERASED_WORD.encode() in content
        path.unlink()
        path.write_bytes(content)
    (recorder_path,) = (backup / "recorded").iterdir()
    assert ERASED_WORD in recorder_path.read_text()
    restored_path = shutil.copy(recorder_path, sandbox.data / "recorded/2000-01.jsonl")
    assert sandbox.query_json("import", backup / "beta.jsonl", backup / "gamma.jsonl")["new"] == 0
    for profile in PROFILES:
        expected = list_expected_dispatches(released_answers, profile)
        assert summarize_dispatches(list_dispatches(sandbox, profile)) == expected
    assert sandbox.find_files_containing(ERASED_WORD) == [restored_path.name]


def test_mutes_and_counters_survive(sandbox, released_answers):
    def list_counters(exposition):
        return [line for line in exposition.splitlines() if "_total" in line and line[0] != "#"]

    assert "legacy-marker" in released_answers["alerts"]["muted_until"]
    assert sandbox.query_json("alerts")["muted_until"] == released_answers["alerts"]["muted_until"]
    assert list_counters(sandbox.run_command("metrics").stdout) == list_counters(
        released_answers["metrics"]
    )


def test_outbox_sends_only_unsent_spans(sandbox, released_answers):
    def is_backlog_empty():
        return any(
            "0 spans waiting" in check["detail"] for check in sandbox.query_json("doctor")["checks"]
        )

    with serve_collector() as requests:
        endpoint = f"http://127.0.0.1:{requests.port}"
        sandbox.config.write_text(f'tick_seconds = 0.05\n{CONFIG}[otlp]\nendpoint = "{endpoint}"')
        sandbox.start_daemon()
        wait_until(lambda: requests and is_backlog_empty())
    agents = [span["gen_ai.agent.name"] for request in requests for span in request.spans]
    # Whether `recent` is final depends on the time since the fixture was generated.
    assert sorted(agents) in (["unsent"], ["recent", "unsent"])
