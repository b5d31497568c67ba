"""The soak's processes: `python -m tests.soak.roles ROLE JOB`, where JOB is a `Job` as JSON.

    producer  -> queue "direct" -----------------------------> consumers
              -> queue "jms.listened" -----------------------> consumers, through the JMS API
              -> queue "jms.received" -----------------------> puller, through the JMS API
              -> queue "payments" ---------------------------> payer, which is where troubles strike
    feeder    -> queue "relay.in" -> relay, twice -> a queue -> consumers
    publisher -> a virtual topic -> one queue ---------------> consumers
                                 -> another -----------------> puller
              -> topic "events" -> a durable subscription ---> witness, which also sends there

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
import time
import uuid
import zlib
from contextlib import contextmanager, suppress

import psutil

from jmsframework import (
    AsyncJmsTemplate,
    ConnectionFactory,
    JmsConnectionError,
    JmsTemplate,
    JmsTimeoutError,
    Message,
    Retry,
    SendTimeoutError,
    TransactionInDoubtError,
    TransactionRolledBackError,
    jms_listener,
)
from jmsframework.client import parking
from jmsframework.client.receiving import suspects
from jmsframework.messaging.operations import BULK_MESSAGES
from tests.soak.job import CONCURRENCY, PARKING_RETRY, Job, PlannedFailure, until_told
from tests.soak.payer import PAYMENTS, payer
from tests.support.waiting import TIMEOUT, wait_until

DIRECT, JMS_LISTENED, JMS_RECEIVED, EVENTS, SLOW = "direct", "jms.listened", "jms.received", "topic://events", "slow"
RELAY_IN, RELAY_MIDDLE, RELAY_OUT = "relay.in", "relay.middle", "relay.out"
VIRTUAL_TOPIC, LISTENED, PULLED = "topic://VirtualTopic.news", *(f"Consumer.{each}.VirtualTopic.news" for each in "ab")
#: They must all be empty at the end.
QUEUES = (DIRECT, JMS_LISTENED, JMS_RECEIVED, PAYMENTS, RELAY_IN, RELAY_MIDDLE, RELAY_OUT, LISTENED, PULLED)
#: The puller kills itself when it sees this flag.
KILL_PULLER = "kill-puller"
_SUBSCRIBED = "subscribed"
_SENDERS = 16
_BATCH = 10
_WITNESS_LINKS = 2  # its listener's and its template's
_RETRY = Retry(initial_delay=0.05)


def producer(job):
    """Concurrent sends, which the client groups."""
    keys, queues = job.keys(), itertools.cycle([DIRECT, DIRECT, JMS_LISTENED, JMS_RECEIVED, PAYMENTS])

    async def send(template):
        with _recording(job, key := next(keys)):
            await template.send(next(queues), key)

    _send_concurrently(job.application(), send, _SENDERS / job.rate)


def publisher(job):
    """Concurrent sends, and transactions small and large, to both topics. Each copy has a key of its own."""
    copies = {VIRTUAL_TOPIC: ("/listened", "/pulled"), EVENTS: ("",)}
    sizes = [BULK_MESSAGES, 3, *[1] * _SENDERS]
    keys, turns = job.keys(), itertools.cycle(itertools.product(sizes, copies))

    async def send(template):
        size, topic = next(turns)
        batch = list(itertools.islice(keys, size))
        with _recording(job, *(key + copy for key in batch for copy in copies[topic])):
            await (template.send(topic, batch[0]) if size == 1 else template.send_all(topic, batch))

    wait_until(job.flag(_SUBSCRIBED).exists, 2 * TIMEOUT)
    application = job.application(settings={"spring.jms.declare-queues": [LISTENED, PULLED]})
    copies_each = 1.5 * sum(sizes) / len(sizes)
    _send_concurrently(application, send, copies_each * _SENDERS / job.rate)


def feeder(job):
    """Transactions. One is never sent twice, so a message that leaves the relay twice was doubled there."""
    keys = job.keys()
    with job.application() as app:
        for _ in _ticks(_BATCH / job.rate, until_told()):
            batch = list(itertools.islice(keys, _BATCH))
            with _recording(job, *batch):
                app.template.send_all(RELAY_IN, batch)


def relay(job):
    """Two in a row: one worker, and then many. Each run of a handler adds to the message's stamp."""
    ack = "auto" if job.careless else "transacted"

    @jms_listener(RELAY_IN, retry=_RETRY, ack=ack)
    def first(message: Message, template: JmsTemplate):
        template.send(RELAY_MIDDLE, f"{message.body} {uuid.uuid4().hex[:8]}")
        _fail_some_once(message)

    @jms_listener(RELAY_MIDDLE, concurrency=2 * CONCURRENCY, retry=PARKING_RETRY, ack=ack)
    async def second(message: Message, template: AsyncJmsTemplate):
        await template.send(RELAY_OUT, message.body + uuid.uuid4().hex[:8])
        _fail_some_once(message)

    async def serve_until_cancelled():
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        with suppress(asyncio.CancelledError):
            async with job.application(first, second) as app:
                until_told(then=lambda: loop.call_soon_threadsafe(task.cancel))
                await asyncio.Event().wait()
        assert not any(each.running for each in app.listeners.values()), "A listener outlived its `async with`."

    asyncio.run(serve_until_cancelled())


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

    @jms_listener(LISTENED, retry=PARKING_RETRY)
    def news(message: Message):
        _fail_some_once(message)
        job.journal.write("handled", f"{message.body}/listened")

    def on_message(message):
        _fail_some_once(message)
        job.journal.write("handled", message.body)

    with job.application(direct, relayed, news), _jms_consumer(job, JMS_LISTENED) as listening:
        listening.set_message_listener(on_message)
        until_told().wait()


