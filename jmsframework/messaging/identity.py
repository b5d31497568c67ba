"""The properties by which an inbox knows a message under a new JMS id, and which sends keep them."""

from jmsframework.client import CAUSE_PROPERTY, ORIGINAL_DESTINATION_PROPERTY, ORIGINAL_ID_PROPERTY
from jmsframework.model.message import Message

OUTBOX_ID_PROPERTY = "outboxId"


def settle_identity(message: Message) -> None:
    """For a message that is about to be sent. A forward is a new message, and a dead letter's replay is the old one."""
    if message.encoded is None:
        return
    properties = message.properties
    if _is_dead_letter(message):
        properties.setdefault(ORIGINAL_ID_PROPERTY, message.message_id)
        return
    for name in (OUTBOX_ID_PROPERTY, ORIGINAL_ID_PROPERTY):
        if name in properties and properties[name] == message.encoded.read_properties().get(name):
            del properties[name]  # one that the caller has set stays


def _is_dead_letter(message: Message) -> bool:
    """The cause alone does not tell: it stays on a message that a program has sent back to where it failed."""
    failed_on = message.original_destination or message.properties.get(ORIGINAL_DESTINATION_PROPERTY)
    return CAUSE_PROPERTY in message.properties and failed_on is not None and str(failed_on) != str(message.destination)
