"""Moves a message that cannot be handled to the dead letter queue, without ever losing it. For the I/O thread."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from jmsframework.client.delivery import Delivery
from jmsframework.client.messages import without_schedule
from jmsframework.client.receiving.consumer import Consumer
from jmsframework.client.sending.acceptance import AcceptanceTracker
from jmsframework.client.sending.transaction import BrokerTransaction
from jmsframework.concurrency.logs import get_logger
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

logger = get_logger(__name__)


async def dead_letter(consumer: Consumer, tracker: AcceptanceTracker, delivery: Delivery, cause: str) -> None:
    """If this raises, the message is still with its consumer or will be delivered again."""
    queue = delivery.channel.dialect.dead_letter_queue
    if delivery.wire.destination == queue:
        raise IllegalStateError("It is on the dead letter queue already, and the broker would discard it.")
    if delivery.is_stale:
        raise JmsConnectionError("The broker has taken it back, and will deliver it again.")
    cause = cause[:_LONGEST_CAUSE].encode(errors="replace").decode()
    if _broker_keeps_it(delivery):
        consumer.acks.discard(delivery, AckType.POISON, cause)
        return
    deadline = consumer.connection.options.deadline()
    await consumer.connection.connected(deadline)
    transaction = BrokerTransaction(tracker, [delivery])
    transaction.write([_copy(consumer, delivery, cause)])
    try:
        await transaction.commit(deadline)
    except TransactionRolledBackError as error:
        if not isinstance(error.__cause__, JmsSecurityError):
            raise
        logger.error(
            "This user may not write to %s, so message %s is left to the broker, which may discard it. %s",
            queue,
            delivery.wire.message_id,
            error.__cause__,
        )
        consumer.acks.discard(delivery, AckType.POISON, cause)


def _broker_keeps_it(delivery: Delivery) -> bool:
    """Whether a poison ack is enough, which leaves the broker's own dead letter policy in charge."""
    message = delivery.wire
    if not (message.persistent and delivery.owner.broker_redelivers):
        return False  # the broker would discard it
    cannot_be_copied = message.kind in (BodyKind.BLOB, BodyKind.MISSING)
    return cannot_be_copied or delivery.channel.dialect.keeps_poisoned(message)


def _copy(consumer: Consumer, delivery: Delivery, cause: str) -> WireMessage:
    message = delivery.wire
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
        destination=delivery.channel.dialect.dead_letter_queue,
        original_destination=message.destination,
        marshalled_properties=encode_properties(properties),
        persistent=True,
        expiration=0,
        redelivery_counter=0,
        data_structure=None,
        unreadable=None,
        group_first_for_consumer=False,
    )
