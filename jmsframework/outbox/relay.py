"""Moves the outbox's rows to the broker.

The main lane takes all rows in order. A destination that holds a batch back gets a lane of its own until it has
caught up, and the main lane passes over its rows.
"""

import asyncio
import contextvars
import math
import os
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from jmsframework.concurrency.logs import get_logger
from jmsframework.messaging.context import MessagingContext
from jmsframework.outbox.backlog import Backlog, count_waiting
from jmsframework.outbox.batch import Batch, BatchSize
from jmsframework.outbox.claims import Claims
from jmsframework.outbox.store import OutboxStore, Row

_PAUSE_SECONDS = 1.0
# Each takes one of the pool's sessions. Further lanes take turns.
_MOST_SIDE_BATCHES = 32
# A stop starts new batches for the first time, and abandons the last one after the second.
_DRAIN_SECONDS, _STOP_SECONDS = 0.5, 1.5
_WILL_TRY_AGAIN = "The outbox keeps its messages, and will try again. %s"

logger = get_logger("jmsframework.sql")


@dataclass
class _Lane:
    """Sends one batch at a time."""

    claims: Claims
    size: BatchSize = field(default_factory=BatchSize)
    problem: str | None = None
    failing_since: float = math.inf

    def note_failure(self, error: BaseException) -> None:
        if (problem := _describe(error)) != self.problem:
            logger.warning(_WILL_TRY_AGAIN, problem)
        self.problem, self.failing_since = problem, min(self.failing_since, time.monotonic())

    def note_success(self) -> None:
        self.problem, self.failing_since = None, math.inf


