from tests.helpers.log_events import build_decision
from traces_client.api import Client
from traces_client.tui.panes import PANES
from traces_core.render.terminal import TerminalWriter


def test_trend_search_ignores_letter_case_of_group_name(sandbox):
    sandbox.append_events(build_decision(session="Billing-1"), build_decision(1, session="other"))
    writer = TerminalWriter(0, False, None, 0)
    with Client(daemon=False) as client:
        for search in ("Billing", "billing"):
            rows, _ = PANES["trends"].query_rows(client.ask, writer, search, "session")
            assert [row.key for row in rows] == ["Billing-1"]
