"""OpenWire's tagged values, which make up properties and the bodies of Map and Stream messages."""

import struct
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from struct import Struct
from typing import Any

from jmsframework.model.errors import InvalidPropertyError, MessageFormatError
from jmsframework.model.java_types import Byte, Char, Float, Long, Short
from jmsframework.wire.modified_utf8 import decode_modified_utf8, encode_modified_utf8

MAX_DEPTH = 32
# A null takes one byte, so without this limit a small compressed body could cost gigabytes and minutes.
MAX_VALUES = 1_000_000

_NULL, _BOOLEAN, _BYTE, _CHAR, _SHORT, _INT, _LONG, _DOUBLE, _FLOAT = range(9)
_STRING, _BYTES, _MAP, _LIST, _BIG_STRING = range(9, 14)
_BIG_STRING_FROM = 8191
_NULL_MAP = 0xFFFF_FFFF

_U16 = Struct(">H")
_U32 = Struct(">I")
_TAG_AND_U16 = Struct(">BH")
_TAG_AND_U32 = Struct(">BI")

# The tag's layout, and what makes the Python value, if `struct` does not.
_FIXED_SIZE: dict[int, tuple[Struct, Callable[[Any], Any] | None]] = {
    _BOOLEAN: (Struct(">?"), None),
    _BYTE: (Struct(">b"), Byte),
    _CHAR: (_U16, lambda unit: Char(chr(unit))),
    _SHORT: (Struct(">h"), Short),
    _INT: (Struct(">i"), None),
    _LONG: (Struct(">q"), Long),
    _DOUBLE: (Struct(">d"), None),
    _FLOAT: (Struct(">f"), Float),
}
_WITH_TAG = {tag: Struct(f">B{layout.format[1:]}") for tag, (layout, _) in _FIXED_SIZE.items()}
_FORCED_TAGS: dict[type, int] = {bool: _BOOLEAN, Byte: _BYTE, Short: _SHORT, Long: _LONG, Float: _FLOAT}


def encode_properties(properties: Mapping[str, Any]) -> bytes | None:
    """None when there are none. Raises InvalidPropertyError."""
    if not properties:
        return None
    if "" in properties:
        raise InvalidPropertyError("A property has an empty name. Give it one.")
    return _write_entries(properties.items(), "The property", InvalidPropertyError)


def encode_map(entries: Mapping[str, Any]) -> bytes:
    return _write_entries(entries.items(), "The map entry", MessageFormatError)


def encode_stream(values: Iterable[Any]) -> bytes:
    parts = []
    for index, value in enumerate(values):
        try:
            if isinstance(value, Mapping | list | tuple):
                raise _UnfitError(f"is a {type(value).__name__}, and a stream cannot nest. Use a MapMessage.")
            parts.append(_write_value(value, depth=1))
        except _UnfitError as error:
            raise MessageFormatError(f"Item {index} of the stream {error}") from None
    return b"".join(parts)


def decode_properties(data: bytes | None) -> dict[str, Any]:
    """Raises MessageFormatError."""
    return _read_all(data, _Reader.map, "properties") or {} if data else {}


def decode_map(data: bytes) -> dict[str, Any]:
    return _read_all(data, _Reader.map, "map") or {}


def decode_stream(data: bytes) -> list[Any]:
    return _read_all(data, _Reader.stream, "stream") or []


class _UnfitError(Exception):
    """Says why a value cannot be written. The caller, which knows the value's name, puts that in front."""


def _write_entries(entries: Iterable[tuple[str, Any]], noun: str, error_class: type[Exception]) -> bytes:
    parts = []
    for name, value in entries:
        try:
            parts.append(_write_name(name) + _write_value(value, depth=0))
        except _UnfitError as error:
            raise error_class(f"{noun} {name!r:.80} {error}") from None
    return _U32.pack(len(parts)) + b"".join(parts)


@lru_cache(maxsize=256)
def _write_name(name: str) -> bytes:
    if not isinstance(name, str):
        raise _UnfitError(f"has a name of type {type(name).__name__}. Use a str.")
    data = encode_modified_utf8(name)
    if len(data) > 0xFFFF:
        raise _UnfitError(f"has a name of {len(data)} bytes. Keep it within 65535.")
    return _U16.pack(len(data)) + data


def _write_fixed(tag: int, value: float) -> bytes:
    return _WITH_TAG[tag].pack(tag, value)


