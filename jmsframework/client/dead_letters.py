"""Moves a message that cannot be handled to the dead letter queue, without ever losing it."""

import logging
from contextlib import suppress
from dataclasses import replace
from typing import Any

from jmsframework.client.consumer import Delivery
from jmsframework.client.envelope import without_schedule
from jmsframework.client.transaction import Transaction
from jmsframework.model.destination import DEAD_LETTER_QUEUE, Queue
from jmsframework.model.errors import (
    IllegalStateError,
    JmsConnectionError,
    JmsSecurityError,
    MessageFormatError,
    TransactionRolledBackError,
)
from jmsframework.model.java_types import Long
from jmsframework.wire.commands import AckType, BodyKind, WireMessage
from jmsframework.wire.primitives import decode_properties, encode_properties

CAUSE_PROPERTY = "dlqDeliveryFailureCause"
#: On a copy that we made, which has an id of its own, and over STOMP no original destination.
ORIGINAL_ID_PROPERTY = "originalMessageId"
ORIGINAL_DESTINATION_PROPERTY = "originalDestination"
#: Names the durable subscription that failed, since the topic alone does not say who did.
SUBSCRIPTION_PROPERTY = "originalSubscription"
_LONGEST_CAUSE = 4000

logger = logging.getLogger(__name__)


async def dead_letter(delivery: Delivery, cause: str) -> None:
    """For `io.drive`. If this raises, the message is still with its consumer or will be delivered again."""
    if delivery.message.destination == DEAD_LETTER_QUEUE:
        raise IllegalStateError("It is on the dead letter queue already, and the broker would discard it.")
    if delivery.is_stale:
        raise JmsConnectionError("The broker has taken it back, and will deliver it again.")
    cause = cause[:_LONGEST_CAUSE].encode(errors="replace").decode()
    consumer = delivery.consumer
    connection = consumer.connection
    deadline = connection.options.deadline()
    if _broker_keeps_it(delivery):
        consumer.discard(delivery, AckType.POISON, cause)
        return
    await connection.connected(deadline)
    transaction = Transaction(connection, [delivery])
    transaction.write([_copy(delivery, cause)])
    try:
        await transaction.commit(deadline)
    except TransactionRolledBackError as error:
        if not isinstance(error.__cause__, JmsSecurityError):
            raise
        logger.error(
            "This user may not write to %s, so message %s is left to the broker, which may discard it. %s",
            DEAD_LETTER_QUEUE,
            delivery.message.message_id,
            error.__cause__,
        )
        consumer.discard(delivery, AckType.POISON, cause)


def _broker_keeps_it(delivery: Delivery) -> bool:
    """Whether a poison ack is enough, which leaves the broker's own dead letter policy in charge.

    ActiveMQ discards a poisoned message that is non-persistent, and also one whose id it has dead-lettered
    before. That happens when two consumers of one topic or virtual topic fail on the same event.
    """
    message = delivery.message
    if not (message.persistent and delivery.consumer.broker_redelivers):
        return False
    if message.kind is BodyKind.BLOB:
        return True
    if delivery.consumer.connection.options.uses_stomp:
        # A NACK has no cause. But STOMP shows a map or an object as an empty body, which a copy would lose.
        return message.content in (None, b"", bytes(4))
    return type(message.destination) is Queue and message.original_destination is None


def _copy(delivery: Delivery, cause: str) -> WireMessage:
    message, consumer = delivery.message, delivery.consumer
    properties: dict[str, Any] = {}
    with suppress(MessageFormatError):  # damaged properties may be why it is here
        properties = decode_properties(message.marshalled_properties)
    properties = without_schedule(properties)
    properties.setdefault(ORIGINAL_ID_PROPERTY, str(message.message_id))
    properties[ORIGINAL_DESTINATION_PROPERTY] = str(message.destination)
    properties["originalExpiration"] = Long(message.expiration)
    properties[CAUSE_PROPERTY] = cause
    if consumer.info.subscription_name:
        properties[SUBSCRIPTION_PROPERTY] = f"{consumer.info.client_id}:{consumer.info.subscription_name}"
    return replace(
        message,
        response_required=False,
        message_id=consumer.connection.new_message_id(),
        destination=DEAD_LETTER_QUEUE,
        original_destination=message.destination,
        marshalled_properties=encode_properties(properties),
        persistent=True,
        expiration=0,
        redelivery_counter=0,
        data_structure=None,
        group_first_for_consumer=False,
    )
