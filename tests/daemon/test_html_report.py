"""The daemon renders the page of `report --html`, and the client writes it."""

from tests.conftest import T0
from tests.helpers.log_events import build_event_series

REPORT_ARGV = ("report", "--now", T0 + 86400)


def test_daemon_page_equals_direct_page(sandbox):
    sandbox.append_events(*build_event_series(30))
    sandbox.start_daemon()
    expected = sandbox.run_command(*REPORT_ARGV, "--html", "-", "--no-daemon")
    actual = sandbox.run_command(*REPORT_ARGV, "--html", "-")
    assert (actual.stdout, actual.stderr) == (expected.stdout, expected.stderr)
    for flags in (["--html", "page.html"], ["--html=~/page.html"]):
        answer = sandbox.query_json(*REPORT_ARGV, *flags)
        path = sandbox.home / "page.html"
        assert (answer["served_by"], answer["written"]) == ("daemon", str(path))
        assert path.read_text() == expected.stdout
        path.unlink()


def test_unwritable_destination_is_an_error(sandbox):
    sandbox.append_events(*build_event_series(3))
    sandbox.start_daemon()
    process = sandbox.run_command(*REPORT_ARGV, "--html", "missing/page.html")
    assert (process.returncode, process.stdout) == (1, "")
    assert "missing/page.html" in process.stderr
