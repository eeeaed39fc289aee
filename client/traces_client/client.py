"""The API client: queries the daemon if it responds, and otherwise runs queries in-process."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import cache
from typing import Any, Self, get_type_hints

import msgspec

from traces_client import autostart
from traces_core import __version__
from traces_core.alerts.lifecycle import AlertSet, AlertTracker, apply_notification
from traces_core.alerts.state import read_state
from traces_core.commands import COMMANDS, cli
from traces_core.commands.change_feed import Change
from traces_core.commands.watch import WatchRequest
from traces_core.config.settings import Caller, Settings
from traces_core.ingest.synced_ledger import SyncedLedger
from traces_core.model.alert import Alert
from traces_core.model.dispatch import decode_mapping
from traces_core.model.errors import RequestDeclinedError, TracesError, UsageError
from traces_core.protocol.messages import Connection, Request, Response
from traces_core.query.base import A, Command, Query
from traces_core.query.context import Context, When

COMMAND_NAMES = {class_path: name for name, class_path in COMMANDS.items()}
TIMEOUT_BACKOFF_SECONDS = 30  # the daemon gets no request for this long after a timeout
MAX_FIRING_ALERT_IDS = 500  # in one watch request
# These apply while watching without a daemon.
RECONNECT_INTERVAL_SECONDS = 5
POLL_INTERVAL_SECONDS = 0.1
ALERT_CACHE_SECONDS = 0.5


class Client:
    """Runs queries. Thread-safe. Raises TracesError, whose message includes the fix."""

    def __init__(
        self,
        learning_dir: str | os.PathLike[str] | None = None,
        *,
        daemon: bool = True,
        caller: Caller | None = None,
    ) -> None:
        self._caller = caller or Caller.capture_process()
        self._learning_dir = os.fspath(learning_dir) if learning_dir else None
        self._socket_paths = Settings(self._caller).sockets
        self._may_start_daemon = daemon and not learning_dir
        self._daemon_retry_at = 0.0 if daemon else float("inf")
        self._connection: Connection | None = None
        self._ledgers: dict[tuple[str, str | None], SyncedLedger] = {}
        self._lock = threading.RLock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            self._close_connection()
            while self._ledgers:
                _, ledger = self._ledgers.popitem()
                ledger.close()

    def _close_connection(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def ask(self, query: Query[A]) -> A:
        """Execute `query` in the daemon, or else in this process, and return its answer."""
        query_class = type(query)
        command_name = COMMAND_NAMES[f"{query_class.__module__}.{query_class.__name__}"]
        if not query.is_local and (answer_json := self._query_daemon(command_name, query)):
            answer: A = _get_answer_decoder(query_class).decode(answer_json)
            return answer
        # Validate the fields, which a Struct's constructor does not do.
        cli.build_command(query_class, msgspec.to_builtins(query), command_name)
        context = self._create_context(query)
        answer = query.execute_query(context)
        if self._may_start_daemon and autostart.should_start_daemon(
            query, context.settings, is_default_enabled=False
        ):
            autostart.start_daemon(context.settings)
        return answer

    def watch(
        self, since: When | None = None, now: When | None = None, after: int | None = None
    ) -> Iterator[Change]:
        """Yield changes as they happen, with a heartbeat first and then every second.

        `since` replays the changes from that time, and `after` resumes after that sequence number.
        While the daemon is unavailable, the stream continues from the ledger at the same position.
        """
        notified_alerts: dict[str, Alert] = {}
        replayed_keys: set[tuple[object, ...]] = set()  # an interrupted replay restarts
        while True:
            for watch_source in (self._watch_daemon, self._watch_ledger):
                firing_ids = list(notified_alerts)[:MAX_FIRING_ALERT_IDS]
                request = WatchRequest(since=since, after=after, now=now, firing=firing_ids)
                for change in watch_source(request, notified_alerts):
                    if change.sequence is not None:
                        since = None
                        after = change.sequence
                        replayed_keys.clear()
                    elif since is not None and (record := change.outcome or change.dispatch):
                        replay_key = (change.type, record.ts, record.key, record.line)
                        if replay_key in replayed_keys:
                            continue
                        replayed_keys.add(replay_key)
                    if change.alert:
                        notified_alerts = apply_notification(notified_alerts, change.alert)
                    yield change

    def _build_request(self, command_name: str, command: Command) -> Request:
        args = msgspec.to_builtins(command)
        args["learning_dir"] = command.learning_dir or self._learning_dir
        return Request(version=__version__, command=command_name, args=args, caller=self._caller)

    def _query_daemon(self, command_name: str, query: Command) -> msgspec.Raw | None:
        """Return the JSON answer to `query`, or None if the daemon is unavailable or declines."""
        with self._lock:
            # The daemon closes idle connections, so retry once if an existing connection fails.
            attempt_count = 2 if self._connection else 1
            for _ in range(attempt_count):
                if time.monotonic() < self._daemon_retry_at:
                    break
                try:
                    response = self._send_request(self._build_request(command_name, query))
                    if not response.error:
                        return response.answer
                    if response.error.code == RequestDeclinedError.code:
                        return None
                    if response.error.code == UsageError.code:
                        raise UsageError(response.error.message)
                    raise TracesError(response.error.message)
                except (OSError, ValueError) as error:
                    if isinstance(error, TimeoutError):
                        self._daemon_retry_at = time.monotonic() + TIMEOUT_BACKOFF_SECONDS
        return None

    def _send_request(self, request: Request) -> Response:
        """Send `request` on the shared connection, which any exception closes."""
        self._connection = self._connection or Connection(self._socket_paths)
        try:
            return self._connection.send_request(request)
        except BaseException:  # after Ctrl-C, the next request would receive this one's response
            self._close_connection()
            raise

    def _watch_daemon(
        self, request: WatchRequest, notified_alerts: dict[str, Alert]
    ) -> Iterator[Change]:
        """Yield the daemon's changes until the connection fails or it responds with an error.

        `notified_alerts` is unused, because the daemon reads `request.firing`.
        """
        if time.monotonic() < self._daemon_retry_at:
            return
        decoder = msgspec.json.Decoder(Change, dec_hook=decode_mapping)
        with suppress(OSError, ValueError), closing(Connection(self._socket_paths)) as connection:
            response = connection.send_request(self._build_request("watch", request))
            while not response.error:
                yield decoder.decode(response.answer)
                response = connection.receive_response()

    def _watch_ledger(
        self, request: WatchRequest, notified_alerts: dict[str, Alert]
    ) -> Iterator[Change]:
        """Yield changes by polling the ledger, until a daemon is available."""
        context = self._create_context(request)
        last_attempt_at = time.monotonic()
        stored_state = read_state(context.settings.state_file)[0].memory
        watch_state = msgspec.structs.replace(stored_state, announced={"watch": notified_alerts})
        tracker = AlertTracker(watch_state, time.monotonic)

        def get_alerts() -> AlertSet:
            if abs(context.now - tracker.evaluated_at) < ALERT_CACHE_SECONDS:
                return tracker.alerts
            return context.read_with_snapshot(lambda: tracker.update_alerts(context.snapshot))

        def wait_for_poll() -> None:
            time.sleep(POLL_INTERVAL_SECONDS)

        for change in request.iter_changes(context, get_alerts, wait_for_poll, notified_alerts):
            yield change
            is_resumable = change.type == "heartbeat" and change.sequence is not None
            if is_resumable and time.monotonic() - last_attempt_at > RECONNECT_INTERVAL_SECONDS:
                last_attempt_at = time.monotonic()
                if next(self._watch_daemon(WatchRequest(), {}), None):
                    return

    def _create_context(self, command: Command) -> Context:
        """Return a new context for `command`. Its ledger is opened once and then cached."""
        settings = command.resolve_settings(self._caller, self._learning_dir)
        autostart.stop_conflicting_daemon(settings)
        with self._lock:
            key = (
                settings.ledger_file,
                None if settings.is_ledger_stored else settings.learning_dir,
            )
            if key not in self._ledgers:
                self._ledgers[key] = SyncedLedger(settings)
            return Context(settings=settings, ledger=self._ledgers[key])


@cache
def _get_answer_decoder(query_class: type[Query[Any]]) -> msgspec.json.Decoder[Any]:
    answer_class = get_type_hints(query_class.build_answer)["return"]
    return msgspec.json.Decoder(answer_class, dec_hook=decode_mapping)