class Relay:
    """A task on the application's event loop, from construction until `stop`."""

    def __init__(
        self, store: OutboxStore, context: MessagingContext, takeover_seconds: float, poll_seconds: float
    ) -> None:
        self.backlog = Backlog()
        self._store = store
        self._context = context
        self._poll_seconds = poll_seconds
        self._main = _Lane(Claims(takeover_seconds))
        #: By destination.
        self._side_lanes: dict[str, _Lane] = {}
        self._side_turns = asyncio.Semaphore(_MOST_SIDE_BATCHES)
        self._tasks = asyncio.TaskGroup()
        self._wake = asyncio.Event()
        self._stop_at = math.inf
        self._pid = os.getpid()
        self._loop = asyncio.get_running_loop()
        # An empty context, so that it joins no transaction and no trace of whoever started the application.
        self._task = asyncio.create_task(self._run(), name="jms-outbox", context=contextvars.Context())

    def problem(self, max_lag_seconds: float) -> str | None:
        """Safe from any thread."""
        main, held_back = self._main, ", ".join(list(self._side_lanes)[:5])
        cause = main.problem or (held_back and f"The broker is holding back its messages to {held_back}.")
        if (lag := self.backlog.lag_seconds) > max_lag_seconds:
            return f"The outbox's oldest message has waited for {lag:.0f} s, which is past its max_lag. {cause}".strip()
        if (seconds := time.monotonic() - main.failing_since) > max_lag_seconds:  # the backlog may be unreadable
            return f"The outbox's relay has been failing for {seconds:.0f} s. {cause}"
        return None

    def count_pending(self) -> int:
        """Asks the database, and blocks."""
        return self._store.run_blocking(count_waiting)

    def note_commit(self, is_under_way: Callable[[], bool]) -> None:
        """Look for new rows once the commit has ended. Safe from any thread."""
        if os.getpid() == self._pid:  # a forked child has no relay
            with suppress(RuntimeError):  # the loop has just closed
                self._loop.call_soon_threadsafe(self._wake_after, is_under_way)

    async def stop(self) -> None:
        self._stop_at = time.monotonic() + _DRAIN_SECONDS
        self._wake.set()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._task, _STOP_SECONDS)

    def _wake_after(self, is_under_way: Callable[[], bool]) -> None:
        if is_under_way():
            self._loop.call_later(0.001, self._wake_after, is_under_way)
        else:
            self._wake.set()

    async def _run(self) -> None:
        async with self._tasks:
            self._tasks.create_task(self._run_main_lane())

    async def _run_main_lane(self) -> None:
        while True:
            is_last_round = self._stop_at < math.inf
            self._wake.clear()
            try:
                while await self._relay_main_batch() and time.monotonic() < self._stop_at:
                    self._main.note_success()
                if self.backlog.pending and not self._side_lanes:
                    await self._store.run(self.backlog.measure)
            except Exception as error:
                self._main.note_failure(error)
                if self._stop_at < math.inf:
                    return
                await asyncio.sleep(_PAUSE_SECONDS)
                continue
            self._main.note_success()
            if is_last_round:
                return
            with suppress(TimeoutError):
                async with asyncio.timeout(self._poll_seconds):
                    await self._wake.wait()

    async def _relay_main_batch(self) -> bool:
        """False if there is nothing to take."""
        await self._measure_if_stale()
        if (batch := await self._take_batch(self._main)) is None:
            return False
        relaying = self._tasks.create_task(_failure_of(batch))
        while not batch.is_done_or_held_back.is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout(_PAUSE_SECONDS):
                    await batch.is_done_or_held_back.wait()
            with suppress(Exception):  # no other batch may start while this one is under way
                await self._measure_if_stale()
        if batch.is_held_back:
            self._main.size = BatchSize()  # what the batch learns of sizes holds for its own destinations only
            for destination, rows in Counter(row.destination for row in batch.rows).items():
                lane = self._side_lanes[destination] = _Lane(Claims(self._main.claims.seconds, destination))
                lane.size.note_held_up(rows)
                self._tasks.create_task(self._run_side_lane(destination, lane, relaying))
        elif failure := await relaying:
            raise failure
        return True

    async def _run_side_lane(self, destination: str, lane: _Lane, held_back: asyncio.Task[Exception | None]) -> None:
        """Ends when the destination has no more rows, or another relay has taken them."""
        # Shielded, or the batch would be cancelled twice at a stop, the second time while it releases its rows.
        await asyncio.shield(held_back)
        while time.monotonic() < self._stop_at:
            try:
                async with self._side_turns:
                    if (batch := await self._take_batch(lane)) is None:
                        break
                    await batch.relay()
                lane.note_success()
            except Exception as error:
                lane.note_failure(error)
                await asyncio.sleep(_PAUSE_SECONDS)
        del self._side_lanes[destination]
        self._wake.set()

    async def _measure_if_stale(self) -> None:
        if self.backlog.is_stale:
            await self._store.run(self.backlog.measure)

    async def _take_batch(self, lane: _Lane) -> Batch | None:
        without = list(self._side_lanes)
        positions = await self._store.run(lambda table: lane.claims.next_batch(table, lane.size.rows, without))
        if not positions or not (rows := await self._claim(lane.claims, positions)):
            return None
        return Batch(rows, self._store, lane.claims, self._context, lane.size)

    async def _claim(self, claims: Claims, positions: list[int]) -> Sequence[Row]:
        claiming = asyncio.create_task(self._store.run(lambda table: claims.claim(table, positions)))
        try:
            return await asyncio.shield(claiming)
        except asyncio.CancelledError:
            # The claim may yet commit, so the release must follow it. If that fails, the claim runs out.
            with suppress(Exception):
                async with asyncio.timeout(claims.seconds):
                    await claiming
                    await self._store.run(lambda table: claims.release(table, positions))
            raise


async def _failure_of(batch: Batch) -> Exception | None:
    """As a result, since a task that raises would end its whole group."""
    try:
        await batch.relay()
    except Exception as error:
        if batch.is_held_back:  # the main lane has gone on, and will not look
            logger.warning(_WILL_TRY_AGAIN, _describe(error))
        return error
    return None


def _describe(error: BaseException) -> str:
    return " ".join([str(error) or repr(error), *getattr(error, "__notes__", [])])
