"""The messages of a queue, a subscription or the scheduler, in delivery order. I/O thread only."""

from abc import ABC, abstractmethod
from collections import OrderedDict
from heapq import heappop, heappush
from itertools import islice

from sortedcontainers import SortedList

from jmsframework.broker.context import Context
from jmsframework.broker.entry import ID_MASK, Entry
from jmsframework.broker.store.records import Loaded, StoredLog
from jmsframework.broker.store.store import RETRY_SECONDS
from jmsframework.concurrency.logs import get_logger
from jmsframework.model.errors import JmsError, MessageFormatError
from jmsframework.wire.openwire import decode_message

PAGE_LENGTH = 256

logger = get_logger(__name__)


class MessageLog(ABC):
    """An entry is added, waits, is taken by a consumer, and is then either given back or forgotten."""

    def __init__(self, context: Context, id_: int, *, durable: bool) -> None:
        self.id = id_
        #: Whether its persistent messages go to the disk.
        self.stored = durable and context.store.on_disk
        #: Keys. While a stored entry waits, nothing else of it has to be in memory.
        self.waiting: SortedList[int] = SortedList()
        self.taken: dict[int, Entry] = {}
        self.memory_bytes = 0
        self.deleted = False
        self._context = context
        self._unstored: OrderedDict[int, Entry] = OrderedDict()
        self._loading = False

    @abstractmethod
    def wake(self) -> None:
        """Look for work soon, since something has changed."""

    def has_room(self) -> bool:
        """Whether another message may be kept in memory. A log with none in memory always has room."""
        limit = self._context.limits.memory_bytes
        return not self.memory_bytes or (self.memory_bytes < limit / 2 and self._context.memory_bytes < limit)

    def restore(self, stored: StoredLog) -> None:
        self.waiting.update(stored.keys)
        self.wake()

    def add(self, entry: Entry) -> None:
        if not entry.stored:
            self._count_memory(entry.size)
        self._put(entry)

    def find(self, key: int) -> Entry | None:
        """A waiting entry, if it is in memory."""
        return self._context.cache.get(key) or self._unstored.get(key)

    def load(self, key: int) -> None:
        """Read a waiting entry and the page that follows it into memory, and then `wake`."""
        if not self._loading:
            self._loading = True
            page = islice(self.waiting.irange(key), PAGE_LENGTH)
            self._context.store.load([key for key in page if self.find(key) is None], self._loaded)

    def take(self, entry: Entry) -> None:
        key = entry.key
        self.waiting.remove(key)
        self.taken[key] = entry
        if entry.stored:
            self._context.cache.discard(key)
        else:
            del self._unstored[key]

    def give_back(self, entry: Entry) -> None:
        """Let a taken entry wait again, in its old place."""
        if self.taken.pop(entry.key, None):
            self._put(entry)

    def forget(self, entry: Entry) -> None:
        """Let go of a taken entry. Deleting it from the store is the caller's part."""
        if self.taken.pop(entry.key, None) and not entry.stored:
            self._count_memory(-entry.size)

    def discard(self, entry: Entry) -> None:
        """Let go of a taken entry, and delete it from the store."""
        self.forget(entry)
        if entry.stored:
            self._context.store.remove(entry.key & ID_MASK)

    def delete(self) -> None:
        self.deleted = True
        if self.stored:
            self._context.store.define(self.id, None)
        self.waiting.clear()
        self.taken.clear()
        self._unstored.clear()
        self._count_memory(-self.memory_bytes)

    def _count_memory(self, size: int) -> None:
        self.memory_bytes += size
        self._context.count_memory(size)

    def _put(self, entry: Entry) -> None:
        self.waiting.add(entry.key)
        if entry.stored:
            self._context.cache.put(entry)
        else:
            self._unstored[entry.key] = entry
        self.wake()

    def _loaded(self, page: list[Loaded] | JmsError) -> None:
        if isinstance(page, JmsError):
            logger.error("%s", page)
            self._context.io.call_later(RETRY_SECONDS, self._loaded, list[Loaded]())
            return
        self._loading = False
        # Backwards, so that the entry that is needed first is the last to be pushed out of the cache.
        for key, redeliveries, frame in reversed(page):
            if key in self.waiting and self.find(key) is None:
                try:
                    message = decode_message(frame or b"")
                except MessageFormatError:
                    logger.error(
                        "Stored message %d of %s is damaged. It is skipped, and left on disk.", key & ID_MASK, self
                    )
                    self.waiting.remove(key)
                else:
                    self._context.cache.put(Entry(key, message, message.size, True, redeliveries))
        self.wake()


class Cursor:
    """A reader's place in a log, so that it looks at each message once however long the log is."""

    def __init__(self, log: MessageLog) -> None:
        self._backlog = log
        #: The highest key fetched so far. A waiting key up to it is in `_candidates`, or was skipped.
        self._frontier = -1
        #: A heap. Some of its keys may have been taken by other readers since.
        self._candidates: list[int] = []

    def peek(self) -> int | None:
        """The lowest key that was not skipped, or None at the end."""
        if not self._candidates:
            self._candidates = self._next_page()
        return self._candidates[0] if self._candidates else None

    def advance(self) -> None:
        heappop(self._candidates)

    def offer(self, key: int) -> None:
        """Note a message that was added or given back, since its place may be behind the cursor."""
        if key <= self._frontier:
            heappush(self._candidates, key)
            if len(self._candidates) > 2 * len(self._backlog.waiting) + 4 * PAGE_LENGTH:
                self.rewind()  # most candidates are gone, and starting over frees them

    def rewind(self) -> None:
        self._frontier, self._candidates = -1, []

    def copy(self) -> "Cursor":
        twin = Cursor(self._backlog)
        twin._frontier, twin._candidates = self._frontier, self._candidates.copy()
        return twin

    def _next_page(self) -> list[int]:
        waiting = self._backlog.waiting
        if not waiting or waiting[-1] <= self._frontier:
            return []
        page = list(islice(waiting.irange(self._frontier + 1), PAGE_LENGTH))
        self._frontier = page[-1]
        return page


class SnapshotCursor(Cursor):
    """Goes once through what a log holds now, taken messages included."""

    def __init__(self, log: MessageLog) -> None:
        super().__init__(log)
        self._keys = iter(sorted([*log.taken, *log.waiting]))

    def _next_page(self) -> list[int]:
        return list(islice(self._keys, PAGE_LENGTH))
