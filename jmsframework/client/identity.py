"""The properties by which an inbox knows a message under a new JMS id, and which sends keep them. For any thread."""

import copy

from jmsframework.client.messages import Received
from jmsframework.client.receiving.dead_letters import (
    CAUSE_PROPERTY,
    ORIGINAL_DESTINATION_PROPERTY,
    ORIGINAL_ID_PROPERTY,
)
from jmsframework.model.message import Message

OUTBOX_ID_PROPERTY = "outboxId"


def copy_for_sending(given: Message) -> Message:
    """To an inbox, a forward is a new message, and a dead letter's replay is the old one."""
    message = copy.copy(given)
    message.properties = given.properties
    received, properties = message.encoded, message.properties
    if not isinstance(received, Received):
        return message
    # By what arrived, since the JMS API's `send` gives the caller's object a new id and destination.
    if _is_dead_letter(message, received):
        properties.setdefault(ORIGINAL_ID_PROPERTY, str(received.wire.message_id))
        return message
    for name in (OUTBOX_ID_PROPERTY, ORIGINAL_ID_PROPERTY):
        if name in properties and properties[name] == received.read_properties().get(name):
            del properties[name]  # one that the caller has set stays
    return message


def _is_dead_letter(message: Message, received: Received) -> bool:
    """The cause alone does not tell: it stays on a message that a program has sent back to where it failed."""
    failed_on = message.original_destination or message.properties.get(ORIGINAL_DESTINATION_PROPERTY)
    has_moved = failed_on is not None and str(failed_on) != str(received.wire.destination)
    return has_moved and CAUSE_PROPERTY in message.properties
