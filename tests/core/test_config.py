import pytest

from tests.helpers.log_events import HOUR, T0, build_decision


@pytest.mark.parametrize(
    "data",
    [
        b"[thresholds]\nstale_hours = 1\n",
        b"\xef\xbb\xbf[thresholds]\r\n\r\nstale_hours = 1 # short\r\n",
        b'[Thresholds]\nStale-Hours = "1"\n[notify]\nmin_severity = "INFO"',
    ],
)
def test_config_accepts_bom_crlf_and_spelling_variants(sandbox, data):
    sandbox.config.write_bytes(data)
    sandbox.append_events(build_decision())
    assert (
        sandbox.query_json("why", "--now", T0 + 2 * HOUR)["dispatch"]["state"] == "never_finalized"
    )


@pytest.mark.parametrize(
    ("data", "expected_text"),
    [
        (
            b"[thresholds]\nstale_hour = 1",
            "unknown key `thresholds.stale_hour` (valid keys are stale_hours",
        ),
        (b"lerning_dir = 'x'", "unknown key `lerning_dir`"),
        (b"[thresholds]\nstale_hours = -1", "`thresholds.stale_hours`: Expected `float` > 0"),
        (b"[notify]\nurls = 'slack://SECRET'", "`notify.urls`: expected a list"),
        (b"[notify]\nurls = [slack://SECRET]", "line 2"),
        (b"learning_dir = 'a'\nLearning-Dir = 'b'", "`learning_dir` is given twice"),
        (b'learning_dir = "a\\u0000"', "`learning_dir`"),
        ("a = 1".encode("utf-16"), "not UTF-8"),
        (b"a = " + b"[" * 5000, "nested"),
        (b"#" * (2 << 20), "1 MiB"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_config_error_is_reported_by_client_and_daemon(sandbox, data, expected_text):
    sandbox.config.write_bytes(data)
    for process in (sandbox.run_command("why"), sandbox.run_command(program="traces-daemon")):
        assert (process.returncode, len(process.stderr.splitlines())) == (2, 1)
        assert expected_text in process.stderr
        assert "SECRET" not in process.stderr


def test_learning_dir_precedence_is_flag_then_environment_then_file(sandbox):
    sandbox.write_config('learning_dir = "~/configured"')

    def get_log_path(*argv, **env):
        return sandbox.query_json("status", *argv, env=env)["log"].removeprefix(str(sandbox.home))

    assert get_log_path(CLAUDE_LEARNING_DIR="") == "/configured/route-events.jsonl"
    assert get_log_path() == "/learning/route-events.jsonl"
    assert get_log_path("--learning-dir", "flagged") == "/flagged/route-events.jsonl"
