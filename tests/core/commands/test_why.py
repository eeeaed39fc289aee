import pytest

from tests.helpers.log_events import (
    ABSENT,
    DAY_SECONDS,
    T0,
    build_decision,
    build_event_series,
    build_legacy_decision,
    build_outcome,
    build_report,
    encode_events,
)

NOW = ("--now", T0 + 600)


def test_why_prints_result_then_every_recorded_field(sandbox):
    gate = {"health_at_decision": 0.2, "n": 6, "failure": 3, "action": "demote"}
    event = build_decision(60, alternates=["rust:review"], stack=["lint"], budget=5, **gate)
    sandbox.append_events(
        build_decision(0, "docs:"), event, build_report(70), build_outcome(80, reason="rejection")
    )
    process = sandbox.run_command("why", "go", *NOW, env={"TZ": "Asia/Tokyo"})
    first, second = (dispatch.id for dispatch in sandbox.list_dispatches())
    assert process.returncode == 0
    assert process.stdout == (
        "go:review → failed: the next prompt complained\n"
        "  When        2026-05-29 05:27:40 (9 min ago), session s1\n"
        "  Task        Fix the importer\n"
        "  Model       opus, complexity medium\n"
        "  Stack       lint\n"
        "  Health      0.2 (dispatches 6, failures 3): meets the demote floor. "
        "The gate advised demote; advice never changed the route\n"
        "  Alternates  rust:review\n"
        "  Outcome     failure after 20 s: the next prompt complained (rejection)\n"
        "  Report      a routing failure: wrong agent\n"
        "  Also        budget=5\n"
        "  History     1 dispatch on this route: 1 failed\n"
        f"  Source      id {second}; "
        "route-events.jsonl: decision line 2, outcome line 4, report line 3\n"
        "\n"
        "Adjacent dispatches\n"
        "time              id        route      result   state            task\n"
        f"2026-05-29 05:26  {first[:8]}  docs       unknown  never finalized  Fix the importer\n"
        f"2026-05-29 05:27  {second[:8]}  go:review  failed   finalized        Fix the importer\n"
        "\n"
        "Note: There is no learning.db, so tool errors and weights are not known.\n"
    )
    assert event.items() <= sandbox.query_json("why", "go")["dispatch"].items()


@pytest.mark.parametrize(
    ("fields", "state", "expected_text"),
    [
        ({"health_at_decision": 0.7, "gate_inputs_present": ABSENT}, "numeric", "does not meet"),
        ({"health_at_decision": 0.1}, "numeric", "cannot be evaluated"),
        ({}, "no_row", "(health=-), which is normal"),
        ({"gate_inputs_present": False}, "legacy", "missing or malformed"),
        ({"gate_inputs_present": ABSENT}, "legacy", "predates"),
    ],
)
def test_why_distinguishes_health_states(sandbox, fields, state, expected_text):
    sandbox.append_events(build_decision(**fields))
    assert sandbox.query_json("why")["dispatch"]["health_state"] == state
    assert expected_text in sandbox.run_command("why").stdout


def test_pending_dispatch_expires_after_one_day(sandbox):
    sandbox.append_events(build_decision())
    sandbox.start_daemon()
    before_expiry, after_expiry = (
        sandbox.query_json("why", "--now", T0 + age)["dispatch"]
        for age in (DAY_SECONDS - 1, DAY_SECONDS + 1)
    )
    assert (before_expiry["state"], before_expiry["cause"]) == ("pending", None)
    assert (after_expiry["state"], after_expiry["cause"]) == ("never_finalized", "expired")


def test_why_selects_latest_by_time_and_prefers_current_session(sandbox):
    sandbox.append_events(
        build_decision(50, "late:", "second"),
        build_decision(0, "early:", "first", alternates=["other:"]),
    )
    session_env = {"CLAUDE_CODE_SESSION_ID": "first"}
    assert sandbox.query_json("why")["dispatch"]["key"] == "late:"
    assert sandbox.query_json("why", env=session_env)["dispatch"]["key"] == "early:"
    assert sandbox.query_json("why", "--session", "fi")["dispatch"]["key"] == "early:"
    assert "another session" in sandbox.run_command("why", "LATE", env=session_env).stdout
    assert "only an alternate" in sandbox.run_command("why", "other").stdout
    assert sandbox.query_json("why", "--line", "2")["dispatch"]["key"] == "early:"


def test_session_prefix_must_be_unique_and_known(sandbox):
    sandbox.append_events(build_decision(session="abc"), build_decision(session="abd"))
    assert sandbox.run_command("why", "--session", "ab").returncode == 2
    assert sandbox.query_json("why", "--session", "")["dispatch"]["line"] == 2
    assert sandbox.query_json("why", "--session", "x")["dispatch"] is None


