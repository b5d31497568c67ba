"""A client's messages as SEND frames, and MESSAGE frames as its messages."""

import re
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import orjson

from jmsframework.model.destination import DEAD_LETTER_QUEUE, Destination
from jmsframework.model.errors import InvalidDestinationError, UnsupportedError
from jmsframework.wire.commands import BodyKind, WireMessage
from jmsframework.wire.ids import MessageId, ProducerId
from jmsframework.wire.java_text import java_text
from jmsframework.wire.primitives import decode_properties
from jmsframework.wire.stomp.destinations import DestinationNames, has_prefix
from jmsframework.wire.stomp.frames import MAX_HEADER_BYTES, MAX_HEADERS, Frame, Version, encode_head
from jmsframework.wire.stomp.messages import (
    FRAME_HEADERS,
    JMS_NAMES,
    has_text,
    mark_as_text,
    plain_body,
    read_message,
    write_headers,
)
from jmsframework.wire.stomp.text import in_java_form, in_standard_form

#: A broker gives a STOMP message an id of its own, and ActiveMQ hides its group. This header has both.
ORIGIN_HEADER = "jmsframeworkOrigin"

_RESERVED = FRAME_HEADERS.union(
    JMS_NAMES,
    JMS_NAMES.values(),
    {"original-destination", "persistent", "receipt", "transaction", "transformation"},
    {"JMSDeliveryMode", "JMSRedelivered", "JMSXDeliveryCount", "JMSXUserID"},
)
# ActiveMQ unescapes the value of a header, but not its name.
_NEEDS_ESCAPE = re.compile(r"[:\\\r\n\0]")
# ActiveMQ's NIO connector drops a NUL that follows another, and half a surrogate pair becomes U+FFFD.
_LOST_IN_HEADER = re.compile("\0\0|[\ud800-\udfff]")
_SURROGATE_LEAD = 0xED
# In ActiveMQ, the producer of a STOMP connection is number 1 in session -1.
_SENT_OVER_STOMP = re.compile(r":-1:1:\d+\Z")
_SHORTENED_NAME, _SHORTENED_VALUE = 200, 2000


def unsupported(what: str) -> UnsupportedError:
    return UnsupportedError(f"STOMP cannot carry {what}. Use a tcp:// URL, with the broker's OpenWire port.")


def check_headers(frame: Frame, head: bytes) -> None:
    """Raises UnsupportedError for headers that the broker would change, or hang up on."""
    if len(frame.headers) > MAX_HEADERS:
        raise unsupported(f"more than {MAX_HEADERS} headers and properties")
    if len(head) > MAX_HEADER_BYTES or 0 in head or _SURROGATE_LEAD in head:
        for name, value in frame.headers.items():
            if not _fits_header(name, value):
                raise unsupported(
                    f"{name!r:.80}, which has more than {MAX_HEADER_BYTES} bytes, two NULs in a row "
                    "or half of a surrogate pair"
                )


def _fits_header(name: str, value: str) -> bool:
    if _LOST_IN_HEADER.search(name) or _LOST_IN_HEADER.search(value):
        return False
    return len(encode_head(Frame("", {name: value}), Version.V1_2)) <= len("\n") + MAX_HEADER_BYTES


def write_send(message: WireMessage, names: DestinationNames, *, java_form: bool) -> Frame:
    """Raises UnsupportedError."""
    frame = Frame("SEND", write_headers(message, names))
    is_dead_letter = message.original_destination is not None and message.destination == DEAD_LETTER_QUEUE
    if message.kind is BodyKind.BYTES:
        frame.body = plain_body(message)
        frame.headers["content-length"] = str(len(frame.body))
    elif has_text(message):
        try:
            frame.body = (in_java_form if java_form else in_standard_form)(plain_body(message))
            mark_as_text(frame)
        except UnicodeError:
            if not is_dead_letter:
                raise unsupported("text that is not valid Unicode, such as half of a surrogate pair") from None
            frame.body = plain_body(message)  # as bytes, which the broker leaves as they are
            frame.headers["content-length"] = str(len(frame.body))
    elif message.kind is BodyKind.MISSING and is_dead_letter:
        pass  # its headers and its cause are all that can be kept
    elif message.kind in (BodyKind.MISSING, BodyKind.NONE, BodyKind.TEXT):
        raise unsupported("a message with no body, only one with an empty str or bytes")
    else:
        raise unsupported(f"{message.kind.name.title()}Message bodies, only text and bytes")

    if properties := decode_properties(message.marshalled_properties):
        properties.pop(ORIGIN_HEADER, None)
        frame.headers.update(map(_salvage if is_dead_letter else _write_property, properties, properties.values()))
    # Each repeat of a scheduled message is a new one, so they must not share an id.
    if "AMQ_SCHEDULED_REPEAT" not in properties and "AMQ_SCHEDULED_CRON" not in properties:
        stamp = _stamp(message, message.destination)
        origin = [str(message.message_id), message.group_id, message.group_sequence, stamp]
        with suppress(orjson.JSONEncodeError):  # half a surrogate pair, for which the frame is refused later
            frame.headers[ORIGIN_HEADER] = orjson.dumps(origin).decode()
    return frame


