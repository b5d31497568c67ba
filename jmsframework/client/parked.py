"""What a parked message carries, so that any process can go on with it. For any thread.

This is a stored format: a later release must read what an earlier one has parked.
"""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

from jmsframework.client.messages import without_schedule
from jmsframework.model.destination import Destination, parse_destination
from jmsframework.model.errors import JmsError
from jmsframework.model.message import DEFAULT_PRIORITY, Message
from jmsframework.wire.commands import WireMessage
from jmsframework.wire.ids import MessageId
from jmsframework.wire.primitives import decode_properties, encode_properties

QUEUE_PREFIX = "Parked."
#: The last part of each queue's name, and its wait in seconds. The names are a stored format.
LEVELS = {"6h": 21600, "1h": 3600, "15m": 900, "5m": 300, "1m": 60, "15s": 15, "5s": 5, "1s": 1}
DUE = "due"
#: The record, as JSON.
RECORD_PROPERTY = "parkedRecord"
#: The record's level again, for selectors.
LEVEL_PROPERTY = "parkedLevel"


@dataclass(frozen=True, slots=True, kw_only=True)
class ParkedRecord:
    """Times are epoch milliseconds, on the broker's clock."""

    #: When the message is to be tried, and when it leaves the queue that it is on.
    due: int = 0
    leaves: int = 0
    #: The last part of that queue's name.
    level: str = ""
    #: When it was parked, on the worker's clock.
    parked: float = 0
    #: Tries that failed, RetryAfters that it raised, and times that it was parked for killing its process.
    failures: int = 0
    postponements: int = 0
    crashes: int = 0
    cause: str = ""
    # The headers that the parked copy cannot keep.
    message_id: str = ""
    destination: str = ""
    expiration: int = 0
    priority: int = DEFAULT_PRIORITY
    persistent: bool = True


def pack(message: WireMessage, record: ParkedRecord, queue: Destination, new_id: MessageId) -> WireMessage:
    """The copy that waits on a queue. It neither expires nor passes others, since the queue must stay in order."""
    record = replace(
        record,
        message_id=str(message.message_id),
        destination=str(message.destination),
        priority=message.priority,
        persistent=message.persistent,
    )
    properties = without_schedule(decode_properties(message.marshalled_properties))
    properties |= {RECORD_PROPERTY: json.dumps(asdict(record)), LEVEL_PROPERTY: record.level}
    return replace(
        message.for_resending(new_id, queue),
        marshalled_properties=encode_properties(properties),
        original_destination=None,
        priority=DEFAULT_PRIORITY,
    )


def id_before_parking(message: Message) -> str | None:
    """For those who read a parking queue as any other. A message that is no parked copy gives its own id."""
    with suppress(KeyError, TypeError, ValueError):
        return str(json.loads(message.properties[RECORD_PROPERTY])["message_id"])
    return message.message_id


def unpack(copy: WireMessage) -> tuple[WireMessage, ParkedRecord]:
    """The message as it was before it was parked. One with no readable record counts as due."""
    with suppress(JmsError, AttributeError, KeyError, TypeError, ValueError):
        properties = decode_properties(copy.marshalled_properties)
        stored = json.loads(properties.pop(RECORD_PROPERTY))
        properties.pop(LEVEL_PROPERTY, None)
        known: dict[str, Any] = {each.name: type(each.default) for each in fields(ParkedRecord)} | {"parked": float}
        record = ParkedRecord(**{name: known[name](value) for name, value in stored.items() if name in known})
        message = replace(
            copy,
            message_id=replace(copy.message_id, text_view=record.message_id),
            destination=parse_destination(record.destination),
            marshalled_properties=encode_properties(properties) if properties else None,
            expiration=record.expiration,
            priority=record.priority,
            persistent=record.persistent,
        )
        return message, record
    return copy, ParkedRecord(expiration=copy.expiration)