@pytest.mark.parametrize(
    ("log_bytes", "argv", "expected_texts"),
    [
        (None, [], ["no log at", "routing-decision-recorder.py", "CLAUDE_LEARNING_DIR"]),
        (b"", [], ["is empty"]),
        (b"junk\n", [], ["no decisions", "1 malformed line (1)"]),
        (encode_events(build_outcome()), [], ["1 outcome and no decisions", "[do-route]"]),
        (
            encode_events(build_decision()),
            ["reveiw"],
            ["Nearest  review", "Recent   go:review", "nested"],
        ),
    ],
)
def test_why_explains_empty_answer(sandbox, log_bytes, argv, expected_texts):
    if log_bytes is not None:
        sandbox.log.write_bytes(log_bytes)
    process = sandbox.run_command("why", *argv)
    assert process.returncode == 1
    assert [text for text in expected_texts if text not in process.stdout] == []
    assert sandbox.query_json("why", *argv)["dispatch"] is None


def test_why_ends_with_warning_while_unmuted_alert_fires(sandbox):
    sandbox.append_events(*build_event_series(3, build_legacy_decision))
    expected_warning = "Warning: legacy-marker firing. See `traces-client alerts`."
    assert sandbox.run_command("why").stdout.splitlines()[-1] == expected_warning
    assert (
        sandbox.run_command("why", "--session", "unrecorded").stdout.splitlines()[-1]
        == expected_warning
    )
    sandbox.run_command("alerts", "mute", "legacy-marker")
    assert "Warning" not in sandbox.run_command("why").stdout


def test_why_finds_dispatch_by_id_partial_id_or_task_text(sandbox):
    sandbox.append_events(
        build_decision(request_snippet="Réparer the Invoice export"), build_decision(9, "docs:")
    )
    expected_id = sandbox.list_dispatches()[0].id
    for argv in (
        ["--id", expected_id],
        ["--id", expected_id[3:11].upper()],
        ["invoice", "reparer"],
        ["expo"],
    ):
        assert sandbox.query_json("why", *argv)["dispatch"]["id"] == expected_id
    assert sandbox.query_json("list", "--search", 'invoice "export')["total"] == 1
    assert sandbox.run_command("why", "--id", "no-such").returncode == 1


def test_why_matches_pipeline_and_dispatch_reason(sandbox):
    sandbox.append_events(
        build_decision(pipeline="pr-pipeline", dispatch_reason="verifier", d_flags=["fast"])
    )
    assert sandbox.query_json("why", "pr-pipeline")["matched_by"] == "pipeline"
    assert sandbox.query_json("why", "verifier")["matched_by"] == "dispatch reason"
    assert "Flags       fast" in sandbox.run_command("why").stdout


def test_why_preserves_recorded_keys_that_collide_with_reserved_keys(sandbox):
    reserved_keys = (
        "unreadable",
        "state",
        "file",
        "line",
        "cause",
        "evidence",
        "id",
        "result",
        "recorded",
    )
    event = build_decision(**dict.fromkeys(reserved_keys, True))
    sandbox.append_events(event, build_outcome(9, line="x", guess=[]))
    dispatch = sandbox.query_json("why")["dispatch"]
    assert (dispatch["recorded"], dispatch["state"], dispatch["line"]) == (event, "finalized", 1)
    assert (dispatch["outcome"]["line"], dispatch["outcome"]["recorded"]["line"]) == (2, "x")
    assert "unreadable=True, state=True" in sandbox.run_command("why").stdout


def test_line_numbers_are_per_file(sandbox):
    sandbox.append_events(build_decision(0, "old:"))
    sandbox.log.rename(f"{sandbox.log}.1")
    sandbox.append_events(build_decision(9, "new:"))
    assert "why --line route-events.jsonl.1:1" in sandbox.run_command("why", "--line", "1").stdout
    assert (
        sandbox.query_json("why", "--line", "route-events.jsonl.1:1")["dispatch"]["key"] == "old:"
    )


def test_why_accepts_bare_id_and_filters_handle_windows_path_and_unknown_session(sandbox):
    session = sandbox.create_transcript(cwd="D:\\src\\shop")
    tool_id = session.write_agent_call()
    assert sandbox.query_json("why", tool_id[-8:])["dispatch"]["id"] == tool_id
    for project in ("shop", "D:\\src"):
        assert sandbox.query_json("list", "--project", project)["total"] == 1
    for command in ("list", "stats", "agents", "compare 7d", "export"):
        process = sandbox.run_command(*command.split(), "--session", "zz")
        assert process.returncode == 1
        assert "No session starts with" in process.stdout + process.stderr
