"""STOMP frames to bytes and back, for both ends and for versions 1.0 to 1.2."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache
from itertools import repeat

from jmsframework.model.errors import ProtocolError
from jmsframework.wire.large_messages import DISPATCH_ALLOWANCE, StreamedBytes, why_unreadable
from jmsframework.wire.modified_utf8 import decode_modified_utf8
from jmsframework.wire.primitives import MAX_VALUES

# ActiveMQ hangs up on a client that passes either of these.
MAX_HEADER_BYTES = 10 * 1024
MAX_HEADERS = 1000
_SHORT_HEAD_BYTES = 2048

#: ActiveMQ's words for a frame above its limit. A client knows the case by them.
FRAME_TOO_LARGE = "The maximum frame size was exceeded"

# ActiveMQ also passes over stray NULs and spaces between frames.
_HEART_BEATS = re.compile(rb"[\r\n\0 ]*+")
_END_OF_HEAD = re.compile(rb"\n\r?\n")
_END_OF_BODY = re.compile(rb"\0")
# ActiveMQ states no length for a text, even one that holds a NUL. But it ends each frame with NUL and a line feed,
# and only heart-beats or another frame can follow those.
_END_OF_ACTIVEMQ_TEXT = re.compile(rb"\0\n++(?:MESSAGE\n|RECEIPT\n|ERROR\n|(?:[MRE][A-Z]{0,6})?\Z)")
# All that is kept of a MESSAGE whose headers alone are too large: what it takes to name it and to refuse it.
_ESSENTIAL_HEADER = re.compile(
    rb"\n(?:ack|content-length|destination|message-id|persistent|redelivered|subscription):[^\n]*"
)
_NUMBER = re.compile(r"\s*+[+-]?[0-9]{1,19}\s*+", re.ASCII)


class Version(StrEnum):
    V1_0 = "1.0"
    V1_1 = "1.1"
    V1_2 = "1.2"


# The backslash comes first. Version 1.0 has no escapes, but there too a value must not start a new line.
_ESCAPES = {
    Version.V1_0: {"\n": r"\n", "\r": r"\r"},
    Version.V1_1: {"\\": r"\\", "\n": r"\n", ":": r"\c"},
    Version.V1_2: {"\\": r"\\", "\n": r"\n", ":": r"\c", "\r": r"\r"},
}
# The standard escapes nothing in CONNECT, but ActiveMQ unescapes it. A colon is safe under both.
_CONNECT_ESCAPES = {"\\": r"\\", "\n": r"\n"}
_MAY_NEED_ESCAPE = re.compile(r"[\\\n\r:]")
_BROKER_COMMANDS = frozenset({"CONNECTED", "ERROR", "MESSAGE", "RECEIPT"})


@dataclass(slots=True)
class Frame:
    command: str
    headers: dict[str, str]
    body: bytes = b""
    #: Why the parser skipped the body of this MESSAGE.
    unreadable: str | None = None

    def __repr__(self) -> str:
        return f"<{self.command} frame>"  # its headers may hold a password


def parse_number(text: str | None, bits: int = 64) -> int | None:
    """None unless the text is a whole number that fits."""
    if text is None or not _NUMBER.fullmatch(text):
        return None
    number = int(text)
    return number if number.bit_length() < bits else None


def encode_header(name: str, value: str, escapes: dict[str, str] = _ESCAPES[Version.V1_2]) -> bytes:
    if _MAY_NEED_ESCAPE.search(name + value):
        for character, escape in escapes.items():
            name, value = name.replace(character, escape), value.replace(character, escape)
    return f"{name}:{value}".encode("utf-8", "surrogatepass")


def encode_frame(frame: Frame, version: Version) -> bytes:
    escapes = _CONNECT_ESCAPES if frame.command == "CONNECT" else _ESCAPES[version]
    headers = [encode_header(name, value, escapes) for name, value in frame.headers.items()]
    head = b"\n".join([frame.command.encode(), *headers])
    if frame.command in _BROKER_COMMANDS:
        # Many clients end a frame at its first NUL, so one in a header goes to them in Java's two-byte form.
        head = head.replace(b"\0", b"\xc0\x80")
    return b"".join([head, b"\n\n", frame.body, b"\0\n"])


class FrameParser:
    """Looks at each byte a bounded number of times, however the stream is split.

    A frame above the limit is an error, except for a MESSAGE to a client, which comes without its body.
    """

    def __init__(self, max_frame_size: int, *, is_server: bool = False) -> None:
        #: These three may change between frames.
        self.text_may_hold_nul = False
        self.version = Version.V1_0
        self.max_frame_size = max_frame_size
        self._is_server = is_server
        self._max_headers = MAX_HEADERS if is_server else MAX_VALUES
        self._max_header_bytes = MAX_HEADER_BYTES if is_server else float("inf")
        # Most header lines are the same from one frame to the next.
        self._read_short_header = lru_cache(maxsize=64)(self._read_header)
        self._buffer = bytearray()
        #: How much of the buffer is known not to hold the end of the head.
        self._searched = 0
        self._frame: Frame | None = None
        self._head_size = 0
        self._skipped_head_size = 0
        self._body_size: int | None = None
        self._body = StreamedBytes(0)

    def parse(self, data: bytes) -> Iterator[Frame]:
        """Raises ProtocolError."""
        self._buffer += data
        while frame := self._frame or self._read_head():
            if not self._read_body(frame):
                self._frame = frame
                return
            self._frame = None
            yield frame

    def _read_head(self) -> Frame | None:
        buffer = self._buffer
        if heart_beats := _HEART_BEATS.match(buffer):
            del buffer[: heart_beats.end()]
        blank_line = _END_OF_HEAD.search(buffer, self._searched)
        self._head_size = blank_line.end() if blank_line else len(buffer)
        if self._is_server or not buffer.startswith(b"MESSAGE"):
            self._check_size(0)
        elif self._skipped_head_size or self._head_size > self.max_frame_size + DISPATCH_ALLOWANCE:
            self._skip_headers(blank_line.start() if blank_line else buffer.rfind(b"\n"))
            blank_line = _END_OF_HEAD.search(buffer)
        if blank_line is None:
            self._searched = max(0, len(buffer) - 2)
            return None
        command, *lines = bytes(buffer[: blank_line.start()]).split(b"\n", self._max_headers + 1)
        self._consume(blank_line.end())
        if len(lines) > self._max_headers:
            raise ProtocolError(f"A frame has more than {self._max_headers} headers. Send fewer.")
        frame = Frame(command.strip().decode("latin-1"), {})
        read_header = self._read_short_header if self._head_size < _SHORT_HEAD_BYTES else self._read_header
        for name, value in map(read_header, lines, repeat(self.version)):
            frame.headers.setdefault(name, value)

        length = frame.headers.get("content-length")
        self._body_size = parse_number(length)
        if length is not None and (self._body_size is None or self._body_size < 0):
            raise ProtocolError("A frame's content-length is not a number of bytes.")
        if not self._may_skip(frame):
            self._check_size(self._body_size or 0)
        self._head_size += self._skipped_head_size
        self._skipped_head_size = 0
        room = self.max_frame_size + DISPATCH_ALLOWANCE - self._head_size
        self._body = StreamedBytes(room if (self._body_size or 0) <= room else -1)
        return frame

    def _skip_headers(self, end: int) -> None:
        """Keep the essential ones of the whole header lines, which stop at `end`, and cut a long unfinished line."""
        buffer, size = self._buffer, len(self._buffer)
        if not _END_OF_HEAD.match(buffer, end):
            del buffer[end + MAX_HEADER_BYTES :]
        buffer[:end] = kept = b"".join([b"MESSAGE", *_ESSENTIAL_HEADER.findall(buffer, 0, end)])
        if end < 0 or len(kept) > DISPATCH_ALLOWANCE:
            raise ProtocolError(f"{FRAME_TOO_LARGE} by the headers that name a message.")
        self._skipped_head_size += size - len(buffer)
        self._head_size -= size - len(buffer)

    def _read_header(self, line: bytes, version: Version) -> tuple[str, str]:
        if len(line) > self._max_header_bytes:
            raise ProtocolError(f"A header is above {MAX_HEADER_BYTES} bytes. Put long text in the body.")
        try:
            text = decode_modified_utf8(line if version is Version.V1_1 else line.removesuffix(b"\r"))
        except UnicodeDecodeError:
            raise ProtocolError("A header is not UTF-8.") from None
        name, colon, value = text.partition(":")
        if not (name and colon):
            raise ProtocolError("A header is not of the form name:value. A blank line must precede the body.")
        if version is Version.V1_0:
            value = value.strip(" \t")
        return (self._unescape(name), self._unescape(value)) if "\\" in text else (name, value)

    def _unescape(self, text: str) -> str:
        """As ActiveMQ does it: in every version, and leaving an unknown escape as it stands."""
        pieces = [piece.replace(r"\n", "\n").replace(r"\c", ":") for piece in text.split("\\\\")]
        if self.version is Version.V1_2:
            pieces = [piece.replace(r"\r", "\r") for piece in pieces]
        return "\\".join(pieces)

    def _read_body(self, frame: Frame) -> bool:
        """Move what has arrived of the body out of the buffer. True once the frame is whole."""
        buffer, body = self._buffer, self._body
        if self._body_size is not None:
            end = min(self._body_size - body.size, len(buffer))
            is_whole = end < len(buffer)
        else:
            ending = _END_OF_ACTIVEMQ_TEXT if self.text_may_hold_nul and frame.command == "MESSAGE" else _END_OF_BODY
            found = ending.search(buffer)
            is_whole = found is not None
            end = found.start() if found else len(buffer) - buffer.endswith(b"\0")
        if is_whole and buffer[end]:
            raise ProtocolError("A frame does not end with NUL where its content-length says. Count bytes.")
        if not self._may_skip(frame):
            self._check_size(body.size + end)
        body.write(buffer[:end])
        self._consume(end + is_whole)
        if is_whole:
            self._body = StreamedBytes(0)
            if (content := body.value()) is not None:
                frame.body = content
            elif self._may_skip(frame):
                frame.unreadable = why_unreadable(self._head_size + body.size, self.max_frame_size)
            else:
                raise ProtocolError(f"There is no memory for a frame of {body.size} bytes.")
        return is_whole

    def _may_skip(self, frame: Frame) -> bool:
        return frame.command == "MESSAGE" and not self._is_server

    def _consume(self, size: int) -> None:
        del self._buffer[:size]  # a bytearray drops its front without moving the rest
        self._searched = 0

    def _check_size(self, body_size: int) -> None:
        if self._head_size + body_size > self.max_frame_size:
            raise ProtocolError(
                f"{FRAME_TOO_LARGE}: the limit is {self.max_frame_size} bytes. "
                "Send less, or raise wireFormat.maxFrameSize."
            )
