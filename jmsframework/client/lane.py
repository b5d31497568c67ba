"""Lets concurrent sends to one queue share a commit.

ActiveMQ syncs its disk for each of a connection's sends in turn, but once for a commit.
"""

import time
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from jmsframework.client.channel import Channel
from jmsframework.client.receipts import PATIENCE_SECONDS
from jmsframework.client.transaction import Transaction
from jmsframework.concurrency.future import Future, Relay, drive
from jmsframework.model.errors import JmsError, TransactionInDoubtError
from jmsframework.wire.commands import WireMessage
from jmsframework.wire.ids import MessageId

if TYPE_CHECKING:
    from jmsframework.client.connection import Connection

_MOST_IN_GROUP = 500
_FEWEST_WORTH_HALVING = 16
_LONGEST_RELAY_SECONDS = 0.005


@dataclass(slots=True, eq=False)
class Send:
    message: WireMessage
    deadline: float
    outcome: Future[MessageId]
    #: Whether its caller is a thread that has nothing to do but wait.
    may_block: bool = False
    may_have_arrived: bool = False


class Lane:
    """One queue's sends on one link. For the I/O thread, but that any thread may read `is_busy`.

    A crowd of callers goes in two halves that take turns: while the broker commits for one, the other
    makes its next messages.
    """

    def __init__(self, connection: "Connection", channel: Channel) -> None:
        #: While this is set, the lane will `collect` the I/O thread's mail by itself.
        self.is_busy = False
        self._connection = connection
        self._channel = channel
        self._io = connection.io
        self._waiting: list[Send] = []
        self._last_group = Relay()

    def add(self, send: Send) -> None:
        self._waiting.append(send)
        if not self.is_busy:
            self.is_busy = True
            self._go_on()

    def _go_on(self) -> None:
        self._io.after_batch(self._send_next)

    def _send_next(self) -> None:
        self._io.collect()
        group = self._take_group() if self._waiting and self._channel.is_open else []
        if len(group) > 1:
            drive(self._send_together(group)).on_done(self._go_on)
            return
        self._last_group.pass_on()
        if group:
            self._connection.sender.send_alone(self._channel, group[0]).on_done(self._go_on)
        else:
            self.is_busy = False
            self._io.collect()  # a caller may have seen the lane busy a moment ago

    def _take_group(self) -> list[Send]:
        waiting = [send for send in self._waiting if not send.outcome.done]
        size = len(waiting)
        if size >= _FEWEST_WORTH_HALVING:
            crowd = size + self._last_group.untold  # those are likely to be back at once
            size = min((crowd + 1) // 2, _MOST_IN_GROUP)
        group, self._waiting = waiting[:size], waiting[size:]
        return group

    async def _send_together(self, group: list[Send]) -> None:
        transaction = Transaction(self._connection)
        for send in group:
            send.may_have_arrived = True
        transaction.write([send.message for send in group])
        try:
            # A group that a full queue holds back is broken up, so that each message meets its own fate.
            await transaction.catch_up(time.monotonic() + PATIENCE_SECONDS)
            committed = drive(transaction.commit(max(send.deadline for send in group)))
            # Only now, or its callers would keep the GIL from us while the broker waits for this commit.
            self._io.after_batch(self._last_group.pass_on)
            await committed
        except TransactionInDoubtError:
            pass  # the link is gone, and the next one repeats each of them
        except JmsError:
            self._send_singly(group)
        else:
            relay = self._last_group = Relay()
            for send in group:
                relay.succeed(send.outcome, send.message.message_id)
                self._connection.sender.note_confirmed(send)
            self._io.call_later(_LONGEST_RELAY_SECONDS, relay.finish)

    def _send_singly(self, group: list[Send]) -> None:
        connection = self._connection
        for send in group:
            # A new id, because a store that saw the old one in a failed commit might drop it as a duplicate.
            send.message = replace(
                send.message,
                message_id=connection.new_message_id(),
                producer_id=connection.producer_id,
                transaction_id=None,
                response_required=False,
            )
            send.may_have_arrived = False
            if self._channel.is_open and not send.outcome.done:
                connection.sender.send_alone(self._channel, send)
