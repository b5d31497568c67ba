"""Runs a listener's messages, up to its concurrency at once: on threads, or in tasks on the application's loop.

Each message starts from the application's context, so that no variable set for one reaches the next.
"""

import asyncio
import sys
import threading
import time
import traceback
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import Context, copy_context
from functools import partial
from typing import Any

from jmsframework.client import Subscription
from jmsframework.concurrency.future import Future
from jmsframework.concurrency.waiting import run_blocking
from jmsframework.listener.caretaker import find_caretaker

# Handlers that never suspend leave the loop to others at least this often.
_LONGEST_TURN_SECONDS = 0.002


class Worker:
    """A thread or a task. Its methods are for any thread."""

    def __init__(self) -> None:
        self.thread_id = 0
        self.task: asyncio.Task[None] | None = None
        #: Set when its call has run out of time: by the watchdog, or by itself if it notices first.
        self.is_abandoned = False
        self.has_ended = False
        #: For its transaction, which other threads may join.
        self.lock = threading.RLock()
        #: What it must let go of when its message is over, or when it is abandoned.
        self.releases: list[Callable[[], object]] = []

    def release(self) -> None:
        with suppress(IndexError):
            while True:
                self.releases.pop()()

    def stack(self) -> str:
        """Where it is now."""
        awaitable: Any = task.get_coro() if (task := self.task) else None
        if awaitable is None or awaitable.cr_running:
            frame = sys._current_frames().get(self.thread_id)
            return "".join(traceback.format_stack(frame)) if frame else ""
        frames = []
        while frame := getattr(awaitable, "cr_frame", None):
            frames.append((frame, frame.f_lineno))
            awaitable = awaitable.cr_await
        return "".join(traceback.StackSummary.extract(frames).format())


#: Takes one message or batch, and sees it through. Gives False if there was none.
Work = Callable[[Worker], Coroutine[Any, Any, bool]]
#: What the replacement of an abandoned worker does first.
Chore = Callable[[], Coroutine[Any, Any, None]]


class WorkerPool(ABC):
    """`attention` is set, from any thread, when the container's own thread should call `tend` or look at `busy`."""

    def __init__(
        self, subscription: Subscription, work: Work, concurrency: int, context: Context, attention: threading.Event
    ) -> None:
        #: Workers that were given up on, and have not ended yet.
        self.abandoned: set[Worker] = set()
        #: Whether it ever gave up on one. A cancelled task ends, but a thread that it was waiting for does not.
        self.has_given_up = False
        self._queue = subscription.queue
        self._work = work
        self._concurrency = concurrency
        self._context = context
        self._attention = attention
        # From before a worker takes a message, until all of that message is counted.
        self._busy: set[Worker] = set()
        self._chores: deque[Chore] = deque()

    @property
    def busy(self) -> int:
        return len(self._chores) + len(self._busy)

    def waiting_for_loop(self) -> float:
        """For how many seconds the event loop has not got round to starting workers."""
        return 0

    @abstractmethod
    def note_backlog(self) -> None:
        """For any thread: messages are ready."""

    @abstractmethod
    def tend(self) -> None:
        """Start the workers that are needed. Raises if the process cannot have them now."""

    def replace(self, worker: Worker, chore: Chore) -> None:
        """Give up on a worker, and end it if that can be done. Call `tend` next."""
        self._chores.append(chore)
        self.abandoned.add(worker)
        worker.is_abandoned = True
        if worker.has_ended:
            self.abandoned.discard(worker)
        self._busy.discard(worker)
        worker.release()
        self._cancel(worker)

    def cancel_all(self) -> None:
        for worker in self._busy.copy():
            self._cancel(worker)

    def _cancel(self, worker: Worker) -> None:
        self.has_given_up = True
        if task := worker.task:
            with suppress(RuntimeError):  # the loop is closed
                task.get_loop().call_soon_threadsafe(task.cancel)

    def _note_free(self, worker: Worker) -> None:
        self._busy.discard(worker)
        if self._queue.error is not None or worker.is_abandoned:
            worker.has_ended = True
            self.abandoned.discard(worker)
            self._attention.set()