def _write_value(value: Any, depth: int) -> bytes:
    if isinstance(value, str):
        if isinstance(value, Char):
            return _write_fixed(_CHAR, ord(value))
        # Java reads a map's own strings as standard UTF-8, and all others as modified.
        data = encode_modified_utf8(value) if depth else value.encode("utf-8", "surrogatepass")
        if len(value) < _BIG_STRING_FROM:
            return _TAG_AND_U16.pack(_STRING, len(data)) + data
        return _TAG_AND_U32.pack(_BIG_STRING, len(data)) + data
    if type(value) in _FORCED_TAGS:
        return _write_fixed(_FORCED_TAGS[type(value)], value)
    if isinstance(value, int):
        if not -(2**63) <= value < 2**63:
            raise _UnfitError("holds an int that does not fit a Java long. Send it as a str.")
        return _write_fixed(_INT if -(2**31) <= value < 2**31 else _LONG, value)
    if isinstance(value, float):
        return _write_fixed(_DOUBLE, value)
    if value is None:
        return _NULL.to_bytes()
    if isinstance(value, bytes | bytearray):
        return _TAG_AND_U32.pack(_BYTES, len(value)) + value
    if not isinstance(value, Mapping | list | tuple):
        raise _UnfitError(f"holds a {type(value).__name__}, which JMS cannot carry. Make it a str, int, float or bool.")
    if depth >= MAX_DEPTH:
        raise _UnfitError(f"nests more than {MAX_DEPTH} deep, or contains itself. Flatten it.")
    if isinstance(value, Mapping):
        entries = (_write_name(name) + _write_value(item, depth + 1) for name, item in value.items())
        return _TAG_AND_U32.pack(_MAP, len(value)) + b"".join(entries)
    return _TAG_AND_U32.pack(_LIST, len(value)) + b"".join(_write_value(item, depth + 1) for item in value)


def _read_all(data: bytes, read: Callable[["_Reader"], Any], what: str) -> Any:
    reader = _Reader(data)
    try:
        result = read(reader)
        if reader.position == len(data):
            return result
        reason = "the lengths do not add up"
    except (IndexError, struct.error):
        reason = "the data ends too early"
    except UnicodeDecodeError:
        reason = "a string is not UTF-8"
    except ValueError as error:
        reason = str(error)
    raise MessageFormatError(f"The message's {what} cannot be read: {reason}.")


class _Reader:
    """A length that overshoots is not checked on the spot: it makes the next read, or `_read_all`, fail."""

    __slots__ = ("data", "position", "values_left")

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.position = 0
        self.values_left = MAX_VALUES

    def map(self, depth: int = 0) -> dict[str, Any] | None:
        count = self._count()
        if count == _NULL_MAP:
            return None
        self._spend(count)
        data, entries = self.data, {}
        for _ in range(count):
            start = self.position + 2
            self.position = end = start + (data[start - 2] << 8 | data[start - 1])
            name = data[start:end]
            entries[name.decode() if name.isascii() else decode_modified_utf8(name)] = self._value(depth)
        return entries

    def stream(self) -> list[Any]:
        values = []
        while self.position < len(self.data):
            if self.data[self.position] in (_MAP, _LIST):
                raise ValueError("it holds a map or a list, and a stream cannot nest")
            self._spend(1)
            values.append(self._value(0))
        return values

    def _spend(self, values: int) -> None:
        if values > len(self.data) - self.position:
            raise IndexError
        self.values_left -= values
        if self.values_left < 0:
            raise ValueError(f"there are more than {MAX_VALUES} values")

    def _count(self) -> int:
        count: int = _U32.unpack_from(self.data, self.position)[0]
        self.position += _U32.size
        return count

    def _value(self, depth: int) -> Any:
        data, start = self.data, self.position + 1
        tag = data[start - 1]
        if tag == _STRING:
            self.position = end = start + 2 + (data[start] << 8 | data[start + 1])
            text = data[start + 2 : end]
            return text.decode() if text.isascii() else decode_modified_utf8(text)
        if tag in _FIXED_SIZE:
            layout, convert = _FIXED_SIZE[tag]
            self.position = start + layout.size
            (value,) = layout.unpack_from(data, start)
            return convert(value) if convert else value
        self.position = start
        if tag == _NULL:
            return None
        if tag in (_BYTES, _BIG_STRING):
            size = self._count()
            self.position += size
            content = data[start + _U32.size : self.position]
            return content if tag == _BYTES else decode_modified_utf8(content)
        if tag not in (_MAP, _LIST):
            raise ValueError(f"a value has the unknown type {tag}")
        if depth >= MAX_DEPTH:
            raise ValueError(f"values nest more than {MAX_DEPTH} deep")
        if tag == _MAP:
            return self.map(depth + 1)
        self._spend(count := self._count())
        return [self._value(depth + 1) for _ in range(count)]
