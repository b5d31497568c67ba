"""The event loop on which an application runs its users' async code. All of it is for any thread."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Callable
from typing import Any

from jmsframework.concurrency.future import Future
from jmsframework.concurrency.logs import get_logger
from jmsframework.concurrency.waiting import running_loop

logger = get_logger("jmsframework.application")


class AppLoop:
    """The caller's loop under `async with`. Otherwise one of its own, on a thread that starts when first needed.

    Its tasks belong to no task group, so an application can be started in one task and stopped in another.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop | None) -> None:
        #: What was set when the application started. Each message and hook gets a copy.
        self.context = contextvars.copy_context()
        self._loop = loop
        self._is_own = loop is None
        self._is_closing = False
        self._tasks: set[asyncio.Task[None]] = set()
        self._lock = threading.Lock()

    @property
    def is_current(self) -> bool:
        """Whether the caller runs on it, and so must not block on it."""
        return self._loop is not None and self._loop is running_loop()

    def get(self) -> asyncio.AbstractEventLoop:
        """Raises OSError or RuntimeError while the process lacks a descriptor or a thread for it."""
        with self._lock:
            if self._loop is None:
                loop = asyncio.new_event_loop()
                try:
                    threading.Thread(target=self._serve, args=(loop,), name="jms-async", daemon=True).start()
                except RuntimeError:
                    loop.close()
                    raise
                self._loop = loop
            return self._loop

    def run(self, function: Callable[[], Any], context: contextvars.Context | None = None) -> Future[Any]:
        """Call a function in a new task, and await its result if that is awaitable."""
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
            task.add_done_callback(lambda _: outcome.fail(asyncio.CancelledError()))  # if it never began

        try:
            loop = self.get()
            loop.call_soon_threadsafe(start_task)
        except (OSError, RuntimeError) as error:
            outcome.fail(error)
        return outcome

    def close(self) -> None:
        """End the loop if it is our own. This does not wait, since a handler may be blocking it."""
        if self._is_own and self._loop is not None and not self._is_closing:
            self._loop.call_soon_threadsafe(self._stop, self._loop)

    def _stop(self, loop: asyncio.AbstractEventLoop) -> None:
        self._is_closing = True
        loop.stop()

    def _serve(self, loop: asyncio.AbstractEventLoop) -> None:
        with asyncio.Runner(loop_factory=lambda: loop):  # which cancels the tasks that are left, and closes the loop
            # A handler can end `run_forever`: by `loop.stop()`, or by `sys.exit()` in a task of its own.
            while not self._is_closing:
                try:
                    loop.run_forever()
                except (SystemExit, KeyboardInterrupt):
                    logger.exception("A task on the application's event loop tried to end the process")
