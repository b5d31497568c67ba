"""Waiting on a condition, with a failure that names it."""

import inspect
import time

import anyio

# Generous, since it is only ever used up by a test that fails.
TIMEOUT = 30.0
INTERVAL = 0.01


def wait_until(condition, timeout=TIMEOUT, *, what=None, interval=INTERVAL):
    """Call `condition` until it gives something true, and return that."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise _gave_up(condition, timeout, what)
        time.sleep(interval)
    return result


async def async_wait_until(condition, timeout=TIMEOUT, *, what=None, interval=INTERVAL):
    """`wait_until` for an event loop. The condition may be plain or async."""
    deadline = time.monotonic() + timeout
    while True:
        result = condition()
        if inspect.isawaitable(result):
            result = await result
        if result:
            return result
        if time.monotonic() > deadline:
            raise _gave_up(condition, timeout, what)
        await anyio.sleep(interval)


def _gave_up(condition, timeout, what):
    if what is None:
        what = inspect.getsource(condition).strip() if inspect.isfunction(condition) else repr(condition)
    return AssertionError(f"Waited {timeout:g}s in vain for: {what}")
