"""The kinds of field that OpenWire builds its structures from, each with its reader and its writer.

A reader takes a frame and a position, and gives the value and the next position. It does not check for the
frame's end: a slice past it allocates nothing, and either the next read or `decode_frame` notices.
"""

import dataclasses
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import IntEnum
from struct import Struct
from typing import Any

from jmsframework.model.errors import MessageFormatError, ProtocolError
from jmsframework.wire.commands import Throwable
from jmsframework.wire.faults import PLAIN_THROWABLE, SAFE_CLASS_NAMES
from jmsframework.wire.modified_utf8 import decode_modified_utf8, encode_modified_utf8

Reader = Callable[[bytes, int], tuple[Any, int]]
Writer = Callable[[Any], bytes]

NULL = b"\0"
PRESENT = b"\1"

CACHE_ENTRIES = 2048
_LONGEST_CACHED = 300
# A character takes six bytes at most, so this many always fit a string field.
_MAX_REASON_LENGTH = 10_000

_SHORT_LENGTH = Struct(">?H")
LONG_LENGTH = Struct(">?I")


@dataclass(frozen=True, slots=True)
class Field:
    read: Reader
    write: Writer
    #: What is written where our dataclass lacks the field.
    blank: bytes = NULL


def _refuse_to_write(value: object) -> bytes:
    raise MessageFormatError(f"A {type(value).__name__} cannot be written here.")


@dataclass(frozen=True, slots=True)
class Structure:
    """A type code, and the fields that follow it on the wire."""

    code: int
    cls: type
    read: Reader
    #: Messages and dispatches have none: `write_command` writes them in pieces.
    write: Writer = _refuse_to_write


def _number(code: str) -> Field:
    layout = Struct(">" + code)
    unpack, size = layout.unpack_from, layout.size
    return Field(lambda data, at: (unpack(data, at)[0], at + size), layout.pack, bytes(size))


BOOL, I8, I32, I64 = map(_number, "?biq")


def enumerated(enum: type[IntEnum]) -> Field:
    members = {member.value: member for member in enum}

    def read(data: bytes, at: int) -> tuple[IntEnum, int]:
        if data[at] not in members:
            raise ProtocolError(f"{data[at]} is no {enum.__name__}")
        return members[data[at]], at + 1

    return Field(read, I8.write)


def read_text(data: bytes, at: int) -> tuple[str | None, int]:
    if not data[at]:
        return None, at + 1
    end = at + 3 + _SHORT_LENGTH.unpack_from(data, at)[1]
    return decode_modified_utf8(data[at + 3 : end]), end


def write_text(text: str | None) -> bytes:
    if text is None:
        return NULL
    if not isinstance(text, str):
        raise MessageFormatError(f"A name or header must be a str, but one is a {type(text).__name__}.")
    data = encode_modified_utf8(text)
    if len(data) > 0xFFFF:
        raise MessageFormatError(
            f"A name, selector or header takes {len(data)} bytes, and OpenWire allows 65535. "
            "Shorten it, or move it to the body or a property."
        )
    return _SHORT_LENGTH.pack(True, len(data)) + data


def _read_name(data: bytes, at: int) -> tuple[str | None, int]:
    if not data[at]:
        raise ProtocolError("a name is null")
    return read_text(data, at)


def _write_name(name: str | None) -> bytes:
    if name is None:
        raise MessageFormatError("A name is None. Give a str.")
    return write_text(name)


def read_bytes(data: bytes, at: int) -> tuple[bytes | None, int]:
    if not data[at]:
        return None, at + 1
    end = at + 5 + LONG_LENGTH.unpack_from(data, at)[1]
    return data[at + 5 : end], end


def write_bytes(value: bytes | None) -> bytes:
    return NULL if value is None else LONG_LENGTH.pack(True, len(value)) + value


def _read_throwable(data: bytes, at: int) -> tuple[Throwable | None, int]:
    if not data[at]:
        return None, at + 1
    class_name, at = NAME.read(data, at + 1)
    message, at = read_text(data, at)
    return Throwable(class_name, message), at


def _write_throwable(throwable: Throwable | None) -> bytes:
    if throwable is None:
        return NULL
    class_name = throwable.class_name if throwable.class_name in SAFE_CLASS_NAMES else PLAIN_THROWABLE
    # A long reason is cut, since refusing it would lose the answer or the poison ack that it explains.
    reason = throwable.message and throwable.message[:_MAX_REASON_LENGTH]
    return PRESENT + write_text(class_name) + write_text(reason)


TEXT = Field(read_text, write_text)
NAME = Field(_read_name, _write_name)
BYTES = Field(read_bytes, write_bytes)
THROWABLE = Field(_read_throwable, _write_throwable)


