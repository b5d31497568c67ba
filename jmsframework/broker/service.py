"""The embedded broker as users start it. Public methods run on the caller's thread, coroutines on the I/O thread."""

import ipaddress
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

from jmsframework.broker.core import Broker
from jmsframework.broker.limits import BrokerLimits
from jmsframework.broker.statistics import BrokerStatistics, take_snapshot
from jmsframework.concurrency.future import Future
from jmsframework.concurrency.io_thread import IoThread, io_thread
from jmsframework.concurrency.logs import get_logger
from jmsframework.concurrency.waiting import suspend
from jmsframework.model.durations import Duration, to_seconds
from jmsframework.model.errors import ConfigurationError, IllegalStateError
from jmsframework.transport.rendezvous import Place, RunningBroker, rendezvous
from jmsframework.transport.sockets import SocketServer
from jmsframework.transport.tls import TlsOptions
from jmsframework.transport.url import BrokerAddress, parse_endpoint
from jmsframework.transport.vm import resolve_data_dir

_FARTHEST_SECONDS = 10.0**15

logger = get_logger(__name__)


@dataclass(slots=True)
class _Connector:
    #: With the port that was bound, so that clients find it again after a restart.
    endpoint: BrokerAddress
    server: SocketServer | None


class BrokerService:
    """A broker in this process. Clients reach it at `vm://<name>`, and through its connectors.

    If it is persistent, `vm://<name>` also leads to it from this user's other processes with the same data directory.

    Its methods block, and may be called from any thread.
    """

    def __init__(
        self,
        name: str = "localhost",
        *,
        persistent: bool = True,
        data_dir: Path | str | None = None,
        users: Mapping[str, str] | None = None,
        tls: TlsOptions | None = None,
        limits: BrokerLimits | None = None,
    ) -> None:
        for user, password in (users or {}).items():
            if not (user and password and isinstance(password, str)):
                raise ConfigurationError(f"The broker's user {user!r} needs a name and a password, both as text.")
        self.name = name
        self._data_dir = resolve_data_dir(data_dir and Path(data_dir).expanduser()) if persistent else None
        self._users = dict(users or {})
        self._tls = tls or TlsOptions()
        self._limits = limits
        self._connectors: list[_Connector] = []
        self._broker: Broker | None = None
        self._published: RunningBroker | None = None
        self._io: IoThread | None = None
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def running(self) -> bool:
        """False in a forked child, where the broker is the parent's."""
        return self._broker is not None and not self._broker.context.io.inherited

    def add_connector(self, url: str) -> str:
        """Listen on a `tcp`, `nio`, `ssl`, `stomp` or `stomp+ssl` URL. Returns it with the port that was bound."""
        endpoint = parse_endpoint(url)
        if endpoint.scheme == "vm":
            raise ConfigurationError(
                f"The broker is always at vm://{self.name}. A connector is like tcp://127.0.0.1:61616."
            )
        endpoint.wire_options()
        if endpoint.is_tls:
            self._tls.server_context()
        for notice in endpoint.options.notices():
            logger.warning("%s: %s", endpoint, notice)
        with self._lock:
            io = self._own_io()
            server = self._bind(io, endpoint)
            connector = _Connector(server.endpoint, server)
            self._connectors.append(connector)
            if self.running:
                io.run(self._serve, self._running_broker(), connector).result()
        return str(server.endpoint)

    def start(self) -> None:
        """Open the store and serve. A broker that some client has started on that store hands it over.

        Raises StoreError if the store is damaged, or another service has it.
        """
        with self._lock:
            if not self.running:
                io = self._own_io()
                io.run(self._start, io).result()

    def stop(self) -> None:
        """Close every connection and the store. The service can be started again, on the same ports."""
        with self._lock:
            if self._io is not None and not self._io.inherited:
                self._stop_soon().result()

    def statistics(self) -> BrokerStatistics:
        """What the broker holds, once all that it has received is stored."""
        broker = self._running_broker()

        async def snapshot() -> BrokerStatistics:
            await broker.context.store.flushed()
            return take_snapshot(broker.router, broker.logins)

        return broker.context.io.run(snapshot).result()

    def fast_forward(self, seconds: Duration) -> None:
        """Deliver now the scheduled messages that are due within this time."""
        broker = self._running_broker()
        milliseconds = int(min(to_seconds(seconds, "seconds"), _FARTHEST_SECONDS) * 1000)

        async def deliver() -> None:
            await broker.context.store.flushed()
            finished: Future[None] = Future()
            broker.router.scheduler.fast_forward(milliseconds, finished)
            await suspend(finished)

        broker.context.io.run(deliver).result()

    def _running_broker(self) -> Broker:
        if self._broker is None or not self.running:
            raise IllegalStateError(f"The broker {self.name!r} is not running in this process. Call start() first.")
        return self._broker

    def _own_io(self) -> IoThread:
        if self._io is None or self._io.inherited:
            # After a fork, the broker and its sockets are the parent's: closing them here would harm it.
            self._io, self._broker, self._published = io_thread(), None, None
            self._connectors = [_Connector(connector.endpoint, None) for connector in self._connectors]
        return self._io

    def _bind(self, io: IoThread, endpoint: BrokerAddress) -> SocketServer:
        # Check the address that was bound, since a host name may resolve to any address. Nobody can connect yet.
        server = SocketServer(io, endpoint)
        if not self._users and not ipaddress.ip_address(server.address).is_loopback:
            server.close()
            raise ConfigurationError(
                f"{endpoint} would let anyone on the network in. Listen on 127.0.0.1, or give the broker users."
            )
        return server

    async def _start(self, io: IoThread) -> None:
        broker = Broker(self.name, self._data_dir, users=self._users, limits=self._limits)
        try:
            self._published = await rendezvous().publish(Place(self.name, self._data_dir, is_service=True), broker)
            self._broker = broker
            io.at_exit(self._stop_soon)
            for connector in self._connectors:
                await self._serve(broker, connector)
        except BaseException:
            await self._stop(io)
            raise

    async def _serve(self, broker: Broker, connector: _Connector) -> None:
        connector.server = connector.server or self._bind(broker.context.io, connector.endpoint)
        await connector.server.serve(partial(broker.accept, trusted=False), self._tls)
        broker.context.connector_urls.append(str(connector.endpoint))
        logger.info("The broker %r listens on %s", self.name, connector.endpoint)

    def _stop_soon(self) -> Future[None]:
        io = io_thread()
        return io.run(self._stop, io)

    async def _stop(self, io: IoThread) -> None:
        io.cancel_at_exit(self._stop_soon)
        for connector in self._connectors:
            if connector.server is not None:
                connector.server.close()
                connector.server = None
        published, self._published, self._broker = self._published, None, None
        if published is not None:
            await rendezvous().withdraw(published)
