"""STOMP frames to bytes and back, for both ends and for versions 1.0 to 1.2."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from string import whitespace

from jmsframework.model.errors import ProtocolError
from jmsframework.wire.large_messages import DISPATCH_ALLOWANCE, StreamedBytes, why_unreadable
from jmsframework.wire.modified_utf8 import decode_modified_utf8
from jmsframework.wire.primitives import MAX_VALUES

# ActiveMQ hangs up on a client that passes either of these.
MAX_HEADER_BYTES = 10 * 1024
MAX_HEADERS = 1000

#: ActiveMQ's words for a frame above its limit. A client knows the case by them.
FRAME_TOO_LARGE = "The maximum frame size was exceeded"

# ActiveMQ also passes over stray NULs and spaces between frames.
_HEART_BEATS = re.compile(rb"[\r\n\0 ]*+")
_END_OF_HEAD = re.compile(rb"\n\r?\n")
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
    if text is None or not ((text.isdigit() and text.isascii() and len(text) < 20) or _NUMBER.fullmatch(text)):
        return None
    number = int(text)
    return number if number.bit_length() < bits else None


def encode_head(frame: Frame, version: Version) -> bytes:
    """The command and the headers, without the blank line."""
    escapes = _CONNECT_ESCAPES if frame.command == "CONNECT" else _ESCAPES[version]
    lines = [frame.command]
    for name, value in frame.headers.items():
        text = name + value
        if ":" in text or "\\" in text or "\n" in text or "\r" in text:
            lines.append(f"{_escape(name, escapes)}:{_escape(value, escapes)}")
        else:
            lines.append(f"{name}:{value}")
    head = "\n".join(lines).encode("utf-8", "surrogatepass")
    # Many clients end a frame at its first NUL, so one in a header goes to them in Java's two-byte form.
    return head.replace(b"\0", b"\xc0\x80") if frame.command in _BROKER_COMMANDS else head


def encode_frame(frame: Frame, version: Version) -> bytes:
    return b"".join([encode_head(frame, version), b"\n\n", frame.body, b"\0\n"])


def _escape(text: str, escapes: dict[str, str]) -> str:
    for character in escapes:
        if character in text:
            text = text.replace(character, escapes[character])
    return text


def _unescape(text: str, version: Version) -> str:
    """As ActiveMQ does it: in every version, and leaving an unknown escape as it stands."""
    if "\\\\" in text:
        return "\\".join([_unescape(piece, version) for piece in text.split("\\\\")])
    text = text.replace(r"\c", ":")
    if "\\" in text:
        text = text.replace(r"\n", "\n").replace(r"\r", "\r" if version is Version.V1_2 else r"\r")
    return text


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
        self._buffer = bytearray()
        #: How much of the buffer is known not to hold the end of the head.
        self._searched = 0
        self._frame: Frame | None = None
        self._head_size = 0
        self._skipped_head_size = 0
        self._body_size: int | None = None
        #: Collects a body that does not come in one piece.
        self._body: StreamedBytes | None = None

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
            del buffer[: heart_beats.end()]  # a bytearray drops its front without moving the rest
        blank_line = _END_OF_HEAD.search(buffer, self._searched)
        self._head_size = blank_line.end() if blank_line else len(buffer)
        if self._head_size > self.max_frame_size or self._skipped_head_size:
            if self._is_server or not buffer.startswith(b"MESSAGE"):
                raise self._too_large()
            if self._skipped_head_size or self._head_size > self.max_frame_size + DISPATCH_ALLOWANCE:
                self._skip_headers(blank_line.start() if blank_line else buffer.rfind(b"\n"))
                blank_line = _END_OF_HEAD.search(buffer)
        if blank_line is None:
            self._searched = max(0, len(buffer) - 2)
            return None
        frame = self._decode_head(buffer[: blank_line.start()])
        del buffer[: blank_line.end()]
        self._head_size += self._skipped_head_size
        self._searched = self._skipped_head_size = 0

        self._body_size = None
        if "content-length" in frame.headers:
            self._body_size = parse_number(frame.headers["content-length"])
            if self._body_size is None or self._body_size < 0:
                raise ProtocolError("A frame's content-length is not a number of bytes.")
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

    def _decode_head(self, head: bytearray) -> Frame:
        if len(head) > MAX_HEADERS:  # a shorter one is within both limits
            if head.count(b"\n") > self._max_headers:
                raise ProtocolError(f"A frame has more than {self._max_headers} headers. Send fewer.")
            if self._is_server and max(map(len, head.split(b"\n"))) > MAX_HEADER_BYTES:
                raise ProtocolError(f"A header is above {MAX_HEADER_BYTES} bytes. Put long text in the body.")
        try:
            text = decode_modified_utf8(head)
        except UnicodeDecodeError:
            raise ProtocolError("A header is not UTF-8.") from None
        version = self.version
        if "\r" in text and version is not Version.V1_1:
            text = text.replace("\r\n", "\n").removesuffix("\r")
        command, *lines = text.split("\n")
        headers: dict[str, str] = {}
        trims = version is Version.V1_0
        for line in lines:
            name, colon, value = line.partition(":")
            if not (name and colon):
                raise ProtocolError("A header is not of the form name:value. A blank line must precede the body.")
            if trims:
                value = value.strip(" \t")
            if "\\" in name:
                name = _unescape(name, version)
            if name not in headers:
                headers[name] = _unescape(value, version) if "\\" in value else value
        return Frame(command.strip(whitespace), headers)

    def _read_body(self, frame: Frame) -> bool:
        """Move what has arrived of the body out of the buffer. True once the frame is whole."""
        buffer, body, size = self._buffer, self._body, self._body_size
        earlier = body.size if body else 0
        end = self._find_end(frame) if size is None else min(size - earlier, len(buffer))
        is_whole = 0 <= end < len(buffer)
        if end < 0:
            end = len(buffer) - buffer.endswith(b"\0")
        frame_size = self._head_size + (earlier + end if size is None else size)
        if frame_size > self.max_frame_size and not self._may_skip(frame):
            raise self._too_large()
        if is_whole and buffer[end]:
            raise ProtocolError("A frame does not end with NUL where its content-length says. Count bytes.")

        room = self.max_frame_size + DISPATCH_ALLOWANCE
        if is_whole and body is None and frame_size <= room:
            frame.body = bytes(memoryview(buffer)[:end])
        else:
            body = self._body = body or StreamedBytes(room - self._head_size if frame_size <= room else -1)
            body.write(memoryview(buffer)[:end])
            if is_whole:
                self._end_body(frame, body)
        del buffer[: end + is_whole]
        return is_whole

    def _find_end(self, frame: Frame) -> int:
        """Where a body with no stated length ends in the buffer, or -1."""
        end = self._buffer.find(0)
        if end >= 0 and self.text_may_hold_nul and frame.command == "MESSAGE":
            found = _END_OF_ACTIVEMQ_TEXT.search(self._buffer, end)
            return found.start() if found else -1
        return end

    def _end_body(self, frame: Frame, body: StreamedBytes) -> None:
        self._body = None
        if (content := body.value()) is not None:
            frame.body = content
        elif self._may_skip(frame):
            frame.unreadable = why_unreadable(self._head_size + body.size, self.max_frame_size)
        else:
            raise ProtocolError(f"There is no memory for a frame of {body.size} bytes.")

    def _may_skip(self, frame: Frame) -> bool:
        return frame.command == "MESSAGE" and not self._is_server

    def _too_large(self) -> ProtocolError:
        return ProtocolError(
            f"{FRAME_TOO_LARGE}: the limit is {self.max_frame_size} bytes. Send less, or raise wireFormat.maxFrameSize."
        )
