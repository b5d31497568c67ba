"""What becomes of a message that failed or cannot be tried: another try, or the dead letter queue.

It serves listeners and the plain JMS API alike, and runs on the thread or task that took the message.
"""

import logging
import threading
import time
from collections.abc import Mapping

from jmsframework.client.delivery import Delivery
from jmsframework.client.messages import DELAY_PROPERTY
from jmsframework.client.receiving.consumer import Consumer
from jmsframework.client.receiving.dead_letters import dead_letter
from jmsframework.client.sending.acceptance import AcceptanceTracker
from jmsframework.concurrency.waiting import Wait
from jmsframework.model.causes import describe
from jmsframework.model.errors import JmsError, MessageFormatError
from jmsframework.model.retry import Retry

# The broker's own count serves only to stop a message that keeps killing its process.
_MOST_BROKER_DELIVERIES = 20
_KILLS_ITS_PROCESS = f"Delivered {_MOST_BROKER_DELIVERIES} times with no outcome: it may be killing its process."
_DEAD_LETTER_RETRY_SECONDS = 30.0


class RedeliveryPolicy:
    """One taker's rules, with its counts and the way that its log lines begin."""

    def __init__(self, retry: Retry, subject: str, logger: logging.Logger, ids: Mapping[str, str] = {}) -> None:
        self.retry = retry
        self.retried = 0
        self.dead_lettered = 0
        self.lock = threading.Lock()
        self._subject = subject
        self._logger = logger
        self._ids = ids

    def log(self, level: int, delivery: Delivery, text: str, error: BaseException | None = None) -> None:
        message_id = str(delivery.wire.message_id)
        ids = {**self._ids, "message_id": message_id}
        self._logger.log(level, "%s, on message %s, %s", self._subject, message_id, text, exc_info=error, extra=ids)


class Redelivery:
    """Applies a policy to the messages of one consumer."""

    def __init__(self, consumer: Consumer, tracker: AcceptanceTracker) -> None:
        self._consumer = consumer
        self._tracker = tracker
        self._io = consumer.connection.io
        self._link_of_last_suspect: object = None

    async def admit(self, policy: RedeliveryPolicy, delivery: Delivery, wait: Wait) -> bool:
        """Whether an unusual message may be tried now. If not, it has been dealt with."""
        if delivery.wire.unreadable:
            await self.give_up(policy, delivery, delivery.wire.unreadable, wait)
        elif delivery.is_expired:
            await self.give_up(policy, delivery, f"{delivery.cause} (expired before its next try)", wait)
        elif delivery.is_suspect and await self._is_culprit(delivery, wait):
            await self.give_up(policy, delivery, _KILLS_ITS_PROCESS, wait)
        elif not delivery.seen and (early := _seconds_early(delivery)) > 0:
            self.defer(delivery, early, keeps_place=False)
        else:
            return True
        return False

    async def fail(
        self, policy: RedeliveryPolicy, delivery: Delivery, failure: BaseException | str, wait: Wait
    ) -> None:
        error, retry = None if isinstance(failure, str) else failure, policy.retry
        delivery.failures += 1
        delivery.cause = cause = str(failure) if error is None else describe(error)
        if delivery.is_stale:
            self._consumer.queue.finish(delivery)
            if error is not None:
                policy.log(logging.WARNING, delivery, f"failed, and the broker has taken the message back: {cause}")
        elif retry.allows(delivery.failures) and not isinstance(error, retry.never):
            delay = retry.delay_after(delivery.failures)
            if error is not None:
                # The first failure has the traceback. Repeating it for each try would only bury it.
                text = f"failed on try {delivery.failures}, retry in {delay:g}s: {cause}"
                policy.log(logging.WARNING, delivery, text, error if delivery.failures == 1 else None)
            with policy.lock:
                policy.retried += 1
            self.defer(delivery, delay, keeps_place=True)
        else:
            await self.give_up(policy, delivery, failure, wait)

    async def give_up(
        self, policy: RedeliveryPolicy, delivery: Delivery, failure: BaseException | str, wait: Wait
    ) -> None:
        error = None if isinstance(failure, str) else failure
        cause = str(failure) if error is None else describe(error)
        delivery.cause = delivery.cause or cause
        try:
            await wait(self._io.drive(dead_letter(self._consumer, self._tracker, delivery, cause)))
        except JmsError as refusal:
            if not delivery.is_stale:
                is_lost = self._consumer.queue.error and not delivery.owner.broker_redelivers
                fate = "has lost the message" if is_lost else "keeps the message"
                policy.log(logging.ERROR, delivery, f"cannot dead-letter, and {fate}. {refusal} Cause: {cause}")
                self.defer(delivery, _DEAD_LETTER_RETRY_SECONDS, keeps_place=False)
                return
        else:
            policy.log(logging.ERROR, delivery, f"gave up, and dead-lettered the message: {cause}", error)
            with policy.lock:
                policy.dead_lettered += 1
        self._consumer.queue.finish(delivery)

    def defer(self, delivery: Delivery, seconds: float, *, keeps_place: bool) -> None:
        if seconds:
            ticket = self._consumer.queue.defer(delivery, keeps_place=keeps_place)
            self._io.post(self._consumer.release_later, delivery, ticket, seconds)
        else:
            self._consumer.queue.put_back([delivery])

    async def _is_culprit(self, suspect: Delivery, wait: Wait) -> bool:
        """A crash raises the count of all that were prefetched. Suspects run one by one, so the first was running."""
        is_first, self._link_of_last_suspect = suspect.channel is not self._link_of_last_suspect, suspect.channel
        # Flush earlier acks first. If this message crashes the process, it must be the first one redelivered.
        self._io.post(self._consumer.acks.flush)
        await wait(self._io.drive(self._consumer.connection.round_trip()))
        return is_first and suspect.broker_count > _MOST_BROKER_DELIVERIES


def _seconds_early(delivery: Delivery) -> float:
    """A broker whose scheduler is off delivers a delayed message at once, with the delay still on it."""
    try:
        delay_ms = int(delivery.read().properties.get(DELAY_PROPERTY, 0))
    except (MessageFormatError, TypeError, ValueError, OverflowError):
        return 0
    return (delivery.wire.timestamp + delay_ms) / 1000 - time.time() if delay_ms > 0 else 0
