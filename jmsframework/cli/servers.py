"""`jms broker` and `jms console`, which serve until they are interrupted."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlsplit

import typer

from jmsframework.admin.statistics import read_statistics
from jmsframework.application.signals import StopRequest
from jmsframework.cli.logs import start_logging
from jmsframework.cli.options import connect, load_settings
from jmsframework.concurrency.logs import flush_logs
from jmsframework.config.sections import ActiveMq
from jmsframework.messaging.context import tls_options
from jmsframework.messaging.template import JmsTemplate
from jmsframework.model.errors import ConfigurationError
from jmsframework.transport.url import parse_endpoint

if TYPE_CHECKING:
    from jmsframework.broker.service import BrokerService

DEFAULT_CONNECTORS = ("tcp://127.0.0.1:61616", "stomp://127.0.0.1:61613")
DEFAULT_CONSOLE = "127.0.0.1:8161"
# Not an option, which every user of the machine could read.
_PASSWORD_VARIABLE = "JMS_CONSOLE_PASSWORD"

logger = logging.getLogger("jmsframework.cli")

Address = Annotated[
    str | None,
    typer.Option(
        "--console",
        metavar="HOST:PORT",
        help=f"Where the console listens: {DEFAULT_CONSOLE} by default. Off loopback it needs ${_PASSWORD_VARIABLE}.",
    ),
]
AllowedHosts = Annotated[
    list[str] | None, typer.Option("--allowed-host", metavar="NAME", help="A name that the console answers to.")
]


def broker(
    context: typer.Context,
    connectors: Annotated[
        list[str] | None,
        typer.Option("--connector", metavar="URL", help=f"Repeatable. By default {' and '.join(DEFAULT_CONNECTORS)}."),
    ] = None,
    data_dir: Annotated[Path | None, typer.Option(metavar="DIR", help="By default, that of vm://.")] = None,
    address: Address = None,
    no_console: Annotated[bool, typer.Option("--no-console", help="Do not serve the console.")] = False,
    allowed_hosts: AllowedHosts = None,
) -> None:
    """Run the embedded broker with network connectors.

    It takes over from an application that serves the same store.
    Its users, TLS files and connectors are under spring.activemq.embedded.
    """
    if "url" in context.meta:
        raise typer.BadParameter("--url names a broker to connect to. To say where this one listens, use --connector.")
    settings = load_settings(context)
    embedded = settings.spring.activemq.embedded
    start_logging(settings)
    for notice in settings.notices:
        logger.warning("%s", notice)
    service = _make_service(settings.spring.activemq, data_dir)
    with StopRequest() as stop, ExitStack() as running:
        running.callback(service.stop)
        service.start()  # ahead of the ports: if another `jms broker` runs, that says more than a port in use
        for url in connectors or embedded.connectors or DEFAULT_CONNECTORS:
            service.add_connector(url)
        flush_logs()  # the broker's lines come from another thread, and belong ahead of the console's
        if not no_console:
            try:
                if embedded.users and not (address or os.environ.get(_PASSWORD_VARIABLE)):
                    raise ConfigurationError(f"It would bypass the broker's users. Set {_PASSWORD_VARIABLE}.")
                template = running.enter_context(JmsTemplate.from_url(f"vm://{service.name}?create=false"))
                running.enter_context(_console(template, address, allowed_hosts))
            except ConfigurationError as error:
                if address:
                    raise
                logger.warning("The console is off. %s", error)
        stop.wait()


def console(context: typer.Context, address: Address = None, allowed_hosts: AllowedHosts = None) -> None:
    """Serve the web console for any broker."""
    start_logging(load_settings(context))
    with connect(context) as template:
        read_statistics(template)  # so that a wrong URL or login is told now
        with StopRequest() as stop, _console(template, address, allowed_hosts):
            stop.wait()


def _make_service(activemq: ActiveMq, data_dir: Path | None) -> "BrokerService":
    """The broker that `vm://` would start, so that it has the same messages."""
    from jmsframework.broker.service import BrokerService

    url, embedded = activemq.broker_url or "", activemq.embedded
    vm = parse_endpoint(url if url.lower().startswith("vm:") else "vm://localhost")
    return BrokerService(
        vm.host,
        persistent=data_dir is not None or vm.options.flag("broker.persistent", True),
        data_dir=data_dir or vm.options.text("broker.dataDirectory") or embedded.data_dir,
        users={user: password.get_secret_value() for user, password in embedded.users.items()},
        tls=tls_options(embedded.ssl),
    )


@contextmanager
def _console(template: JmsTemplate, address: str | None, allowed_hosts: list[str] | None) -> Iterator[None]:
    from jmsframework.console.server import serve_console

    host, port = _parse_address(address or DEFAULT_CONSOLE)
    with serve_console(template, host, port, os.environ.get(_PASSWORD_VARIABLE) or None, allowed_hosts or ()) as url:
        logger.info("The console is at %s", url)
        yield


def _parse_address(address: str) -> tuple[str, int]:
    with suppress(ValueError):
        parts = urlsplit(f"//{address}")
        if parts.hostname and parts.port is not None:
            return parts.hostname, parts.port
    raise ConfigurationError(f"--console takes HOST:PORT, such as {DEFAULT_CONSOLE}, not {address!r}.")
