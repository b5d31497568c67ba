"""Sends that nobody waits for. A window for each destination keeps a fast caller from outrunning the broker."""

from collections.abc import Callable
from dataclasses import dataclass

from jmsframework.client.link.connection import WINDOW_BYTES, Connection, LinkObserver
from jmsframework.client.sending.pending import PendingSend
from jmsframework.client.sending.trust import MOST_DESTINATIONS
from jmsframework.concurrency.future import Future
from jmsframework.concurrency.logs import get_logger
from jmsframework.model.destination import Destination
from jmsframework.model.errors import JmsConnectionError, JmsError, JmsTimeoutError
from jmsframework.wire.commands import WireMessage
from jmsframework.wire.ids import MessageId

_ASK_AFTER_BYTES = WINDOW_BYTES // 2

logger = get_logger(__name__)


@dataclass(slots=True)
class SendWindow:
    """The bytes that went to one destination without a wait, and how far the broker was asked about them."""

    sent: int = 0
    asked_about: int = 0
    confirmed: int = 0


class SendWindows(LinkObserver):
    """`with_room`, `is_open` and `send` are for any thread, the rest for the I/O thread."""

    def __init__(self, connection: Connection, send_confirmed: Callable[[PendingSend], None]) -> None:
        self.were_used = False
        self._connection = connection
        self._io = connection.io
        self._send_confirmed = send_confirmed
        self._windows: dict[Destination, SendWindow] = {}
        self._losses: dict[Destination, BaseException] = {}

    def with_room(self, destination: Destination, size: int) -> SendWindow | None:
        """None if the send has to be confirmed, as the first to a destination is. Raises if an earlier one was lost."""
        if self._losses and (loss := self._losses.pop(destination, None)):
            raise type(loss)(
                f"An earlier unconfirmed message to {destination} was lost, and this one was not sent. {loss}"
            )
        window = self._windows.get(destination)
        if window and window.sent + size - window.confirmed <= WINDOW_BYTES and self._connection.channel:
            return window
        return None

    def is_open(self, destination: Destination) -> bool:
        return destination in self._windows

    def send(self, window: SendWindow, message: WireMessage, size: int) -> Future[MessageId] | None:
        window.sent += size
        if window.sent - window.asked_about < _ASK_AFTER_BYTES:
            return self._io.hand_over(size, self._write, message)
        window.asked_about = window.sent
        return self._io.hand_over(size, self._write_and_ask, message, window, window.sent)

    def open(self, destination: Destination) -> None:
        """The broker has confirmed a send to this destination."""
        if len(self._windows) >= MOST_DESTINATIONS:
            self._windows.clear()
        self._windows[destination], self.were_used = SendWindow(), True

    def command_refused(self, error: JmsError) -> None:
        channel = self._connection.channel
        in_doubt = [destination for destination, window in self._windows.items() if window.sent > window.confirmed]
        named = [destination for destination in in_doubt if channel and channel.dialect.is_about(error, destination)]
        for destination in named:
            self._losses[destination] = error
        # The next send to each is confirmed, so its caller meets the refusal if that lasts.
        for destination in named or in_doubt:
            del self._windows[destination]

    def _write(self, message: WireMessage) -> MessageId:
        if channel := self._connection.channel:
            try:
                channel.tell(message)
                channel.last_unsettled = channel.last_told
            except JmsError as error:
                self._note_loss(message, error)
        else:
            send = PendingSend(messages=[message], deadline=self._connection.options.deadline(), outcome=Future())
            send.outcome.on_done(lambda: self._note_loss(message, send.outcome.error))
            self._send_confirmed(send)
        return message.message_id

    def _write_and_ask(self, message: WireMessage, window: SendWindow, sent: int) -> MessageId:
        """Ask for an answer that nobody waits for. A broker that keeps up gives it before the window is full."""

        def note_answer() -> None:
            if answer.error is None:
                window.confirmed = max(window.confirmed, sent)
            elif not isinstance(answer.error, JmsConnectionError | JmsTimeoutError):
                self._note_loss(message, answer.error)

        channel = self._connection.channel
        if channel is None:
            return self._write(message)
        answer = channel.ask(message, self._connection.options.deadline())
        channel.last_unsettled = channel.last_told
        answer.on_done(note_answer)
        return message.message_id

    def _note_loss(self, message: WireMessage, error: BaseException | None) -> None:
        if error is not None:
            logger.error("An unconfirmed message to %s was lost: %s", message.destination, error)
            self._losses[message.destination] = error
            self._windows.pop(message.destination, None)
