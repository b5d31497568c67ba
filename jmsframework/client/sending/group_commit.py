"""Lets concurrent sends share a commit, whatever their queues. For the I/O thread.

ActiveMQ syncs its disk for each of a connection's sends in turn, but only once for a commit. So while one group
is being committed, the sends that arrive gather for the next.
"""

import time
from collections.abc import Callable
from dataclasses import replace

from jmsframework.client.link.channel import Channel
from jmsframework.client.sending.acceptance import AcceptanceTracker
from jmsframework.client.sending.pending import PendingSend
from jmsframework.client.sending.transaction import BrokerTransaction
from jmsframework.concurrency.future import Future, drive
from jmsframework.model.errors import JmsError, TransactionInDoubtError
from jmsframework.wire.commands import WireMessage

_MOST_IN_GROUP = 500
_LARGEST_MESSAGE = 128 * 1024
# A queue that has not accepted its sends by then may be full. Its sends go alone for a while, so that others go on.
_PATIENCE_SECONDS = 0.25
_ALONE_SECONDS = 5.0


class GroupCommit:
    """For one link."""

    def __init__(
        self,
        channel: Channel,
        tracker: AcceptanceTracker,
        send_alone: Callable[[PendingSend], Future[None]],
        confirm: Callable[[PendingSend], None],
    ) -> None:
        self._channel = channel
        self._tracker = tracker
        self._connection = tracker.connection
        self._io = tracker.connection.io
        self._send_alone = send_alone
        self._confirm = confirm
        self._waiting: list[PendingSend] = []
        self._is_busy = False

    def can_take(self, message: WireMessage) -> bool:
        return (
            message.persistent
            and message.reply_to is None  # a reply may name the message id, which a failed group changes
            and message.size <= _LARGEST_MESSAGE
            and self._tracker.can_count(message)
        )

    def add(self, send: PendingSend) -> None:
        self._waiting.append(send)
        if not self._is_busy:
            self._is_busy = True
            self._go_on()

    def _go_on(self) -> None:
        self._io.after_batch(self._send_next)

    def _send_next(self) -> None:
        waiting = [send for send in self._waiting if not send.outcome.done]
        group, self._waiting = waiting[:_MOST_IN_GROUP], waiting[_MOST_IN_GROUP:]
        if not (group and self._channel.is_open):
            self._is_busy = False
        elif len(group) == 1:
            answer = self._send_alone(group[0])
            self._io.within(answer, time.monotonic() + _PATIENCE_SECONDS).on_done(self._go_on)
        else:
            drive(self._send_together(group)).on_done(self._go_on)

    async def _send_together(self, group: list[PendingSend]) -> None:
        transaction = BrokerTransaction(self._tracker)
        for send in group:
            send.may_have_arrived = True
        transaction.write([send.message for send in group])
        try:
            await transaction.catch_up(time.monotonic() + _PATIENCE_SECONDS, _ALONE_SECONDS)
            await transaction.commit(max(send.deadline for send in group))
        except TransactionInDoubtError:
            pass  # the link is gone, and the next one repeats each of them
        except JmsError:
            self._break_up(group)
        else:
            for send in group:
                self._confirm(send)

    def _break_up(self, group: list[PendingSend]) -> None:
        """Send each alone, so that a refusal or a full queue concerns only its own caller."""
        # Those that have gathered meanwhile for a full queue must not go into the next group.
        gathered = [send for send in self._waiting if not self.can_take(send.message)]
        self._waiting = [send for send in self._waiting if self.can_take(send.message)]
        for send in group:
            # A new id, because a store that saw the old one in a failed commit might drop it as a duplicate.
            send.message = replace(send.message, message_id=self._connection.new_message_id())
            send.may_have_arrived = False
        for send in (*group, *gathered):
            if self._channel.is_open and not send.outcome.done:
                self._send_alone(send)
