"""Sends that nobody waits for. A window for each destination keeps a fast caller from outrunning the broker."""

import logging
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from jmsframework.client.lane import Send
from jmsframework.client.receipts import MOST_DESTINATIONS, WINDOW_BYTES
from jmsframework.concurrency.future import Future
from jmsframework.model.destination import Destination
from jmsframework.model.errors import JmsConnectionError, JmsError, JmsTimeoutError
from jmsframework.wire.commands import WireMessage
from jmsframework.wire.ids import MessageId

if TYPE_CHECKING:
    from jmsframework.client.connection import Connection

_ASK_AFTER_BYTES = WINDOW_BYTES // 2

logger = logging.getLogger(__name__)


@dataclass(slots=True)
class Window:
    """The bytes that went to one destination without a wait, and how far the broker was asked about them."""

    sent: int = 0
    asked_about: int = 0
    confirmed: int = 0


class Unconfirmed:
    """`window_for` and `send` are for any thread, the rest for the I/O thread."""

    def __init__(self, connection: "Connection") -> None:
        self._connection = connection
        self._io = connection.io
        self._windows: dict[Destination, Window] = {}

    def window_for(self, destination: Destination, size: int) -> Window | None:
        """None if the send has to wait: the first to a destination does, so that a refusal is raised."""
        window = self._windows.get(destination)
        if window and window.sent + size - window.confirmed <= WINDOW_BYTES and self._connection.channel:
            return window
        return None

    def send(self, window: Window, message: WireMessage, size: int) -> Future[MessageId] | None:
        window.sent += size
        if window.sent - window.asked_about < _ASK_AFTER_BYTES:
            return self._io.hand_over(size, self._write, message)
        window.asked_about = window.sent
        return self._io.hand_over(size, partial(self._write_and_reopen, window, window.sent), message)

    def open_window(self, destination: Destination) -> None:
        if len(self._windows) >= MOST_DESTINATIONS:
            self._windows.clear()
        self._windows[destination] = Window()

    def _write(self, message: WireMessage) -> MessageId:
        if channel := self._connection.channel:
            try:
                channel.tell(message)
            except JmsError as error:
                _report_loss(message, error)
        else:
            self._hold(Send(message, self._connection.options.deadline(), Future()))
        return message.message_id

    def _write_and_reopen(self, window: Window, sent: int, message: WireMessage) -> MessageId:
        """Ask for an answer that nobody waits for. A broker that keeps up gives it before the window is full."""

        def note_answer() -> None:
            if answer.error is None:
                window.confirmed = max(window.confirmed, sent)
            elif not isinstance(answer.error, JmsConnectionError | JmsTimeoutError):
                _report_loss(message, answer.error)

        if self._connection.channel is None:
            return self._write(message)
        answer = self._connection.channel.ask(message, self._connection.options.deadline())
        answer.on_done(note_answer)
        return message.message_id

    def _hold(self, send: Send) -> None:
        send.outcome.on_done(lambda: _report_loss(send.message, send.outcome.error))
        self._connection.sender.start(send)


def _report_loss(message: WireMessage, error: BaseException | None) -> None:
    if error is not None:
        logger.error("An unconfirmed message to %s was lost: %s", message.destination, error)
