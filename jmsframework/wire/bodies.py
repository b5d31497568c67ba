"""The body of each kind of message, to and from a WireMessage's `content`."""

import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from jmsframework.model.errors import MessageFormatError, MessageTooLargeError
from jmsframework.wire.commands import BodyKind
from jmsframework.wire.modified_utf8 import decode_modified_utf8, encode_modified_utf8
from jmsframework.wire.primitives import decode_map, decode_stream, encode_map, encode_stream

MAX_INFLATED_SIZE = 100 * 1024 * 1024

NULL_TEXT = b"\xff\xff\xff\xff"
_SERIALIZATION_HEADER = b"\xac\xed\x00\x05"
_SERIALIZED_STRING, _SERIALIZED_LONG_STRING = b"\x74", b"\x7c"


def encode_body(kind: BodyKind, body: Any, compress: bool = False) -> bytes | None:
    """None for no body and, as in Java, for empty bytes, maps and streams. Raises MessageFormatError."""
    if body is None:
        return None
    form = _FORMS[kind]
    if not isinstance(body, form.takes):
        raise MessageFormatError(f"{form.rule}, but it is given a {type(body).__name__}.")
    content = form.encode(body)
    if not content:
        return None
    if not compress:
        return content
    deflated = zlib.compress(content)
    return len(content).to_bytes(4) + deflated if kind is BodyKind.BYTES else deflated


def decode_body(kind: BodyKind, content: bytes | None, compressed: bool) -> Any:
    """Raises MessageFormatError."""
    form = _FORMS[kind]
    if compressed:
        content = inflate_body(kind, content, compressed)
    return form.decode(content) if content else form.empty()


def inflate_body(kind: BodyKind, content: bytes | None, compressed: bool) -> bytes | None:
    """The content as it would be without compression. Raises MessageFormatError."""
    if not compressed or not content:
        return content
    inflater = zlib.decompressobj()
    try:
        inflated = inflater.decompress(content[4:] if kind is BodyKind.BYTES else content, MAX_INFLATED_SIZE + 1)
    except zlib.error as error:
        raise MessageFormatError(f"The message's compressed body is damaged: {error}.") from None
    if len(inflated) > MAX_INFLATED_SIZE:
        raise MessageTooLargeError(
            f"The message's body inflates to more than {MAX_INFLATED_SIZE} bytes. Have it sent in parts."
        )
    # Java compresses a BytesMessage's spare buffer too, and says first how much of it counts.
    length = int.from_bytes(content[:4]) if kind is BodyKind.BYTES else len(inflated)
    if not inflater.eof or length > len(inflated):
        raise MessageFormatError("The message's compressed body is damaged: it ends too early.")
    return inflated[:length]


def _encode_text(text: str) -> bytes:
    data = encode_modified_utf8(text)
    return len(data).to_bytes(4) + data


def _decode_text(content: bytes) -> str | None:
    if int.from_bytes(content[:4]) != len(content) - 4:
        if content == NULL_TEXT:
            return None
        raise MessageFormatError("The message's text is damaged: its length is not the one stated.")
    try:
        return decode_modified_utf8(memoryview(content)[4:])
    except UnicodeDecodeError:
        raise MessageFormatError(
            "The message's text is not UTF-8. Have the sender use UTF-8, or a BytesMessage."
        ) from None


def _encode_object(body: str | bytes) -> bytes:
    if isinstance(body, str):
        data = encode_modified_utf8(body)
        tag, width = (_SERIALIZED_STRING, 2) if len(data) <= 0xFFFF else (_SERIALIZED_LONG_STRING, 8)
        return _SERIALIZATION_HEADER + tag + len(data).to_bytes(width) + data
    if not body.startswith(_SERIALIZATION_HEADER):
        raise MessageFormatError(
            "These bytes are not a serialized Java object, which starts with AC ED 00 05. Send them in a BytesMessage."
        )
    return bytes(body)


def _decode_object(content: bytes) -> Any:
    # Imported here because javaobj is slow to import, and most programs never need it.
    from jmsframework.wire.java_objects import decode_java_object

    return decode_java_object(content)


def _refuse_blob(_: object = None) -> None:
    raise MessageFormatError(
        "A BlobMessage keeps its body outside the broker, and jmsframework does not fetch it. "
        "Have the sender use a BytesMessage."
    )


def _refuse_missing() -> None:
    raise MessageFormatError("The message came without its body.")


@dataclass(frozen=True, slots=True)
class _Form:
    rule: str
    takes: tuple[type, ...] = ()
    encode: Callable[[Any], bytes | None] = lambda _: None
    decode: Callable[[bytes], Any] = lambda _: None
    empty: Callable[[], Any] = lambda: None


_FORMS = {
    BodyKind.MISSING: _Form("A missing body cannot be sent", empty=_refuse_missing),
    BodyKind.NONE: _Form("A plain Message has no body"),
    BodyKind.TEXT: _Form("A TextMessage takes a str", (str,), _encode_text, _decode_text),
    BodyKind.BYTES: _Form("A BytesMessage takes bytes", (bytes, bytearray, memoryview), bytes, bytes, bytes),
    BodyKind.MAP: _Form(
        "A MapMessage takes a dict",
        (Mapping,),
        lambda body: encode_map(body) if body else None,
        decode_map,
        dict,
    ),
    BodyKind.STREAM: _Form("A StreamMessage takes a list", (list, tuple), encode_stream, decode_stream, list),
    BodyKind.OBJECT: _Form(
        "An ObjectMessage takes a str or serialized bytes",
        (str, bytes, bytearray),
        _encode_object,
        _decode_object,
    ),
    BodyKind.BLOB: _Form("A BlobMessage holds no body", decode=_refuse_blob, empty=_refuse_blob),
}
