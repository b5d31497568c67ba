"""The one thread of a process that runs every connection and the embedded broker. User code never runs on it."""

import asyncio
import atexit
import math
import os
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from contextvars import copy_context
from typing import Any, TypeVar, TypeVarTuple

import anyio
from anyio.abc import TaskGroup
from anyio.lowlevel import current_token

from jmsframework.concurrency.affinity import IO_THREAD_ONLY, this_thread
from jmsframework.concurrency.future import Future, drive
from jmsframework.concurrency.logs import flush_logs, forget_log_thread, get_logger, start_log_thread
from jmsframework.concurrency.mailbox import Mailbox
from jmsframework.model.errors import JmsConnectionError, JmsError

T = TypeVar("T")
Args = TypeVarTuple("Args")
Timer = asyncio.TimerHandle

_DEADLINE_CHECK_SECONDS = 0.05
_HAND_OVER_BYTES = 256 * 1024
# After this long, a thread that keeps the GIL sleeps just long enough for the I/O thread to wake and take it.
_GIVE_WAY_SECONDS, _NAP_SECONDS = 0.001, 0.00002

logger = get_logger(__name__)


class IoThread(Mailbox):
    """Any thread may `post`, `hand_over`, `give_way`, `call`, `drive`, `run` and `at_exit`. The rest is its own."""

    def __init__(self, tasks: TaskGroup) -> None:
        super().__init__(current_token())
        self.loop = asyncio.get_running_loop()
        #: What a forked child must let go of, or its copies would keep our sockets open.
        self.descriptors: set[int] = set()
        self._context = copy_context()
        self._tasks = tasks
        self._after_batch: list[Callable[[], object]] = []
        self._batch_will_end = False
        self._bytes_handed_over = 0
        self._woken_at = 0.0
        self._deadlines: list[tuple[float, Future[Any], Callable[[], object]]] = []
        self._exit_steps: dict[Callable[[], Future[None]], None] = {}

    def hand_over(self, size: int, function: Callable[[*Args], T], *args: *Args) -> Future[T] | None:
        """Post the writing of `size` bytes, for a caller that needs no answer. If this gives a future, wait for it.

        A caller that never waited would keep the GIL from this thread, and the broker would idle meanwhile.
        """
        self._bytes_handed_over += size
        if self._bytes_handed_over < _HAND_OVER_BYTES:
            self.post(function, *args)
            return None
        self._bytes_handed_over = 0
        return self.call(function, *args)

    def give_way(self) -> None:
        """For a thread that posts one thing after another. It could keep the GIL for 5 ms, while the broker idles."""
        if self._is_woken and time.monotonic() > self._woken_at + _GIVE_WAY_SECONDS and not this_thread.is_io:
            time.sleep(_NAP_SECONDS)
            self._woken_at = time.monotonic()

    def call(self, function: Callable[[*Args], T], *args: *Args) -> Future[T]:
        """Call a function on the I/O thread, and give its outcome."""
        outcome: Future[T] = Future()

        def call_and_settle() -> None:
            try:
                outcome.succeed(function(*args))
            except Exception as error:
                outcome.fail(error)

        self.post(call_and_settle)
        return outcome

    def drive(self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        """Run a coroutine that awaits only Futures on the I/O thread, in order with what was posted."""
        outcome: Future[T] = Future()
        self.post(drive, coroutine, outcome)
        return outcome

    def run(self, function: Callable[[*Args], Awaitable[T]], *args: *Args) -> Future[T]:
        """Run a coroutine function as a task on the I/O thread, and give its outcome."""
        outcome: Future[T] = Future()

        async def run_and_settle() -> None:
            try:
                outcome.succeed(await function(*args))
            except Exception as error:
                if not isinstance(error, JmsError):
                    logger.exception("Internal error in %r", function)
                outcome.fail(error)

        self.post(self._tasks.start_soon, run_and_settle)
        return outcome

    def call_later(self, seconds: float, function: Callable[[*Args], object], *args: *Args) -> Timer:
        assert this_thread.is_io, IO_THREAD_ONLY
        return self.loop.call_later(seconds, self.run_batch, function, *args)

    def sleep(self, seconds: float) -> Future[None]:
        slept: Future[None] = Future()
        self.call_later(seconds, slept.succeed, None)
        return slept

    def unless_done(self, future: Future[Any], deadline: float, overdue: Callable[[], object]) -> None:
        """Call `overdue` soon after a `time.monotonic()` deadline, if the future is not settled by then.

        One coarse timer serves all deadlines, because nearly all are met and a timer each costs more than a send.
        """
        assert this_thread.is_io, IO_THREAD_ONLY
        if deadline != math.inf:
            watched = self._deadlines
            if not watched:
                self.call_later(_DEADLINE_CHECK_SECONDS, self._check_deadlines)
            while watched and watched[-1][1].done:
                watched.pop()  # frees the last send at once, and not with thousands of others at the next check
            watched.append((deadline, future, overdue))

    def within(self, future: Future[Any], deadline: float) -> Future[bool]:
        """Gives whether a future of this thread was settled by the deadline, and leaves that future as it is."""
        in_time: Future[bool] = Future()
        future.on_done(lambda: in_time.succeed(True))
        if not in_time.done:
            self.unless_done(in_time, deadline, lambda: in_time.succeed(False))
        return in_time

    def after_batch(self, function: Callable[[], object]) -> None:
        """Call a function once the work in hand is done, so that one write or ack covers all of it."""
        assert this_thread.is_io, IO_THREAD_ONLY
        self._after_batch.append(function)
        if not self._batch_will_end:
            self._batch_will_end = True
            self.loop.call_soon(self._end_batch)

    def run_batch(self, function: Callable[[*Args], object], *args: *Args) -> None:
        """Call a function and then what it left for `after_batch`, saving a turn of the loop."""
        assert this_thread.is_io, IO_THREAD_ONLY
        self._batch_will_end = True
        try:
            function(*args)
        finally:
            self._end_batch()

    def at_exit(self, step: Callable[[], Future[None]]) -> None:
        """Have the interpreter wait for `step` before it exits. The latest step runs first."""
        self._exit_steps[step] = None

    def cancel_at_exit(self, step: Callable[[], Future[None]]) -> None:
        self._exit_steps.pop(step, None)

    def _wake(self) -> None:
        self._woken_at = time.monotonic()
        self.loop.call_soon_threadsafe(self.run_batch, self._collect, context=self._context)

    def _end_batch(self) -> None:
        while self._after_batch:
            functions, self._after_batch = self._after_batch, []
            for function in functions:
                try:
                    function()
                except Exception:
                    logger.exception("Internal error in %r", function)
        self._batch_will_end = False

    def _check_deadlines(self) -> None:
        now = time.monotonic()
        watched, self._deadlines = self._deadlines, []
        for deadline, future, overdue in watched:
            if future.done:
                continue
            if deadline <= now:
                self.after_batch(overdue)
            else:
                self.unless_done(future, deadline, overdue)

    def _run_exit_steps(self) -> None:
        if not self.inherited:
            flush_logs()  # first too, for a logging handler that sends
            while self._exit_steps:
                step, _ = self._exit_steps.popitem()
                with suppress(JmsError):
                    step().result()
            flush_logs()


_current: IoThread | None = None
_starting = threading.Lock()
# Finalizing a parent's loop would take its sockets out of the selector that both processes share.
_never_finalized: list[Any] = []


def io_thread() -> IoThread:
    """This process's I/O thread, started on first use."""
    global _current
    if _current is None:
        with _starting:
            if _current is None:
                _current = _start()
    return _current


def _start() -> IoThread:
    started: Future[IoThread] = Future()

    async def serve() -> None:
        asyncio.get_running_loop().set_exception_handler(_log_loop_error)
        async with anyio.create_task_group() as tasks:
            started.succeed(IoThread(tasks))
            await anyio.sleep_forever()

    def run() -> None:
        this_thread.is_io = True
        try:
            anyio.run(serve)
        except Exception as error:
            started.fail(error)

    try:
        start_log_thread()
        threading.Thread(target=run, name="jms-io", daemon=True).start()
        io = started.result()
    except (OSError, RuntimeError) as error:
        raise JmsConnectionError(
            f"The I/O thread cannot start: {error}. The process is out of threads or file descriptors. Try again."
        ) from None
    atexit.register(io._run_exit_steps)
    return io


def _log_loop_error(_: asyncio.AbstractEventLoop, details: dict[str, Any]) -> None:
    logger.error("On the I/O thread: %s", details["message"], exc_info=details.get("exception"))


def _forget_after_fork() -> None:
    global _current, _starting
    _starting = threading.Lock()
    forget_log_thread()
    if _current is not None:
        _current.inherited = True
        # The numbers stay taken, so that nothing that still holds one closes another file by it.
        with open(os.devnull, "rb") as nothing:
            for descriptor in _current.descriptors:
                os.dup2(nothing.fileno(), descriptor, inheritable=False)
        _never_finalized.append(_current)
        _current = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_after_fork)
