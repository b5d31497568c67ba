"""One command to one frame and back. Whatever goes wrong further in becomes a JmsError here."""

import struct
from collections.abc import Callable

from jmsframework.model.errors import MessageFormatError, ProtocolError
from jmsframework.wire.commands import Command, WireMessage
from jmsframework.wire.openwire.messages import COMMANDS, write_command

#: Every frame starts with the number of bytes that follow.
SIZE = struct.Struct(">I")
#: What the readers of fields raise for a damaged frame.
DECODING_ERRORS = (KeyError, IndexError, struct.error, UnicodeDecodeError, ProtocolError)

_READERS: dict[int, Callable[[bytes, int], tuple[Command, int]]] = {each.code: each.read for each in COMMANDS}


def encode_frame(command: Command) -> bytes:
    """Raises MessageFormatError."""
    return b"".join(encode_in_pieces(command)[1])


def encode_in_pieces(command: Command) -> tuple[int, tuple[bytes, ...]]:
    """The size that the frame states, and its pieces, so that a body is not copied. Raises MessageFormatError."""
    try:
        before, body, after = write_command(command)
        size = len(before) + len(body) + len(after)
        return size, (SIZE.pack(size), before, body, after)
    except (struct.error, TypeError) as error:
        raise MessageFormatError(
            f"A number or header of this {type(command).__name__} does not fit OpenWire: {error}."
        ) from None


def decode_frame(frame: bytes) -> Command:
    """Raises ProtocolError."""
    try:
        command, end = _READERS[frame[4]](frame, 5)
        if end != len(frame):
            raise ProtocolError(f"its fields take {end} bytes, not {len(frame)}")
    except DECODING_ERRORS as error:
        raise invalid_frame(error) from None
    return command


def invalid_frame(error: Exception) -> ProtocolError:
    """Put one of `DECODING_ERRORS` into words."""
    match error:
        case KeyError():
            reason = f"no command has the type {error}"
        case IndexError() | struct.error():
            reason = "it ends before its last field"
        case UnicodeDecodeError():
            reason = "a string is not UTF-8"
        case _:
            reason = str(error)
    return ProtocolError(f"An OpenWire frame is not valid: {reason}.")


def encode_message(message: WireMessage) -> bytes:
    """A message as a whole frame, for a store. Raises MessageFormatError."""
    return encode_frame(message)


def decode_message(frame: bytes) -> WireMessage:
    """Read what `encode_message` wrote. Raises MessageFormatError."""
    try:
        message = decode_frame(frame)
    except ProtocolError as error:
        raise MessageFormatError(f"A stored message is damaged. {error}") from None
    if not isinstance(message, WireMessage):
        raise MessageFormatError(f"A stored message is damaged: it reads as a {type(message).__name__}.")
    return message
