"""Sends outside a transaction: confirms them, holds them while the link is down, and repeats them after."""

import logging
import time
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from jmsframework.client.channel import Channel
from jmsframework.client.lane import Lane, Send
from jmsframework.client.receipts import WINDOW_BYTES
from jmsframework.model.destination import Destination
from jmsframework.model.errors import ClosedError, JmsConnectionError, JmsError, JmsTimeoutError, SendTimeoutError
from jmsframework.transport.future import Future
from jmsframework.wire.commands import WireMessage
from jmsframework.wire.ids import MessageId

if TYPE_CHECKING:
    from jmsframework.client.connection import Connection

_LARGEST_IN_GROUP = 128 * 1024
_MOST_DESTINATIONS = 10_000
_ASK_AFTER_BYTES = WINDOW_BYTES // 2

logger = logging.getLogger(__name__)


@dataclass(slots=True)
class _Window:
    """The bytes that went to one destination without a wait, and how far the broker was asked about them."""

    sent: int = 0
    asked_about: int = 0
    confirmed: int = 0


class Sender:
    """`send` is for any thread, the rest for the I/O thread."""

    def __init__(self, connection: "Connection") -> None:
        self._connection = connection
        self._io = connection.io
        self._options = connection.options
        self._unanswered: dict[Send, None] = {}
        self._lanes: dict[str, Lane] = {}
        self._windows: dict[Destination, _Window] = {}
        self._finished: Future[None] | None = None

    def send(self, message: WireMessage, deadline: float) -> Future[MessageId] | None:
        """If this gives a future, wait for it: it has the id under which the message went."""
        options, destination = self._options, message.destination
        if not (options.always_sync_send or (message.persistent and not options.async_send)):
            # The first send to a destination waits so that a refusal is raised, and so does one that finds
            # the window full, so that a fast caller cannot outrun the broker.
            size, window = message.size, self._windows.get(destination)
            if window and window.sent + size - window.confirmed <= WINDOW_BYTES and self._connection.channel:
                window.sent += size
                if window.sent - window.asked_about < _ASK_AFTER_BYTES:
                    return self._io.hand_over(size, self._send_unconfirmed, message)
                window.asked_about = window.sent
                return self._io.hand_over(size, partial(self._send_and_reopen, window, window.sent), message)
        send = Send(message, deadline, Future())
        # Left before the lane is looked at, since a lane collects once more after it has ceased to be busy.
        self._io.leave(self._start, send)
        lane = self._lanes.get(destination.name)
        will_be_collected = lane and lane.is_busy and self._can_share(message) and not self._io.inherited
        if not will_be_collected:
            self._io.wake()
        return send.outcome

    def send_alone(self, channel: Channel, send: Send) -> Future[None]:
        """Gives the broker's answer, once the send's outcome has followed it."""
        if send.message.command_id:  # written before; the id stays, so the broker can drop a duplicate
            send.message = replace(send.message, producer_id=self._connection.producer_id, transaction_id=None)
        send.may_have_arrived = True
        answer = channel.ask(send.message, send.deadline)
        answer.on_done(partial(self._settle, send, answer))
        return answer

    def note_confirmed(self, send: Send) -> None:
        if not send.message.persistent or self._options.async_send:
            if len(self._windows) >= _MOST_DESTINATIONS:
                self._windows.clear()
            self._windows[send.message.destination] = _Window()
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
        finished = self._finished = Future()
        if not self._unanswered:
            finished.succeed(None)
        self._io.unless_done(finished, deadline, lambda: finished.succeed(None))
        return finished

    def _send_unconfirmed(self, message: WireMessage) -> MessageId:
        if channel := self._connection.channel:
            try:
                channel.tell(message)
            except JmsError as error:
                _report_loss(message, error)
        else:
            self._hold_unconfirmed(Send(message, self._options.deadline(), Future()))
        return message.message_id

    def _send_and_reopen(self, window: _Window, sent: int, message: WireMessage) -> MessageId:
        """Ask for an answer that nobody waits for. A broker that keeps up gives it before the window is full."""

        def note_answer() -> None:
            if answer.error is None:
                window.confirmed = max(window.confirmed, sent)
            elif not isinstance(answer.error, JmsConnectionError | JmsTimeoutError):
                _report_loss(message, answer.error)

        if self._connection.channel is None:
            return self._send_unconfirmed(message)
        answer = self._connection.channel.ask(message, self._options.deadline())
        answer.on_done(note_answer)
        return message.message_id

    def _hold_unconfirmed(self, send: Send) -> None:
        send.outcome.on_done(lambda: _report_loss(send.message, send.outcome.error))
        self._start(send)

    def _start(self, send: Send) -> None:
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
            if len(self._lanes) >= _MOST_DESTINATIONS:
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

    def _settle(self, send: Send, answer: Future[None]) -> None:
        if answer.error is None:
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


def _report_loss(message: WireMessage, error: BaseException | None) -> None:
    if error is not None:
        logger.error("An unconfirmed message to %s was lost: %s", message.destination, error)
