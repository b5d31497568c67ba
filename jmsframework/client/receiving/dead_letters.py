"""Moves a message that cannot be handled to the dead letter queue, without ever losing it. For the I/O thread."""

import math
import re
import time
from collections import OrderedDict
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from jmsframework.client.delivery import Delivery
from jmsframework.client.dialects.activemq import RESCHEDULED_PROPERTY
from jmsframework.client.link.catalog import find_one_with_messages, list_queues
from jmsframework.client.messages import without_schedule
from jmsframework.client.receiving.consumer import Consumer
from jmsframework.client.sending.acceptance import AcceptanceTracker
from jmsframework.client.sending.transaction import BrokerTransaction
from jmsframework.concurrency.future import Future, drive
from jmsframework.concurrency.logs import get_logger
from jmsframework.model.destination import Destination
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
_MOST_REMEMBERED = 2000
_LOOK_AGAIN_SECONDS = 30.0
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


class DeadLetters:
    """For one consumer. It learns what that consumer's broker does with dead letters."""

    def __init__(self, consumer: Consumer, tracker: AcceptanceTracker) -> None:
        self._consumer = consumer
        self._connection = consumer.connection
        self._tracker = tracker
        # The causes of the latest poison acks, by message id, in case the broker delivers one again.
        self._poisoned: OrderedDict[str, str] = OrderedDict()
        self._broker_reschedules = False
        # The dead letter queues of each source's own.
        self._found: dict[Destination, Future[list[Destination]]] = {}
        self._forget_at = -math.inf

    def was_given_up(self, delivery: Delivery) -> bool:
        """Whether it has had all its tries here, and only the broker's `redeliveryPlugin` has brought it back."""
        return delivery.was_rescheduled and str(delivery.id) in self._poisoned

    async def add(self, delivery: Delivery, text: str, who: str) -> bool:
        """False if the broker has discarded it. If this raises, it is still with its consumer or will come again."""
        shared = delivery.channel.dialect.dead_letter_queue
        if delivery.wire.destination == shared:
            raise IllegalStateError("It is on the dead letter queue already, and the broker would discard it.")
        if delivery.is_stale:
            raise JmsConnectionError("The broker has taken it back, and will deliver it again.")
        self._broker_reschedules |= delivery.was_rescheduled
        cause = self._poisoned[str(delivery.id)] if self.was_given_up(delivery) else _stamp(delivery, text, who)
        if self._broker_keeps_it(delivery):
            self._poison(delivery, cause)
            return True
        for queue in (*await self._own_queues(delivery.wire.destination), shared):
            if (refusal := await self._move(delivery, queue, cause)) is None:
                return True
        logger.error(
            "This user may not write to %s, so message %s is left to the broker, which may discard it. %s",
            shared,
            delivery.wire.message_id,
            refusal,
        )
        self._poison(delivery, cause)
        return delivery.owner.broker_redelivers and (delivery.wire.persistent or delivery.was_parked)

    def _broker_keeps_it(self, delivery: Delivery) -> bool:
        """Whether a poison ack is enough, which leaves the broker's own dead letter policy in charge."""
        message = delivery.wire
        if not (message.persistent and delivery.owner.broker_redelivers):
            return False  # the broker would discard it
        if delivery.was_parked:
            return False  # the broker would name the queue where it was parked as its origin
        if message.kind in (BodyKind.BLOB, BodyKind.MISSING):
            return True  # it cannot be copied
        return delivery.channel.dialect.keeps_poisoned(message) and not self._broker_reschedules

    def _poison(self, delivery: Delivery, cause: str) -> None:
        self._consumer.acks.discard(delivery, AckType.POISON, cause)
        self._poisoned[str(delivery.id)] = cause
        if len(self._poisoned) > _MOST_REMEMBERED:
            self._poisoned.popitem(last=False)

    def _own_queues(self, source: Destination) -> Future[list[Destination]]:
        if time.monotonic() > self._forget_at:
            self._found, self._forget_at = {}, time.monotonic() + _LOOK_AGAIN_SECONDS
        if source not in self._found or self._found[source].error:
            self._found[source] = drive(self._find_own_queues(source))
        return self._found[source]

    async def _find_own_queues(self, source: Destination) -> list[Destination]:
        """A broker does not tell its policy. But where a queue has a dead letter queue of its own, that one exists."""
        channel = await self._connection.connected(self._connection.options.deadline())
        names = channel.dialect.own_dead_letter_queues(source)
        listed = await list_queues(self._connection, channel) if names else frozenset()
        if own := [each for each in names if each in listed]:
            return own
        # The list may leave out a queue that the broker has made itself.
        if listed and (self._poisoned or channel.dialect.dead_letter_queue not in listed):
            found = await find_one_with_messages(self._connection, channel, names)
            return [found] if found else []
        return []

    async def _move(self, delivery: Delivery, queue: Destination, cause: str) -> JmsSecurityError | None:
        """Gives the refusal, if this user may not write to the queue."""
        transaction = BrokerTransaction(self._tracker, [delivery])
        transaction.write([_copy(self._consumer, delivery, queue, cause)])
        try:
            await transaction.commit(self._connection.options.deadline())
        except TransactionRolledBackError as error:
            if not isinstance(error.__cause__, JmsSecurityError):
                raise
            return error.__cause__
        return None


def _stamp(delivery: Delivery, text: str, who: str) -> str:
    now = datetime.fromtimestamp(delivery.channel.clock.now_ms() / 1000, UTC)
    cause = str(Cause(text[:_LONGEST_CAUSE], now, f"{delivery.wire.destination} ({who})", delivery.failures))
    return cause.encode(errors="replace").decode()


def _copy(consumer: Consumer, delivery: Delivery, queue: Destination, cause: str) -> WireMessage:
    message = delivery.wire
    properties: dict[str, Any] = {}
    with suppress(MessageFormatError):  # damaged properties may be why it is here
        properties = decode_properties(message.marshalled_properties)
    properties = without_schedule(properties)
    properties.pop(RESCHEDULED_PROPERTY, None)
    properties.setdefault(ORIGINAL_ID_PROPERTY, str(message.message_id))
    properties[ORIGINAL_DESTINATION_PROPERTY] = str(message.destination)
    properties["originalExpiration"] = Long(message.expiration)
    properties[CAUSE_PROPERTY] = cause
    if subscription := consumer.durable_name:
        properties[SUBSCRIPTION_PROPERTY] = f"{consumer.connection.client_id}:{subscription}"
    copy = message.for_resending(consumer.connection.new_message_id(), queue)
    return replace(copy, original_destination=message.destination, marshalled_properties=encode_properties(properties))
