"""Health and metrics over HTTP, for a worker that has no web server."""

import importlib.util
import socket
import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import asdict
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import TYPE_CHECKING, Any

import orjson

from jmsframework import ConfigurationError, Health, JmsApplication
from jmsframework.application.components import Component, Infrastructure
from jmsframework.concurrency.app_loop import AppLoop
from jmsframework.concurrency.logs import get_logger
from jmsframework.concurrency.waiting import Wait
from jmsframework.config import sections

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry

    from jmsframework.observability.metrics import Metrics

# Ours, and where Spring Boot's actuator has them.
_HEALTH_PATHS = ("/health", "/actuator/health")
_READINESS_PATHS = ("/health/readiness", "/actuator/health/readiness", "/readyz")
_LIVENESS_PATHS = ("/health/liveness", "/actuator/health/liveness", "/livez")
_METRICS_PATHS = ("/metrics", "/actuator/prometheus")
_STOP_CHECK_SECONDS = 0.1

logger = get_logger(__name__)


def management_sources(sources: Sequence[object]) -> list[object]:
    """The server, and the Metrics that it needs."""
    added = metrics_sources(sources)
    return [Management(_find_metrics([*sources, *added])), *added]


def metrics_sources(sources: Sequence[object]) -> list[object]:
    """A Metrics, unless the application has one or prometheus-client is missing."""
    if importlib.util.find_spec("prometheus_client") is None or _find_metrics(sources):
        return []
    from jmsframework.observability.metrics import Metrics

    return [Metrics()]


def _find_metrics(sources: Sequence[object]) -> "Metrics | None":
    if importlib.util.find_spec("prometheus_client") is None:
        return None
    from jmsframework.observability.metrics import Metrics

    return next((source for source in sources if isinstance(source, Metrics)), None)


class Management(Infrastructure):
    def __init__(self, metrics: "Metrics | None") -> None:
        self._metrics = metrics

    def component_for(self, app: JmsApplication) -> Component:
        return _ManagementComponent(app, self._metrics)


class _ManagementComponent(Component):
    def __init__(self, app: JmsApplication, metrics: "Metrics | None") -> None:
        self._app = app
        self._registry = metrics.registry if metrics else None
        self._server: ManagementServer | None = None

    async def start(self, loop: AppLoop, wait: Wait) -> None:
        self._server = ManagementServer(self._app.settings.management.server, self._app.health, self._registry)

    async def stop(self, loop: AppLoop, wait: Wait, deadline: float) -> None:
        server, self._server = self._server, None
        if server is not None:
            server.close()


class ManagementServer(ThreadingTCPServer):
    """Serves from a thread until it is closed. Not an HTTPServer, which looks its own name up in DNS first."""

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 64

    def __init__(
        self, where: sections.ManagementServer, health: Callable[[], Health], registry: "CollectorRegistry | None"
    ) -> None:
        self.health = health
        self.registry = registry
        self.address_family = socket.AF_INET6 if ":" in where.address else socket.AF_INET
        try:
            super().__init__((where.address, where.port or 0), _Request)
        except (OSError, UnicodeError) as error:
            raise ConfigurationError(
                f"The management server cannot listen on {where.address}, port {where.port}: {error}. "
                "Give each process its own management.server.port, and check management.server.address."
            ) from None
        threading.Thread(
            target=self.serve_forever, args=(_STOP_CHECK_SECONDS,), name="jms-management", daemon=True
        ).start()
        logger.info("Health and metrics are served on %s, port %d", *self.server_address[:2])

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # a prober that hangs up is no news
            logger.exception("A request to the management server failed")


class _Request(BaseHTTPRequestHandler):
    server: ManagementServer
    timeout = 10

    def do_GET(self) -> None:
        status, content_type, body = self._answer(self.path.partition("?")[0].rstrip("/"))
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """Probes come every few seconds, and would drown the log."""

    def _answer(self, path: str) -> tuple[HTTPStatus, str, bytes]:
        if path in (*_HEALTH_PATHS, *_READINESS_PATHS, *_LIVENESS_PATHS):
            health = self.server.health()
            is_good = health.live if path in _LIVENESS_PATHS else bool(health)
            brief = {"status": "UP" if is_good else "DOWN", "problem": None if is_good else health.problem}
            body = orjson.dumps(asdict(health) if path in _HEALTH_PATHS else brief)
            return HTTPStatus.OK if is_good else HTTPStatus.SERVICE_UNAVAILABLE, "application/json", body
        if path not in _METRICS_PATHS:
            return (
                HTTPStatus.NOT_FOUND,
                "text/plain",
                b"There is /health, /health/liveness, /health/readiness and /metrics.\n",
            )
        if self.server.registry is None:
            return HTTPStatus.NOT_FOUND, "text/plain", b"Install prometheus-client to get metrics.\n"
        from prometheus_client.exposition import choose_encoder

        encode, content_type = choose_encoder(self.headers.get("Accept", ""))
        return HTTPStatus.OK, content_type, encode(self.server.registry)
