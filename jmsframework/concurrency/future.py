"""Hands results from one thread to another, for blocking and async callers alike."""

import asyncio
import logging
import threading
from collections import deque
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import Any, Generic, Protocol, TypeVar, TypeVarTuple

import anyio
from anyio.lowlevel import EventLoopToken, current_token

from jmsframework.model.errors import ClosedError, JmsError

T = TypeVar("T")
Args = TypeVarTuple("Args")

logger = logging.getLogger(__name__)


class Future(Generic[T]):
    """A result that one thread settles and any thread may wait for. The first outcome stands."""

    __slots__ = ("_callbacks", "_relay", "_value", "_waiter_relays", "done", "error")

    def __init__(self) -> None:
        self.done = False
        self.error: BaseException | None = None
        self._waiter_relays = False
        self._relay: Relay | None = None
        self._callbacks: list[Callable[[], object]] = []

    def succeed(self, value: T) -> None:
        if not self.done:
            self._value = value
            self._finish()

    def fail(self, error: BaseException) -> None:
        if not self.done:
            self.error = error
            self._finish()

    def on_done(self, callback: Callable[[], object]) -> None:
        """Call back on the thread that settles this, or at once if it is settled."""
        self._callbacks.append(callback)
        if self.done:
            self._finish()

    def result(self) -> T:
        """Block until settled. Never on the I/O thread, unless `done`."""
        if not self.done:
            gate = threading.Lock()
            gate.acquire()
            # Never the main thread, where Ctrl-C could strike halfway through waking another.
            self._waiter_relays = threading.current_thread() is not threading.main_thread()
            self.on_done(gate.release)
            gate.acquire()
            if self._waiter_relays and self._relay is not None:
                self._relay.pass_on()
        if self.error is not None:
            raise self.error
        return self._value

    def __await__(self) -> Generator["Future[T]", None, T]:
        """For coroutines under `drive`. Others wait through `block` or `suspend`."""
        if not self.done:
            yield self
        return self.result()

    def _finish(self) -> None:
        self.done = True
        # Two threads may get here at once; the atomic pop gives each callback to one of them.
        while self._callbacks:
            try:
                callback = self._callbacks.pop(0)
            except IndexError:
                return
            callback()


class Relay:
    """Futures that are settled, and whose waiters have yet to hear of it. Any thread may run their callbacks,
    so nothing under `drive` may await one.

    Blocked threads are woken one by one, each by the one before: a crowd woken at once only fights for the GIL.
    """

    def __init__(self) -> None:
        self._untold: deque[Future[Any]] = deque()

    @property
    def untold(self) -> int:
        return len(self._untold)

    def succeed(self, future: Future[T], value: T) -> None:
        if not future.done:
            future._value, future._relay, future.done = value, self, True
            self._untold.append(future)

    def pass_on(self) -> None:
        """Tell the waiters in order, up to the next thread that will pass it on."""
        while self._untold:
            try:
                future = self._untold.popleft()
            except IndexError:  # another thread took the last
                return
            is_handed_on = future._waiter_relays and bool(future._callbacks)
            future._finish()
            if is_handed_on:
                return

    def finish(self) -> None:
        """Tell all that are left. The owner must see to this, since a thread that is interrupted passes nothing on."""
        while self._untold:
            self.pass_on()


def drive(coroutine: Coroutine[Any, Any, T], outcome: Future[T] | None = None) -> Future[T]:
    """Run a coroutine that awaits only Futures: at once, and then from inside whatever settles each.

    Unlike a task it takes no turn of the event loop, so nothing can happen between an answer and the next step.
    """
    settled: Future[T] = outcome or Future()
    try:
        awaited: Future[Any] = coroutine.send(None)
    except StopIteration as finished:
        settled.succeed(finished.value)
    except Exception as error:
        if not isinstance(error, JmsError):
            logger.exception("Internal error in %r", coroutine)
        settled.fail(error)
    else:
        awaited.on_done(lambda: drive(coroutine, settled))
    return settled


