import os
import pty
import re
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.helpers.log_events import build_decision, build_event_series, build_outcome, build_report
from traces_client.in_process import ALL_COMMANDS
from traces_core.render.terminal import measure_width

CONTROL_CHARACTERS = "\x1b[2J\x07\r\x9b31m\u202e\u2028"
NO_PYTHONPATH = {"PYTHONPATH": ""}  # so that no `sitecustomize` imports the product


def parse_import_profile(stderr):
    return {line.split("|")[-1].strip() for line in stderr.splitlines()}


def list_imported_modules(sandbox, *argv, **options):
    """Return the modules that the command imports beyond those of a bare interpreter."""
    env = {"PYTHONPROFILEIMPORTTIME": "1"}
    process = sandbox.run_command(*argv, env=env, **options)
    baseline = sandbox.run_command("-c", "pass", program=sys.executable, env=env | NO_PYTHONPATH)
    return parse_import_profile(process.stderr) - parse_import_profile(baseline.stderr)


@pytest.mark.parametrize("argv", ["why", "statusline", "hook session-start"])
def test_fast_path_imports_only_minimal_modules(sandbox, argv):
    sandbox.append_events(build_decision())
    sandbox.start_daemon()
    sandbox.extend_hook_timeouts("DAEMON_TIMEOUT_SECONDS")
    external_modules = {
        name
        for name in list_imported_modules(sandbox, *argv.split())
        if not name.startswith("traces_")
    }
    assert external_modules <= {"_json", "_socket", "_blake2", "select"}


def test_direct_query_imports_no_heavy_library(sandbox):
    sandbox.append_events(build_decision())
    heavy_libraries = {
        "asyncio",
        "structlog",
        "watchdog",
        "rich",
        "textual",
        "mcp",
        "apprise",
        "prometheus_client",
    }
    assert "msgspec" in list_imported_modules(sandbox, "why")
    assert not heavy_libraries & list_imported_modules(sandbox, "why")


def run_on_terminal(sandbox, *argv, **env):
    master_fd, slave_fd = pty.openpty()
    process = sandbox.spawn_process(
        "traces-client", *argv, stdout=slave_fd, env={"TERM": "xterm"} | env
    )
    os.close(slave_fd)
    output = b""
    with suppress(OSError):  # Linux raises EIO once the slave side is closed
        while data := os.read(master_fd, 1 << 16):
            output += data
    os.close(master_fd)
    process.wait()
    return output.decode().replace("\r\n", "\n")


@pytest.mark.parametrize("has_daemon", [True, False])
def test_output_uses_colour_only_on_terminal_and_escapes_recorded_text(sandbox, has_daemon):
    key = f"a{CONTROL_CHARACTERS}:b"
    event = build_decision(
        0,
        key,
        CONTROL_CHARACTERS,
        request_snippet=CONTROL_CHARACTERS + "修" * 90,
        **{CONTROL_CHARACTERS: CONTROL_CHARACTERS},
    )
    sandbox.append_events(
        event,
        build_outcome(1, key, CONTROL_CHARACTERS, CONTROL_CHARACTERS),
        build_report(2, key, CONTROL_CHARACTERS, CONTROL_CHARACTERS),
    )
    if has_daemon:
        sandbox.start_daemon()
    assert "\x1b[1m" in run_on_terminal(sandbox, "why")
    assert "\x1b" not in run_on_terminal(sandbox, "why", NO_COLOR="1")
    for argv in (
        "why",
        "timeline",
        "failures",
        "stats",
        "stats --by session",
        "check",
        "statusline",
    ):
        text = sandbox.run_command(*argv.split(), env={"COLUMNS": "60"}).stdout
        assert text.replace("\n", "").isprintable()
        assert max(map(measure_width, text.splitlines())) <= 60
    assert sandbox.run_command("why", "--json").stdout[:-1].isprintable()
    assert sandbox.query_json("why")["dispatch"]["session"] == CONTROL_CHARACTERS


@pytest.mark.parametrize(
    "argv", ["list --limit 0", "watch --since 1000", "watch --since 1779999999 --json"]
)
def test_output_piped_into_head_prints_no_error(sandbox, argv):
    sandbox.append_events(*build_event_series(1 if "json" in argv else 3000))
    process = sandbox.run_command("-c", f"traces-client {argv} | head -1", program="sh")
    assert (len(process.stdout.splitlines()), process.stderr) == (1, "")


@pytest.mark.parametrize(
    ("argv", "expected_text"),
    [
        (["wy"], "Did you mean `why`?"),
        (["db", "route-helth"], "Did you mean `db route-health`?"),
        (["--json", "why"], "Flags follow the command"),
        (["list", "--limit", "many"], "limit"),
        (["list", "--state", "odd"], "never_finalized"),
        (["list", "--since", "soon"], "Try 2h"),
        (["why", "--line", "x"], "not a line"),
        (["why", "--\x1b[2J"], "\\x1b"),
        (["db", "route-stats"], "--by"),
        (["tui"], "needs a terminal"),
    ],
)
def test_usage_error_prints_one_line_with_hint(sandbox, argv, expected_text):
    sandbox.append_events(build_decision())
    sandbox.start_daemon()
    process = sandbox.run_command(*argv)
    assert (process.returncode, process.stdout, len(process.stderr.splitlines())) == (2, "", 1)
    assert expected_text in process.stderr


def test_why_accepts_non_utf8_name(sandbox):
    sandbox.append_events(build_decision())
    sandbox.start_daemon()
    process = sandbox.run_command("why", os.fsdecode(b"caf\xe9"))
    assert (process.returncode, process.stderr) == (1, "")


def test_help_lists_every_command_with_valid_example(sandbox):
    from traces_core.commands import cli

    overview = (
        sandbox.run_command("--help").stdout
        + sandbox.run_command("db", "--help").stdout
        + sandbox.run_command("record", "--help").stdout
    )
    for name in ALL_COMMANDS:
        assert f"  {name.removeprefix('db ').removeprefix('record ')} " in overview
        with pytest.raises(cli.HelpRequested) as help_request:
            cli.parse_arguments([*name.split(), "--help"], ALL_COMMANDS)
        example_section = str(help_request.value).partition("example:")[2]
        example = re.search(f"traces-client ({name}.*)", example_section)[1]
        command = cli.parse_arguments(example.split(), ALL_COMMANDS).command
        assert type(command).__name__ in ALL_COMMANDS[name]


def test_bash_completion_offers_commands_flags_and_choices(sandbox, find_program):
    script = sandbox.run_command("completion", "bash").stdout

    def get_completions(*arguments):
        variables = f"COMP_WORDS=(traces-client {' '.join(arguments)}); COMP_CWORD={len(arguments)}"
        code = f'{script}\n{variables}; _shtab_traces_client; echo "${{COMPREPLY[@]}}"'
        return subprocess.run(
            [find_program("bash")], input=code, capture_output=True, text=True
        ).stdout.split()

    assert get_completions("timel") == ["timeline"]
    assert get_completions("db", "stack") == ["stack-usage"]
    assert get_completions("stats", "--by", "we") == ["week"]
