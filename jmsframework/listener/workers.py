"""Runs a listener's messages, up to its concurrency at once: on threads, or in tasks on the application's loop.

Each message starts from a copy of the application's context, so that no variable set for one reaches the next.
"""

import asyncio
import logging
import sys
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import Context, copy_context
from typing import Any

from jmsframework.client import Subscription
from jmsframework.concurrency.future import Future
from jmsframework.concurrency.waiting import run_blocking

#: Takes one message or batch, and sees it through. Gives False if there was none.
Work = Callable[[], Coroutine[Any, Any, bool]]

# Handlers that never suspend leave the loop to others at least this often.
_LONGEST_TURN_SECONDS = 0.002

logger = logging.getLogger("jmsframework.listener")


class WorkerPool(ABC):
    """`attention` is set, from any thread, when the container's own thread should call `tend` or look at `busy`."""

    def __init__(
        self,
        subscription: Subscription,
        work: Work,
        concurrency: int,
        context: Context,
        attention: threading.Event,
    ) -> None:
        self._subscription = subscription
        self._queue = subscription.queue
        self._work = work
        self._concurrency = concurrency
        self._context = context
        self._attention = attention
        # One item for each message or batch under way, from before it is taken until all of it is counted.
        self._busy: set[object] = set()

    @property
    def busy(self) -> int:
        return len(self._busy)

    @abstractmethod
    def note_backlog(self) -> None:
        """For any thread: messages are ready."""

    def tend(self) -> None:  # noqa: B027
        """Start the workers that are needed. Raises if the process cannot have them now."""

    def abandon(self) -> None:  # noqa: B027
        """End the handlers that are still running, as far as that can be done."""

    def _note_free(self, worker: object) -> None:
        self._busy.discard(worker)
        if self._queue.error is not None:
            self._attention.set()


class ThreadPool(WorkerPool):
    """Its threads start as they are needed, and stay until the listener stops."""

    name = "jms-listener"
    _threads = 0

    def note_backlog(self) -> None:
        if self._threads < self._concurrency:
            self._attention.set()

    def tend(self) -> None:
        for _ in range(min(self._queue.ready, self._concurrency - self._threads)):
            # A daemon, so that a handler that never returns cannot keep the process from exiting.
            threading.Thread(target=self._run, name=self.name, daemon=True).start()
            self._threads += 1

    def _run(self) -> None:
        me, fresh_context, work = object(), self._context.copy, self._work
        while self._queue.error is None:
            self._busy.add(me)
            while fresh_context().run(run_blocking, work()):
                pass
            self._note_free(me)
            has_more: Future[bool] = Future()
            self._queue.notify(has_more)
            has_more.wait()


class TaskPool(WorkerPool):
    """No message gets a task that an earlier handler has left its mark on, so no cancellation can reach the next.

    A new task for every message would halve the speed of a quick handler. So a task goes on for one turn of the
    loop, as long as nobody has cancelled it, kept a reference to it, or set a variable in its context.
    """

    loop: asyncio.AbstractEventLoop
    _is_start_due = False
    _turn_ends = 0.0

    def note_backlog(self) -> None:
        if not self._is_start_due and len(self._busy) < self._concurrency:
            self._is_start_due = True
            try:
                self.loop.call_soon_threadsafe(self._start_tasks, context=self._context)
            except RuntimeError:
                self._attention.set()

    def tend(self) -> None:
        if self.loop.is_closed():
            raise LoopClosedError

    def abandon(self) -> None:
        with suppress(RuntimeError):  # the loop is closed
            self.loop.call_soon_threadsafe(self._cancel_all)

    # What follows runs on the loop.

    def _start_tasks(self) -> None:
        self._is_start_due = False
        self._turn_ends = time.monotonic() + _LONGEST_TURN_SECONDS
        for _ in range(min(self._queue.ready, self._concurrency - len(self._busy))):
            task = self.loop.create_task(self._run(), context=self._context.copy())
            self._busy.add(task)
            task.add_done_callback(self._replace, context=self._context)

    async def _run(self) -> None:
        task = asyncio.current_task()
        assert task is not None
        references, turn_ends = sys.getrefcount(task), self._turn_ends
        while await self._work():
            is_marked = task.cancelling() or sys.getrefcount(task) != references or copy_context() != self._context
            if is_marked or time.monotonic() > turn_ends:
                return

    def _replace(self, task: asyncio.Task[None]) -> None:
        self._note_free(task)
        self._start_tasks()

    def _cancel_all(self) -> None:
        for task in self._busy.copy():
            if isinstance(task, asyncio.Task):
                task.cancel()


class LoopClosedError(Exception):
    """The user's event loop was closed while the application was running on it."""
