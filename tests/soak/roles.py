"""The soak's processes: `python -m tests.soak.roles ROLE JOB`, where JOB is a `Job` as JSON.

    producer  -> queue "direct" ---------------------------> consumers
              -> queue "payments" -------------------------> payer, which is where troubles strike
    feeder    -> queue "relay.in" -> relay -> "relay.out" -> consumers
    publisher -> a virtual topic -> one queue -------------> consumers
                                 -> another ---------------> puller
    witness   -> topic "events" -> its own durable subscription

Each prints "ready" once it works, and stops in good order when it reads a line.
"""

import asyncio
import gc
import itertools
import json
import logging
import os
import signal
import sys
import threading
import time
import uuid
import zlib
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import psutil

from jmsframework import (
    AsyncJmsTemplate,
    JmsApplication,
    JmsConnectionError,
    JmsError,
    JmsTemplate,
    JmsTimeoutError,
    Message,
    Retry,
    SendTimeoutError,
    Settings,
    TransactionInDoubtError,
    TransactionRolledBackError,
    jms_listener,
)
from jmsframework.client import parking
from jmsframework.client.receiving import suspects
from tests.soak import troubles
from tests.soak.journal import Journal
from tests.support.waiting import TIMEOUT

DIRECT, RELAY_IN, RELAY_OUT, EVENTS, SLOW = "direct", "relay.in", "relay.out", "topic://events", "slow"
PAYMENTS, ASYNC_PAYMENTS, NEIGHBOUR = "payments", "payments.async", "neighbour"
VIRTUAL_TOPIC, LISTENED, PULLED = "topic://VirtualTopic.news", *(f"Consumer.{each}.VirtualTopic.news" for each in "ab")
CONCURRENCY = 4
_SENDERS = 16
_BATCH = 10
_WITNESS_LINKS = 2  # its listener's and its template's
_RETRY = Retry(initial_delay=0.05)
_PARKING_RETRY = Retry(max_redeliveries=0, delayed=[0.05, 1, 2, 5, 5, 10, 10, 15])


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

    @cached_property
    def journal(self):
        return Journal(self.directory)

    def keys(self):
        return (f"{self.name}:{number}" for number in itertools.count())

    def flag(self, name):
        return Path(self.directory) / name

    def application(self, *listeners, declare=()):
        values = {"spring.activemq.broker-url": self.url, "spring.application.name": self.name}
        values["spring.jms.declare-queues"] = list(declare)
        return JmsApplication(*listeners, settings=Settings.of(values))


class PlannedFailure(Exception):
    pass


def producer(job):
    """Concurrent sends, which the client groups."""
    keys, queues = job.keys(), itertools.cycle([DIRECT, DIRECT, DIRECT, DIRECT, PAYMENTS])

    async def send(template):
        with _recording(job, key := next(keys)):
            await template.send(next(queues), key)

    _send_concurrently(job.application(), send, _SENDERS / job.rate)


def publisher(job):
    """Concurrent sends and transactions to a virtual topic. Each of its two queues' copies has a key of its own."""
    keys, sizes = job.keys(), [1, 1, 1, 1, 1, _BATCH // 2]
    turns = itertools.cycle(sizes)

    async def send(template):
        batch = list(itertools.islice(keys, next(turns)))
        with _recording(job, *(f"{key}/{copy}" for key in batch for copy in ("listened", "pulled"))):
            if len(batch) == 1:
                await template.send(VIRTUAL_TOPIC, batch[0])
            else:
                await template.send_all(VIRTUAL_TOPIC, batch)

    copies_each = 2 * sum(sizes) / len(sizes)
    _send_concurrently(job.application(declare=[LISTENED, PULLED]), send, copies_each * _SENDERS / job.rate)


def feeder(job):
    """Transactions. One is never sent twice, so a message that leaves the relay twice was doubled there."""
    keys = job.keys()
    with job.application() as app:
        for _ in _ticks(_BATCH / job.rate, _until_told()):
            batch = list(itertools.islice(keys, _BATCH))
            with _recording(job, *batch):
                app.template.send_all(RELAY_IN, batch)


def relay(job):
    ack = "auto" if job.careless else "transacted"

    @jms_listener(RELAY_IN, concurrency=2 * CONCURRENCY, retry=_PARKING_RETRY, ack=ack)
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

    @jms_listener(LISTENED, retry=_PARKING_RETRY)
    def news(message: Message):
        _fail_some_once(message)
        job.journal.write("handled", f"{message.body}/listened")

    with job.application(direct, relayed, news):
        _until_told().wait()


def puller(job):
    """A loop of receives. It is never killed, since a receive acknowledges before the work."""
    with job.application() as app:
        told = _until_told()
        while not told.is_set():
            with suppress(JmsConnectionError, JmsTimeoutError):
                if message := app.template.receive(PULLED, timeout=0.5):
                    job.journal.write("handled", f"{message.body}/pulled")


def payer(job):
    """Two listeners that troubles strike, and a healthy one beside them."""

    def trouble_of(message, choices):
        key = message.body.strip()
        name = key.partition(":")[0]
        if name in choices and (name == troubles.DEADLY or not job.flag(key).exists()):
            job.flag(key).touch()
            job.journal.write("begun", key)
            return choices[name]
        return None

    @jms_listener(PAYMENTS, concurrency=CONCURRENCY, timeout=1, retry=_PARKING_RETRY)
    def pay(message: Message, template: JmsTemplate):
        if job.flag(troubles.OUTAGE).exists():
            job.journal.write("failed", message.body.strip())
            raise PlannedFailure
        if trouble := trouble_of(message, troubles.IN_A_THREAD):
            trouble(job.flag(trouble.__name__), template)
        job.journal.write("handled", message.body.strip())

    @jms_listener(ASYNC_PAYMENTS, retry=_PARKING_RETRY)
    async def pay_async(message: Message):
        if trouble := trouble_of(message, troubles.ON_THE_LOOP):
            await trouble()
        job.journal.write("handled", message.body)

    @jms_listener(NEIGHBOUR, retry=Retry(max_redeliveries=0))
    async def neighbour(key: str):
        await asyncio.sleep(0.001)
        job.journal.write("handled", key)

    class LogOverJms(logging.Handler):
        def emit(self, record):
            with suppress(JmsError):
                app.template.send("topic://log", record.getMessage(), persistent=False)

    _restart_when_killed()
    with job.application(pay, pay_async, neighbour) as app:
        logging.getLogger("jmsframework").addHandler(LogOverJms())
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


def _send_concurrently(application, send, seconds_each):
    async def keep_sending(template, told):
        while not told.is_set():
            pace = asyncio.create_task(asyncio.sleep(seconds_each))
            await send(template)
            await pace

    async def main():
        async with application as app:
            told = _until_told()
            await asyncio.gather(*(keep_sending(app.async_template, told) for _ in range(_SENDERS)))

    asyncio.run(main())


def _restart_when_killed():
    """Returns in a child. The parent stays behind as its supervisor."""
    while os.fork():
        if (status := os.waitstatus_to_exitcode(os.wait()[1])) != -signal.SIGKILL:
            sys.exit(status)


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
    # A message that seems to kill its process is parked for minutes, and the soak cannot wait for that.
    suspects.CRASH_WAITS_SECONDS, parking.PROVEN_AFTER_SECONDS = (0.2, 0.4, 0.8), 0.2
    roles = (producer, feeder, publisher, relay, consumer, puller, payer, witness, slow_consumer)
    {role.__name__: role for role in roles}[sys.argv[1]](Job(**json.loads(sys.argv[2])))
