"""A message log with consumers: decides which consumer gets which message. I/O thread only."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import groupby, islice
from typing import Protocol

from sortedcontainers import SortedList

from jmsframework.broker.context import Context, Counters
from jmsframework.broker.entry import QUEUE_KEY_BITS, Entry, expiry_key, now_ms
from jmsframework.broker.limits import MIB
from jmsframework.broker.message_log import PAGE_LENGTH, Cursor, MessageLog, SnapshotCursor
from jmsframework.broker.selectors import Selector
from jmsframework.broker.store.records import StoredLog
from jmsframework.concurrency.io_thread import Timer
from jmsframework.model.destination import Destination
from jmsframework.wire.commands import ConsumerInfo, WireMessage

#: Moves a taken entry to the dead letter queue with a cause, or discards it where ActiveMQ does.
DeadLetter = Callable[["MessageQueue", Entry, str | None], None]

# A dispatch turn ends after looking at this many bytes, so that sockets are served and can report that they are full.
_TURN_BYTES = 2 * MIB
_STALE_KEY_BYTES = 64
_REMEMBERED_SELECTORS = 16
_REMEMBERED_GROUPS = 100_000
_SWEEP_SECONDS = 1.0


class QueueConsumer(Protocol):
    """What a queue needs of a `Consumer`."""

    info: ConsumerInfo
    readers: list["Reader"]
    selector: Selector | None
    selector_text: str

    def is_ready(self) -> bool: ...
    def deliver(self, queue: "MessageQueue", entry: Entry, message: WireMessage) -> bool: ...
    def end_search(self) -> None: ...


@dataclass(slots=True, eq=False)
class Reader:
    """One consumer at one queue. A consumer with a wildcard has several."""

    consumer: QueueConsumer
    queue: "MessageQueue"
    cursor: Cursor
    #: False once this reader has looked at every waiting message.
    searching: bool = True
    #: Whether the cursor skipped a message that matched the selector, as it does for another consumer's group.
    passed_over_match: bool = False


class MessageQueue(MessageLog):
    #: Whether a message outlives its consumer, and so can be redelivered or dead-lettered.
    redelivers = True

    def __init__(
        self, context: Context, id_: int, destination: Destination, dead_letter: DeadLetter, *, durable: bool
    ) -> None:
        super().__init__(context, id_, durable=durable)
        self.destination = destination
        self.dead_letter = dead_letter
        self.counters = Counters()
        self.readers: list[Reader] = []
        #: The readers that may be served, highest consumer priority first. Those of one tier take turns.
        self._tiers: list[deque[Reader]] = []
        #: The last cursor of each selector. A polling client opens a consumer per message, and must not start over.
        self._bookmarks: dict[str, Cursor] = {}
        self._group_owners: dict[str, Reader] = {}
        self._expiring: SortedList[int] = SortedList()
        self._sweep_timer: Timer | None = None
        self._dispatch_due = False
        self._turn_bytes_left = 0

    def __str__(self) -> str:
        return str(self.destination)

    def attach(self, consumer: QueueConsumer) -> None:
        if consumer.info.browser:
            cursor: Cursor = SnapshotCursor(self)
        else:
            bookmark = self._bookmarks.get(consumer.selector_text)
            cursor = bookmark.copy() if bookmark else Cursor(self)
        reader = Reader(consumer, self, cursor)
        self.readers.append(reader)
        consumer.readers.append(reader)
        self._arrange_readers()

    def detach(self, reader: Reader) -> None:
        self.readers.remove(reader)
        reader.consumer.readers.remove(reader)
        selector = reader.consumer.selector_text
        if selector and not reader.passed_over_match and not reader.consumer.info.browser:
            self._bookmarks.pop(selector, None)
            self._bookmarks[selector] = reader.cursor
            if len(self._bookmarks) > _REMEMBERED_SELECTORS:
                del self._bookmarks[next(iter(self._bookmarks))]
        self._end_groups([group for group, owner in self._group_owners.items() if owner is reader])
        self._arrange_readers()

    def wake(self) -> None:
        if not self._dispatch_due and self.readers:
            self._dispatch_due = True
            self._context.io.after_batch(self._dispatch)

    def restore(self, stored: StoredLog) -> None:
        super().restore(stored)
        self._expiring.update(stored.expiring)
        self._sweep_later(_SWEEP_SECONDS)

    def add(self, entry: Entry) -> None:
        self.counters.enqueued += 1
        super().add(entry)

    def take(self, entry: Entry) -> None:
        super().take(entry)
        if entry.message.expiration:
            self._expiring.discard(expiry_key(entry.message.expiration, entry.key))

    def count_consumed(self, destination: Destination) -> None:
        """Count a message that was sent to `destination` as gone from this queue."""
        self.counters.dequeued += 1

    def expire(self, entry: Entry) -> None:
        """Dead-letter a taken entry that has expired."""
        self.counters.expired += 1
        self.dead_letter(self, entry, f"java.lang.Throwable: Message Expired. Expiration:{entry.message.expiration}")

    def _put(self, entry: Entry) -> None:
        super()._put(entry)
        key = entry.key
        for reader in self.readers:
            reader.cursor.offer(key)
        for bookmark in self._bookmarks.values():
            bookmark.offer(key)
        if entry.message.expiration:
            self._expiring.add(expiry_key(entry.message.expiration, key))
            self._sweep_later(_SWEEP_SECONDS)

    def _arrange_readers(self) -> None:
        def rank(reader: Reader) -> int:
            return -reader.consumer.info.priority

        ranked = sorted(self.readers, key=rank)
        browsers = [reader for reader in ranked if reader.consumer.info.browser]
        consumers = [reader for reader in ranked if not reader.consumer.info.browser]
        exclusive = [reader for reader in consumers if reader.consumer.info.exclusive]
        if exclusive:
            consumers = exclusive[:1]
            self._end_groups(list(self._group_owners))
        self._tiers = [deque(tier) for _, tier in groupby(consumers, rank)]
        if browsers:
            self._tiers.insert(0, deque(browsers))
        self.wake()

    def _dispatch(self) -> None:
        if not self._context.running:
            return
        self._dispatch_due, self._turn_bytes_left = False, _TURN_BYTES
        if self._context.draining and self.stored and not self._unstored:
            return
        for reader in self.readers:
            reader.searching = False
        for tier in self._tiers:
            idle = 0
            while idle < len(tier):
                reader = tier[0]
                tier.rotate(-1)
                idle = 0 if self._serve(reader) else idle + 1
        if self._turn_bytes_left <= 0 and not self._dispatch_due:
            self._dispatch_due = True
            self._context.io.call_later(0, self._dispatch)
        for reader in self.readers:
            if not reader.searching:
                reader.consumer.end_search()

    def _serve(self, reader: Reader) -> bool:
        """Give a reader its next message, if it has room and there is one."""
        consumer, cursor = reader.consumer, reader.cursor
        reader.searching = True
        if not consumer.is_ready():
            return False
        while self._turn_bytes_left > 0:
            key = cursor.peek()
            if key is None:
                reader.searching = False
                break
            entry = self.find(key)
            if entry is None:
                if key in self.waiting:
                    self.load(key)
                    break
                entry = self.taken.get(key) if consumer.info.browser else None
            cursor.advance()
            self._turn_bytes_left -= _STALE_KEY_BYTES if entry is None else entry.size
            if entry is not None and self._offer(reader, entry):
                return True
        return False

    def _offer(self, reader: Reader, entry: Entry) -> bool:
        consumer, message = reader.consumer, entry.message
        if message.expiration and message.expiration <= now_ms():
            if entry.key not in self.taken:
                self._expire_waiting(entry)
            return False
        if consumer.selector is not None and not consumer.selector(_as_selected(entry)):
            return False
        if consumer.info.browser:
            return consumer.deliver(self, entry, message)

        group = None if self.destination.is_topic else message.group_id
        owner = self._group_owners.get(group) if group else reader
        if owner is None:
            message = replace(message, group_first_for_consumer=True)
        if (owner is not None and owner is not reader) or not consumer.deliver(self, entry, message):
            reader.passed_over_match = True
            return False
        self.counters.dispatched += 1
        self.take(entry)
        if not self.redelivers:
            self.forget(entry)
        if group:
            self._assign_group(group, reader, ends=message.group_sequence < 0)
        return True

    def _assign_group(self, group: str, reader: Reader, *, ends: bool) -> None:
        owners = self._group_owners
        owners.pop(group, None)
        owners[group] = reader  # last, so that the least recently used groups come first
        if ends:
            self._end_groups([group])
        elif len(owners) > _REMEMBERED_GROUPS:
            self._end_groups(list(islice(owners, _REMEMBERED_GROUPS // 2)))

    def _end_groups(self, groups: list[str]) -> None:
        for group in groups:
            del self._group_owners[group]
        for reader in self.readers:
            if groups and reader.passed_over_match:
                reader.passed_over_match = False
                reader.cursor.rewind()

    def _expire_waiting(self, entry: Entry) -> None:
        self.take(entry)
        self.count_consumed(entry.message.destination)
        self.expire(entry)

    def _sweep_later(self, seconds: float) -> None:
        if self._sweep_timer is None and self._expiring:
            self._sweep_timer = self._context.io.call_later(seconds, self._sweep)

    def _sweep(self) -> None:
        """Expire messages that no consumer is about to look at."""
        self._sweep_timer = None
        if self.deleted or not self._context.running:
            return
        due = list(islice(self._expiring.irange(maximum=expiry_key(now_ms(), 0)), PAGE_LENGTH))
        for item in due:
            key = item & ((1 << QUEUE_KEY_BITS) - 1)
            if entry := self.find(key):
                self._expire_waiting(entry)
            elif key in self.waiting:
                self.load(key)
            else:
                self._expiring.remove(item)
        self._sweep_later(_SWEEP_SECONDS / 100 if due else _SWEEP_SECONDS)


def _as_selected(entry: Entry) -> WireMessage:
    """The message with its entry's redelivery count, for selectors on `JMSRedelivered` and `JMSXDeliveryCount`."""
    return replace(entry.message, redelivery_counter=entry.redeliveries) if entry.redeliveries else entry.message