def puller(job):
    """Tight loops of receives. A receive acknowledges before the work, so it is killed only between two of them."""

    def loop(receive, copy, most):
        with suppress(JmsConnectionError, JmsTimeoutError):
            for count, message in enumerate(itertools.islice(iter(receive, None), most), 1):
                job.journal.write("handled", message.body + copy)
                if copy and count >= _BATCH and job.flag(KILL_PULLER).exists():
                    job.flag(KILL_PULLER).unlink()
                    os.kill(os.getpid(), signal.SIGKILL)
                if told.is_set():
                    return

    with job.application() as app, _jms_consumer(job, JMS_RECEIVED) as receiving:
        told = until_told()
        # A backlog gathers between the loops, and every other loop stops in the middle of it.
        for _, most in zip(_ticks(0.2, told), itertools.cycle([_BATCH, 1000]), strict=False):
            loop(lambda: app.template.receive(PULLED, timeout=0.01), "/pulled", most)
            loop(receiving.receive_no_wait, "", most)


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
        job.flag(_SUBSCRIBED).touch()
        send(app.template)
        first_threads, first_sockets = print_footprint(app, lambda _, sockets: sockets >= _WITNESS_LINKS)
        for _ in _ticks(1 / job.rate, until_told()):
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
        until_told().wait()


def _send_concurrently(application, send, seconds_each):
    async def keep_sending(template, told):
        while not told.is_set():
            pace = asyncio.create_task(asyncio.sleep(seconds_each))
            await send(template)
            await pace

    async def main():
        async with application as app:
            told = until_told()
            await asyncio.gather(*(keep_sending(app.async_template, told) for _ in range(_SENDERS)))

    asyncio.run(main())


@contextmanager
def _jms_consumer(job, queue):
    address, _, options = job.url.partition("?")
    url = f"failover:({address})?{options}&jms.redeliveryPolicy.initialRedeliveryDelay=50"
    with ConnectionFactory(url).create_connection() as connection:
        connection.start()
        yield connection.create_session().create_consumer(queue)


def _restart_when_killed():
    """Returns in a child. The parent stays behind as its supervisor, and forks another after a `kill -9`."""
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
    # Each sender's first few are among them, so that a short run has one on each queue.
    is_chosen = int(message.body.split()[0].partition(":")[2]) < 5 or zlib.crc32(message.body.encode()) % 200 == 0
    if is_chosen and message.delivery_count == 1:
        raise PlannedFailure


def _ticks(seconds, told):
    due = time.monotonic()
    while not told.wait(due - time.monotonic()):
        due = time.monotonic() + seconds
        yield


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    # A message that seems to kill its process is parked for minutes, and the soak cannot wait for that.
    suspects.CRASH_WAITS_SECONDS, parking.PROVEN_AFTER_SECONDS = (0.2, 0.4, 0.8), 0.2
    roles = (producer, feeder, publisher, relay, consumer, puller, payer, witness, slow_consumer)
    _restart_when_killed()
    {role.__name__: role for role in roles}[sys.argv[1]](Job(**json.loads(sys.argv[2])))
