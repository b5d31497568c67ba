"""The event loop on which an application runs its users' async code."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Callable
from typing import Any

from jmsframework.concurrency.future import Future


class AppLoop:
    """The caller's loop under `async with`. Otherwise one of its own, on a thread that starts when first needed.

    Its tasks belong to no task group, so an application can be started in one task and stopped in another.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop | None) -> None:
        self._loop = loop
        #: What was set when the application started, and nothing of whoever causes a worker to start.
        self.context = contextvars.copy_context()
        self._tasks: set[asyncio.Task[None]] = set()
        self._lock = threading.Lock()
        self._stop: Callable[[], object] | None = None

    def run(self, function: Callable[[], Any], context: contextvars.Context | None = None) -> Future[Any]:
        """Call a function in a new task, and await its result if that is awaitable. Safe from any thread."""
        outcome: Future[Any] = Future()

        async def run_and_settle() -> None:
            try:
                result = function()
                outcome.succeed(await result if inspect.isawaitable(result) else result)
            except BaseException as error:
                outcome.fail(error)

        def start_task() -> None:
            task = loop.create_task(run_and_settle(), context=context or self.context.copy())
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

        loop = self._running_loop()
        try:
            loop.call_soon_threadsafe(start_task)
        except RuntimeError as closed:
            outcome.fail(closed)
        return outcome

    def close(self) -> None:
        """End the loop if it is our own. This does not wait, since a handler may be blocking it."""
        if self._loop is not None and self._stop is not None:
            stop, self._stop = self._stop, None
            self._loop.call_soon_threadsafe(stop)

    def _running_loop(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if self._loop is None:
                started: Future[asyncio.AbstractEventLoop] = Future()
                threading.Thread(
                    target=asyncio.run, args=(self._serve(started),), name="jms-async", daemon=True
                ).start()
                self._loop = started.result()
            return self._loop

    async def _serve(self, started: Future[asyncio.AbstractEventLoop]) -> None:
        stopped = asyncio.Event()
        self._stop = stopped.set
        started.succeed(asyncio.get_running_loop())
        await stopped.wait()
