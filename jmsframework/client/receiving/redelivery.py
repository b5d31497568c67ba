"""What becomes of a message that failed or cannot be tried: another try, a stay on the broker, or a dead letter.

It serves listeners and the plain JMS API alike, and runs on the thread or task that took the message.
"""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from jmsframework.client.conditions import Conditions
from jmsframework.client.delivery import Delivery
from jmsframework.client.messages import due_time
from jmsframework.client.parked import ParkedRecord
from jmsframework.client.receiving.consumer import Consumer
from jmsframework.client.receiving.dead_letters import DeadLetters
from jmsframework.client.receiving.requests import report_failure, seconds_left_to_reply
from jmsframework.client.receiving.suspects import CULPRIT_AFTER_DEATHS, is_culprit, isolation, wait_after_crash
from jmsframework.client.receiving.throttle import Throttle
from jmsframework.client.sending.acceptance import AcceptanceTracker
from jmsframework.concurrency.future import Future, first_of
from jmsframework.concurrency.logs import SafeLogger
from jmsframework.concurrency.waiting import Wait
from jmsframework.model.causes import describe
from jmsframework.model.errors import (
    JmsConnectionError,
    JmsError,
    JmsTimeoutError,
    PoolExhaustedError,
    ResourceAllocationError,
    SendTimeoutError,
    TransactionInDoubtError,
    TransactionRolledBackError,
)
from jmsframework.model.retry import Retry, RetryAfter
from jmsframework.wire.commands import AckType

Failure = BaseException | str

_KILLS_ITS_PROCESS = "It keeps killing its process, also when it runs alone."
# A delayed message that came too early waits in memory for up to this long, and otherwise on the broker.
_LONGEST_EARLY_WAIT_SECONDS = 5.0
_DEAD_LETTER_RETRY_SECONDS = 30.0
# Once a message's retries keep all others waiting for this long, the listener is held back.
_LONG_BLOCK_SECONDS = 30.0
_HOLD_UP_RETRY = Retry(initial_delay=0.5, max_delay=30)
_BROKER_TROUBLE = (
    JmsConnectionError,
    PoolExhaustedError,
    ResourceAllocationError,
    SendTimeoutError,
    TransactionInDoubtError,
)


class RedeliveryPolicy:
    """One taker's rules, with its counts and its name for logs and dead letters."""

    def __init__(self, retry: Retry, subject: str, logger: SafeLogger, ids: Mapping[str, str] = {}) -> None:
        self.retry = retry
        self.subject = subject
        #: Of messages that were `retried`, `parked`, `dead_lettered`, `discarded` or `expired`.
        self.counts = Counter[str]()
        self._lock = threading.Lock()
        self._logger = logger
        self._ids = ids

    def may_postpone(self, delivery: Delivery) -> bool:
        """Whether a RetryAfter would still use up no try."""
        return (delivery.record.postponements if delivery.record else 0) < self.retry.max_postponements

    def count(self, outcome: str) -> int:
        with self._lock:
            self.counts[outcome] += 1
            return self.counts[outcome]

    def log(self, level: int, delivery: Delivery, text: str, failure: Failure | None = None) -> None:
        message_id, error = str(delivery.wire.message_id), failure if isinstance(failure, BaseException) else None
        ids = {**self._ids, "message_id": message_id}
        self._logger.log(level, "%s, on message %s, %s", self.subject, message_id, text, exc_info=error, extra=ids)


@dataclass(frozen=True, slots=True)
class ListenerAids:
    """What only a listener has. Without them, each wait is spent in memory."""

    conditions: Conditions
    throttle: Throttle
    #: Acknowledges a message and stores it again, for so many seconds.
    park: Callable[[Delivery, ParkedRecord, float], Future[None]]


