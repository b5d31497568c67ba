"""What SEND and MESSAGE have in common: a message's headers and body, under ActiveMQ's names."""

from collections.abc import Mapping
from typing import Any

from jmsframework.model.destination import Destination
from jmsframework.model.java_types import Long
from jmsframework.model.message import DEFAULT_PRIORITY
from jmsframework.wire.bodies import NULL_TEXT, inflate_body
from jmsframework.wire.commands import BodyKind, WireMessage
from jmsframework.wire.ids import MessageId
from jmsframework.wire.primitives import encode_properties
from jmsframework.wire.stomp.destinations import DestinationNames, has_prefix
from jmsframework.wire.stomp.frames import Frame, parse_number
from jmsframework.wire.stomp.text import in_java_form

#: Headers about the frame itself. They never become properties, and no property may overwrite them.
FRAME_HEADERS = frozenset(
    {"ack", "amq-msg-type", "content-length", "destination", "message-id", "redelivered", "subscription"}
)

#: The size in bits of each header that holds a number.
NUMBER_HEADERS = {
    "expires": 64,
    "priority": 32,
    "timestamp": 64,
    "JMSXGroupSeq": 32,
    "AMQ_SCHEDULED_DELAY": 64,
    "AMQ_SCHEDULED_PERIOD": 64,
    "AMQ_SCHEDULED_REPEAT": 32,
}
# The number headers that become JMS headers. The others become properties.
_JMS_NUMBERS = frozenset({"expires", "priority", "timestamp", "JMSXGroupSeq"})

#: ActiveMQ takes JMS's names in a SEND too.
JMS_NAMES = {
    "JMSCorrelationID": "correlation-id",
    "JMSExpiration": "expires",
    "JMSPriority": "priority",
    "JMSReplyTo": "reply-to",
    "JMSTimestamp": "timestamp",
    "JMSType": "type",
}


def write_headers(message: WireMessage, names: DestinationNames) -> dict[str, str]:
    """The JMS headers that SEND and MESSAGE both have, but for defaults. Properties are left to the caller."""
    headers = {"destination": names.write(message.destination), "timestamp": str(message.timestamp)}
    if message.expiration:
        headers["expires"] = str(message.expiration)
    if message.priority != DEFAULT_PRIORITY:
        headers["priority"] = str(int(message.priority))
    if message.persistent:
        headers["persistent"] = "true"
    if message.correlation_id is not None:
        headers["correlation-id"] = message.correlation_id
    if message.reply_to is not None:
        headers["reply-to"] = names.write(message.reply_to)
    if message.type is not None:
        headers["type"] = message.type
    if message.group_id is not None:
        headers["JMSXGroupID"] = message.group_id
    if message.group_sequence:
        headers["JMSXGroupSeq"] = str(message.group_sequence)
    return headers


def plain_body(message: WireMessage) -> bytes:
    """Empty, as from ActiveMQ, for a body that is neither text nor bytes. Raises MessageFormatError."""
    if message.kind not in (BodyKind.TEXT, BodyKind.BYTES):
        return b""
    content = inflate_body(message.kind, message.content, message.compressed) or b""
    return content[4:] if message.kind is BodyKind.TEXT else content


def has_text(message: WireMessage) -> bool:
    """False for a TextMessage whose text is null."""
    return message.kind is BodyKind.TEXT and message.content not in (None, b"", NULL_TEXT)


def mark_as_text(frame: Frame) -> None:
    """Add the headers without which a text would be cut at a NUL, or an empty one taken for a map or an object."""
    has_nul = b"\0" in frame.body
    if has_nul or not frame.body:
        frame.headers["amq-msg-type"] = "text"
    # Only where it is needed: ActiveMQ keeps it as a property, which a service may copy to a text of another length.
    if has_nul:
        frame.headers["content-length"] = str(len(frame.body))


def body_kind(headers: Mapping[str, str]) -> BodyKind:
    """A frame that states its length holds bytes, unless `amq-msg-type` says otherwise."""
    stated = headers.get("amq-msg-type") or ("bytes" if "content-length" in headers else "text")
    return BodyKind.TEXT if stated.lower() == "text" else BodyKind.BYTES


def read_message(
    frame: Frame, message_id: MessageId, destination: Destination, reply_to: Destination | None
) -> WireMessage:
    """A header that is no JMS header, or has no valid value for one (`priority:high`), becomes a property."""
    rest: dict[str, Any] = {}
    numbers: dict[str, int] = {}
    for name, text in frame.headers.items():
        if name in _JMS_NUMBERS and (number := parse_number(text, NUMBER_HEADERS[name])) is not None:
            numbers[name] = number
        elif name in FRAME_HEADERS:
            continue
        elif name in NUMBER_HEADERS and (number := parse_number(text, NUMBER_HEADERS[name])) is not None:
            rest[name] = Long(number) if NUMBER_HEADERS[name] == 64 else number
        else:
            rest[name] = text

    message = WireMessage(body_kind(frame.headers), message_id.producer_id, destination, message_id)
    if frame.unreadable:
        message.kind, message.unreadable = BodyKind.MISSING, frame.unreadable
    elif message.kind is BodyKind.TEXT:
        body = in_java_form(frame.body)
        message.content = len(body).to_bytes(4) + body
    else:
        message.content = frame.body or None
    priority = numbers.get("priority", DEFAULT_PRIORITY)
    message.priority = 0 if priority < 0 else 9 if priority > 9 else priority
    message.expiration = numbers.get("expires", 0)
    message.timestamp = numbers.get("timestamp", 0)
    message.group_sequence = numbers.get("JMSXGroupSeq", 0)
    message.persistent = rest.pop("persistent", None) == "true"
    if rest:
        if reply_to is not None:
            message.reply_to = reply_to
            del rest["reply-to"]
        message.correlation_id = rest.pop("correlation-id", None)
        message.type = rest.pop("type", None)
        message.group_id = rest.pop("JMSXGroupID", None)
        message.user_id = rest.pop("JMSXUserID", None)
        message.marshalled_properties = encode_properties(rest)
    return message


def read_reply_to(frame: Frame, names: DestinationNames) -> Destination | None:
    """As in ActiveMQ, a `reply-to` with no prefix is only a property."""
    name = frame.headers.get("reply-to", "")
    return names.read(name) if has_prefix(name) else None
