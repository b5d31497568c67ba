"""One message in one log, and the key that gives its place there. Plain data and functions, for any thread."""

import time
from dataclasses import dataclass

from jmsframework.model.destination import Destination
from jmsframework.wire.commands import WireMessage
from jmsframework.wire.ids import MessageId

# A key is one int, with the rank in its high bits and the id below, so a waiting message costs 40 bytes of memory.
# Logs run in key order. Ids are unique within the broker, so keys are too.
ID_BITS = 48
ID_MASK = (1 << ID_BITS) - 1
QUEUE_KEY_BITS = ID_BITS + 4


@dataclass(slots=True, eq=False)
class Entry:
    key: int
    message: WireMessage
    size: int
    #: Whether the message is on disk, and so may be dropped from memory while it waits.
    stored: bool
    redeliveries: int = 0


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def rank_by_priority(priority: int) -> int:
    return 9 - priority if 0 <= priority <= 9 else 0 if priority > 9 else 9


def expiry_key(expiration: int, key: int) -> int:
    """Orders the messages of a queue by when they expire."""
    return expiration << QUEUE_KEY_BITS | key


def admitted_copy(message: WireMessage, destination: Destination, sequence: int, now: int) -> WireMessage:
    """The broker's own copy of a sent message. Spelled out, since `dataclasses.replace` takes 5 times as long."""
    sent_id = message.message_id
    forwarded = destination is not message.destination
    return WireMessage(
        kind=message.kind,
        producer_id=message.producer_id,
        destination=destination,
        message_id=MessageId(sent_id.producer_id, sent_id.producer_sequence_id, sequence, sent_id.text_view),
        original_destination=message.destination if forwarded else message.original_destination,
        group_id=message.group_id,
        group_sequence=message.group_sequence,
        correlation_id=message.correlation_id,
        persistent=message.persistent,
        expiration=message.expiration if message.expiration > 0 else 0,
        priority=message.priority,
        reply_to=message.reply_to,
        timestamp=message.timestamp,
        type=message.type,
        content=message.content,
        marshalled_properties=message.marshalled_properties,
        blob=message.blob,
        compressed=message.compressed,
        user_id=message.user_id,
        broker_in_time=now,
    )
