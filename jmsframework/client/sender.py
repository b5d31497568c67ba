"""Sends outside a transaction: confirms them, holds them while the link is down, and repeats them after."""

import logging
import math
import time
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

from jmsframework.client.channel import Channel
from jmsframework.client.receipts import PATIENCE_SECONDS, WINDOW_BYTES
from jmsframework.client.transaction import Transaction
from jmsframework.model.destination import Destination
from jmsframework.model.errors import (
    ClosedError,
    JmsConnectionError,
    JmsError,
    JmsTimeoutError,
    SendTimeoutError,
    TransactionInDoubtError,
)
from jmsframework.transport.future import Future, drive
from jmsframework.wire.commands import WireMessage
from jmsframework.wire.ids import MessageId

if TYPE_CHECKING:
    from jmsframework.client.connection import Connection

_MOST_IN_GROUP = 500
_LARGEST_IN_GROUP = 128 * 1024
_MOST_DESTINATIONS = 10_000

logger = logging.getLogger(__name__)


@dataclass(slots=True, eq=False)
class _Send:
    message: WireMessage
    deadline: float
    outcome: Future[MessageId] = field(default_factory=Future)
    may_have_arrived: bool = False


class Sender:
    """`send` is for any thread, the rest for the I/O thread."""

    def __init__(self, connection: "Connection") -> None:
        self._connection = connection
        self._io = connection.io
        self._options = connection.options
        self._unanswered: dict[_Send, None] = {}
        # For each queue with a send under way: those that came since, and will go together.
        self._lanes: dict[Destination, list[_Send]] = {}
        self._unconfirmed_bytes: dict[Destination, float] = {}
        self._finished: Future[None] | None = None

    def send(self, message: WireMessage, deadline: float) -> Future[MessageId] | None:
        """If this gives a future, wait for it: it has the id under which the message went."""
        options, budgets, destination = self._options, self._unconfirmed_bytes, message.destination
        if not (options.always_sync_send or (message.persistent and not options.async_send)):
            # The first send to a destination is confirmed so that a refusal is raised, and then one in each
            # window so that a fast caller cannot outrun the broker.
            size = message.size
            unconfirmed = budgets.get(destination, math.inf) + size
            if unconfirmed <= WINDOW_BYTES and self._connection.channel is not None:
                budgets[destination] = unconfirmed
                return self._io.hand_over(size, self._send_unconfirmed, message, deadline)
        send = _Send(message, deadline)
        self._io.post(self._start, send)
        return send.outcome

    def hold(self) -> None:
        self._lanes = {}
        for send in self._unanswered:
            self._limit_hold(send)

    def resend(self) -> None:
        for send in list(self._unanswered):
            self._route(send)

    def fail_all(self) -> None:
        for send in list(self._unanswered):
            problem = self._connection.problem
            self._fail(send, type(problem)(f"{problem} {self._fate(send)}"))

    def finish(self, deadline: float) -> Future[None]:
        """Take no more sends, and wait for those under way."""
        finished = self._finished = Future()
        if not self._unanswered:
            finished.succeed(None)
        self._io.unless_done(finished, deadline, lambda: finished.succeed(None))
        return finished

    def _send_unconfirmed(self, message: WireMessage, deadline: float) -> MessageId:
        if channel := self._connection.channel:
            try:
                channel.tell(message)
            except JmsError as error:
                _report_loss(message, error)
        else:
            self._hold_unconfirmed(_Send(message, deadline))
        return message.message_id

    def _hold_unconfirmed(self, send: _Send) -> None:
        send.outcome.on_done(lambda: _report_loss(send.message, send.outcome.error))
        self._start(send)

    def _start(self, send: _Send) -> None:
        if self._finished is not None:
            send.outcome.fail(ClosedError(f"The connection is closed. {self._fate(send)}"))
            return
        self._unanswered[send] = None
        self._io.unless_done(send.outcome, send.deadline, partial(self._time_out, send))
        if self._connection.channel is not None:
            self._route(send)
        elif self._connection.ended.done:
            self.fail_all()
        else:
            self._limit_hold(send)

    def _limit_hold(self, send: _Send) -> None:
        def time_out_if_still_held() -> None:
            if self._connection.channel is None:
                self._time_out(send)

        self._io.unless_done(send.outcome, time.monotonic() + self._options.hold_timeout, time_out_if_still_held)

    def _route(self, send: _Send) -> None:
        channel, message = self._connection.channel, send.message
        assert channel is not None
        if not self._can_share(send):
            drive(self._send_alone(channel, send))
        elif message.destination in self._lanes:
            self._lanes[message.destination].append(send)
        else:
            lane = self._lanes[message.destination] = [send]
            self._io.after_batch(lambda: drive(self._serve(channel, message.destination, lane)))

    def _can_share(self, send: _Send) -> bool:
        message = send.message
        return (
            message.persistent
            and not send.may_have_arrived
            and message.reply_to is None  # a reply may name the message id, which a failed group changes
            and message.size <= _LARGEST_IN_GROUP
            and self._connection.receipts.can_count(message)
        )

    async def _serve(self, channel: Channel, destination: Destination, lane: list[_Send]) -> None:
        # ActiveMQ syncs its disk for each of a connection's sends in turn, but once for a commit.
        while lane and channel.is_open:
            group = [send for send in lane[:_MOST_IN_GROUP] if not send.outcome.done]
            del lane[:_MOST_IN_GROUP]
            if len(group) == 1:
                await self._send_alone(channel, group[0])
            elif group:
                await self._send_together(channel, group)
        if channel.is_open:
            del self._lanes[destination]

    async def _send_alone(self, channel: Channel, send: _Send) -> None:
        if send.message.command_id:  # written before; the id stays, so the broker can drop a duplicate
            send.message = replace(send.message, producer_id=self._connection.producer_id, transaction_id=None)
        send.may_have_arrived = True
        try:
            await channel.ask(send.message, send.deadline)
        except JmsConnectionError:
            pass  # the next link repeats it
        except JmsTimeoutError:
            self._time_out(send)
        except JmsError as error:
            self._fail(send, error)
        else:
            self._connection.receipts.note_accepted(send.message.destination)
            self._succeed(send)

    async def _send_together(self, channel: Channel, group: list[_Send]) -> None:
        transaction = Transaction(self._connection)
        for send in group:
            send.may_have_arrived = True
            transaction.write(send.message)
        try:
            await transaction.commit(
                max(send.deadline for send in group),
                # A group that a full queue holds back is broken up, so that each message meets its own fate.
                receipts_deadline=time.monotonic() + PATIENCE_SECONDS,
            )
        except TransactionInDoubtError:
            pass  # the link is gone, and the next one repeats each of them
        except JmsError:
            for send in group:
                # A new id, because a store that saw the old one in a failed commit might drop it as a duplicate.
                send.message = replace(
                    send.message,
                    message_id=self._connection.new_message_id(),
                    producer_id=self._connection.producer_id,
                    transaction_id=None,
                    response_required=False,
                )
                send.may_have_arrived = False
                if channel.is_open and not send.outcome.done:
                    drive(self._send_alone(channel, send))
        else:
            for send in group:
                self._succeed(send)

    def _succeed(self, send: _Send) -> None:
        if not send.message.persistent or self._options.async_send:
            if len(self._unconfirmed_bytes) >= _MOST_DESTINATIONS:
                self._unconfirmed_bytes.clear()
            self._unconfirmed_bytes[send.message.destination] = 0
        send.outcome.succeed(send.message.message_id)
        self._forget(send)

    def _time_out(self, send: _Send) -> None:
        channel = self._connection.channel
        if channel is None:
            cause = str(self._connection.problem)
        else:
            cause = f"The broker at {channel.endpoint} is frozen, or the destination is full."
        text = f"The send to {send.message.destination} was not confirmed in time. {cause} {self._fate(send)}"
        self._fail(send, SendTimeoutError(text, send.may_have_arrived))

    def _fail(self, send: _Send, error: JmsError) -> None:
        send.outcome.fail(error)
        self._forget(send)

    def _forget(self, send: _Send) -> None:
        self._unanswered.pop(send, None)
        if self._finished is not None and not self._unanswered:
            self._finished.succeed(None)

    @staticmethod
    def _fate(send: _Send) -> str:
        if send.may_have_arrived:
            return "The message may have arrived, so sending it again may duplicate it."
        return "The message was not sent."


def _report_loss(message: WireMessage, error: BaseException | None) -> None:
    if error is not None:
        logger.error("An unconfirmed message to %s was lost: %s", message.destination, error)
