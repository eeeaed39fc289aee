import pytest

from tests.helpers import learning_db as db
from tests.helpers.log_events import (
    ABSENT,
    DAY_SECONDS,
    T0,
    build_decision,
    build_event_series,
    build_legacy_decision,
    build_outcome,
    build_report,
)


def build_turn(offset_seconds, key, reason, session="s1", **fields):
    return [
        build_decision(offset_seconds, key, session),
        build_outcome(offset_seconds + 9, key, session, reason, **fields),
    ]


def test_stats_never_counts_neutral_or_missing_outcome_as_success(sandbox):
    reasons = ["acceptance", "rejection", *["neutral-new-topic"] * 7]
    sandbox.append_events(
        *(
            event
            for index, reason in enumerate(reasons)
            for event in build_turn(60 * index, "go:", reason)
        )
    )
    sandbox.append_events(
        *build_turn(900, "go:", ABSENT, outcome="success", routing_relevant=ABSENT)
    )
    sandbox.append_events(
        build_decision(999, "go:"), *build_turn(2000, "rust:", "acceptance", "s2")
    )
    go, rust = sandbox.query_json("stats")["groups"]
    assert (go["name"], go["dispatches"], go["outcomes"]["none"]) == ("go", 11, 1)
    assert [go[name]["rate"] for name in ("failed", "approved", "silent")] == [0.1, 0.1, 0.8]
    assert sum(go["trend"]) == 11
    assert rust["approved"] == {"count": 1, "of": 1, "rate": None, "low": None, "high": None}
    assert "10% (2-40)" in sandbox.run_command("stats").stdout
    assert " 1 (n<10) " in sandbox.run_command("stats").stdout


@pytest.mark.parametrize(
    ("by", "zone", "expected_groups"),
    [
        ("route", "UTC", {"go:review": 2, "go:": 1}),
        ("skill", "UTC", {"review": 2, "": 1}),
        ("complexity", "UTC", {"medium": 3}),
        ("model", "UTC", {"opus": 2, "": 1}),
        ("session", "UTC", {"s1": 2, "s2": 1}),
        ("day", "UTC", {"2026-05-28": 2, "2026-05-31": 1}),
        ("day", "Asia/Tokyo", {"2026-05-29": 2, "2026-06-01": 1}),
        ("week", "UTC", {"2026-W22": 3}),
        ("week", "Asia/Tokyo", {"2026-W22": 2, "2026-W23": 1}),
    ],
)
def test_stats_groups_use_caller_time_zone(sandbox, by, zone, expected_groups):
    sandbox.append_events(
        build_decision(),
        build_decision(9, complexity="Medium"),
        build_decision(3 * DAY_SECONDS, "go:", "s2", model=ABSENT),
    )
    sandbox.start_daemon()
    answer = sandbox.query_json("stats", "--by", by, env={"TZ": zone})
    assert [(group["name"], group["dispatches"]) for group in answer["groups"]] == [
        *expected_groups.items()
    ]
    assert answer["served_by"] == "daemon"


def test_compare_detects_change_by_period_date_or_commit(sandbox):
    before = [build_decision(60 * index, session=f"a{index}") for index in range(40)]
    after = [
        build_legacy_decision(2 * DAY_SECONDS + 60 * index, session=f"b{index}")
        for index in range(40)
    ]
    sandbox.append_events(*before, *after)
    db.execute_sql(sandbox.database, db.SCHEMA)
    db.insert_rows(
        sandbox.database, "telemetry_runs", db.build_run_row(after[0], git_sha="abc1234def")
    )
    for argv in (["2026-05-30"], ["ABC1234"], ["2026-05-28", "2026-05-29.."]):
        answer = sandbox.query_json("compare", *argv, env={"TZ": "UTC"})
        assert (answer["before"]["dispatches"], answer["after"]["dispatches"]) == (40, 40)
        verdicts = {change["measure"]: change["exceeds_chance"] for change in answer["changes"]}
        assert [name for name in verdicts if verdicts[name]] == ["legacy marker"]
        assert verdicts["failed, of outcomes"] is None
    assert sandbox.run_command("compare", "fffffff").returncode == 1


def test_report_escapes_markup_in_agent_name(sandbox):
    sandbox.append_events(*build_event_series(2, key="`@team|<img src=x>\n# x:"))
    text = sandbox.run_command("report", "--now", T0).stdout
    assert "| `?@team?<img src=x>\\n# x` | 2 |" in text
    assert sandbox.query_json("report")["fields_present"]["model"] == 2


def test_report_table_rows_match_header_width(sandbox):
    sandbox.append_events(*build_event_series(2))
    tables = [
        block
        for block in sandbox.run_command("report").stdout.split("\n\n")
        if block.startswith("|")
    ]
    widths = [{row.count("|") - 1 for row in table.splitlines()} for table in tables]
    assert widths == [{2}] * 6


def test_approved_column_appears_with_the_first_approval(sandbox):
    def list_columns():
        return sandbox.run_command("stats").stdout.splitlines()[0].split()

    sandbox.append_events(*build_turn(0, "go:", "rejection"))
    assert list_columns() == ["agent", "count", "n", "failed", "trend", "share"]
    sandbox.append_events(*build_turn(60, "go:", "acceptance"))
    assert list_columns() == ["agent", "count", "n", "failed", "approved", "trend", "share"]


def test_failures_filter_matches_unmatched_report_of_plugin_agent(sandbox):
    sandbox.append_events(build_decision(), build_report(9, "kit:planner:review", "other"))
    answer = sandbox.query_json("failures", "--agent", "kit:planner", "--skill", "review")
    assert [line["key"] for line in answer["unmatched"]] == ["kit:planner:review"]
