"""Sends outside a transaction: confirms them, holds them while the link is down, and repeats them after."""

import time
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from jmsframework.client.channel import Channel
from jmsframework.client.lane import Lane, Send
from jmsframework.client.receipts import MOST_DESTINATIONS
from jmsframework.client.shortcut import Shortcut
from jmsframework.client.unconfirmed import Unconfirmed
from jmsframework.concurrency.future import Future
from jmsframework.model.errors import ClosedError, JmsConnectionError, JmsTimeoutError, SendTimeoutError
from jmsframework.wire.commands import WireMessage
from jmsframework.wire.ids import MessageId

if TYPE_CHECKING:
    from jmsframework.client.connection import Connection

_LARGEST_IN_GROUP = 128 * 1024


class Sender:
    """`send` is for any thread, the rest for the I/O thread."""

    def __init__(self, connection: "Connection") -> None:
        self._connection = connection
        self._io = connection.io
        self._options = connection.options
        self._unanswered: dict[Send, None] = {}
        self._lanes: dict[str, Lane] = {}
        self._unconfirmed = Unconfirmed(connection)
        self._shortcut = Shortcut(connection.io, self._adopt)
        self._finished: Future[None] | None = None

    def send(self, message: WireMessage, deadline: float, may_block: bool = False) -> Future[MessageId] | None:
        """If this gives a future, wait for it: it has the id under which the message went."""
        options, destination = self._options, message.destination
        needs_confirming = options.always_sync_send or (message.persistent and not options.async_send)
        if not needs_confirming and (window := self._unconfirmed.window_for(destination, size := message.size)):
            return self._unconfirmed.send(window, message, size)
        send = Send(message, deadline, Future(), may_block and needs_confirming)
        if send.may_block and self._shortcut.take(send):
            return send.outcome
        # Left before the lane is looked at, since a lane collects once more after it has ceased to be busy.
        self._io.leave(self.start, send)
        lane = self._lanes.get(destination.name)
        will_be_collected = lane and lane.is_busy and self._can_share(message) and not self._io.inherited
        if not will_be_collected:
            self._io.wake()
        return send.outcome

    def start(self, send: Send) -> None:
        if self._finished is not None:
            send.outcome.fail(ClosedError(f"The connection is closed. {self._fate(send)}"))
            return
        self._watch(send)
        if self._connection.channel is not None:
            self._route(send)
        elif self._connection.ended.done:
            self.fail_all()
        else:
            self._limit_hold(send)

    def send_alone(self, channel: Channel, send: Send) -> Future[None]:
        """Gives the broker's answer, once the send's outcome has followed it."""
        if send.message.command_id:  # written before; the id stays, so the broker can drop a duplicate
            send.message = replace(send.message, producer_id=self._connection.producer_id, transaction_id=None)
        send.may_have_arrived = True
        answer = channel.ask(send.message, send.deadline)
        answer.on_done(partial(self._settle, channel, send, answer))
        return answer

    def note_confirmed(self, send: Send) -> None:
        if not send.message.persistent or self._options.async_send:
            self._unconfirmed.open_window(send.message.destination)
        self._forget(send)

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
        if channel := self._connection.channel:
            channel.link.recall()  # which may add one
        finished = self._finished = Future()
        if not self._unanswered:
            finished.succeed(None)
        self._io.unless_done(finished, deadline, lambda: finished.succeed(None))
        return finished

    def _watch(self, send: Send) -> None:
        self._unanswered[send] = None
        self._io.unless_done(send.outcome, send.deadline, partial(self._time_out, send))

    def _adopt(self, channel: Channel, send: Send) -> None:
        """Go on with a send that its own thread has written."""
        send.may_have_arrived = True
        self._unanswered = {send: None, **self._unanswered}  # it went before them, and must again on a new link
        if channel.is_open:
            self._watch(send)
            answer = channel.expect(send.message.command_id, send.deadline)
            answer.on_done(partial(self._settle, channel, send, answer))
        else:
            self.start(send)

    def _limit_hold(self, send: Send) -> None:
        def time_out_if_still_held() -> None:
            if self._connection.channel is None:
                self._time_out(send)

        self._io.unless_done(send.outcome, time.monotonic() + self._options.hold_timeout, time_out_if_still_held)

    def _route(self, send: Send) -> None:
        channel, name = self._connection.channel, send.message.destination.name
        assert channel is not None
        if send.may_have_arrived or not self._can_share(send.message):
            self.send_alone(channel, send)
            return
        if name not in self._lanes:
            if len(self._lanes) >= MOST_DESTINATIONS:
                self._lanes = {queue: lane for queue, lane in self._lanes.items() if lane.is_busy}
            self._lanes[name] = Lane(self._connection, channel)
        self._lanes[name].add(send)

    def _can_share(self, message: WireMessage) -> bool:
        return (
            message.persistent
            and message.reply_to is None  # a reply may name the message id, which a failed group changes
            and message.size <= _LARGEST_IN_GROUP
            and self._connection.receipts.can_count(message)
        )

    def _settle(self, channel: Channel, send: Send, answer: Future[None]) -> None:
        if answer.error is None:
            if send.may_block and len(self._unanswered) == 1 and not (self._connection.consumers or self._finished):
                self._shortcut.note_lone_send(channel, send.message.command_id)
            send.outcome.succeed(send.message.message_id)
            self._connection.receipts.note_accepted(send.message.destination)
            self.note_confirmed(send)
        elif isinstance(answer.error, JmsConnectionError):
            pass  # the next link repeats it
        elif isinstance(answer.error, JmsTimeoutError):
            self._time_out(send)
        else:
            self._fail(send, answer.error)

    def _time_out(self, send: Send) -> None:
        channel = self._connection.channel
        if channel is None:
            cause = str(self._connection.problem)
        else:
            cause = f"The broker at {channel.endpoint} is frozen, or the destination is full."
        text = f"The send to {send.message.destination} was not confirmed in time. {cause} {self._fate(send)}"
        self._fail(send, SendTimeoutError(text, send.may_have_arrived))

    def _fail(self, send: Send, error: BaseException) -> None:
        send.outcome.fail(error)
        self._forget(send)

    def _forget(self, send: Send) -> None:
        self._unanswered.pop(send, None)
        if self._finished is not None and not self._unanswered:
            self._finished.succeed(None)

    @staticmethod
    def _fate(send: Send) -> str:
        if send.may_have_arrived:
            return "The message may have arrived, so sending it again may duplicate it."
        return "The message was not sent."
