"""Holds back a transaction's send that ActiveMQ may copy to several queues, until all have room. For the I/O thread.

If two of them are full, each answers by itself, so a Response does not show that both took the message. Such a send
has to go blind. Waiting for room first keeps it from blocking a link that others need.
"""

from collections import deque
from dataclasses import dataclass, field

from jmsframework.client.link.channel import Channel
from jmsframework.client.sending.trials import Trials
from jmsframework.client.sending.trust import Trust
from jmsframework.concurrency.future import Future, drive
from jmsframework.model.destination import Destination
from jmsframework.model.errors import JmsError
from jmsframework.wire.commands import WireMessage

# Until there is trouble, each trial lets twice as many bytes go as the last, up to these. Those of other
# transactions are kept few, since a blocked send also blocks the commits that could make room for it.
_MOST_BYTES, _MOST_BYTES_OF_OTHERS = 256 * 1024, 16 * 1024


@dataclass(slots=True)
class _Waiter:
    message: WireMessage
    transaction_ended: Future[None]
    has_room: Future[None] = field(default_factory=Future)


class RoomLines:
    """One line for each destination, so that each trial sees the room that the sends before it have left."""

    def __init__(self, trials: Trials, trust: Trust) -> None:
        self._trust = trust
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
        allowed, spent, tried_for = 0, 0, None
        while line:
            waiter = line[0]
            message, spent = waiter.message, spent + waiter.message.size
            try:
                if spent > (allowed if message.transaction_id == tried_for else min(allowed, _MOST_BYTES_OF_OTHERS)):
                    before, allowed, spent, tried_for = allowed, 0, message.size, message.transaction_id
                    had_room = await self._trials.wait_for_room(channel, message, waiter.transaction_ended)
                    if had_room and not self._trust.is_troubled(message.destination):
                        allowed = min(2 * before + message.size, _MOST_BYTES)
                waiter.has_room.succeed(None)
            except JmsError as error:
                waiter.has_room.fail(error)
            line.popleft()
