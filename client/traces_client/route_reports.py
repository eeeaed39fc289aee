"""The two evidence reports that a router can query. The recorder imports this module lazily."""

import os
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from traces_client.client import Client
from traces_core.commands import cli
from traces_core.config.settings import Caller, Settings
from traces_core.ingest.synced_ledger import SyncedLedger
from traces_core.model.errors import TracesError, UsageError
from traces_core.query.context import Context
from traces_core.toolkit.files import get_database
from traces_core.toolkit.reports import evidence
from traces_core.toolkit.reports.base import has_recorder_directory


def run_route_report(
    class_name: str, route_key: str, log_warning: Callable[[str, str], None], **arguments: int
) -> dict[str, Any]:
    """Run the query class `class_name` for `route_key`, and return the report's data.

    If there is no data source, or the query fails, return the report of an empty database.
    A failure is also passed to `log_warning(class_name, message)`.
    """
    query_class = getattr(evidence, class_name)
    try:
        query = cli.build_command(query_class, {"key": route_key, **arguments}, "db")
    except UsageError as error:
        raise ValueError(str(error)) from None
    assert isinstance(query, evidence.RouteQuery)
    caller = Caller.capture_process()
    try:
        settings = Settings(caller)
        if has_recorder_directory(settings) or os.path.exists(get_database(settings).path):
            client = _get_client(caller.cwd, frozenset(caller.env.items()), os.getpid())
            return dict(client.ask(query).data)
    except TracesError as error:
        log_warning(class_name, str(error))
        settings = Settings(Caller("/", {"HOME": os.devnull}))
    context = Context(settings=settings, ledger=SyncedLedger(settings))
    return dict(query.build_empty_report(context).data)


@lru_cache(maxsize=1)
def _get_client(cwd: str, variables: frozenset[tuple[str, str]], pid: int) -> Client:
    """Return a cached client. `pid` is in the cache key so that a fork gets its own connection."""
    return Client(caller=Caller(cwd, dict(variables)))
