"""The soak's processes: `python -m tests.soak.roles ROLE JOB`, where JOB is a `Job` as JSON.

    producer -> queue "direct" ---------------------------> consumers
    feeder   -> queue "relay.in" -> relay -> "relay.out" -> consumers
    witness  -> topic "events" -> its own durable subscription

Each prints "ready" once it works, and stops in good order when it reads a line.
"""

import asyncio
import gc
import itertools
import json
import logging
import sys
import threading
import time
import uuid
import zlib
from contextlib import contextmanager
from dataclasses import dataclass

import psutil

from jmsframework import (
    AsyncJmsTemplate,
    JmsApplication,
    JmsTemplate,
    Message,
    Retry,
    SendTimeoutError,
    Settings,
    TransactionInDoubtError,
    TransactionRolledBackError,
    jms_listener,
)
from tests.soak.journal import Journal
from tests.support.waiting import TIMEOUT

DIRECT, RELAY_IN, RELAY_OUT, EVENTS, SLOW = "direct", "relay.in", "relay.out", "topic://events", "slow"
CONCURRENCY = 4
_SENDERS = 16
_BATCH = 10
_WITNESS_LINKS = 2  # its listener's and its template's
_RETRY = Retry(initial_delay=0.05)


@dataclass(frozen=True, kw_only=True)
class Job:
    url: str
    directory: str
    #: Differs for each process, and begins the keys that it sends.
    name: str
    #: Messages a second.
    rate: float = 0
    #: Acknowledge before the work, and relay outside a transaction.
    careless: bool = False

    @property
    def journal(self):
        return Journal(self.directory)

    def keys(self):
        return (f"{self.name}:{number}" for number in itertools.count())

    def application(self, *listeners):
        values = {"spring.activemq.broker-url": self.url, "spring.application.name": self.name}
        return JmsApplication(*listeners, settings=Settings.of(values))


class PlannedFailure(Exception):
    pass


def producer(job):
    """Concurrent sends, which the client groups."""
    keys = job.keys()

    async def keep_sending(template, told):
        while not told.is_set():
            pace = asyncio.create_task(asyncio.sleep(_SENDERS / job.rate))
            with _recording(job, key := next(keys)):
                await template.send(DIRECT, key)
            await pace

    async def main():
        async with job.application() as app:
            told = _until_told()
            await asyncio.gather(*(keep_sending(app.async_template, told) for _ in range(_SENDERS)))

    asyncio.run(main())


def feeder(job):
    """Transactions. One is never sent twice, so a message that leaves the relay twice was doubled there."""
    keys = job.keys()
    with job.application() as app:
        for _ in _ticks(_BATCH / job.rate, _until_told()):
            batch = list(itertools.islice(keys, _BATCH))
            with _recording(job, *batch):
                app.template.send_all(RELAY_IN, batch)


def relay(job):
    @jms_listener(RELAY_IN, concurrency=2 * CONCURRENCY, retry=_RETRY, ack="auto" if job.careless else "transacted")
    async def pass_on(message: Message, template: AsyncJmsTemplate):
        await template.send(RELAY_OUT, f"{message.body} {uuid.uuid4().hex[:8]}")
        _fail_some_once(message)

    with job.application(pass_on):
        _until_told().wait()


def consumer(job):
    @jms_listener(DIRECT, concurrency=CONCURRENCY, retry=_RETRY, ack="client")
    def direct(message: Message):
        if job.careless:
            message.acknowledge()
        _fail_some_once(message)
        job.journal.write("handled", message.body)
        message.acknowledge()

    @jms_listener(RELAY_OUT, concurrency=CONCURRENCY)
    async def relayed(text: str):
        job.journal.write("handled", text)

    with job.application(direct, relayed):
        _until_told().wait()


def witness(job):
    """Lives through every fault, and prints what it holds once it is warm and again at the end."""

    @jms_listener(EVENTS, id="event", subscription="witness", retry=_RETRY)
    def event(message: Message):
        _fail_some_once(message)
        job.journal.write("handled", message.body)

    def send(template: JmsTemplate):
        with _recording(job, key := next(keys)):
            template.send(EVENTS, key)

    def print_footprint(app, is_settled):
        """A thread that is ending, or a link that is being made again, would blur a single look."""
        send(app.template)
        while not (app.health() and app.listeners["event"].stats().handled):
            time.sleep(0.01)
        gc.collect()
        process, deadline = psutil.Process(), time.monotonic() + TIMEOUT
        while True:
            threads, sockets = process.num_threads(), len(process.net_connections())
            if is_settled(threads, sockets) or time.monotonic() > deadline:
                break
            time.sleep(0.01)
        print("footprint", threads, sockets, process.memory_info().rss)
        return threads, sockets

    keys = job.keys()
    with job.application(event) as app:
        while not app.health():  # the topic keeps nothing until the subscription exists
            time.sleep(0.01)
        send(app.template)
        first_threads, first_sockets = print_footprint(app, lambda _, sockets: sockets >= _WITNESS_LINKS)
        for _ in _ticks(1 / job.rate, _until_told()):
            send(app.template)
        print_footprint(app, lambda threads, sockets: threads <= first_threads and sockets <= first_sockets)
        sys.stdin.readline()


def slow_consumer(job):
    # The prefetch is large, or it alone would bound what a crash can repeat.
    @jms_listener(f"{SLOW}?consumer.prefetchSize=1000", concurrency=CONCURRENCY)
    def slow(text: str):
        job.journal.write("handled", text)
        time.sleep(0.05)

    with job.application(slow):
        _until_told().wait()


@contextmanager
def _recording(job, *keys):
    """Any error but these three ends the process, and so fails the soak."""
    try:
        yield
    except TransactionRolledBackError:
        job.journal.write("refused", *keys)
    except SendTimeoutError as error:
        if not error.may_have_arrived:
            job.journal.write("refused", *keys)
    except TransactionInDoubtError:
        pass
    else:
        job.journal.write("confirmed", *keys)


def _fail_some_once(message):
    # Each sender's first is among them, since a short run may leave it time for few.
    is_chosen = message.body.endswith(":0") or zlib.crc32(message.body.encode()) % 200 == 0
    if is_chosen and message.delivery_count == 1:
        raise PlannedFailure


def _ticks(seconds, told):
    due = time.monotonic()
    while not told.wait(due - time.monotonic()):
        due = time.monotonic() + seconds
        yield


def _until_told():
    def wait_for_line():
        sys.stdin.readline()
        told.set()

    told = threading.Event()
    threading.Thread(target=wait_for_line, daemon=True).start()
    print("ready")
    return told


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    roles = {role.__name__: role for role in (producer, feeder, relay, consumer, witness, slow_consumer)}
    roles[sys.argv[1]](Job(**json.loads(sys.argv[2])))