class Mailbox:
    """Carries calls into an event loop, and wakes it once per batch rather than once per call."""

    def __init__(self, token: EventLoopToken) -> None:
        #: True in a forked child, where the loop's thread does not exist.
        self.inherited = False
        self._token = token
        self._calls: deque[tuple[Callable[..., object], tuple[Any, ...]]] = deque()
        self._woken = False
        self._collecting = 0

    def is_up_to_date(self) -> bool:
        """Whether every call that was posted before now has been made."""
        return not (self._calls or self._collecting or self.inherited)

    def post(self, function: Callable[[*Args], object], *args: *Args) -> None:
        """Have the loop call `function` soon, in the order of posting. Safe from any thread."""
        self._calls.append((function, args))
        if not self._woken or self.inherited:  # spares a call
            self.wake()

    def leave(self, function: Callable[[*Args], object], *args: *Args) -> None:
        """Post without waking the loop. The caller then checks that it will `collect`, or else calls `wake`."""
        self._calls.append((function, args))

    def wake(self) -> None:
        """Have the loop `collect` soon. Raises ClosedError in a forked child."""
        if self.inherited:
            raise ClosedError("This was opened before the process forked. Open a new one in the child.")
        if not self._woken:
            try:
                self._woken = True
                self._schedule_collection()
            except BaseException:
                # Ctrl-C can strike in between. A loop that passes for woken, and is not, would never be woken again.
                self._schedule_collection()
                raise

    def collect(self) -> None:
        """Make the calls that have been posted so far. For the loop's own thread."""
        self._woken = False
        self._collecting += 1
        calls, due = self._calls, len(self._calls)
        while due and calls:
            due -= 1
            function, args = calls.popleft()
            try:
                function(*args)
            except Exception:
                logger.exception("Internal error in %r", function)
        self._collecting -= 1

    def _schedule_collection(self) -> None:
        with suppress(anyio.RunFinishedError):  # then nobody is left to wait for the call
            # In an empty context, or the whole batch would log under the ids of the handler that posted first.
            Context().run(self._token.try_run_sync_soon, self.collect)


class Wait(Protocol):
    """How a caller waits: `block` or `suspend`. Code that takes one is written once for both kinds."""

    async def __call__(self, future: Future[T], /) -> T: ...


async def block(future: Future[T]) -> T:
    """Wait by blocking the thread. A coroutine that waits only this way runs under `run_blocking`."""
    return future.result()


class _LatestLoop(threading.local):
    loop: asyncio.AbstractEventLoop | None = None
    mailbox: Mailbox


_latest = _LatestLoop()


async def suspend(future: Future[T]) -> T:
    """Wait without blocking the caller's event loop."""
    if future.done:
        return future.result()
    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:  # Trio
        event = anyio.Event()
        future.on_done(partial(Mailbox(current_token()).post, event.set))
        await event.wait()
    else:
        # asyncio's own future, because anyio's event would cost concurrent senders an eighth of their speed.
        if _latest.loop is not loop:
            _latest.loop, _latest.mailbox = loop, Mailbox(current_token())
        waiter = loop.create_future()
        future.on_done(partial(_latest.mailbox.post, _wake, waiter))
        await waiter
    return future.result()


def _wake(waiter: asyncio.Future[None]) -> None:
    if not waiter.cancelled():
        waiter.set_result(None)


def run_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that never suspends to its end, with no event loop."""
    try:
        coroutine.send(None)
    except StopIteration as finished:
        result: T = finished.value
        return result
    coroutine.close()
    raise RuntimeError(f"{coroutine!r} awaited something that needs an event loop")


def iterate_blocking(items: AsyncGenerator[T, None]) -> Generator[T, None, None]:
    """The same for an async generator."""
    try:
        while True:
            yield run_blocking(items.asend(None))
    except StopAsyncIteration:
        return
    finally:
        run_blocking(items.aclose())
