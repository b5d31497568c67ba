"""What a handler can do to its listener, its process and its neighbours.

A message whose key begins with a trouble's name sets it off, on its first try. Those that last go on for as long as
the flag file of that name exists, so the soak decides when they end.
"""

import asyncio
import gc
import itertools
import multiprocessing
import os
import random
import resource
import signal
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from queue import SimpleQueue

import psutil

from jmsframework import ConnectionFactory, JmsError, TransactionRolledBackError
from tests.support.waiting import TIMEOUT, wait_until

MIB = 1024 * 1024
#: The payer's limits.
FRAME_BYTES, TRANSACTION_BYTES = 16 * MIB, 20 * MIB
#: ActiveMQ's test configuration lets one large message fill it.
FULL_QUEUE = "small.soak"
#: The soak's ActiveMQ keeps it in a small store of its own.
SMALL_STORE, SMALL_STORE_BYTES = "store.soak", 2 * MIB
UPLOADS, SLOW_TOPIC = "uploads", "topic://slow"
#: Every call of the troubled listener fails while this flag exists.
OUTAGE = "outage"
#: It strikes on every try.
DEADLY = "deadly"
_SCRATCH = "scratch"
_alarms_over = SimpleQueue()


# In a transacted handler that has a time-out, and is tried again if it fails.


def hang(flag, app):
    while flag.exists():
        time.sleep(0.01)


def deadly(flag, app):
    os.kill(os.getpid(), signal.SIGKILL)


def system_exit(flag, app):
    raise SystemExit(3)


def no_descriptors(flag, app):
    os.close(lowest_free := os.dup(0))
    with _limit(resource.RLIMIT_NOFILE, lowest_free):
        hang(flag, app)


def no_threads(flag, app):
    usual = threading.stack_size(2**50)
    hang(flag, app)
    threading.stack_size(usual)


def full_queue(flag, app):
    app.template.send(FULL_QUEUE, "one more")


# In a transacted `async def` handler.


async def failing_task_group(app):
    async def fail():
        raise ValueError

    async with asyncio.TaskGroup() as group:
        group.create_task(fail())
        await asyncio.Event().wait()


async def cancelled_task(app):
    asyncio.current_task().cancel()


async def own_stop(app):
    await app.listeners["pay_async"].stop()
    await app.listeners["pay_async"].start()


async def send_to_full_store(app):
    await app.async_template.send(SMALL_STORE, "one more")


# In a chore, whose handler has no transaction, time-out or retry. If one of these raises, the soak fails.


def process_pool(flag, app):
    """Forked children send. Leaving the pool's block ends its busy child with SIGTERM."""
    fork = multiprocessing.get_context("fork")
    (child := fork.Process(target=app.template.send, args=(_SCRATCH, "from a child"))).start()
    child.join()
    _take(app, _SCRATCH, 1)
    is_busy = fork.Event()
    with fork.Pool(1, initializer=lambda: (is_busy.set(), time.sleep(600))):
        is_busy.wait()


def stuck_thread(flag, app):
    """It lasts until the process ends."""
    (thread := threading.Thread(target=threading.Event().wait, daemon=False)).start()
    thread.join()


