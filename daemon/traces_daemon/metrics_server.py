"""Runs the metrics server while `metrics.port` is set. The HTTP modules are imported lazily."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from traces_core.config.schema import MetricsConfig
from traces_core.fileio.files import describe_error
from traces_core.query.context import Context
from traces_daemon.logger import DeduplicatedErrorLog

if TYPE_CHECKING:
    from socketserver import BaseServer


class MetricsServer:
    def __init__(self, create_context: Callable[[], Context]) -> None:
        self._create_context = create_context
        self._config = MetricsConfig()
        self._server: BaseServer | None = None
        self._error_log = DeduplicatedErrorLog("metrics_not_served")

    def apply_config(self, config: MetricsConfig) -> None:
        """Start, restart or stop the HTTP server to match `config`."""
        if self._server and config != self._config:
            self._server.shutdown()
            self._server.server_close()
            self._server = None
        if config.port and not self._server:
            from traces_daemon.metrics_http import serve_metrics

            try:
                self._server = serve_metrics(config, self._create_context)
                self._config = config
                self._error_log.clear_error()
            except (OSError, ValueError) as error:
                self._error_log.log_error(f"{config.host}:{config.port}: {describe_error(error)}")
