"""What a handler can do to its listener, its process and its neighbours.

A message whose key begins with a trouble's name sets it off, on its first try. Those that last go on for as long as
the flag file of that name exists, so the soak decides when they end.
"""

import asyncio
import multiprocessing
import os
import resource
import signal
import threading
import time

from jmsframework import JmsTemplate

#: ActiveMQ's test configuration lets one large message fill it.
FULL_QUEUE = "small.soak"
#: Every call of the troubled listener fails while this flag exists.
OUTAGE = "outage"
#: It strikes on every try.
DEADLY = "deadly"


def hang(flag, template):
    while flag.exists():
        time.sleep(0.01)


def deadly(flag, template):
    os.kill(os.getpid(), signal.SIGKILL)


def system_exit(flag, template):
    raise SystemExit(3)


def process_pool(flag, template):
    """Leaving the block ends the busy child with SIGTERM."""
    with multiprocessing.get_context("fork").Pool(1) as pool:
        pool.apply_async(time.sleep, (600,))


def no_descriptors(flag, template):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (_lowest_free_descriptor(), limits[1]))
    hang(flag, template)
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def no_threads(flag, template):
    usual = threading.stack_size(2**50)
    hang(flag, template)
    threading.stack_size(usual)


def full_queue(flag, template: JmsTemplate):
    template.send(FULL_QUEUE, "one more")


def large_message(flag, template):
    """Its size is the trouble."""


async def failing_task_group():
    async def fail():
        raise ValueError

    async with asyncio.TaskGroup() as group:
        group.create_task(fail())
        await asyncio.Event().wait()


async def cancelled_task():
    asyncio.current_task().cancel()


def _lowest_free_descriptor():
    os.close(descriptor := os.dup(0))
    return descriptor


IN_A_THREAD = {
    each.__name__: each
    for each in (hang, deadly, system_exit, process_pool, no_descriptors, no_threads, full_queue, large_message)
}
ON_THE_LOOP = {each.__name__: each for each in (failing_task_group, cancelled_task)}
