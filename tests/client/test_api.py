import pytest

from tests.helpers import learning_db as db
from tests.helpers.log_events import build_decision, build_outcome, build_report
from traces_client import api
from traces_client.api import Client, List, Stats, UsageError, Why
from traces_core.commands import COMMANDS, load_command
from traces_core.model.dispatch import State
from traces_core.toolkit.reports.routes import RouteWeights


def test_client_returns_same_typed_answers_with_and_without_daemon(sandbox):
    sandbox.append_events(build_decision(novel=[1]), build_outcome(9), build_report(10))
    db.execute_sql(sandbox.database, db.SCHEMA)
    db.insert_rows(sandbox.database, "learnings", db.build_weight_row("go:review"))
    with Client() as client:
        direct_answer = client.ask(Why(name="go"))
        daemon = sandbox.start_daemon()
        daemon_answer = client.ask(Why(name="go"))
        assert client.ask(RouteWeights()).data["go:review"]["n"] == 1
        daemon.kill()
        daemon.wait()
        assert client.ask(Stats()).served_by == "direct"
    assert direct_answer.served_by == "direct"
    assert daemon_answer.served_by == "daemon"
    assert daemon_answer.dispatch == direct_answer.dispatch
    dispatch = daemon_answer.dispatch
    assert (dispatch.state, dispatch.stack, dispatch["novel"]) == (State.FINALIZED, None, [1])
    assert dispatch.outcome.reason == "acceptance"
    assert dispatch.reports[0].line == 3
    assert dispatch.evidence.weight.n == 1


@pytest.mark.parametrize("query", [List(since="soon"), List(limit=-1), Stats(by="colour")])
def test_client_raises_usage_error_with_and_without_daemon(sandbox, query):
    sandbox.append_events(build_decision())
    sandbox.start_daemon()
    for should_use_daemon in (True, False):
        with Client(daemon=should_use_daemon) as client, pytest.raises(UsageError):
            client.ask(query)


def test_watch_starts_with_heartbeat_and_skips_earlier_dispatches(sandbox):
    sandbox.append_events(build_decision())
    sandbox.start_daemon()
    changes = Client().watch()
    assert next(changes).type == "heartbeat"
    sandbox.append_events(build_decision(60))
    assert next(change for change in changes if change.dispatch).dispatch.line == 2


def test_api_exports_every_query_class():
    queries = {load_command(path) for path in COMMANDS.values()}
    assert queries <= {getattr(api, name) for name in api.__all__}
