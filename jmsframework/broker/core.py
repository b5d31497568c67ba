"""One run of a broker, from its start to its stop. I/O thread only."""

import itertools
import re
from collections.abc import Mapping
from pathlib import Path

import anyio

from jmsframework.broker.connection import Connection
from jmsframework.broker.context import Context
from jmsframework.broker.limits import BrokerLimits
from jmsframework.broker.logins import Logins
from jmsframework.broker.router import Router
from jmsframework.broker.temporary_destinations import TemporaryDestinations
from jmsframework.concurrency.affinity import IO_THREAD_ONLY, this_thread
from jmsframework.concurrency.io_thread import io_thread
from jmsframework.model.errors import ConfigurationError, JmsError
from jmsframework.transport.link import Link, LinkHandler

# Below the time for which a pull may search, so that no pull is told that a paused queue is empty.
_DRAIN_SECONDS = 3.0
_DRAIN_POLL_SECONDS = 0.005


class Broker:
    def __init__(
        self,
        name: str,
        data_dir: Path | None,
        *,
        users: Mapping[str, str] | None = None,
        limits: BrokerLimits | None = None,
    ) -> None:
        """With no `data_dir`, all is kept in memory."""
        if not re.fullmatch(r"\w[\w.-]{0,199}", name):
            raise ConfigurationError(f"{name!r} cannot name a broker. Use letters, digits, '_', '-' and '.'.")
        self.context = Context(name, io_thread(), data_dir and data_dir / name, limits or BrokerLimits())
        self.router = Router(self.context)
        self.temporaries = TemporaryDestinations(self.context, self.router.destinations)
        self.logins = Logins(users, self.context.limits)

    async def start(self) -> None:
        assert this_thread.is_io, IO_THREAD_ONLY
        context = self.context
        recovered = await context.store.open()
        context.ids = itertools.count(recovered.highest_id + 1)
        context.highest_suspect_id = recovered.highest_id if recovered.crashed else 0
        try:
            self.router.restore(recovered)
        except JmsError:
            await context.store.close()
            raise
        context.running = True

    async def drain(self) -> None:
        """Let local clients finish what they hold, so that the next broker on this store need not repeat it."""
        assert this_thread.is_io, IO_THREAD_ONLY
        self.context.draining = True
        with anyio.move_on_after(_DRAIN_SECONDS):
            while any(each.trusted and each.is_busy for each in self.logins.connections):
                await anyio.sleep(_DRAIN_POLL_SECONDS)

    async def stop(self) -> None:
        assert this_thread.is_io, IO_THREAD_ONLY
        self.context.running = False
        await self.context.store.flushed()  # so that each accepted send gets its answer before its link closes
        for connection in list(self.logins.connections):
            connection.close()
        await self.context.store.close()

    def accept(self, link: Link, *, trusted: bool = True) -> LinkHandler:
        assert this_thread.is_io, IO_THREAD_ONLY
        connection = Connection(link, self.router, self.temporaries, self.logins, trusted=trusted)
        self.logins.arrive(connection)
        if not self.context.running:
            self.context.io.after_batch(connection.close)
        return connection
