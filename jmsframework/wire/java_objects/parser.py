"""javaobj's parser, held to limits: by itself it trusts the stream's lengths and nesting."""

import io
import logging
import struct
from collections.abc import Callable
from typing import Any

from javaobj.constants import TerminalCode, TypeCode
from javaobj.v2.api import ObjectTransformer
from javaobj.v2.beans import ContentType, JavaString, ParsedJavaContent
from javaobj.v2.core import JavaStreamParser

from jmsframework.wire.modified_utf8 import decode_modified_utf8

MAX_DEPTH = 64
MAX_STEPS = 2_000_000
TOO_DEEP = f"it nests more than {MAX_DEPTH} deep"
TOO_MANY = "it holds too many values"

_ARRAY_ITEMS: dict[int, str] = {
    TypeCode.TYPE_BOOLEAN: "?",
    TypeCode.TYPE_SHORT: "h",
    TypeCode.TYPE_INTEGER: "i",
    TypeCode.TYPE_LONG: "q",
    TypeCode.TYPE_FLOAT: "f",
    TypeCode.TYPE_DOUBLE: "d",
}


def parse(content: bytes) -> Any:
    """The one object in the stream, as javaobj's beans. Raises ValueError or EOFError."""
    objects = _Parser(_Source(content)).run()
    if len(objects) != 1:
        raise ValueError(f"it holds {len(objects)} objects, not one")
    return objects[0]


class _Source(io.BytesIO):
    """Counts the parser's work, and gives it all that it asks for or nothing."""

    steps_left = MAX_STEPS

    def spend(self, steps: int) -> None:
        self.steps_left -= steps
        if self.steps_left < 0:
            raise ValueError(TOO_MANY)

    def read(self, size: int | None = -1, /) -> bytes:
        data = io.BytesIO.read(self, size)
        self.steps_left -= 1
        if self.steps_left < 0:
            raise ValueError(TOO_MANY)
        if len(data) != size:
            raise EOFError
        return data


class _Arrays(ObjectTransformer):
    """Refuses an array that is too long from its stated size, and reads one of numbers in one go."""

    def load_array(self, reader: Any, type_code: int, size: int) -> list[Any] | None:
        source = reader.file_descriptor
        if type_code == TypeCode.TYPE_BYTE:
            return [source.read(size)]
        source.spend(size)
        if type_code not in _ARRAY_ITEMS:
            return None
        layout = struct.Struct(f">{size}{_ARRAY_ITEMS[type_code]}")
        return list(layout.unpack(source.read(layout.size)))


class _String(JavaString):
    """javaobj's own decodes a byte at a time, in Python."""

    def __init__(self, handle: int, data: bytes) -> None:
        ParsedJavaContent.__init__(self, ContentType.STRING)
        self.handle = handle
        self.value = decode_modified_utf8(data)


class _Parser(JavaStreamParser):
    def __init__(self, source: _Source) -> None:
        super().__init__(source, [_Arrays()])
        self._source = source
        self._depth = 0
        # Its debug lines would put the body, which may hold secrets, in the log.
        self._log = logging.Logger(__name__, logging.CRITICAL)

    def _deeper(self, read: Callable[..., Any], *arguments: Any) -> Any:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise ValueError(TOO_DEEP)
        result = read(*arguments)
        self._depth -= 1
        return result

    def _read_content(self, *arguments: Any) -> Any:
        return self._deeper(super()._read_content, *arguments)

    def _do_classdesc(self, type_code: int) -> Any:
        if type_code == TerminalCode.TC_PROXYCLASSDESC:
            raise ValueError("it holds a proxy, which is code and not data")
        description = ancestor = self._deeper(super()._do_classdesc, type_code)
        # Every instance walks its class's ancestors, and a forged class can be its own.
        for _ in range(MAX_DEPTH):
            if ancestor is None:
                return description
            self._source.spend(1)
            ancestor = ancestor.super_class
        raise ValueError(f"a class has more than {MAX_DEPTH} ancestors")

    def _do_exception(self, type_code: int) -> Any:
        raise ValueError("the sender failed while it was writing the object")

    def _read_new_string(self, type_code: int) -> Any:
        if type_code == TerminalCode.TC_REFERENCE:
            return super()._read_new_string(type_code)
        if type_code not in (TerminalCode.TC_STRING, TerminalCode.TC_LONGSTRING):
            raise ValueError("a string is missing")
        length = int.from_bytes(self._source.read(2 if type_code == TerminalCode.TC_STRING else 8))
        string = _String(self._new_handle(), self._source.read(length))
        self._set_handle(string.handle, string)
        return string
