"""One run of a broker, from its start to its stop. I/O thread only."""

import itertools
import re
from collections.abc import Mapping
from pathlib import Path

from jmsframework.broker.connection import Connection
from jmsframework.broker.context import Context
from jmsframework.broker.limits import BrokerLimits
from jmsframework.broker.logins import Logins
from jmsframework.broker.router import Router
from jmsframework.broker.temporary_destinations import TemporaryDestinations
from jmsframework.concurrency.io_thread import io_thread
from jmsframework.model.errors import ConfigurationError, JmsError
from jmsframework.transport.link import Link, LinkHandler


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

    async def stop(self) -> None:
        self.context.running = False
        await self.context.store.flushed()  # so that each accepted send gets its answer before its link closes
        for connection in list(self.logins.connections):
            connection.close()
        await self.context.store.close()

    def accept(self, link: Link, *, trusted: bool = True) -> LinkHandler:
        connection = Connection(link, self.router, self.temporaries, self.logins, trusted=trusted)
        self.logins.arrive(connection)
        if not self.context.running:
            self.context.io.after_batch(connection.close)
        return connection
