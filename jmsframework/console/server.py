"""The console on a port of its own."""

import socket
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import uvicorn

from jmsframework.console.app import create_console
from jmsframework.console.guard import is_loopback
from jmsframework.messaging.template import JmsTemplate
from jmsframework.model.errors import ConfigurationError

_CLOSING_SECONDS = 2


@contextmanager
def serve_console(
    template: JmsTemplate, host: str, port: int, password: str | None, allowed_hosts: Iterable[str]
) -> Iterator[str]:
    """Serves from a thread until the block ends, and gives the URL."""
    if password is None and not is_loopback(host):
        raise ConfigurationError(
            f"A console on {host} would let anyone on the network in. Listen on 127.0.0.1, or set JMS_CONSOLE_PASSWORD."
        )
    app = create_console(template, password=password, allowed_hosts=[host, *allowed_hosts])
    family, shown_host = (socket.AF_INET6, f"[{host}]") if ":" in host else (socket.AF_INET, host)
    try:
        listening = socket.create_server((host, port), family=family)
    except OSError as error:
        reason = str(error.strerror).partition(" (while")[0]
        raise ConfigurationError(
            f"The console cannot listen on {shown_host}:{port}: {reason}. Choose another with --console."
        ) from None
    server = uvicorn.Server(
        uvicorn.Config(
            app,
            lifespan="off",
            ws="none",
            log_config=None,
            log_level="warning",
            timeout_graceful_shutdown=_CLOSING_SECONDS,
        )
    )
    url = f"http://{shown_host}:{listening.getsockname()[1]}/"
    thread = threading.Thread(target=server.run, args=([listening],), name="jms-console", daemon=True)
    thread.start()
    try:
        yield url
    finally:
        server.should_exit = True
        thread.join(2 * _CLOSING_SECONDS)
        listening.close()
