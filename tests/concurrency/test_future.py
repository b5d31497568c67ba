"""The future, and the ways to wait for one."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from jmsframework import ClosedError, JmsTimeoutError
from jmsframework.concurrency.future import Future, drive, first_of
from jmsframework.concurrency.waiting import (
    block,
    iterate_blocking,
    run_blocking,
    suspend,
    suspend_through_cancel,
    until,
)
from tests.support.waiting import TIMEOUT


def test_the_first_outcome_stands():
    succeeded, failed = Future(), Future()
    succeeded.succeed("first")
    succeeded.succeed("second")
    succeeded.fail(KeyError())
    failed.fail(KeyError("first"))
    failed.succeed("second")

    assert succeeded.result() == "first"
    with pytest.raises(KeyError, match="first"):
        failed.result()


def test_each_callback_runs_once_while_another_thread_settles_the_future():
    futures, calls, start = [Future() for _ in range(5000)], [], threading.Barrier(2)

    def settle_all():
        start.wait()
        for future in futures:
            future.succeed(None)

    with ThreadPoolExecutor() as threads:
        threads.submit(settle_all)
        start.wait()
        for number, future in enumerate(futures):
            future.on_done(partial(calls.append, number))

    assert sorted(calls) == list(range(5000))


def test_a_wait_tells_whether_the_future_was_settled_in_time():
    future = Future()
    assert [future.wait(seconds) for seconds in (-1, 0, 0.01)] == [False] * 3

    threading.Timer(0.01, future.succeed, ["late"]).start()
    assert future.wait(TIMEOUT)


def test_first_of_succeeds_even_if_the_first_one_fails():
    slow, failing = Future(), Future()
    first = first_of(slow, failing)
    assert not first.done

    failing.fail(KeyError())
    assert (first.done, first.error, slow.done) == (True, None, False)


def test_a_driven_coroutine_goes_on_inside_the_call_that_settles_its_future():
    async def add():
        return await left + await right

    left, right = Future(), Future()
    total = drive(add())
    left.succeed(1)
    assert not total.done

    right.succeed(2)
    assert total.done
    assert total.result() == 3


@pytest.mark.parametrize(("error", "is_a_bug"), [(ClosedError("closed"), False), (KeyError(), True)])
def test_a_driven_coroutine_fails_its_outcome_and_only_a_bug_is_logged(error, is_a_bug, caplog):
    async def fail():
        raise error

    assert drive(fail()).error is error
    assert ("Internal error" in caplog.text) is is_a_bug


async def test_one_body_serves_a_blocking_and_an_async_caller():
    async def double(wait):
        threading.Timer(0.01, (future := Future()).succeed, [21]).start()
        return 2 * await wait(future)

    assert (run_blocking(double(block)), await double(suspend)) == (42, 42)


async def test_a_cancellation_ends_suspend_but_not_suspend_through_cancel():
    future = Future()
    plain, stubborn = (asyncio.create_task(wait(future)) for wait in (suspend, suspend_through_cancel))
    for _ in range(3):
        await asyncio.sleep(0)
        plain.cancel()
        stubborn.cancel()
    await asyncio.wait([plain])

    future.succeed("answer")
    assert (plain.cancelled(), await stubborn) == (True, "answer")


@pytest.mark.parametrize("wait", [block, suspend, suspend_through_cancel])
async def test_a_deadline_ends_the_wait_and_leaves_the_future_as_it_is(wait):
    future = Future()
    with pytest.raises(JmsTimeoutError):
        await until(time.monotonic() + 0.01, wait)(future)

    future.succeed("late")
    assert await until(0, wait)(future) == "late"


def test_a_coroutine_that_needs_an_event_loop_is_refused_by_run_blocking():
    with pytest.raises(RuntimeError, match="needs an event loop"):
        run_blocking(asyncio.sleep(0))


def test_closing_a_blocking_iterator_closes_its_async_generator():
    closed = []

    async def numbers():
        try:
            yield 1
            yield 2
        finally:
            closed.append(True)

    iterator = iterate_blocking(numbers())
    assert (next(iterator), closed) == (1, [])
    iterator.close()
    assert closed
