"""Adds each message to the logs where it belongs, and moves dead letters. I/O thread only."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from jmsframework.broker import names
from jmsframework.broker.context import Context
from jmsframework.broker.destinations import Destinations
from jmsframework.broker.duplicate_filter import DuplicateFilter
from jmsframework.broker.entry import Entry, admitted_copy, now_ms, rank_by_priority
from jmsframework.broker.queue import MessageQueue
from jmsframework.broker.scheduler import SCHEDULE_ID, Scheduler, schedule_of
from jmsframework.broker.store.records import Recovered
from jmsframework.broker.store.store import RETRY_SECONDS, OnOutcome
from jmsframework.broker.store_transaction import StoreTransaction
from jmsframework.concurrency.logs import get_logger
from jmsframework.model.destination import DEAD_LETTER_QUEUE, Destination, Topic
from jmsframework.model.errors import JmsError, MessageFormatError, UnsupportedError
from jmsframework.model.java_types import Long
from jmsframework.wire.commands import WireMessage
from jmsframework.wire.primitives import decode_properties, encode_properties

_SCHEDULER_MANAGEMENT = Topic("ActiveMQ.Scheduler.Management")

logger = get_logger(__name__)


class Router:
    def __init__(self, context: Context) -> None:
        self.destinations = Destinations(context, self.dead_letter)
        self.scheduler = Scheduler(context, self._route_scheduled)
        self.context = context
        self._duplicates = DuplicateFilter()

    def restore(self, recovered: Recovered) -> None:
        self.destinations.restore(recovered)
        if SCHEDULE_ID in recovered.logs:
            self.scheduler.restore(recovered.logs[SCHEDULE_ID])
        for send in recovered.recent_sends:
            self._duplicates.record(send)

    def check(self, message: WireMessage) -> None:
        """Raise if a message cannot be accepted. Creates its destinations."""
        if message.data_structure is not None:
            raise MessageFormatError("A message from a client must not carry a command. SendKey it without one.")
        if message.destination == _SCHEDULER_MANAGEMENT:
            raise UnsupportedError(
                "The embedded broker cannot list or remove scheduled messages. Use ActiveMQ for that."
            )
        schedule_of(message)
        for part in names.split(message.destination):
            self.destinations.resolve(part)

    def has_room(self, message: WireMessage) -> bool:
        context = self.context
        if context.memory_bytes < context.limits.memory_bytes / 2:
            return True
        logs = [self.scheduler] if schedule_of(message) else (queue for queue, _ in self._targets(message))
        return all((message.persistent and log.stored) or log.has_room() for log in logs)

    def commit(
        self, sent: Iterable[WireMessage], done: OnOutcome, consumed: Iterable[tuple[MessageQueue, Entry]] = ()
    ) -> None:
        """Add messages that passed `check` and remove taken ones, all or none."""
        transaction, now = StoreTransaction(self.context, self._duplicates), now_ms()
        try:
            for message in sent:
                if schedule := schedule_of(message):
                    scheduled = admitted_copy(message, message.destination, 0, now)
                    transaction.add(self.scheduler, scheduled, now + schedule.delay_ms)
                else:
                    self._route(transaction, message, now)
        except JmsError as error:
            transaction.abandon()
            done(error)
            return
        for queue, entry in consumed:
            transaction.remove(queue, entry)
        transaction.commit(done)

    def dead_letter(self, queue: MessageQueue, entry: Entry, cause: str | None) -> None:
        """Move a taken entry to the dead letter queue, or discard it where ActiveMQ does."""
        message = entry.message
        if not (message.persistent and queue.redelivers) or queue.destination == DEAD_LETTER_QUEUE:
            logger.debug("Discarded the message %s on %s", message.message_id, queue)
            queue.discard(entry)
            return

        def retry_if_failed(error: JmsError | None) -> None:
            if error is not None:
                self.context.io.call_later(RETRY_SECONDS, self.dead_letter, queue, entry, cause)

        # No duplicate filter: two queues may each dead-letter their copy of one message.
        transaction = StoreTransaction(self.context)
        transaction.remove(queue, entry)
        self._route(transaction, _as_dead_letter(message, cause), now_ms())
        transaction.commit(retry_if_failed)

    def _route(self, transaction: StoreTransaction, message: WireMessage, now: int) -> None:
        rank, copy = rank_by_priority(message.priority), None
        for queue, destination in self._targets(message, count=True):
            # A topic's subscriptions share one copy.
            if copy is None or copy.destination is not destination:
                copy = admitted_copy(message, destination, next(self.context.ids), now)
            transaction.add(queue, copy, rank, expiration=copy.expiration)

    def _route_scheduled(self, transaction: StoreTransaction, message: WireMessage) -> None:
        try:
            self._route(transaction, message, message.timestamp)
        except JmsError as error:
            logger.error("A scheduled message cannot go to %s, and is dead-lettered: %s", message.destination, error)
            self._route(transaction, _as_dead_letter(message, str(error)), message.timestamp)

    def _targets(self, message: WireMessage, *, count: bool = False) -> Iterator[tuple[MessageQueue, Destination]]:
        """Each queue that gets a copy, with the destination that the copy names."""
        parts = names.split(message.destination)
        for part in parts:
            if part.is_temporary and self.destinations.find(part) is None:
                continue  # it was deleted while the message waited for a commit or for memory
            target = self.destinations.resolve(part)
            named = message.destination if part.name == message.destination.name else part
            if isinstance(target, MessageQueue):
                yield target, named
                continue
            target.counters.enqueued += count
            for subscription in target.subscriptions:
                if subscription.wants(message):
                    yield subscription, named
            for queue in target.queues:
                yield queue, queue.destination


def _as_dead_letter(message: WireMessage, cause: str | None) -> WireMessage:
    letter = replace(message, original_destination=message.destination, destination=DEAD_LETTER_QUEUE, expiration=0)
    with suppress(MessageFormatError):  # properties that cannot be read stay as they are
        properties = decode_properties(message.marshalled_properties)
        properties["originalExpiration"] = Long(message.expiration)
        if cause is not None:
            properties["dlqDeliveryFailureCause"] = cause
        letter.marshalled_properties = encode_properties(properties)
    return letter
