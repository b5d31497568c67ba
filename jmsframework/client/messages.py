"""Turns a user's Message into the command that carries it, and back. For the caller's thread."""

import math
import time
from dataclasses import dataclass
from typing import Any

from jmsframework.model.destination import Destination
from jmsframework.model.errors import InvalidPriorityError, MessageFormatError, UnsupportedError
from jmsframework.model.java_types import Long
from jmsframework.model.message import (
    DEFAULT_PRIORITY,
    BytesMessage,
    MapMessage,
    Message,
    ObjectMessage,
    StreamMessage,
    TextMessage,
)
from jmsframework.wire.bodies import decode_body, encode_body
from jmsframework.wire.commands import SCHEDULE_MARK, BodyKind, WireMessage
from jmsframework.wire.ids import MessageId
from jmsframework.wire.primitives import decode_properties, encode_properties

DELAY_PROPERTY = "AMQ_SCHEDULED_DELAY"
CRON_PROPERTY = "AMQ_SCHEDULED_CRON"
#: On a delayed message that also expires. Its timestamp is then the time at which it is due.
STAMPED_WHEN_DUE = "AMQ_SCHEDULED_STAMPED"

_CLASSES: dict[BodyKind, type[Message]] = {
    BodyKind.TEXT: TextMessage,
    BodyKind.BYTES: BytesMessage,
    BodyKind.MAP: MapMessage,
    BodyKind.STREAM: StreamMessage,
    BodyKind.OBJECT: ObjectMessage,
    BodyKind.NONE: Message,
}
_KINDS = {message_class: kind for kind, message_class in _CLASSES.items() if message_class is not Message}
_LONGEST_HEADER = 65535 // 6  # characters that fit an OpenWire string even as surrogate pairs


@dataclass(slots=True)
class Received:
    """The command that a received Message came in."""

    wire: WireMessage

    def check_readable(self) -> None:
        if self.wire.kind is BodyKind.MISSING:
            raise MessageFormatError(why_missing(self.wire))

    def read_body(self) -> Any:
        self.check_readable()
        return decode_body(self.wire.kind, self.wire.content, self.wire.compressed)

    def read_properties(self) -> dict[str, Any]:
        return decode_properties(self.wire.marshalled_properties)


def why_missing(wire: WireMessage) -> str:
    return wire.unreadable or (
        "The message came without its body. Over STOMP, a Map, Stream or Object message does, and ActiveMQ's empty "
        "text looks the same. Use a tcp:// URL, with the broker's OpenWire port."
    )


def check_priority(priority: int) -> int:
    if not isinstance(priority, int) or not 0 <= priority <= 9:
        raise InvalidPriorityError(f"The priority is {priority!r}. Give a whole number from 0 (lowest) to 9.")
    return priority


def without_schedule(properties: dict[str, Any]) -> dict[str, Any]:
    """For a message that is sent on, and must not be delayed or repeated again."""
    return {name: value for name, value in properties.items() if not name.startswith(SCHEDULE_MARK.decode())}


@dataclass(slots=True)
class OutgoingMessage:
    """A message, where it goes and how. Times are seconds."""

    destination: Destination
    message: Message
    priority: int = DEFAULT_PRIORITY
    persistent: bool = True
    time_to_live: float = 0
    delay: float = 0
    #: In epoch milliseconds. `encode` fills in whichever of the two is 0, from the clock and the time to live.
    timestamp: int = 0
    expiration: int = 0

    def encode(self, message_id: MessageId, compress: bool = False) -> WireMessage:
        """Raises for whatever JMS cannot carry."""
        message = self.message
        kind = _KINDS.get(type(message)) or _kind_of_other(message)
        wire = WireMessage(kind, message_id.producer_id, self.destination, message_id)
        if type(message.encoded) is Received and message.body_is_as_received:
            message.encoded.check_readable()
            wire.content, compress = message.encoded.wire.content, message.encoded.wire.compressed
        else:
            wire.content = encode_body(kind, message.body, compress)
        wire.compressed = compress and wire.content is not None
        wire.persistent = self.persistent
        wire.priority = check_priority(self.priority)
        wire.timestamp = self.timestamp = self.timestamp or time.time_ns() // 1_000_000
        if 0 < self.time_to_live < 2**50 and not self.expiration:
            # A scheduler starts the time to live anew when the delay is over, and a broker without one does not.
            wire.timestamp += _milliseconds(min(self.delay, 2**50))
            self.expiration = wire.timestamp + _milliseconds(self.time_to_live)
        wire.expiration = self.expiration
        wire.reply_to, wire.correlation_id, wire.type = message.reply_to, message.correlation_id, message.type
        wire.group_id, wire.group_sequence = message.group, message.group_sequence
        if message.properties or self.delay:
            _encode_properties(wire, dict(message.properties), self.delay, wire.timestamp != self.timestamp)
        if wire.correlation_id is not None:
            _check_text("correlation_id", wire.correlation_id)
        if wire.type is not None:
            _check_text("type", wire.type)
        if wire.group_id is not None or wire.group_sequence:
            _check_group(wire.group_id, wire.group_sequence)
        return wire