def structure(code: int, cls: type, /, **fields: Field) -> Structure:
    """Derive both directions from the fields in wire order. Those that `cls` lacks are read and dropped."""
    kept = {field.name for field in dataclasses.fields(cls)}
    readers = [(name if name in kept else None, field.read) for name, field in fields.items()]
    writers = [(name if name in kept else None, field) for name, field in fields.items()]

    def read(data: bytes, at: int) -> tuple[Any, int]:
        values = {}
        for name, read_field in readers:
            value, at = read_field(data, at)
            if name:
                values[name] = value
        return cls(**values), at

    def write(value: Any) -> bytes:
        return b"".join([field.write(getattr(value, name)) if name else field.blank for name, field in writers])

    return Structure(code, cls, read, write)


def slot(what: str, structures: Iterable[Structure], *, optional: bool = False) -> Field:
    """A field that holds one of these structures, and no other: Java would build whatever it is sent."""
    readers = {each.code: each.read for each in structures}
    writers = {each.cls: (PRESENT + each.code.to_bytes(), each.write) for each in structures}

    def read(data: bytes, at: int) -> tuple[Any, int]:
        if not data[at]:
            if optional:
                return None, at + 1
            raise ProtocolError(f"{what} is null")
        if data[at + 1] not in readers:
            raise ProtocolError(f"type {data[at + 1]} stands where {what} belongs")
        return readers[data[at + 1]](data, at + 2)

    def write(value: Any) -> bytes:
        if value is None and optional:
            return NULL
        if type(value) not in writers:
            raise MessageFormatError(f"A {type(value).__name__} stands where {what} belongs.")
        prefix, write_fields = writers[type(value)]
        return prefix + write_fields(value)

    return Field(read, write)


def cached(field: Field, *, bytes_after_name: int = 0) -> Field:
    """Cache the decoded values of a field that starts with a name, such as a destination or a producer id."""
    values: dict[bytes, Any] = {}
    overhead = 5 + bytes_after_name

    def read(data: bytes, at: int) -> tuple[Any, int]:
        if not data[at]:
            return field.read(data, at)
        # Guess the value's end from the low byte of the name's length. A wrong guess is only a cache miss, since
        # no encoding is a prefix of another. A name above 255 bytes is therefore never cached.
        guess = at + overhead + data[at + 4]
        value = values.get(data[at:guess])
        if value is not None:
            return value, guess
        value, end = field.read(data, at)
        if end == guess <= len(data):
            _remember(values, data[at:end], value)
        return value, end

    return Field(read, written_once(field).write)


def written_once(field: Field) -> Field:
    """Remember encodings by the identity of their values, since hashing a dataclass is slow."""
    # Each entry holds its value, so that no other object can get that identity.
    encodings: dict[int, tuple[bytes, Any]] = {}

    def write(value: Any) -> bytes:
        if entry := encodings.get(id(value)):
            return entry[0]
        encoding = field.write(value)
        if len(encoding) <= _LONGEST_CACHED:
            _remember(encodings, id(value), (encoding, value))
        return encoding

    return Field(field.read, write)


def recurring(*fields: Field) -> Field:
    """Adjacent fields that seldom change between commands. One comparison with the last values replaces the work."""
    last_read: tuple[bytes, tuple[Any, ...]] | None = None
    last_written: tuple[bytes, tuple[Any, ...]] = b"", ()

    def read(data: bytes, at: int) -> tuple[tuple[Any, ...], int]:
        nonlocal last_read
        if (last := last_read) and data.startswith(last[0], at):
            return last[1], at + len(last[0])
        start, values = at, []
        for field in fields:
            value, at = field.read(data, at)
            values.append(value)
        last = data[start:at], tuple(values)
        if at <= len(data):
            last_read = last
        return last[1], at

    def write(values: tuple[Any, ...]) -> bytes:
        nonlocal last_written
        last = last_written
        if values != last[1]:
            encoding = b"".join([field.write(value) for field, value in zip(fields, values, strict=True)])
            last = last_written = encoding, values
        return last[0]

    return Field(read, write)


def _remember(cache: dict[Any, Any], key: Any, value: Any) -> None:
    if len(cache) >= CACHE_ENTRIES:
        cache.clear()
    cache[key] = value


def dropped_array(item: Field) -> Field:
    """An array that none of our dataclasses keeps."""

    def read(data: bytes, at: int) -> tuple[None, int]:
        if not data[at]:
            return None, at + 1
        count = _SHORT_LENGTH.unpack_from(data, at)[1]
        at += 3
        for _ in range(count):
            _, at = item.read(data, at)
        return None, at

    return Field(read, lambda _: NULL)
