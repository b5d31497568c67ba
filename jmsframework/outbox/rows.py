"""A message as a row of the outbox, and back. Any change to what is stored needs a new VERSION."""

import json
import re
from dataclasses import replace
from typing import Any

from jmsframework.client import CRON_PROPERTY, OUTBOX_ID_PROPERTY, OutgoingMessage, StoredMessage
from jmsframework.model.destination import Destination, parse_destination
from jmsframework.model.errors import InvalidPropertyError, MessageFormatError
from jmsframework.outbox.store import Row, Values, epoch_ms

VERSION = 1
_REPEAT_PROPERTY = "AMQ_SCHEDULED_REPEAT"
_SCHEDULING_NUMBERS = ("AMQ_SCHEDULED_DELAY", "AMQ_SCHEDULED_PERIOD", _REPEAT_PROPERTY)


def to_row(outgoing: OutgoingMessage, outbox_id: str) -> Values:
    """Encodes as a send does, and so raises for whatever JMS cannot carry."""
    _check_schedule(outgoing.message.properties)
    undelayed = replace(outgoing, delay=0)
    stored, reply_to = StoredMessage.of(undelayed), outgoing.message.reply_to
    headers = {
        "kind": stored.kind,
        "compressed": stored.compressed,
        "persistent": outgoing.persistent,
        "priority": outgoing.priority,
        # At least 1, since 0 is for ever, and a message that is sent on may have expired already.
        "time_to_live_ms": undelayed.expiration and max(1, undelayed.expiration - undelayed.timestamp),
        "delay_ms": round(min(outgoing.delay * 1000, 2**62)),
        "correlation_id": stored.correlation_id,
        "reply_to": reply_to and str(reply_to),
        "type": stored.type,
        "group": stored.group,
        "group_sequence": stored.group_sequence,
    }
    return {
        "outbox_id": outbox_id,
        "version": VERSION,
        "created_ms": undelayed.timestamp,
        "destination": str(outgoing.destination),
        "headers": json.dumps(headers, separators=(",", ":")),
        "properties": stored.properties,
        "body": stored.body,
    }


def _check_schedule(properties: dict[str, Any]) -> None:
    for name in _SCHEDULING_NUMBERS:
        # ActiveMQ's answer to a bad one looks like an outage, so the relay would wait for ever.
        if not re.fullmatch("-?[0-9]{1,18}", str(properties.get(name, 0))):
            raise InvalidPropertyError(f"The property {name} must be a whole number.")
    # The broker does not number the occurrences, and a resend by the relay would start a second series.
    if int(properties.get(_REPEAT_PROPERTY, 0)) or properties.get(CRON_PROPERTY) not in (None, ""):
        raise InvalidPropertyError(
            f"The outbox takes no {_REPEAT_PROPERTY} or {CRON_PROPERTY}: all occurrences would share one "
            f"{OUTBOX_ID_PROPERTY}, and an inbox would drop all but the first. Call outbox.send with delay= for "
            "each occurrence, or start the schedule with template.send."
        )


def to_outgoing(row: Row, destination: Destination) -> OutgoingMessage | None:
    """What to send now, or None if it has expired. Raises MessageFormatError."""
    if row.version != VERSION:
        raise MessageFormatError(f"The row has format {row.version}, and this release reads {VERSION}. Upgrade it.")
    try:
        headers = json.loads(row.headers)
        message = StoredMessage(
            kind=headers["kind"],
            body=row.body,
            compressed=headers["compressed"],
            properties=row.properties,
            correlation_id=headers["correlation_id"],
            type=headers["type"],
            group=headers["group"],
            group_sequence=headers["group_sequence"],
        ).to_message(destination)
        message.reply_to = parse_destination(headers["reply_to"]) if headers["reply_to"] else None
        due_in_ms = headers["delay_ms"] - max(0, epoch_ms() - row.created_ms)
        # As on the broker, a delayed message starts to age when it is due.
        life_left_ms = headers["time_to_live_ms"] and headers["time_to_live_ms"] + min(0, due_in_ms)
        if headers["time_to_live_ms"] and life_left_ms <= 0:
            return None
        return OutgoingMessage(
            destination,
            message,
            persistent=bool(headers["persistent"]),
            priority=headers["priority"],
            time_to_live=life_left_ms / 1000,
            delay=max(0, due_in_ms) / 1000,
        )
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise MessageFormatError(f"The row's headers are damaged: {error!r}. Repair or discard it.") from None
