"""The broker's side of the store. What piles up during one write to the disk shares the next."""

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import TypeVar, TypeVarTuple

from jmsframework.broker.store.records import Changes, Loaded, Recovered
from jmsframework.concurrency.future import Future, suspend
from jmsframework.concurrency.io_thread import IoThread, Timer
from jmsframework.model.errors import JmsError, StoreError

T = TypeVar("T")
Args = TypeVarTuple("Args")
#: Told of an outcome: None for success.
Done = Callable[[JmsError | None], object]
PageReceiver = Callable[[list[Loaded] | JmsError], object]

RETRY_SECONDS = 1.0
# Long enough for an ack to ride with the send that follows it, instead of making that send wait for the disk twice.
_LINGER_SECONDS = 0.002

logger = logging.getLogger(__name__)


class Store:
    """The store of a broker that keeps all in memory: it writes nothing, and so never makes anyone wait."""

    on_disk = False
    #: Whether a backlog was defined or deleted, and that is not on disk yet.
    defining = False

    async def open(self) -> Recovered:
        return Recovered()

    async def close(self) -> None:
        """Write what is left."""

    def commit(self, changes: Changes, done: Done) -> None:
        """Make changes that someone waits for. Outcomes come in the order of the calls, even with no changes."""
        done(None)

    def flush(self, done: Done) -> None:
        """Call back once all that was asked for so far has been written."""
        done(None)

    def load(self, keys: list[int], receive: PageReceiver) -> None:
        receive([])

    # The broker has acted on the three changes below already, so they are tried until they succeed.

    def remove(self, id_: int) -> None:
        pass

    def set_redeliveries(self, id_: int, count: int) -> None:
        pass

    def define(self, backlog: int, definition: str | None) -> None:
        pass

    async def flushed(self) -> None:
        written: Future[JmsError | None] = Future()
        self.flush(written.succeed)
        await suspend(written)


@dataclass(slots=True)
class _Batch:
    #: Changes that the broker has acted on already.
    owed: Changes = field(default_factory=Changes)
    #: Changes that take effect only if they are written.
    proposed: Changes = field(default_factory=Changes)
    waiters: list[Done] = field(default_factory=list)
    reads: list[tuple[list[int], PageReceiver]] = field(default_factory=list)


class DiskStore(Store):
    on_disk = True

    def __init__(self, io: IoThread, directory: Path) -> None:
        from jmsframework.broker.store.database import Database  # a broker in memory saves 30 ms of imports

        self._io = io
        self._database = Database(directory, io.descriptors)
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._next = _Batch()
        self._writing: _Batch | None = None
        self._timer: Timer | None = None
        self._due = False
        self._failing = False
        self._closed = False

    async def open(self) -> Recovered:
        threading.Thread(target=self._work, name="jms-store", daemon=True).start()
        try:
            return await self._call(self._database.open)
        except BaseException:
            self._jobs.put(None)
            raise

    async def close(self) -> None:
        await self.flushed()
        self._closed = True
        await self._call(self._database.close)
        self._jobs.put(None)

    def commit(self, changes: Changes, done: Done) -> None:
        if changes or self._next.waiters or (self._writing and self._writing.waiters):
            self._next.proposed.extend(changes)
            self._next.waiters.append(done)
            self._start_soon()
        else:
            done(None)

    def flush(self, done: Done) -> None:
        if self._writing or self._next.waiters or self._next.owed:
            self._next.waiters.append(done)
            self._start_soon()
        else:
            done(None)

    def load(self, keys: list[int], receive: PageReceiver) -> None:
        self._next.reads.append((keys, receive))
        self._start_soon()

    def remove(self, id_: int) -> None:
        self._next.owed.removed.append(id_)
        self._start_later()

    def set_redeliveries(self, id_: int, count: int) -> None:
        self._next.owed.redeliveries[id_] = count
        self._start_later()

    def define(self, backlog: int, definition: str | None) -> None:
        self._next.owed.definitions[backlog] = definition
        self.defining = True
        self._start_later()

    def _start_soon(self) -> None:
        if not self._due:
            self._due = True
            self._io.after_batch(self._start)

    def _start_later(self) -> None:
        if self._timer is None:
            self._timer = self._io.call_later(RETRY_SECONDS if self._failing else _LINGER_SECONDS, self._start_soon)

    def _start(self) -> None:
        if self._writing is None and not self._closed:
            if self._timer is not None:
                self._timer.cancel()
            self._timer, self._due = None, False
            self._writing, self._next = self._next, _Batch()
            self._jobs.put(partial(self._run, self._writing))

    def _finish(self, batch: _Batch, error: JmsError | None, pages: list[list[Loaded] | JmsError]) -> None:
        waiters = batch.waiters
        if error is not None:
            if not self._failing:
                logger.error("%s", error)
            # Later work may rest on this: a resend is confirmed because its first copy was on the way to the disk.
            waiters += self._next.waiters
            self._next.waiters, self._next.proposed = [], Changes()
            batch.owed.extend(self._next.owed)
            self._next.owed = batch.owed
        self._failing = error is not None
        self.defining = bool(self._next.owed.definitions)
        # While these run, the batch still counts as being written, so that no new commit overtakes them.
        for done in waiters:
            _attempt(done, error)
        for (_, receive), page in zip(batch.reads, pages, strict=True):
            _attempt(receive, page)
        self._writing = None
        if self._due:
            self._start()
        elif self._next.owed:
            self._start_later()

    async def _call(self, function: Callable[[], T]) -> T:
        outcome: Future[T | JmsError] = Future()
        self._jobs.put(lambda: outcome.succeed(_attempt(function)))
        result = await suspend(outcome)
        if isinstance(result, JmsError):
            raise result
        return result

    # The rest runs on the store's thread.

    def _work(self) -> None:
        # A forked child never unwinds this frame, so it never closes the parent's database.
        while job := self._jobs.get():
            job()
            del job  # it may hold large messages

    def _run(self, batch: _Batch) -> None:
        error = None
        batch.proposed.extend(batch.owed)
        if batch.proposed:
            error = _attempt(self._database.write, batch.proposed)
            # Acks must get through on a full disk, since they are what makes room.
            if error is not None and batch.owed and not _attempt(self._database.write, batch.owed):
                batch.owed = Changes()
        pages = [_attempt(self._database.read, keys) for keys, _ in batch.reads]
        self._io.post(self._finish, batch, error, pages)


def _attempt(function: Callable[[*Args], T], *args: *Args) -> T | JmsError:
    try:
        return function(*args)
    except JmsError as error:
        return error
    except Exception as error:
        logger.exception("Internal error in the message store")
        return StoreError(f"The message store failed with {type(error).__name__}. See the broker's log.")
