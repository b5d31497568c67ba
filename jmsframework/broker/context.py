"""What all parts of one broker share. I/O thread only."""

import itertools
import uuid
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from jmsframework.broker.entry import Entry
from jmsframework.broker.limits import MIB, BrokerLimits
from jmsframework.broker.store.store import DiskStore, Store
from jmsframework.concurrency.io_thread import IoThread
from jmsframework.wire.ids import MessageId, ProducerId

_CACHE_BYTES = 32 * MIB


class Cache:
    """The stored messages that were last sent or read, so that most are delivered with no read from the disk."""

    def __init__(self) -> None:
        self._entries: OrderedDict[int, Entry] = OrderedDict()
        self._bytes = 0
        self.get = self._entries.get

    def put(self, entry: Entry) -> None:
        while self._bytes > _CACHE_BYTES:
            self._bytes -= self._entries.popitem(last=False)[1].size
        self._entries[entry.key] = entry
        self._bytes += entry.size

    def discard(self, key: int) -> None:
        entry = self._entries.pop(key, None)
        if entry is not None:
            self._bytes -= entry.size


@dataclass(slots=True)
class Counters:
    enqueued: int = 0
    dispatched: int = 0
    dequeued: int = 0
    expired: int = 0


class Context:
    def __init__(self, name: str, io: IoThread, directory: Path | None, limits: BrokerLimits) -> None:
        self.name = name
        self.io = io
        self.directory = directory
        self.connector_urls: list[str] = []
        self.store = DiskStore(io, directory) if directory else Store()
        self.limits = limits
        self.cache = Cache()
        self.running = False
        #: Whether it is about to stop, and leaves stored messages to the next broker.
        self.draining = False
        #: New at each start, so that the broker's own message ids never repeat.
        self.broker_id = f"ID:broker-{uuid.uuid4().hex}"
        self.producer_id = ProducerId(self.broker_id, 0, 0)
        #: The source of entry ids and of broker sequence ids.
        self.ids = itertools.count(1)
        #: Entries with ids up to this one were in the store when the last process died. One may have killed it.
        self.highest_suspect_id = 0
        #: The size of the messages that are not on disk.
        self.memory_bytes = 0
        #: Each is called once, the next time that `memory_bytes` falls.
        self.waiting_for_memory: set[Callable[[], None]] = set()

    def new_message_id(self) -> MessageId:
        sequence = next(self.ids)
        return MessageId(self.producer_id, sequence, sequence)

    def count_memory(self, size: int) -> None:
        self.memory_bytes += size
        while size < 0 and self.waiting_for_memory:
            self.io.after_batch(self.waiting_for_memory.pop())