def full_store(flag, app):
    """A template fills the store until its send blocks, and then makes room with its own receives."""
    with ThreadPoolExecutor(1) as sender:
        for count in itertools.count(1):
            assert count < 100, "The store never filled."
            send = sender.submit(app.template.send, SMALL_STORE, bytes(SMALL_STORE_BYTES // 8))
            if wait([send], timeout=0.5).not_done:
                break
        _announce(flag)
        hang(flag, app)
        _take(app, SMALL_STORE, count + 1)  # with that of `send_to_full_store`
        send.result()


def refused_send(flag, app):
    """The broker refuses unconfirmed sends, on the link where another caller commits."""

    def commit_until_done():
        count = 0
        while not (is_done.is_set() and count):
            count += len(app.template.send_all(_SCRATCH, ["x"] * 5))
        return count

    is_done = threading.Event()
    with ThreadPoolExecutor(1) as other:
        commits = other.submit(commit_until_done)
        try:
            for _ in range(10):
                _send_until_refused(app)
        finally:
            is_done.set()
    _take(app, _SCRATCH, commits.result())


def huge_transaction(flag, app):
    with suppress(TransactionRolledBackError):
        app.template.send_all(_SCRATCH, [bytes(MIB)] * (2 * TRANSACTION_BYTES // MIB))
    assert not list(app.template.browse(_SCRATCH)), "A transaction past the limit took effect."


def signal_in_send(flag, app):
    signal.raise_signal(signal.SIGUSR1)  # has the main thread call `send_under_alarms`
    _alarms_over.get()
    wait_until(lambda: not app.template.pool_stats().sessions_in_use, what="the pool's sessions to come back")
    app.template.send(_SCRATCH, "afterwards")
    _take(app, _SCRATCH, 1)


def memory_cap(flag, app):
    """There is room for one upload, whose handler holds on to it, and not for a second."""
    listener, size = app.listeners["upload"], FRAME_BYTES - MIB
    expected = listener.stats().handled + 2
    listener.stop()
    gc.collect()
    cap = psutil.Process().memory_info().data + size * 7 // 4
    for _ in range(2):
        app.template.send(UPLOADS, bytes(size), correlation_id=f"upload:{uuid.uuid4()}")
    with _limit(resource.RLIMIT_DATA, cap):
        listener.start()
        wait_until(lambda: listener.state == "held back" or listener.stats().in_flight == 2)
        _announce(flag)
        hang(flag, app)
    wait_until(lambda: listener.stats().handled == expected, what="both uploads")


def slow_subscriber(flag, app):
    """A topic's listener falls 320 MiB behind."""

    def held_mib():
        stats = listener.stats()
        return mib_each * (stats.in_flight + stats.buffered)

    listener, count, mib_each = app.listeners["subscriber"], 40, 8
    expected = listener.stats().handled + count
    for _ in range(count):
        app.template.send(SLOW_TOPIC, bytes(mib_each * MIB), persistent=False)
    wait_until(lambda: held_mib() > 200)
    _announce(flag)
    while flag.exists():
        assert held_mib() <= 256, f"The listener holds {held_mib()} MiB."
        time.sleep(0.01)
    wait_until(lambda: listener.stats().handled == expected, what="the listener to catch up")


def send_under_alarms(template):
    """For the main thread. A timer's signal raises at any point of a send, as a soft time limit does."""

    def interrupt(*_):
        nonlocal is_sending
        if is_sending:
            is_sending = False
            raise _Alarm

    is_sending = False
    signal.signal(signal.SIGALRM, interrupt)
    for number in range(500):
        with suppress(_Alarm):
            is_sending = True
            signal.setitimer(signal.ITIMER_REAL, 10 ** random.uniform(-5, -3))
            while is_sending:
                template.send("topic://nobody", "x", persistent=number % 10 == 0)
    _alarms_over.put(None)


class _Alarm(Exception):
    pass


def _send_until_refused(app):
    with ConnectionFactory(app.settings.spring.activemq.broker_url).create_connection() as owner:
        vanishing = owner.create_session().create_temporary_queue()
        app.template.send(vanishing, "confirmed, as the first is", persistent=False)
    with suppress(JmsError):
        wait_until(lambda: not app.template.send(vanishing, "unconfirmed", persistent=False), what="a refusal")


def _take(app, queue, count):
    for number in range(count):
        assert app.template.receive(queue, timeout=TIMEOUT), f"Only {number} of {count} messages reached {queue}."


def _announce(flag):
    """Tell the soak that a trouble which takes a while to build up is now in force."""
    flag.write_text("in force")


@contextmanager
def _limit(kind, value):
    usual = resource.getrlimit(kind)
    resource.setrlimit(kind, (value, usual[1]))
    yield
    resource.setrlimit(kind, usual)


def _by_name(*troubles):
    return {each.__name__: each for each in troubles}


IN_A_THREAD = _by_name(hang, deadly, system_exit, no_descriptors, no_threads, full_queue)
ON_THE_LOOP = _by_name(failing_task_group, cancelled_task, own_stop, send_to_full_store)
IN_A_CHORE = _by_name(
    process_pool, stuck_thread, full_store, refused_send, huge_transaction, signal_in_send, memory_cap, slow_subscriber
)
#: The soak need only set these off, and end them.
SELF_CONTAINED = (
    system_exit,
    no_descriptors,
    no_threads,
    failing_task_group,
    cancelled_task,
    own_stop,
    process_pool,
    huge_transaction,
    signal_in_send,
    memory_cap,
)
#: These announce when they are in force.
SLOW_TO_BUILD = (full_store, memory_cap, slow_subscriber)
