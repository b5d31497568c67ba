"""Lends an idle socket to a thread that sends one message after another, which spares it two hops between threads.

The borrower writes its frame and knows one answer, the plain confirmation. It leaves any other unread, and the I/O
thread adopts the send. So refusals, time-outs and resends exist once.
"""

import select
import socket
import threading
from collections.abc import Callable
from functools import partial

from jmsframework.client.link.channel import Channel
from jmsframework.client.sending.pending import PendingSend
from jmsframework.concurrency.io_thread import IoThread
from jmsframework.transport.link import LentSocket
from jmsframework.wire.commands import Command, Response
from jmsframework.wire.openwire.frames import encode_frame

# A loan costs about as much as it saves one send, so it takes a run of them to earn one.
_SENDS_IN_A_ROW = 8
_LARGEST_MESSAGE = 64 * 1024
_ANSWER_MS = 20
_IDLE_SECONDS = 0.05
# Only a signal handler that strikes inside the lock keeps it for long, and that handler may be waiting for us.
_LOCK_SECONDS = 2.0


class SocketLender:
    """`send_on_loan` is for any thread, the rest for the I/O thread. `adopt` gets what a borrower cannot finish."""

    def __init__(self, io: IoThread, adopt: Callable[[Channel, PendingSend], None]) -> None:
        self._io = io
        self._adopt = adopt
        self._loan: _Loan | None = None
        self._sends_in_a_row = self._last_command_id = 0

    def send_on_loan(self, send: PendingSend) -> bool:
        """False if the send must go the usual way. Otherwise its outcome is settled, or will be."""
        message, loan = send.message, self._loan
        # What this thread has posted must be written first, and writing it ends the loan.
        if loan is None or not loan.is_open or message.size > _LARGEST_MESSAGE or not self._io.is_up_to_date():
            return False
        message.command_id, message.response_required = loan.channel.next_command_id(), True
        if not loan.write(message, partial(self._adopt, loan.channel, send)):
            message.command_id, message.response_required = 0, False
            return False
        if loan.read_confirmation(message):
            send.outcome.succeed(message.message_id)
        return True

    def note_lone_send(self, channel: Channel, command_id: int) -> None:
        """A blocked thread's send was confirmed, and nothing else is expected from the broker."""
        self._sends_in_a_row = self._sends_in_a_row + 1 if command_id == self._last_command_id + 1 else 1
        self._last_command_id = command_id
        if self._sends_in_a_row >= _SENDS_IN_A_ROW and channel.last_told == command_id:
            if lent := channel.link.lend(lambda: loan.end()):
                loan = self._loan = _Loan(self._io, channel, lent)
            self._sends_in_a_row = 0


class _Loan:
    """`write` and `read_confirmation` are for the borrower's thread, the rest for the I/O thread."""

    def __init__(self, io: IoThread, channel: Channel, lent: LentSocket) -> None:
        self.channel = channel
        self.is_open = True
        self._io = io
        self._socket = lent.socket
        self._socket.setblocking(False)
        self._max_frame_size = lent.max_frame_size
        self._answers = select.poll()
        self._answers.register(self._socket, select.POLLIN)
        self._lock = threading.Lock()
        self._adopt: Callable[[], None] | None = None
        self._unwritten: bytes | None = b""
        self._was_used = False
        self._is_paused = True
        io.descriptors.add(self._socket.fileno())
        io.call_later(_IDLE_SECONDS, self._end_if_idle)

    def write(self, question: Command, adopt: Callable[[], None]) -> bool:
        """False if nothing was written. Unless the borrower reads the confirmation, the I/O thread calls `adopt`."""
        frame = encode_frame(question)
        if len(frame) > self._max_frame_size or self._lock.locked():
            return False
        with self._lock:
            if not self.is_open or self._adopt is not None:
                return False
            self._adopt, self._was_used, self._unwritten = adopt, True, None
            try:
                self._unwritten = frame[self._socket.send(frame) :]
            except OSError as error:
                _raise_if_from_signal(error)
                self._unwritten = frame  # the I/O thread meets the same error, and knows what to do
        return True

    def read_confirmation(self, question: Command) -> bool:
        """Wait a short while for it."""
        confirmation = encode_frame(Response(correlation_id=question.command_id))
        is_answered = self._unwritten == b"" and self._answers.poll(_ANSWER_MS)
        if is_answered and self._receive(len(confirmation), socket.MSG_PEEK) == confirmation:
            # The wait was outside the lock, since that is where a signal is likeliest to strike.
            with self._lock:
                if self.is_open:
                    self._adopt = None
                    self._receive(len(confirmation))
                    return True
        self._io.post(self._recall)
        return False

    def end(self) -> bytes | None:
        """Gives the part of a frame that is still to be written, or None if nobody can know it."""
        self.is_open = False
        unwritten = None
        if self._lock.acquire(timeout=_LOCK_SECONDS):
            unwritten = self._unwritten
            self._lock.release()
        self._io.descriptors.discard(self._socket.fileno())
        self._socket.close()
        # A borrower that still waits needs the next bytes to wake it. So reading resumes only once it has posted.
        if not self._adopt_open_send():
            self._resume_reading()
        return unwritten

    def _receive(self, size: int, flags: int = 0) -> bytes:
        try:
            return self._socket.recv(size, flags)
        except OSError as error:
            _raise_if_from_signal(error)
            return b""

    def _end_if_idle(self) -> None:
        if self._was_used:
            self._was_used = False
            self._io.call_later(_IDLE_SECONDS, self._end_if_idle)
        else:
            self._recall()

    def _recall(self) -> None:
        if self.is_open:
            self.channel.link.recall()
        self._adopt_open_send()
        self._resume_reading()

    def _adopt_open_send(self) -> bool:
        adopt, self._adopt = self._adopt, None
        if adopt is not None:
            adopt()
        return adopt is not None

    def _resume_reading(self) -> None:
        if self._is_paused:  # once only, since a later loan may have paused the link again
            self._is_paused = False
            self.channel.link.resume_reading()


def _raise_if_from_signal(error: OSError) -> None:
    """An alarm's handler often raises TimeoutError, which has no errno, unlike the errors of the socket itself."""
    if error.errno is None:
        raise error
