"""SEND frames as the broker's messages, and its dispatches as MESSAGE frames."""

import time
from contextlib import suppress

from jmsframework.model.destination import Destination
from jmsframework.model.errors import InvalidDestinationError, MessageFormatError, UnsupportedError
from jmsframework.model.message import DEFAULT_PRIORITY
from jmsframework.wire.commands import BodyKind, WireMessage
from jmsframework.wire.ids import MessageId
from jmsframework.wire.java_text import java_text
from jmsframework.wire.primitives import decode_properties
from jmsframework.wire.stomp.destinations import DestinationNames, has_prefix
from jmsframework.wire.stomp.frames import Frame, parse_number
from jmsframework.wire.stomp.messages import (
    FRAME_HEADERS,
    JMS_NAMES,
    NUMBER_HEADERS,
    has_text,
    mark_as_text,
    plain_body,
    read_message,
    read_reply_to,
    write_headers,
)
from jmsframework.wire.stomp.text import in_standard_form

# ActiveMQ has these in every MESSAGE.
_ALWAYS_STATED = {"expires": "0", "priority": str(DEFAULT_PRIORITY)}


def required_header(frame: Frame, name: str) -> str:
    if name not in frame.headers:
        raise MessageFormatError(f"{frame.command} needs the header {name!r}.")
    return frame.headers[name]


def read_destination(frame: Frame, names: DestinationNames) -> Destination:
    """Refuses the spellings that ActiveMQ takes for a queue of that odd name, where nobody would look."""
    name = required_header(frame, "destination")
    for part in name.strip().split(","):
        if not part.startswith("/") and ("://" in part or has_prefix(part)):
            raise InvalidDestinationError(
                f"ActiveMQ would take {part!r:.200} for the name of a queue. "
                "Write /queue/NAME or /topic/NAME, with no space after a comma."
            )
    return names.read(name)


def refuse_transformation(frame: Frame) -> None:
    if frame.headers.get("transformation", "jms-byte") != "jms-byte":
        raise UnsupportedError("This broker has no transformations. Send JSON as text, or use OpenWire.")


def read_send(frame: Frame, message_id: MessageId, names: DestinationNames) -> WireMessage:
    """Raises a JmsError."""
    refuse_transformation(frame)
    headers = {
        JMS_NAMES.get(name, name): text
        for name, text in frame.headers.items()
        if name not in ("receipt", "transaction", "JMSXUserID")
    }
    headers.setdefault("timestamp", str(time.time_ns() // 1_000_000))
    if mode := headers.pop("JMSDeliveryMode", None):
        headers["persistent"] = java_text(mode.upper() in ("2", "PERSISTENT"))
    for name in headers.keys() & NUMBER_HEADERS.keys():
        if parse_number(headers[name], NUMBER_HEADERS[name]) is None:
            raise MessageFormatError(f"The header {name!r} must be a whole number.")
    if headers.get("amq-msg-type", "text").lower() not in ("text", "bytes"):
        raise MessageFormatError("The header 'amq-msg-type' must be text or bytes.")

    send = Frame(frame.command, headers, frame.body)
    destination = read_destination(send, names)
    return read_message(send, message_id, destination, read_reply_to(send, names))


def write_message(message: WireMessage, redelivered: bool, names: DestinationNames) -> Frame:
    """Raises MessageFormatError."""
    headers = _ALWAYS_STATED | write_headers(message, names)
    frame = Frame("MESSAGE", headers, plain_body(message))
    headers["message-id"] = str(message.message_id)
    if redelivered:
        headers["redelivered"] = "true"
    if message.user_id is not None:
        headers["JMSXUserID"] = message.user_id
    if message.original_destination is not None:
        headers["original-destination"] = names.write(message.original_destination)
    for name, value in decode_properties(message.marshalled_properties).items():
        # Version 1.0 cannot escape a colon, so a name with one could pose as another header.
        if (stem := name.partition(":")[0]) and stem not in FRAME_HEADERS:
            headers[name] = java_text(value)

    if message.kind is BodyKind.BYTES:
        headers["content-length"] = str(len(frame.body))
    elif has_text(message):
        with suppress(UnicodeError):  # what has no standard form is passed on as it is
            frame.body = in_standard_form(frame.body)
        mark_as_text(frame)
    return frame