def read_delivery(frame: Frame, number: int, subscribed_to: Destination, names: DestinationNames) -> WireMessage:
    """ActiveMQ lets a sender's property overwrite any header, so none of them is trusted to be well formed."""
    headers = frame.headers
    original_destination = headers.pop("original-destination", None)
    origin = headers.pop(ORIGIN_HEADER, None)
    destination, reply_to = headers.get("destination", ""), headers.get("reply-to")
    message = read_message(
        frame,
        _received_id(headers.get("message-id", ""), number),
        (_read_destination(destination, names) if has_prefix(destination) else None) or subscribed_to,
        _read_destination(reply_to, names) if reply_to else None,
    )
    if original_destination and has_prefix(original_destination):
        message.original_destination = _read_destination(original_destination, names)
    if _may_have_lost_its_body(frame):
        message.kind, message.content = BodyKind.MISSING, None
    if origin is not None:
        _restore_origin(message, origin, number)
    return message


def _read_destination(name: str, names: DestinationNames) -> Destination | None:
    try:
        return names.read(name)
    except InvalidDestinationError:
        return None


def _may_have_lost_its_body(frame: Frame) -> bool:
    """A broker delivers a Map, Stream or Object message as an empty text, so such a text needs proof."""
    headers = frame.headers
    if frame.body or "content-length" in headers or "amq-msg-type" in headers:
        return False
    # A STOMP client can send nothing but text and bytes, unless it asks for a transformation.
    return "transformation" in headers or not _SENT_OVER_STOMP.search(headers.get("message-id", ""))


def _restore_origin(message: WireMessage, origin: str, number: int) -> None:
    stamps = _stamp(message, message.destination), _stamp(message, message.original_destination)
    with suppress(orjson.JSONDecodeError):
        match orjson.loads(origin):
            case [str(sender_id), str() | None as group, int(sequence), stamp] if stamp in stamps:
                message.message_id = _received_id(sender_id, number)
                message.group_id, message.group_sequence = group, sequence


def _stamp(message: WireMessage, destination: Destination | None) -> str:
    """Ties the origin header to one send, because a service that forwards a message copies its properties."""
    return f"{message.timestamp} {destination}"


def _received_id(text: str, number: int) -> MessageId:
    """Equal for equal text. Its broker sequence id is the delivery's number, which is what an ack names."""
    return MessageId(ProducerId(text, 0, 0), 0, number, text)


def _write_property(name: str, value: Any) -> tuple[str, str]:
    if name in _RESERVED:
        raise unsupported(f"a property named {name!r}, which is one of its own headers")
    if _NEEDS_ESCAPE.search(name):
        raise unsupported(f"the property {name!r:.80}, whose name has a colon, backslash, line break or NUL")
    if not isinstance(value, str | int | float):
        raise unsupported(f"the {type(value).__name__} in the property {name!r:.80}, only text and numbers")
    return name, java_text(value)


def _salvage(name: str, value: Any) -> tuple[str, str]:
    """A dead letter that was refused would come back for ever, so its properties are made to fit."""
    if name in _RESERVED or _NEEDS_ESCAPE.search(name) or _LOST_IN_HEADER.search(name) or len(name) > _SHORTENED_NAME:
        name = f"original-{quote(name, errors='replace')}"[:_SHORTENED_NAME]
    text = _LOST_IN_HEADER.sub("\ufffd", java_text(value))
    return name, text if _fits_header(name, text) else text[:_SHORTENED_VALUE]
