"""What both ends of a STOMP connection do alike: the greeting, framing and heart-beats."""

import re
from abc import abstractmethod

from jmsframework.model.errors import ProtocolError
from jmsframework.wire.codec import Codec, WireOptions
from jmsframework.wire.greetings import GREETING_SIZE, wrong_protocol
from jmsframework.wire.stomp.frames import Frame, FrameParser, Version, parse_number

_MAX_GREETING_FRAME = 64 * 1024
_OPENING = re.compile(rb"\s*(?:[A-Z]|\Z)")


class StompPeer(Codec):
    def __init__(self, options: WireOptions, *, is_server: bool) -> None:
        super().__init__(options)
        self._parser = FrameParser(_MAX_GREETING_FRAME, is_server=is_server)
        self._first_bytes = b""

    @property
    def version(self) -> Version:
        return self._parser.version

    def receive(self, data: bytes) -> None:
        if len(self._first_bytes) < GREETING_SIZE:
            self._first_bytes += data[: GREETING_SIZE - len(self._first_bytes)]
            if error := wrong_protocol(self._first_bytes):
                raise error
            if len(self._first_bytes) == GREETING_SIZE and not _OPENING.match(self._first_bytes):
                raise ProtocolError("The peer does not speak STOMP. Check the port.")
        for frame in self._parser.parse(data):
            self._take(frame)

    def keep_alive(self) -> None:
        self.outgoing.append(b"\n")

    @abstractmethod
    def _take(self, frame: Frame) -> None: ...

    def _agree(self, version: Version) -> None:
        self.negotiated = True
        self._parser.version = version
        self._parser.max_frame_size = self.options.max_frame_size


def read_heart_beat(frame: Frame) -> tuple[int, int]:
    """In milliseconds: how often the peer can write, and how often it wants to read. 0 is never."""
    match [parse_number(part) for part in frame.headers.get("heart-beat", "0,0").split(",")]:
        case [int(writes), int(reads)] if writes >= 0 and reads >= 0:
            return writes, reads
    raise ProtocolError("The heart-beat header must be two times in milliseconds, such as 10000,10000.")
