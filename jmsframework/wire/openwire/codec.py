"""One end of an OpenWire connection: framing, the handshake and keep-alives."""

from io import BytesIO

from jmsframework.model.errors import MessageTooLargeError, ProtocolError
from jmsframework.wire.codec import Codec, WireOptions
from jmsframework.wire.commands import Command, KeepAliveInfo, MessageDispatch, ProducerAck
from jmsframework.wire.greetings import wrong_protocol
from jmsframework.wire.openwire.frames import SIZE, decode_frame, encode_frame, encode_in_pieces
from jmsframework.wire.openwire.handshake import (
    MAX_GREETING_SIZE,
    NOT_OPENWIRE,
    negotiate,
    read_version,
    write_greeting,
)
from jmsframework.wire.openwire.large_dispatch import HEAD_SIZE, LargeDispatch
from jmsframework.wire.openwire.messages import DISPATCH_CODE

_KEEP_ALIVE = encode_frame(KeepAliveInfo())
_NULL_COMMAND = SIZE.pack(1) + b"\0"


class OpenWireCodec(Codec):
    """The same for a client and a broker. Commands may be sent before the peer's greeting has arrived."""

    def __init__(self, options: WireOptions) -> None:
        super().__init__(options)
        # A frame above this size is refused, or read as it arrives if it is a dispatch.
        self._largest_plain_frame = MAX_GREETING_SIZE
        self._large_dispatch: LargeDispatch | None = None
        # The start of a frame, and how many more bytes it takes to finish it or to know its size.
        self._partial = BytesIO()  # gives up its bytes without a copy, unlike a bytearray
        self._lacking = 0
        self.outgoing.append(write_greeting(options))

    @property
    def is_between_frames(self) -> bool:
        return not self._lacking and self._large_dispatch is None

    def send(self, command: Command) -> None:
        size, pieces = encode_in_pieces(command)
        # Like ActiveMQ, a broker dispatches whatever it has accepted. The consumer decides what is too large.
        if size > self.max_frame_size and type(command) is not MessageDispatch:
            raise MessageTooLargeError(
                f"The message takes {size} bytes, and the connection allows {self.max_frame_size}. "
                "Send less, or raise wireFormat.maxFrameSize on both the client and the broker."
            )
        self.outgoing += pieces

    def receive(self, data: bytes) -> None:
        # An unfinished frame is parsed only once it is whole, so the time is linear in its size.
        while self._lacking and data:
            piece, data = data[: self._lacking], data[self._lacking :]
            self._lacking -= self._partial.write(piece)
            if not self._lacking:
                whole, self._partial = self._partial.getvalue(), BytesIO()
                self._split(whole)
        self._split(data)

    def keep_alive(self) -> None:
        self.outgoing.append(_KEEP_ALIVE)

    def _split(self, data: bytes) -> None:
        start, available = self._continue_large_dispatch(data, 0), len(data)
        while (end := start + 4) <= available:
            (size,) = SIZE.unpack_from(data, start)
            if size > self._largest_plain_frame:
                if not self.negotiated:
                    # Read as a size, the first four bytes of every other protocol are far above the limit.
                    raise wrong_protocol(data, "OpenWire") or ProtocolError(NOT_OPENWIRE)
                if end == available:  # the type code is still to come
                    end += 1
                    break
                if data[end] == DISPATCH_CODE:
                    self._large_dispatch = LargeDispatch(size, self.options.max_frame_size)
                    start = self._continue_large_dispatch(data, end)
                    continue
                self._check_size(size)
            end += size
            if end > available:
                break
            frame, start = data[start:end], end
            if not self.negotiated:
                self._agree(negotiate(self.options, frame))
                self.peer_version = read_version(frame)
            elif frame != _NULL_COMMAND:
                command = decode_frame(frame)
                if type(command) is ProducerAck:  # one per send, so decoding each would be slow
                    command.followers = _count_alike(frame, data, start)
                    start += command.followers * len(frame)
                if type(command) is not KeepAliveInfo:
                    self.incoming.append(command)
                elif command.response_required:
                    self.keep_alive()
        if start < available:
            self._partial.write(data[start:])
            self._lacking = end - available

    def _continue_large_dispatch(self, data: bytes, start: int) -> int:
        """Give the position of the first byte that is not part of a large dispatch."""
        if self._large_dispatch is None:
            return start
        end = min(start + self._large_dispatch.lacking, len(data))
        if dispatch := self._large_dispatch.receive(memoryview(data)[start:end]):
            self._large_dispatch = None
            self.incoming.append(dispatch)
        return end

    def _agree(self, terms: WireOptions) -> None:
        self.negotiated = True
        self.max_frame_size = terms.max_frame_size
        # Our own limit, not the agreed one: a message may have entered through a connector with a higher limit.
        self._largest_plain_frame = min(self.options.max_frame_size, HEAD_SIZE)
        if terms.max_inactivity_ms > 0:
            inactivity = terms.max_inactivity_ms / 1000
            self.keep_alive_interval = inactivity / 3
            # Java's first keep-alive comes one interval after the initial delay. Allow for one more interval.
            first_silence = terms.initial_delay_ms / 1000 + 2 * self.keep_alive_interval
            self.silence_limit = max(inactivity, round(first_silence, 3))

    def _check_size(self, size: int) -> None:
        if size > self.options.max_frame_size:
            raise ProtocolError(
                f"The peer sent a frame of {size} bytes, and the limit is {self.options.max_frame_size}. "
                "Raise wireFormat.maxFrameSize, or have it send less."
            )


def _count_alike(ack: bytes, data: bytes, start: int) -> int:
    """How many whole frames in a row differ from a ProducerAck only in the size that it ends with."""
    alike, count = ack[:-4], 0
    for at in range(start, len(data) - len(ack) + 1, len(ack)):
        if not data.startswith(alike, at):
            break
        count += 1
    return count
