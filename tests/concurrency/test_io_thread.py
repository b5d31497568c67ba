"""The I/O thread: its order, its deadlines, and what is kept off it."""

import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from queue import SimpleQueue

import pytest

from jmsframework import IllegalStateError
from jmsframework.concurrency.future import Future
from jmsframework.concurrency.io_thread import io_thread
from jmsframework.concurrency.logs import get_logger
from tests.support.waiting import TIMEOUT


@pytest.fixture
def io():
    return io_thread()


def test_each_threads_calls_run_in_their_order_on_the_one_thread(io):
    calls, runners = {poster: [] for poster in range(4)}, set()

    def note(poster, number):
        calls[poster].append(number)
        runners.add(threading.current_thread().name)

    def post_all(poster):
        for number in range(2000):
            io.post(note, poster, number)
        io.call(int).result()

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(post_all, calls))

    assert list(calls.values()) == [list(range(2000))] * 4
    assert runners == {"jms-io"}


def test_a_failing_call_reaches_its_caller_or_the_log_and_later_calls_go_on(io, caplog):
    io.post(int, "posted")
    with pytest.raises(ValueError, match="called"):
        io.call(int, "called").result()

    assert io.call(int, "7").result() == 7
    assert [str(record.exc_info[1]).split()[-1] for record in caplog.records] == ["'posted'"]


def test_a_callers_context_variables_do_not_come_along(io):
    tenant = ContextVar("tenant", default=None)
    tenant.set("north")

    assert io.call(tenant.get).result() is None


def test_what_is_left_for_after_the_batch_follows_all_of_its_calls(io):
    steps, ended = [], Future()

    def work(number):
        steps.append(f"work {number}")
        io.after_batch(lambda: steps.append(f"write {number}"))

    def post_a_batch():
        io.post(work, 1)
        io.post(work, 2)
        io.post(io.after_batch, lambda: ended.succeed(None))

    io.post(post_a_batch)

    assert ended.wait(TIMEOUT)
    assert steps == ["work 1", "work 2", "write 1", "write 2"]


def test_only_a_future_that_misses_its_deadline_is_overdue(io):
    punctual, late = Future(), Future()

    async def watch_both():
        deadline = time.monotonic() + 0.01
        verdicts = [io.within(future, deadline) for future in (late, punctual)]
        punctual.succeed(None)
        return [await verdict for verdict in verdicts]

    assert io.drive(watch_both()).result() == [False, True]
    assert not late.done


def test_waiting_on_the_io_thread_raises_where_it_would_deadlock(io):
    with pytest.raises(IllegalStateError, match="cannot be made on that thread"):
        io.call(Future().wait, TIMEOUT).result()


def test_the_io_threads_own_methods_refuse_any_other_thread(io):
    for call in (lambda: io.call_later(0, int), lambda: io.after_batch(int), lambda: io.unless_done(Future(), 0, int)):
        with pytest.raises(AssertionError, match="belongs on the I/O thread"):
            call()


def test_a_logging_handler_that_blocks_does_not_hold_up_the_io_thread(io, name):
    handled, may_go_on = SimpleQueue(), threading.Event()

    class Slow(logging.Handler):
        def emit(self, record):
            may_go_on.wait(TIMEOUT)
            handled.put((record.getMessage(), threading.current_thread().name))

    logger = get_logger(name)
    logging.getLogger(name).addHandler(Slow())
    for text in ("first", "second"):
        io.call(logger.warning, text).result()
    assert handled.empty()

    may_go_on.set()
    assert [handled.get(timeout=TIMEOUT) for _ in range(2)] == [("first", "jms-log"), ("second", "jms-log")]


def test_a_record_names_the_code_that_logged_it_and_keeps_its_extra_fields(name, caplog):
    get_logger(name).warning("%d tries", 3, extra={"listener_id": "worker"})

    [record] = caplog.records
    assert (record.getMessage(), record.pathname, record.listener_id) == ("3 tries", __file__, "worker")
