"""How callers wait for a Future. Code that takes a `Wait` is written once, for blocking and async callers alike."""

import asyncio
import threading
import time
from collections.abc import AsyncGenerator, Coroutine, Generator
from contextlib import suppress
from functools import partial
from typing import Any, Protocol, TypeVar

import anyio
from anyio.lowlevel import current_token

from jmsframework.concurrency.future import Future, first_of
from jmsframework.concurrency.mailbox import Mailbox
from jmsframework.model.errors import JmsTimeoutError

T = TypeVar("T")


class Wait(Protocol):
    async def __call__(self, future: Future[T], /) -> T: ...


async def block(future: Future[T]) -> T:
    """Wait by blocking the thread. A coroutine that waits only this way runs under `run_blocking`."""
    return future.result()


async def follow(future: Future[T]) -> T:
    """Wait in a coroutine that runs under `drive`."""
    return await future


class _LatestLoop(threading.local):
    loop: asyncio.AbstractEventLoop | None = None
    mailbox: Mailbox


_latest = _LatestLoop()


async def suspend(future: Future[T]) -> T:
    """Wait without blocking the caller's event loop."""
    if future.done:
        return future.result()
    if (loop := running_loop()) is None:  # Trio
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


async def suspend_through_cancel(future: Future[T]) -> T:
    """Wait on asyncio's loop to the end, however often the task is cancelled meanwhile."""
    while not future.done:
        with suppress(asyncio.CancelledError):
            await suspend(future)
    return future.result()


def until(deadline: float, wait: Wait) -> Wait:
    """The same way of waiting, on a thread or on asyncio, which raises JmsTimeoutError at a monotonic deadline."""

    async def wait_until_deadline(future: Future[T]) -> T:
        seconds = deadline - time.monotonic()
        if wait is block:
            future.wait(seconds)
        elif not future.done:
            woken = first_of(future)
            timer = asyncio.get_running_loop().call_later(min(seconds, threading.TIMEOUT_MAX), woken.succeed, None)
            try:
                await wait(woken)
            finally:
                timer.cancel()
        if not future.done:
            raise JmsTimeoutError("The deadline passed.")
        return future.result()

    return wait_until_deadline


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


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


def _wake(waiter: asyncio.Future[None]) -> None:
    if not waiter.cancelled():
        waiter.set_result(None)