def _encode_properties(wire: WireMessage, properties: dict[str, Any], delay: float, is_stamped_when_due: bool) -> None:
    # Brokers read the group from its header alone, where Java moves these two properties.
    wire.group_id = properties.pop("JMSXGroupID", wire.group_id)
    wire.group_sequence = properties.pop("JMSXGroupSeq", wire.group_sequence)
    if delay:
        properties[DELAY_PROPERTY] = Long(_milliseconds(delay))
        properties.pop(STAMPED_WHEN_DUE, None)
        if is_stamped_when_due:
            properties[STAMPED_WHEN_DUE] = True
        properties.pop("scheduledJobId", None)  # ActiveMQ would take the delay for one that is over
    if properties:
        wire.marshalled_properties = encode_properties(properties)


def _milliseconds(seconds: float) -> int:
    return math.ceil(min(seconds * 1000, 2**62))


def due_time(wire: WireMessage) -> int:
    """When a message is due that a broker without a scheduler has delivered at once, in epoch ms. Otherwise 0."""
    if not wire.may_be_scheduled():
        return 0
    try:
        properties = decode_properties(wire.marshalled_properties)
        delay_ms = int(properties.get(DELAY_PROPERTY, 0))
    except (MessageFormatError, TypeError, ValueError, OverflowError):
        return 0
    return 0 if delay_ms <= 0 else wire.timestamp + (0 if STAMPED_WHEN_DUE in properties else delay_ms)


def decode_message(wire: WireMessage, delivery_count: int) -> Message:
    message = _CLASSES.get(wire.kind, Message).from_encoded(Received(wire))
    message.message_id = str(wire.message_id)
    message.destination = wire.destination
    message.correlation_id = wire.correlation_id
    message.reply_to = wire.reply_to
    message.type = wire.type
    message.group = wire.group_id
    message.group_sequence = wire.group_sequence
    message.timestamp = wire.timestamp
    message.delivery_count = delivery_count
    # The class holds the usual values of these four, so most messages need not set them.
    if wire.original_destination or wire.expiration or wire.priority != DEFAULT_PRIORITY or not wire.persistent:
        message.original_destination = wire.original_destination
        message.expiration = wire.expiration
        message.priority = wire.priority
        message.persistent = wire.persistent
    return message


def _kind_of_other(message: Message) -> BodyKind:
    if isinstance(message.encoded, Received) and message.encoded.wire.kind is BodyKind.BLOB:
        raise UnsupportedError("A BlobMessage cannot be sent on from Python. Forward it with a Java client.")
    for kind, message_class in _CLASSES.items():
        if isinstance(message, message_class):
            return kind
    raise MessageFormatError(f"{type(message).__name__} is not a Message. Wrap it in one, such as TextMessage.")


def _check_text(name: str, text: object) -> None:
    if not (isinstance(text, str) and len(text) <= _LONGEST_HEADER):
        raise MessageFormatError(
            f"The {name} must be a str of at most {_LONGEST_HEADER} characters. This {type(text).__name__} is not."
        )


def _check_group(group: object, sequence: object) -> None:
    _check_text("group", "" if group is None else group)
    if not (isinstance(sequence, int) and abs(sequence) < 2**31):
        raise MessageFormatError(f"The group sequence must be a 32-bit int, not {sequence!r}.")