class Redelivery:
    """Applies a policy to the messages of one consumer."""

    def __init__(self, consumer: Consumer, tracker: AcceptanceTracker) -> None:
        self.aids: ListenerAids | None = None
        self._consumer = consumer
        self._queue = consumer.queue
        self._dead_letters = DeadLetters(consumer, tracker)
        self._io = consumer.connection.io
        self._link_of_last_suspect: object = None

    async def admit(self, policy: RedeliveryPolicy, delivery: Delivery, wait: Wait) -> bool:
        """Whether a message that is not ordinary may be tried now. If not, it has been dealt with."""
        if self._dead_letters.was_given_up(delivery):
            await self.give_up(policy, delivery, "It had all its tries before.", wait)
        elif delivery.wire.unreadable:
            await self.give_up(policy, delivery, delivery.wire.unreadable, wait)
        elif delivery.is_expired:
            policy.count("expired")
            await self.give_up(policy, delivery, f"{delivery.cause} (expired before its next try)", wait)
        elif delivery.is_worn_out and not delivery.is_suspect:
            delivery.is_worn_out = False
            policy.log(
                logging.WARNING, delivery, "stores it anew: so many links were lost that the broker may give up."
            )
            await wait(self._park(policy, delivery, _record_of(delivery), 0))
        else:
            return not delivery.is_suspect or await self._admit_suspect(policy, delivery, wait)
        return False

    def hold_if_early(self, delivery: Delivery, policy: RedeliveryPolicy | None) -> bool:
        """A broker whose scheduler is off delivers a delayed message at once, with the delay still on it."""
        wire, due = delivery.wire, 0 if delivery.seen else due_time(delivery.wire)
        if not due or (seconds := (due - delivery.channel.clock.now_ms()) / 1000) <= 0:
            return False
        expiration = wire.expiration and due + wire.expiration - wire.timestamp  # it starts to age when it is due
        if expiration:
            delivery.expires_at = time.monotonic() + seconds + (expiration - due) / 1000
        # Each process has its own copy of a plain topic's message, and would not get that one back from the broker.
        if policy and delivery.owner.broker_redelivers and (expiration or seconds > _LONGEST_EARLY_WAIT_SECONDS):
            self._park(policy, delivery, ParkedRecord(expiration=expiration), seconds)
        else:
            self.defer(delivery, seconds, keeps_place=False)
        return True

    async def fail(self, policy: RedeliveryPolicy, delivery: Delivery, failure: Failure, wait: Wait) -> None:
        cause = _words_for(failure)
        if delivery.is_stale:
            self._queue.finish(delivery)
            if not isinstance(failure, str):
                policy.log(logging.WARNING, delivery, f"failed, and the broker has taken the message back: {cause}")
        elif _is_brokers_doing(failure):
            delivery.hold_ups += 1
            delivery.cause = delivery.cause or cause
            self.note_held_back(f"a send failed, which uses up no try. {cause}")
            self.defer(delivery, _HOLD_UP_RETRY.delay_after(delivery.hold_ups), keeps_place=True)
        else:
            if self.aids is not None:
                self.aids.conditions.leave("sends")
            await self._fail_by_own_doing(policy, delivery, failure, wait)

    async def give_up(
        self, policy: RedeliveryPolicy, delivery: Delivery, failure: Failure, wait: Wait, remark: str = ""
    ) -> None:
        cause = f"{_words_for(failure)} {remark}".rstrip()
        delivery.cause = delivery.cause or cause
        is_news = not self._dead_letters.was_given_up(delivery)
        self.note_way_clear()
        try:
            is_kept = await wait(self._io.drive(self._dead_letters.add(delivery, cause, policy.subject)))
        except JmsError as refusal:
            if not delivery.is_stale:
                is_lost = self._queue.error and not delivery.owner.broker_redelivers
                fate = "has lost the message" if is_lost else "keeps the message"
                policy.log(logging.ERROR, delivery, f"cannot dead-letter, and {fate}. {refusal} Cause: {cause}")
                self.defer(delivery, _DEAD_LETTER_RETRY_SECONDS, keeps_place=False)
                return
        else:
            if is_news:
                fate = "dead-lettered the message" if is_kept else "the broker has discarded the message"
                policy.log(logging.ERROR, delivery, f"gave up, and {fate}: {cause}", failure)
                policy.count("dead_lettered" if is_kept else "discarded")
            if is_news and delivery.wire.reply_to is not None:
                kind = JmsError if isinstance(failure, str) else type(failure)
                self._io.drive(report_failure(self._consumer.connection, delivery, kind.__name__, _words_for(failure)))
        self._queue.finish(delivery)

    async def drop_expired(self, policy: RedeliveryPolicy | None, delivery: Delivery, wait: Wait) -> None:
        """For a message that has not failed. ActiveMQ dead-letters such a one only if it is persistent."""
        if policy is not None and policy.count("expired") == 1:
            policy.log(logging.WARNING, delivery, "drops it: it expired before its turn. Later ones are only counted.")
        if not delivery.was_parked:
            self._io.post(self._consumer.acks.discard, delivery, AckType.EXPIRED)
        elif policy is not None and delivery.wire.persistent:
            # The broker would judge the parked copy, and name the wrong queue as its origin.
            await self.give_up(policy, delivery, "It expired before its turn.", wait)
            return
        else:
            self._consumer.acks.acknowledge(delivery)
        self._queue.finish(delivery)

    async def save(self, policy: RedeliveryPolicy, delivery: Delivery, wait: Wait) -> None:
        """At a stop, for a plain topic's message that awaits a retry: ours is the only copy."""
        if self.aids is not None and policy.retry.delayed:
            with suppress(JmsError):
                await wait(self.aids.park(delivery, _record_of(delivery), 0))
                policy.count("parked")
                return
        await self.give_up(policy, delivery, f"{delivery.cause} (stopped before its next try)", wait)

    def defer(self, delivery: Delivery, seconds: float, *, keeps_place: bool) -> None:
        """Have a message taken again after a wait in memory."""
        if seconds:
            ticket = self._queue.defer(delivery, keeps_place=keeps_place)
            self._io.post(self._consumer.release_later, delivery, ticket, seconds)
        else:
            self._queue.put_back([delivery])

    def note_held_back(self, reason: str) -> None:
        if self.aids is not None:
            self.aids.conditions.enter("sends", "held back", reason)

    def note_way_clear(self) -> None:
        """A message has left this process, so it holds no other back."""
        if self.aids is not None:
            self.aids.conditions.leave("sends")
            self.aids.conditions.leave("retries")

    async def _fail_by_own_doing(
        self, policy: RedeliveryPolicy, delivery: Delivery, failure: Failure, wait: Wait
    ) -> None:
        if isinstance(failure, RetryAfter) and policy.may_postpone(delivery):
            if late := _why_too_late(delivery, failure.seconds):
                await self.give_up(policy, delivery, failure, wait, late)
            else:
                record = _record_of(delivery)
                record = replace(record, postponements=record.postponements + 1)
                policy.log(logging.INFO, delivery, f"puts it off for {failure.seconds:g}s, as its handler asked.")
                await wait(self._park(policy, delivery, record, failure.seconds))
        else:
            delivery.failures += 1
            delivery.cause = _words_for(failure)
            if isinstance(failure, policy.retry.never):
                await self.give_up(policy, delivery, failure, wait)
                return
            if self.aids is not None:
                self.aids.throttle.note_failure(delivery)
            await self._try_again(policy, delivery, failure, wait)

    async def _try_again(self, policy: RedeliveryPolicy, delivery: Delivery, failure: Failure, wait: Wait) -> None:
        tries, retry = delivery.failures, policy.retry
        is_quick = retry.allows(tries)
        seconds = retry.delay_after(tries) if is_quick else retry.parking_after(tries)
        if seconds is None:
            await self.give_up(policy, delivery, failure, wait)
        elif late := _why_too_late(delivery, seconds, is_quick=is_quick):
            await self.give_up(policy, delivery, failure, wait, late)
        else:
            if not isinstance(failure, str):
                # The first failure has the traceback. Repeating it for each try would only bury it.
                text = f"failed on try {tries}, {'retry in' if is_quick else 'parked for'} {seconds:g}s"
                policy.log(logging.WARNING, delivery, f"{text}: {delivery.cause}", failure if tries == 1 else None)
            policy.count("retried")
            if is_quick:
                self._note_wait(delivery, seconds)
                self.defer(delivery, seconds, keeps_place=True)
            else:
                await wait(self._park(policy, delivery, _record_of(delivery), seconds))

    def _note_wait(self, delivery: Delivery, seconds: float) -> None:
        delivery.seconds_waited += seconds
        if self.aids is not None and self._queue.keeps_order and delivery.seconds_waited >= _LONG_BLOCK_SECONDS:
            reason = f"to keep order, all messages wait for the retries of one that failed with {delivery.cause}"
            self.aids.conditions.enter("retries", "held back", reason)

    def _park(self, policy: RedeliveryPolicy, delivery: Delivery, record: ParkedRecord, seconds: float) -> Future[None]:
        """The future never fails: a message that cannot be parked waits in memory."""

        def note_outcome() -> None:
            if parked.error is None:
                policy.count("parked")
                self.note_way_clear()
            elif delivery.is_stale:
                self._queue.finish(delivery)
            else:
                self._warn_of_parking(policy, delivery, parked.error)
                wait_in_memory()

        def wait_in_memory() -> None:
            self.note_way_clear()
            delivery.record, delivery.is_suspect = record, False
            self.defer(delivery, seconds, keeps_place=False)

        if self.aids is None:
            wait_in_memory()
            return Future.of(None)
        parked = self.aids.park(delivery, record, seconds)
        parked.on_done(note_outcome)
        return first_of(parked)

    def _warn_of_parking(self, policy: RedeliveryPolicy, delivery: Delivery, error: BaseException) -> None:
        if policy.count("not parked") % 1000 == 1:
            text = f"cannot park, so the message waits in memory, and a restart ends its wait. {error}"
            policy.log(logging.ERROR, delivery, text)

    async def _admit_suspect(self, policy: RedeliveryPolicy, suspect: Delivery, wait: Wait) -> bool:
        is_first, self._link_of_last_suspect = suspect.channel is not self._link_of_last_suspect, suspect.channel
        if is_first and is_culprit(suspect):
            record = _record_of(suspect)
            if (seconds := wait_after_crash(record.crashes)) is None:
                suspect.failures += CULPRIT_AFTER_DEATHS + record.crashes
                await self.give_up(policy, suspect, _KILLS_ITS_PROCESS, wait)
                return False
            policy.log(logging.ERROR, suspect, f"parks it for {seconds:.0f}s: the process has died while it ran.")
            await wait(self._park(policy, suspect, replace(record, crashes=record.crashes + 1), seconds))
            return False
        policy.log(logging.WARNING, suspect, "runs it alone: the process has died several times while it was held.")
        is_alone: Future[None] = Future()
        self._io.drive(isolation(self._io).isolate(suspect, self._queue, is_alone))
        await wait(is_alone)
        # Flush earlier acks first. If this message crashes the process, it must be the first one redelivered.
        await wait(self._io.drive(self._consumer.connection.round_trip()))
        if self._queue.error is not None or suspect.is_stale:
            self._queue.put_back([suspect])
            return False
        return True


