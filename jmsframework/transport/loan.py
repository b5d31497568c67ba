"""Lends an idle OpenWire socket to blocking callers, which spares each question two hops between threads."""

import asyncio
import select
import socket
import threading
from collections.abc import Callable

from jmsframework.concurrency.io_thread import IoThread
from jmsframework.wire.commands import Command, Response
from jmsframework.wire.openwire.frames import encode_frame

_ANSWER_MS = 20
_IDLE_SECONDS = 0.05
# Only a signal handler that strikes inside the lock keeps it for long, and that handler may be waiting for us.
_LOCK_SECONDS = 2.0


class Loan:
    """A borrower knows one answer, the plain success. Anything else stays unread, for the I/O thread.

    `write` and `read_success` are for any thread. The I/O thread must `end` the loan before it writes.
    """

    def __init__(
        self, io: IoThread, transport: asyncio.Transport, max_frame_size: int, recall: Callable[[], None]
    ) -> None:
        # A copy, since the number of the original may be another file's by the time a late borrower uses it.
        self._socket: socket.socket = transport.get_extra_info("socket").dup()
        self._socket.setblocking(False)
        self._answers = select.poll()
        self._answers.register(self._socket, select.POLLIN)
        self.is_open = True
        self._io = io
        self._transport = transport
        self._max_frame_size = max_frame_size
        self._recall = recall
        self._lock = threading.Lock()
        self._adopt: Callable[[], None] | None = None
        self._unwritten: bytes | None = b""
        self._was_used = False
        self._is_paused = True
        io.descriptors.add(self._socket.fileno())
        transport.pause_reading()
        io.call_later(_IDLE_SECONDS, self._expire_if_idle)

    def write(self, question: Command, adopt: Callable[[], None]) -> bool:
        """False if nothing was written. Unless `read_success` sees the answer, the I/O thread will call `adopt`."""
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

    def read_success(self, question: Command) -> bool:
        """Wait a short while for it."""
        success = encode_frame(Response(correlation_id=question.command_id))
        is_answered = self._unwritten == b"" and self._answers.poll(_ANSWER_MS)
        if is_answered and self._receive(len(success), socket.MSG_PEEK) == success:
            # The wait was outside the lock, since that is where a signal is likeliest to strike.
            with self._lock:
                if self.is_open:
                    self._adopt = None
                    self._receive(len(success))
                    return True
        self._io.post(self._take_back)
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
        # A borrower that waits is woken by the next bytes to come, so those are left until it has posted.
        if not self._hand_question_over():
            self._resume_reading()
        return unwritten

    def _receive(self, size: int, flags: int = 0) -> bytes:
        try:
            return self._socket.recv(size, flags)
        except OSError as error:
            _raise_if_from_signal(error)
            return b""

    def _expire_if_idle(self) -> None:
        if self._was_used:
            self._was_used = False
            self._io.call_later(_IDLE_SECONDS, self._expire_if_idle)
        else:
            self._take_back()

    def _take_back(self) -> None:
        if self.is_open:
            self._recall()
        self._hand_question_over()
        self._resume_reading()

    def _hand_question_over(self) -> bool:
        adopt, self._adopt = self._adopt, None
        if adopt is not None:
            adopt()
        return adopt is not None

    def _resume_reading(self) -> None:
        if self._is_paused:  # once only, since a later loan may have paused it again
            self._is_paused = False
            self._transport.resume_reading()


def _raise_if_from_signal(error: OSError) -> None:
    """An alarm's handler often raises TimeoutError, which has no errno, unlike the errors of the socket itself."""
    if error.errno is None:
        raise error
