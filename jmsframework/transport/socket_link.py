"""A link over a TCP, TLS or Unix socket, with the handshake limit and keep-alives. For the I/O thread."""

import asyncio
import os
import ssl
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import groupby
from typing import cast

from jmsframework.concurrency.io_thread import IoThread, Timer
from jmsframework.concurrency.logs import get_logger
from jmsframework.model.errors import JmsConnectionError, JmsError
from jmsframework.transport.link import LentSocket, Link, LinkHandler
from jmsframework.transport.tls import handshake_error
from jmsframework.wire.codec import Codec
from jmsframework.wire.commands import Command
from jmsframework.wire.openwire import OpenWireCodec

HANDSHAKE_SECONDS = 10.0
_LINGER_SECONDS = 5.0
_WRITE_BUFFER_BYTES = 1024 * 1024

logger = get_logger(__name__)


# An asyncio protocol rather than an anyio stream, which costs two more system calls and a task switch per read.
class SocketLink(Link, asyncio.Protocol):
    def __init__(
        self,
        io: IoThread,
        codec: Codec,
        attach: Callable[[Link], LinkHandler],
        handshake_seconds: float = HANDSHAKE_SECONDS,
    ) -> None:
        self._io = io
        self._handshake_seconds = handshake_seconds
        self._codec = codec
        self._attach = attach
        self._transport: asyncio.Transport
        self._descriptor = -1
        self._timer: Timer
        self._closing = False
        self._lost = False
        self._error: JmsError | None = None
        self._flush_due = False
        self._unwritten: deque[memoryview] = deque()
        self._take_back: Callable[[], bytes | None] | None = None
        self._watching = False
        self._wrote = False
        self._silent_seconds = 0.0

    @property
    def max_frame_size(self) -> int:
        return self._codec.max_frame_size

    @property
    def peer_version(self) -> str | None:
        return self._codec.peer_version

    def send(self, command: Command) -> None:
        if self._take_back is not None:
            self.recall()
        if not self._closing:
            self._codec.send(command)
            if not self._flush_due:
                self._flush_soon()

    def lend(self, take_back: Callable[[], bytes | None]) -> LentSocket | None:
        codec, transport = self._codec, self._transport
        # Windows' event loop keeps a read pending even while it is paused.
        if isinstance(codec, OpenWireCodec) and not transport.get_extra_info("sslcontext") and os.name == "posix":
            has_more_to_write = codec.outgoing or self._unwritten or transport.get_write_buffer_size()
            if codec.is_between_frames and not (has_more_to_write or self._closing or self._take_back):
                with suppress(OSError):  # out of descriptors
                    # A copy, since the original's number may be another file's by the time a late borrower uses it.
                    lent = LentSocket(transport.get_extra_info("socket").dup(), codec.max_frame_size)
                    self._take_back = take_back
                    transport.pause_reading()
                    return lent
        return None

    def recall(self) -> None:
        take_back, self._take_back = self._take_back, None
        unwritten = take_back() if take_back else b""
        if unwritten is None:
            self.abort(JmsConnectionError("a signal interrupted a write"))
        elif unwritten:
            self._unwritten.append(memoryview(unwritten))
            self._write()

    def close(self) -> None:
        self.recall()
        if not self._closing:
            self._write(all_at_once=True)
            self._closing = True
            self._transport.close()
            self._timer.cancel()
            self._timer = self._io.call_later(_LINGER_SECONDS, self._transport.abort)

    def abort(self, error: JmsError) -> None:
        if not self._lost:  # asyncio fails on aborting a transport that has closed in good order
            self._error = self._error or error
            self._closing = True
            self._transport.abort()

    def pause_reading(self) -> None:
        if not self._closing:
            self._transport.pause_reading()

    def resume_reading(self) -> None:
        if not self._closing:
            self._transport.resume_reading()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.set_write_buffer_limits(_WRITE_BUFFER_BYTES)
        peer = transport.get_extra_info("peername")
        self.peer = (
            f"{peer[0]}:{peer[1]}" if isinstance(peer, tuple) else "unknown" if peer is None else "a local process"
        )
        self._descriptor = transport.get_extra_info("socket").fileno()
        self._io.descriptors.add(self._descriptor)
        silent = JmsConnectionError(f"the peer sent no greeting within {self._handshake_seconds:g}s")
        self._timer = self._io.call_later(self._handshake_seconds, self.abort, silent)
        self.handler = self._attach(self)
        self._flush_soon()

    def data_received(self, data: bytes) -> None:
        self._silent_seconds = 0.0
        if not self._closing:
            self._io.run_batch(self._receive, data)

    def eof_received(self) -> None:
        self._write(all_at_once=True)  # asyncio closes now, and a peer that has only ceased to write still reads

    def pause_writing(self) -> None:
        self.writable = False

    def resume_writing(self) -> None:
        self.writable = True
        self._write()
        if self.writable:
            self._io.run_batch(self.handler.link_drained)

    def connection_lost(self, exc: Exception | None) -> None:
        self._io.descriptors.discard(self._descriptor)
        self._timer.cancel()
        self._lost = True
        self.recall()
        self._unwritten.clear()
        if not self._closing:
            self._closing = True
            if isinstance(exc, ssl.SSLError) and not self._codec.negotiated:
                # Under TLS 1.3 the client's handshake is over before the server has judged its certificate.
                self._error = handshake_error(exc)
            else:
                self._error = JmsConnectionError(f"the link broke ({exc})" if exc else "the peer closed the link")
        self._io.run_batch(self.handler.link_closed, self._error)

    def _receive(self, data: bytes) -> None:
        try:
            self._codec.receive(data)
        except JmsError as error:
            self._hand_on()  # what came whole before the bad frame still counts
            self._error = self._error or error
            self.close()
            return
        if self._codec.negotiated and not self._watching:
            self._watching = True
            self._timer.cancel()
            self._watch_later()
        self._flush()

    def _flush_soon(self) -> None:
        self._flush_due = True
        self._io.after_batch(self._flush)

    def _flush(self) -> None:
        self._flush_due = False
        self._hand_on()
        if not self._flush_due:
            self._write()
            if self._codec.finished and not self._closing:
                self._error = JmsConnectionError("the peer ended the conversation")
                self.close()

    def _hand_on(self) -> None:
        commands = self._codec.incoming
        if commands and not self._closing:
            self._codec.incoming = []
            try:
                self.handler.link_received(commands)
            except Exception:
                # Some of the batch was not handled, so the two ends no longer agree on the state.
                logger.exception("Internal error on the link to %s", self.peer)
                self.abort(JmsConnectionError("an internal error closed the link; see the log"))

    def _write(self, *, all_at_once: bool = False) -> None:
        pieces = self._codec.outgoing
        if pieces:
            self._unwritten += map(memoryview, _with_small_ones_joined(pieces))
            self._wrote = True
            pieces.clear()
        # In slices, as the peer takes them: asyncio would copy all of a large message, and more than once.
        while self._unwritten and (self.writable or all_at_once) and not self._transport.is_closing():
            data = self._unwritten.popleft()
            if len(data) > _WRITE_BUFFER_BYTES:
                self._unwritten.appendleft(data[_WRITE_BUFFER_BYTES:])
                data = data[:_WRITE_BUFFER_BYTES]
            self._transport.write(data)

    def _watch_later(self) -> None:
        periods = [self._codec.keep_alive_interval / 2, self._codec.silence_limit / 6]
        if any(periods):
            period = min(period for period in periods if period)
            self._timer = self._io.call_later(period, self._watch, period)

    def _watch(self, period: float) -> None:
        # Silence is counted in turns of this timer, so a pause of our own process is not blamed on the peer.
        limit = self._codec.silence_limit
        if limit and self._silent_seconds >= limit:
            self.abort(JmsConnectionError(f"the peer was silent for {limit:g}s"))
            return
        if self._transport.is_reading():
            self._silent_seconds += period
        if self._codec.keep_alive_interval and not self._wrote:
            self.recall()
            self._codec.keep_alive()
            self._write()
        self._wrote = False
        self._watch_later()


def _with_small_ones_joined(pieces: list[bytes]) -> list[bytes]:
    """Few writes, but no copy of a large body."""
    if max(map(len, pieces)) <= _WRITE_BUFFER_BYTES:
        return [b"".join(pieces)]
    runs = groupby(pieces, lambda piece: len(piece) > _WRITE_BUFFER_BYTES)
    return [each for is_large, run in runs for each in (run if is_large else [b"".join(run)])]