def _words_for(failure: Failure) -> str:
    return failure if isinstance(failure, str) else describe(failure)


def _record_of(delivery: Delivery) -> ParkedRecord:
    record = delivery.record or ParkedRecord(expiration=delivery.wire.expiration)
    return replace(record, failures=delivery.failures, cause=delivery.cause[:1000])


def _why_too_late(delivery: Delivery, seconds: float, *, is_quick: bool = False) -> str:
    """Why a try after this wait would be of no use, or an empty text."""
    if seconds > seconds_left_to_reply(delivery):
        return "(its requester would not wait for another try)"
    if not is_quick and time.monotonic() + seconds > delivery.expires_at:
        return "(it would expire before its next try)"
    return ""


def _is_brokers_doing(failure: Failure | None) -> bool:
    """Whether a lost link, a full queue or a full pool is behind it, and so not the message."""
    if isinstance(failure, BaseExceptionGroup):
        return all(map(_is_brokers_doing, failure.exceptions))
    for _ in range(10):  # causes can form a circle
        if not isinstance(failure, BaseException):
            break
        was_held = isinstance(failure, TransactionRolledBackError) and type(failure.__cause__) is JmsTimeoutError
        if was_held or isinstance(failure, _BROKER_TROUBLE):
            return True
        failure = failure.__cause__
    return False
