"""Moves a message that cannot be handled to the dead letter queue, without ever losing it. For the I/O thread."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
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
_LONGEST_CAUSE = 1800  # with its stamp, it must fit a STOMP header
_STAMP = re.compile(r" \[failed at (\S+Z) on (.*), after (\d+) tr(?:y|ies)\]\Z")

logger = get_logger(__name__)


@dataclass(frozen=True, slots=True)
class Cause:
    """Why, when, where and how often a message failed. A poison ack has room for one text only, so all is in that."""

    text: str
    failed_at: datetime | None = None
    place: str | None = None
    tries: int | None = None

    @classmethod
    def parse(cls, stored: str) -> "Cause":
        # A poison ack can only carry a Java exception, so ours come wrapped in the plainest one.
        stored = stored.removeprefix("java.lang.Throwable: ")
        with suppress(ValueError):
            if stamp := _STAMP.search(stored):
                return cls(stored[: stamp.start()], datetime.fromisoformat(stamp[1]), stamp[2], int(stamp[3]))
        return cls(stored)

    def __str__(self) -> str:
        tries = "1 try" if self.tries == 1 else f"{self.tries} tries"
        return f"{self.text} [failed at {self.failed_at:%Y-%m-%dT%H:%M:%SZ} on {self.place}, after {tries}]"


async def dead_letter(consumer: Consumer, tracker: AcceptanceTracker, delivery: Delivery, text: str, who: str) -> bool:
    """False if the broker has discarded it. If this raises, it is still with its consumer or will come again."""
    queue = delivery.channel.dialect.dead_letter_queue
    if delivery.wire.destination == queue:
        raise IllegalStateError("It is on the dead letter queue already, and the broker would discard it.")
    if delivery.is_stale:
        raise JmsConnectionError("The broker has taken it back, and will deliver it again.")
    now = datetime.fromtimestamp(delivery.channel.clock.now_ms() / 1000, UTC)
    cause = str(Cause(text[:_LONGEST_CAUSE], now, f"{delivery.wire.destination} ({who})", delivery.failures))
    cause = cause.encode(errors="replace").decode()
    if _broker_keeps_it(delivery):
        consumer.acks.discard(delivery, AckType.POISON, cause)
        return True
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
        return delivery.owner.broker_redelivers and (delivery.wire.persistent or delivery.was_parked)
    return True


def _broker_keeps_it(delivery: Delivery) -> bool:
    """Whether a poison ack is enough, which leaves the broker's own dead letter policy in charge."""
    message = delivery.wire
    if not (message.persistent and delivery.owner.broker_redelivers):
        return False  # the broker would discard it
    if delivery.was_parked:
        return False  # the broker would name the queue where it was parked as its origin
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
    if subscription := consumer.durable_name:
        properties[SUBSCRIPTION_PROPERTY] = f"{consumer.connection.client_id}:{subscription}"
    copy = message.for_resending(consumer.connection.new_message_id(), delivery.channel.dialect.dead_letter_queue)
    return replace(copy, original_destination=message.destination, marshalled_properties=encode_properties(properties))