class ThreadPool(WorkerPool):
    """Its threads start as they are needed, and stay until the listener stops."""

    name = "jms-listener"
    _threads = 0

    def note_backlog(self) -> None:
        if self._threads < self._concurrency:
            self._attention.set()

    def tend(self) -> None:
        for _ in range(min(len(self._chores) + self._queue.ready, self._concurrency - self._threads)):
            worker, chore = Worker(), self._chores[0] if self._chores else None
            self._busy.add(worker)
            try:
                # A daemon, so that a handler that never returns cannot keep the process from exiting.
                threading.Thread(target=self._run, args=(worker, chore), name=self.name, daemon=True).start()
            except BaseException:
                self._busy.discard(worker)
                raise
            self._threads += 1
            if chore is not None:
                self._chores.popleft()

    def replace(self, worker: Worker, chore: Chore) -> None:
        super().replace(worker, chore)
        self._threads -= 1

    def _run(self, me: Worker, chore: Chore | None) -> None:
        me.thread_id, fresh_context = threading.get_ident(), self._context.copy
        if chore is not None:
            fresh_context().run(run_blocking, chore())
        while True:
            while fresh_context().run(run_blocking, self._work(me)) and not me.is_abandoned:
                pass
            self._note_free(me)
            if self._queue.error is not None or me.is_abandoned:
                break
            has_more: Future[bool] = Future()
            self._queue.notify(has_more)
            has_more.wait()
            self._busy.add(me)
        if caretaker := find_caretaker():
            caretaker.end_thread()


class TaskPool(WorkerPool):
    """No message gets a task that an earlier handler has left its mark on, so no cancellation can reach the next.

    A new task for every message would halve the speed of a quick handler. So a task goes on for one turn of the
    loop, as long as nobody has cancelled it, kept a reference to it, or set a variable in its context.
    """

    loop: asyncio.AbstractEventLoop
    _is_start_due = False
    _start_due_at = _turn_ends = 0.0

    def waiting_for_loop(self) -> float:
        return time.monotonic() - self._start_due_at if self._is_start_due else 0

    def note_backlog(self) -> None:
        if not self._is_start_due and len(self._busy) < self._concurrency:
            self._start_due_at, self._is_start_due = time.monotonic(), True
            try:
                self.loop.call_soon_threadsafe(self._start_tasks, context=self._context)
            except RuntimeError:
                self._attention.set()

    def tend(self) -> None:
        if self.loop.is_closed():
            raise LoopClosedError
        if self._chores:
            self.note_backlog()

    # What follows runs on the loop.

    def _start_tasks(self) -> None:
        self._is_start_due = False
        self._turn_ends = time.monotonic() + _LONGEST_TURN_SECONDS
        wanted = min(len(self._chores) + self._queue.ready, self._concurrency - len(self._busy))
        # One task is enough for handlers that never suspend. So the tasks only double in each turn of the loop.
        most = max(1, len(self._busy))
        for _ in range(min(wanted, most)):
            worker = Worker()
            worker.thread_id = threading.get_ident()
            self._busy.add(worker)
            worker.task = self.loop.create_task(self._run(worker), context=self._context.copy())
            worker.task.add_done_callback(partial(self._follow, worker), context=self._context)
        if wanted > most:  # in the turn after next, when those of them that did not suspend are known to have ended
            self._start_due_at, self._is_start_due = time.monotonic(), True
            self.loop.call_soon(partial(self.loop.call_soon, self._start_tasks), context=self._context)

    async def _run(self, me: Worker) -> None:
        if self._chores:
            return await self._chores.popleft()()
        task = asyncio.current_task()
        assert task is not None
        references, turn_ends = sys.getrefcount(task), self._turn_ends
        while await self._work(me) and time.monotonic() < turn_ends and not me.is_abandoned:
            if task.cancelling() or sys.getrefcount(task) != references or copy_context() != self._context:
                break
        return None

    def _follow(self, worker: Worker, _: object) -> None:
        self._note_free(worker)
        if not self._is_start_due:
            self._start_tasks()


class LoopClosedError(Exception):
    """The user's event loop was closed while the application was running on it."""
