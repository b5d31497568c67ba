"""Lets a thread that sends one message after another use the socket itself."""

from collections.abc import Callable
from functools import partial

from jmsframework.client.channel import Channel
from jmsframework.client.lane import Send
from jmsframework.concurrency.io_thread import IoThread
from jmsframework.transport.loan import Loan

# A loan costs about as much as it saves one send, so it takes a run of them to earn one.
_SENDS_IN_A_ROW = 8
_LARGEST_MESSAGE = 64 * 1024


class Shortcut:
    """`take` is for any thread, the rest for the I/O thread. `adopt` gets each send that the shortcut cannot finish."""

    def __init__(self, io: IoThread, adopt: Callable[[Channel, Send], None]) -> None:
        self._io = io
        self._adopt = adopt
        self._way: tuple[Channel, Loan] | None = None
        self._run = self._last_command_id = 0

    def take(self, send: Send) -> bool:
        """False if the send must go the usual way. Otherwise its outcome is settled, or will be."""
        message, way = send.message, self._way
        # What this thread has posted must be written first, and writing it ends the loan.
        if way is None or not way[1].is_open or message.size > _LARGEST_MESSAGE or not self._io.is_up_to_date():
            return False
        channel, loan = way
        message.command_id, message.response_required = channel.next_command_id(), True
        if not loan.write(message, partial(self._adopt, channel, send)):
            message.command_id, message.response_required = 0, False
            return False
        if loan.read_success(message):
            send.outcome.succeed(message.message_id)
        return True

    def note_lone_send(self, channel: Channel, command_id: int) -> None:
        """A blocked thread's send was confirmed, and nothing else is expected from the broker."""
        self._run = self._run + 1 if command_id == self._last_command_id + 1 else 1
        self._last_command_id = command_id
        if self._run >= _SENDS_IN_A_ROW and channel.last_told == command_id and (loan := channel.link.lend()):
            self._way, self._run = (channel, loan), 0
