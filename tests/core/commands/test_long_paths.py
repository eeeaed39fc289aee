"""How a path that exceeds the terminal's width is printed."""

NARROW_TERMINAL = {"COLUMNS": "50"}
LONG_PATH = "/proj/" + "billing-service/" * 5 + "api"


def test_why_prints_each_path_on_one_line(sandbox):
    session = sandbox.create_transcript(cwd=LONG_PATH)
    session.write_completion(session.write_agent_call())
    output = sandbox.run_command("why", env=NARROW_TERMINAL).stdout
    assert str(session.path) in output
    assert LONG_PATH in output


def test_show_keeps_gutter_on_every_line_of_a_recorded_path(sandbox):
    session = sandbox.create_transcript()
    session.write_completion(session.write_agent_call(prompt=LONG_PATH))
    lines = sandbox.run_command("show", env=NARROW_TERMINAL).stdout.splitlines()
    quoted_lines = [line for line in lines if "billing" in line]
    assert "".join(line.removeprefix("  │ ") for line in quoted_lines) == LONG_PATH
    assert max(map(len, quoted_lines)) <= 50
