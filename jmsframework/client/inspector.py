"""Questions to the broker that change nothing on it. For any thread."""

import re
import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any, TypeVar

from jmsframework.client.dialects import Dialect
from jmsframework.client.link.catalog import list_queues
from jmsframework.client.link.channel import Channel
from jmsframework.client.link.connection import Connection
from jmsframework.concurrency.future import Future
from jmsframework.model.destination import Destination
from jmsframework.model.errors import JmsConnectionError, JmsError, JmsSecurityError, JmsTimeoutError
from jmsframework.wire.commands import BodyKind, Command, ConsumerInfo, WireMessage

T = TypeVar("T")

_WILDCARD = re.compile(r"[*>]")


@dataclass(frozen=True, slots=True, kw_only=True)
class Terms:
    """What the current link has learnt of its broker. None is what the broker has not told."""

    dialect: Dialect
    version: str | None
    #: The lower of the broker's limit and ours, and ours alone.
    max_frame_size: int
    own_max_frame_size: int
    #: How far the broker's clock is ahead of this machine's. It is known once a message has arrived.
    clock_lead_seconds: float | None


class Inspector:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def terms(self) -> Future[Terms]:
        async def read(channel: Channel) -> Terms:
            return Terms(
                dialect=channel.dialect,
                version=channel.link.peer_version,
                max_frame_size=channel.link.max_frame_size,
                own_max_frame_size=channel.endpoint.wire_options().max_frame_size,
                clock_lead_seconds=channel.clock.now_ms() / 1000 - time.time() if channel.clock.is_known else None,
            )

        return self._on_link(read)

    def round_trip_seconds(self) -> Future[float]:
        async def measure(channel: Channel) -> float:
            started = time.perf_counter()
            await self._connection.probe(channel, self._connection.options.deadline())
            return time.perf_counter() - started

        return self._on_link(measure)

    def queues(self) -> Future[frozenset[Destination]]:
        """Those that exist, or none if the broker does not tell."""
        return self._on_link(lambda channel: list_queues(self._connection, channel))

    def may_read(self, destination: Destination) -> Future[bool | None]:
        """None if this broker cannot be asked. The consumer that asks has a selector that no broker can read."""
        name = _one_match(destination)
        # ActiveMQ creates a plain destination before it looks at the selector, but not the parts of a composite one.
        info = ConsumerInfo(
            consumer_id=self._connection.new_consumer_id(),
            destination=type(destination)(f"{name},{name}"),
            prefetch_size=0,
            selector="(",
        )
        return self._on_link(lambda channel: self._passes_rights(channel, info))

    def may_write(self, destination: Destination) -> Future[bool | None]:
        """None if this broker cannot be asked. The send that asks is in a transaction that was never begun."""
        connection = self._connection
        message = WireMessage(
            BodyKind.NONE,
            connection.producer_id,
            type(destination)(_one_match(destination)),
            connection.new_message_id(),
            connection.new_transaction_id(),
        )
        return self._on_link(lambda channel: self._passes_rights(channel, message))

    def _on_link(self, question: Callable[[Channel], Coroutine[Any, Any, T]]) -> Future[T]:
        async def ask() -> T:
            return await question(await self._connection.connected(self._connection.options.deadline()))

        return self._connection.io.drive(ask())

    async def _passes_rights(self, channel: Channel, doomed: Command) -> bool | None:
        """For the I/O thread."""
        if channel.dialect.checks_rights_first:
            try:
                await channel.ask(doomed, self._connection.options.deadline())
            except JmsSecurityError:
                return False
            except (JmsConnectionError, JmsTimeoutError):
                raise
            except JmsError:
                return True
        return None


def _one_match(destination: Destination) -> str:
    """A wildcard can make ActiveMQ create a queue of that very name, so a name that it matches stands in."""
    return _WILDCARD.sub("any", destination.name)
