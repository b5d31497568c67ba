"""Holds back a transaction's send that ActiveMQ may copy to several queues, until all have room. For the I/O thread.

If two of them are full, each answers by itself, so a Response does not show that both took the message. Such a send
has to go blind. Waiting for room first keeps it from blocking a link that others need.
"""

from collections import deque
from dataclasses import dataclass, field

from jmsframework.client.link.channel import Channel
from jmsframework.client.sending.trials import Trials
from jmsframework.concurrency.future import Future, drive
from jmsframework.model.destination import Destination
from jmsframework.model.errors import JmsError
from jmsframework.wire.commands import WireMessage


@dataclass(slots=True)
class _Waiter:
    message: WireMessage
    transaction_ended: Future[None]
    has_room: Future[None] = field(default_factory=Future)


class RoomLines:
    """One line for each destination, so that each trial sees the room that the send before it has left."""

    def __init__(self, trials: Trials) -> None:
        self._trials = trials
        self._lines: dict[tuple[Channel, Destination], deque[_Waiter]] = {}

    def join(self, channel: Channel, message: WireMessage, transaction_ended: Future[None]) -> Future[None]:
        """Write the message as soon as this succeeds, unless its transaction has ended."""
        waiter, key = _Waiter(message, transaction_ended), (channel, message.destination)
        if (line := self._lines.get(key)) is None:
            line = self._lines[key] = deque([waiter])
            drive(self._serve(channel, line)).on_done(lambda: self._lines.pop(key))
        elif line[0].message.transaction_id == message.transaction_id:
            line.insert(1, waiter)  # taking turns, each transaction could get part of the room and wait for more
        else:
            line.append(waiter)
        return waiter.has_room

    async def _serve(self, channel: Channel, line: deque[_Waiter]) -> None:
        while line:
            waiter = line[0]
            try:
                if not waiter.transaction_ended.done:
                    await self._trials.wait_for_room(channel, waiter.message)
                waiter.has_room.succeed(None)
            except JmsError as error:
                waiter.has_room.fail(error)
            line.popleft()
