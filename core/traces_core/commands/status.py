"""`status`: shows the daemon's state and the main paths. It never waits for an import."""

import os
from contextlib import closing
from typing import ClassVar

import msgspec

from traces_core import __version__
from traces_core.config.on_demand_lock import OnDemandLock
from traces_core.config.settings import Settings, is_same_directory
from traces_core.fileio.files import describe_error
from traces_core.model.json_values import sanitize_json
from traces_core.protocol.messages import Connection, Request
from traces_core.query.base import Answer, Query
from traces_core.query.context import Context, DaemonInfo, DaemonKind
from traces_core.render import formatting
from traces_core.render.terminal import TerminalWriter
from traces_core.sources.registry import list_session_sources
from traces_core.toolkit.files import get_log_path

RESTART_ADVICE = "Restart it with `traces-daemon install`, or stop it and run `traces-daemon`."
ON_DEMAND_ADVICE = "For alerts, run `traces-daemon install`, or run `traces-daemon`."
KIND_DESCRIPTIONS: dict[DaemonKind | None, str] = {
    "service": "installed service",
    "foreground": "foreground",
    "on-demand": "on demand; sends no alert, and exits when idle",
}


class StatusAnswer(Answer, kw_only=True):
    daemon: DaemonInfo | None = None
    socket: str = ""
    log: str = ""
    log_exists: bool = False
    ledger: str = ""
    sessions: list[str] = []  # the directories and databases of agent CLIs that are read
    is_starting: bool = False  # an on-demand daemon exists, and is not listening yet

    def write_body(self, writer: TerminalWriter) -> None:
        daemon = self.daemon
        if daemon is None:
            state = "The daemon is starting" if self.is_starting else "No daemon is answering"
            writer.write_paragraph((state, "warn"))
            rows = []
        else:
            loading = f"The daemon is importing history ({daemon.progress:.0%})"
            writer.write_paragraph(
                ("The daemon is ready", "good") if daemon.ready else (loading, "warn")
            )
            uptime = f"started {formatting.format_age(daemon.started_at, writer.now)}"
            partial_line = f", and {daemon.waiting_bytes} bytes of an unfinished line"
            rows = [
                ("Kind", KIND_DESCRIPTIONS.get(daemon.kind)),
                ("Process", f"pid {daemon.pid}, version {daemon.version}, {uptime}"),
                ("Watching", f"{daemon.learning_dir} ({daemon.watching})"),
                (
                    "Indexed",
                    f"{formatting.format_count(daemon.entries, 'line')} of the log"
                    + (partial_line if daemon.waiting_bytes else ""),
                ),
                ("Failing", ", ".join(daemon.failing_channels) or None),
            ]
        log = self.log + (" (does not exist yet)" if not self.log_exists else "")
        rows += [("Sessions", path) for path in self.sessions]
        writer.write_fields([*rows, ("Log", log), ("Ledger", self.ledger), ("Socket", self.socket)])


class Status(Query[StatusAnswer]):
    """Show whether the daemon is running, and what it watches.

    Example: traces-client status
    """

    reads_ledger: ClassVar[bool] = False

    def build_answer(self, context: Context) -> StatusAnswer:
        log = get_log_path(context.settings)
        answer = StatusAnswer(
            socket=context.settings.sockets[0],
            log=log,
            log_exists=os.path.exists(log),
            ledger=context.settings.ledger_file,
            sessions=_list_session_roots(context.settings),
        )
        answer.daemon = context.daemon or probe_daemon(context.settings.sockets, answer.notes)
        if not answer.daemon and OnDemandLock(context.settings.caller.env).is_daemon_running():
            answer.is_starting, answer.notes = True, [ON_DEMAND_ADVICE]
        if answer.daemon and answer.daemon.socket:
            answer.socket = answer.daemon.socket
        if answer.daemon and answer.daemon.kind == "on-demand":
            answer.notes.append(ON_DEMAND_ADVICE)
            return answer
        if answer.daemon and answer.daemon.version != __version__:
            answer.notes.append(
                f"This client is {__version__}, and runs queries without the daemon. "
                f"{RESTART_ADVICE}"
            )
        if answer.daemon and not is_same_directory(
            sanitize_json(answer.daemon.learning_dir), sanitize_json(context.settings.learning_dir)
        ):
            answer.notes.append(
                f"It serves another directory, so this log raises no alerts. {RESTART_ADVICE}"
            )
        return answer


def _list_session_roots(settings: Settings) -> list[str]:
    return [
        root.path
        for source in list_session_sources()
        if not source.is_disabled(settings.session_filter)
        for root in source.get_roots(settings)
        if os.path.exists(root.path)
    ]


def probe_daemon(sockets: list[str], notes: list[str]) -> DaemonInfo | None:
    """Send the one request that a daemon of any version answers. Add a failure to `notes`."""
    try:
        with closing(Connection(sockets)) as connection:
            response = connection.send_request(Request(command="status"))
        if response.error:
            raise ValueError(response.error.message)
        return msgspec.json.decode(response.answer, type=StatusAnswer).daemon
    except (FileNotFoundError, ConnectionRefusedError):
        notes.append(
            "Queries work without it, but no alert is sent. "
            "Start it with `traces-daemon install`, or run `traces-daemon`."
        )
    except (OSError, ValueError) as error:
        notes.append(f"The socket cannot be used ({describe_error(error)}). {RESTART_ADVICE}")
    return None
