"""The event loop on which an application runs its users' async code."""

import asyncio
import sys
import threading
from contextlib import closing
from contextvars import ContextVar

import pytest

from jmsframework.concurrency.app_loop import AppLoop
from jmsframework.concurrency.waiting import suspend
from tests.support.waiting import wait_until


@pytest.fixture
def loop():
    with closing(AppLoop(None)) as loop:
        yield loop


def test_it_gives_the_result_of_a_plain_or_an_async_function(loop):
    assert loop.run(lambda: threading.current_thread().name).result() == "jms-async"
    assert loop.run(lambda: asyncio.sleep(0, "awaited")).result() == "awaited"


@pytest.mark.parametrize("error", [KeyError, SystemExit, KeyboardInterrupt, asyncio.CancelledError])
def test_any_exception_goes_to_the_caller_and_the_loop_goes_on(loop, error):
    async def fail():
        raise error

    with pytest.raises(error):
        loop.run(fail).result()
    assert loop.run(int).result() == 0


@pytest.mark.parametrize("mischief", [lambda loop: loop.stop(), lambda loop: loop.call_soon(sys.exit, 3)])
def test_user_code_cannot_end_the_loop(loop, mischief):
    loop.run(lambda: mischief(asyncio.get_running_loop())).result()

    assert loop.run(lambda: asyncio.sleep(0.01, "still running")).result() == "still running"


def test_each_call_starts_from_the_context_of_the_start():
    tenant = ContextVar("tenant")
    tenant.set("at the start")
    with closing(AppLoop(None)) as loop:
        tenant.set("the caller's, later")
        loop.run(lambda: tenant.set("an earlier call's")).result()

        assert loop.run(tenant.get).result() == "at the start"


def test_closing_cancels_what_is_left_and_refuses_more(loop):
    left, own = loop.run(lambda: asyncio.sleep(1000)), loop.get()
    loop.close()
    wait_until(own.is_closed)

    assert isinstance(left.error, asyncio.CancelledError)
    assert isinstance(loop.run(int).error, RuntimeError)


async def test_the_callers_loop_is_used_and_never_closed():
    loop = AppLoop(asyncio.get_running_loop())
    loop.close()

    assert await suspend(loop.run(asyncio.get_running_loop)) is asyncio.get_running_loop()
