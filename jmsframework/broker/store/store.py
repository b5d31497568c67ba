"""The store as the I/O thread uses it. Changes that arrive during one write to the disk share the next write."""

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import TypeVar, TypeVarTuple

from jmsframework.broker.store.records import Changes, Loaded, Recovered
from jmsframework.concurrency.future import Future
from jmsframework.concurrency.io_thread import IoThread, Timer
from jmsframework.concurrency.logs import get_logger
from jmsframework.concurrency.waiting import suspend
from jmsframework.model.errors import JmsError, StoreError

T = TypeVar("T")
Args = TypeVarTuple("Args")
#: Called with the error, or with None for success.
OnOutcome = Callable[[JmsError | None], object]
PageReceiver = Callable[[list[Loaded] | JmsError], object]

RETRY_SECONDS = 1.0
# An ack waits this long to share a write with the next send. Otherwise that send would wait for two writes.
_LINGER_SECONDS = 0.002

logger = get_logger(__name__)

# A fork waits for the job in hand. The child may take the store over, and must not inherit a mutex that SQLite holds.
_no_fork = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_no_fork.acquire, after_in_parent=_no_fork.release, after_in_child=_no_fork.release)


class Store:
    """The store of a broker that keeps all in memory: it writes nothing, and so never makes anyone wait."""

    on_disk = False
    #: Whether a log was created or deleted since the last write.
    has_unwritten_definitions = False

    async def open(self) -> Recovered:
        return Recovered()

    async def close(self) -> None:
        """Write what is left."""

    def commit(self, changes: Changes, done: OnOutcome) -> None:
        """Make changes that someone waits for. Outcomes come in the order of the calls, even with no changes."""
        done(None)

    def flush(self, done: OnOutcome) -> None:
        """Call back once all that was asked for so far has been written."""
        done(None)

    def load(self, keys: list[int], receive: PageReceiver) -> None:
        receive([])

    # The three changes below have taken effect in memory already, so a failed write of them is retried.

    def remove(self, id_: int) -> None: ...

    def set_redeliveries(self, id_: int, count: int) -> None: ...

    def define(self, log_id: int, definition: str | None) -> None: ...

    async def flushed(self) -> None:
        written: Future[JmsError | None] = Future()
        self.flush(written.succeed)
        await suspend(written)


@dataclass(slots=True)
class _Batch:
    #: Changes that have taken effect in memory already.
    applied: Changes = field(default_factory=Changes)
    #: Changes that take effect only if they are written.
    proposed: Changes = field(default_factory=Changes)
    waiters: list[OnOutcome] = field(default_factory=list)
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
        threading.Thread(target=self._run_jobs, name="jms-store", daemon=True).start()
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

    def commit(self, changes: Changes, done: OnOutcome) -> None:
        if changes or self._next.waiters or (self._writing and self._writing.waiters):
            self._next.proposed.extend(changes)
            self._next.waiters.append(done)
            self._start_soon()
        else:
            done(None)

    def flush(self, done: OnOutcome) -> None:
        if self._writing or self._next.waiters or self._next.applied:
            self._next.waiters.append(done)
            self._start_soon()
        else:
            done(None)

    def load(self, keys: list[int], receive: PageReceiver) -> None:
        self._next.reads.append((keys, receive))
        self._start_soon()

    def remove(self, id_: int) -> None:
        self._next.applied.removed.append(id_)
        self._start_later()

    def set_redeliveries(self, id_: int, count: int) -> None:
        self._next.applied.redeliveries[id_] = count
        self._start_later()

    def define(self, log_id: int, definition: str | None) -> None:
        self._next.applied.definitions[log_id] = definition
        self.has_unwritten_definitions = True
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
            self._jobs.put(partial(self._write_and_read, self._writing))

    def _finish(self, batch: _Batch, error: JmsError | None, pages: list[list[Loaded] | JmsError]) -> None:
        waiters = batch.waiters
        if error is not None:
            if not self._failing:
                logger.error("%s", error)
            # Fail the next batch too: it may confirm a resend as a duplicate of a message that this batch lost.
            waiters += self._next.waiters
            self._next.waiters, self._next.proposed = [], Changes()
            batch.applied.extend(self._next.applied)
            self._next.applied = batch.applied
        self._failing = error is not None
        self.has_unwritten_definitions = bool(self._next.applied.definitions)
        # `_writing` stays set while the waiters run, so that a new commit is not answered ahead of them.
        for done in waiters:
            _result_or_error(done, error)
        for (_, receive), page in zip(batch.reads, pages, strict=True):
            _result_or_error(receive, page)
        self._writing = None
        if self._due:
            self._start()
        elif self._next.applied:
            self._start_later()

    async def _call(self, function: Callable[[], T]) -> T:
        outcome: Future[T | JmsError] = Future()
        self._jobs.put(lambda: outcome.succeed(_result_or_error(function)))
        result = await suspend(outcome)
        if isinstance(result, JmsError):
            raise result
        return result

    # The rest runs on the store's thread.

    def _run_jobs(self) -> None:
        # A forked child never unwinds this frame, so it never closes the parent's database.
        while job := self._jobs.get():
            with _no_fork:
                job()
            del job  # or its messages would stay in memory until the next job

    def _write_and_read(self, batch: _Batch) -> None:
        error = None
        batch.proposed.extend(batch.applied)
        if batch.proposed:
            error = _result_or_error(self._database.write, batch.proposed)
            # Acks must get through on a full disk, since they are what makes room.
            if error is not None and batch.applied and not _result_or_error(self._database.write, batch.applied):
                batch.applied = Changes()
        pages = [_result_or_error(self._database.read, keys) for keys, _ in batch.reads]
        self._io.post(self._finish, batch, error, pages)


def _result_or_error(function: Callable[[*Args], T], *args: *Args) -> T | JmsError:
    try:
        return function(*args)
    except JmsError as error:
        return error
    except Exception as error:
        logger.exception("Internal error in the message store")
        return StoreError(f"The message store failed with {type(error).__name__}. See the broker's log.")
