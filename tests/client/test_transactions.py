"""Transactions and acknowledgements across full queues and lost links."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial

import pytest
from pydantic import BaseModel, model_validator

from jmsframework import (
    AsyncJmsTemplate,
    IllegalStateError,
    JmsTemplate,
    JmsTimeoutError,
    Queue,
    Retry,
    TransactionInDoubtError,
    TransactionRolledBackError,
    jms_listener,
)
from jmsframework.client import ConnectionOptions, Session
from tests.support.brokers import (
    FILLER,
    application_at,
    bodies,
    collector,
    queue_statistics,
    template_at,
    unless_timed_out,
)
from tests.support.dead_letters import dead_letters
from tests.support.waiting import TIMEOUT, async_wait_until, wait_until

pytestmark = pytest.mark.brokers("network")


@pytest.mark.parametrize("sends_after_the_cut", [False, True])
def test_a_cut_inside_a_transaction_fails_the_commit_and_nothing_shows(link, template, name, sends_after_the_cut):
    with template_at(link.url) as sender:
        sender.send(f"{name}.other", "connects")  # or else the first send would wait, and raise by itself
        with pytest.raises(TransactionRolledBackError, match="was lost"), sender.transaction():
            cut = link.cut_on(b"before the cut", deliver=True)
            sender.send(name, "before the cut")
            assert cut.wait(TIMEOUT)
            wait_until(lambda: sender.pool_stats().reconnects)
            if sends_after_the_cut:
                sender.send(name, "after the cut")
        sender.send_all(name, ["the next transaction"])

    assert bodies(template, name) == ["the next transaction"]


@pytest.mark.brokers("embedded-tcp")
def test_a_transaction_that_finds_no_broker_says_that_nothing_was_sent(link, name):
    link.refuse()
    with template_at(f"failover:({link.url})?timeout=50") as sender, pytest.raises(JmsTimeoutError, match="not sent"):
        sender.send_all(name, ["never sent"])


@pytest.mark.parametrize("reached_the_broker", [False, True])
def test_an_unanswered_commit_is_in_doubt_and_is_not_repeated(link, template, name, reached_the_broker):
    expected = ["first", "one", "two"] if reached_the_broker else ["first"]
    with template_at(link.url) as sender:
        sender.send(name, "first")
        link.refuse()  # a new link would evict the old one, whether or not the broker has read the commit
        link.cut_on_commit(deliver=reached_the_broker)
        with pytest.raises(TransactionInDoubtError):
            sender.send_all(name, ["one", "two"])
        wait_until(lambda: bodies(template, name) == expected)
        link.accept()
        sender.send(f"{name}.other", "on the new link")

    assert bodies(template, name) == expected


@pytest.mark.parametrize("reached_the_broker", [False, True])
def test_a_handler_whose_commit_is_unanswered_has_its_sends_appear_once(link, template, name, reached_the_broker):
    @jms_listener(name, id="relay", send_to=f"{name}.out", retry=Retry(max_redeliveries=0))
    def relay(text: str):
        return text

    with application_at(link.url, relay) as app:
        cut = link.cut_on_commit(deliver=reached_the_broker)
        template.send_all(name, ["in doubt", "next"])
        wait_until(lambda: "next" in bodies(template, f"{name}.out") and not bodies(template, name))
        stats = app.listeners["relay"].stats()

    assert cut.is_set()
    assert stats.last_error.startswith("TransactionInDoubtError")
    assert stats.dead_lettered == 0
    assert bodies(template, f"{name}.out") == ["in doubt", "next"]


@pytest.mark.parametrize("begun", [False, True], ids=["not yet begun", "begun"])
def test_the_transaction_of_a_delivery_from_a_lost_link_fails(link, template, name, begun):
    started, redelivered = threading.Event(), threading.Event()

    @jms_listener(name, concurrency=2)
    def relay(text: str, jms: JmsTemplate):
        if started.is_set():
            jms.send(f"{name}.out", "from the second delivery")
            redelivered.set()
            return
        if begun:
            jms.send(f"{name}.out", "stale")
        started.set()
        redelivered.wait(TIMEOUT)
        jms.send(f"{name}.out", "stale")

    with application_at(link.url, relay):
        template.send(name, "once")
        assert started.wait(TIMEOUT)
        link.cut()
        assert redelivered.wait(TIMEOUT)

    assert bodies(template, f"{name}.out") == ["from the second delivery"]
    assert bodies(template, name) == []


def test_giving_up_on_a_delivery_from_a_lost_link_does_not_count_as_dead_lettering(link, template, name):
    cut_once = threading.Event()

    class Order(BaseModel):
        @model_validator(mode="before")
        @classmethod
        def refuse(cls, _):
            if not cut_once.is_set():
                cut_once.set()
                link.cut()
                wait_until(lambda: link.connections == 2)
            raise ValueError("never valid")

    @jms_listener(name, id="orders")
    def handle(order: Order): ...

    with application_at(link.url, handle) as app:
        template.send(name, {})
        assert len(dead_letters(template, name)) == 1
        listener = app.listeners["orders"]

    assert listener.stats().dead_lettered == 1


async def test_acks_cover_only_finished_messages(link, template, name):
    unfinished, in_open_transaction, finished = {"3", "4", "17"}, "9", set()
    never = asyncio.Event()

    @jms_listener(f"{name}?consumer.prefetchSize=100", concurrency=8)
    async def handle(text: str, jms: AsyncJmsTemplate):
        if text == in_open_transaction:
            await jms.send(f"{name}.out", text)
        if text in (*unfinished, in_open_transaction):
            await never.wait()
        finished.add(text)

    template.send_all(name, map(str, range(40)))
    async with application_at(link.url, handle):
        await async_wait_until(lambda: len(finished) == 36 and len(bodies(template, name)) <= 4)
        left = bodies(template, name)
        never.set()

    assert left == ["3", "4", "9", "17"]
    assert link.connections == 1
    assert bodies(template, name) == []


@pytest.mark.brokers("activemq-tcp", "embedded-tcp")
def test_producer_acks_that_come_in_runs_add_up(link, template, name):
    """A count that is too high or too low would make later sends ask for a Response each."""
    with template_at(link.url) as sender:
        sender.send(name, "lets the queue's acks be counted")
        asked = link.cut_on_answered_text()
        for _ in range(3):
            sender.send_all(name, ["in a run"] * 100)
        assert not asked.is_set()
        sender.send(name, "springs the trap")
        assert asked.is_set()

    assert bodies(template, name).count("in a run") == 300


def test_a_transaction_that_a_full_queue_holds_past_the_deadline_fails_whole(small_url, name):
    small = f"small.{name}"
    with template_at(small_url) as template, template_at(small_url, send_timeout="400ms") as hasty:
        warm_up = partial(hasty.send, small, "lets the queue's acks be counted", persistent=False)
        wait_until(lambda: unless_timed_out(warm_up))
        warm_ups = len(bodies(template, small))  # one that timed out may have arrived too
        template.send(small, FILLER)
        with pytest.raises(TransactionRolledBackError, match="full"), hasty.transaction():
            hasty.send(name, "has room")
            hasty.send(small, "held")

        assert FILLER in [template.receive_and_convert(small) for _ in range(warm_ups + 1)]
        template.send(small, "last")
        assert (bodies(template, small), bodies(template, name)) == (["last"], [])


@pytest.mark.brokers("activemq-tcp")
def test_a_transaction_larger_than_its_queues_memory_fails_whole_and_says_why(broker_url, template, name):
    small = f"small.{name}"
    with template_at(broker_url, send_timeout="400ms") as hasty:
        wait_until(lambda: unless_timed_out(hasty.send, name, "connects"))
        why = r"memoryLimit, and this one had 2\d\d KiB"
        with pytest.raises(TransactionRolledBackError, match=why), hasty.transaction():
            for _ in range(3):  # send_all would wait for the first alone, and might time out there
                hasty.send(small, FILLER)

    template.send(small, "has room again")
    assert bodies(template, small) == ["has room again"]


@pytest.mark.brokers("activemq-tcp")
@pytest.mark.parametrize("bad", ["0 0 9 * * *", "0 9 * * MON", "@daily", "*/0 * * * *", 5])
def test_a_bad_cron_expression_leaves_nothing_of_its_transaction(template, name, bad):
    """ActiveMQ would store the other messages, and yet report a rollback."""

    def schedule(cron):
        with template.transaction():
            template.send(name, str(cron))
            template.send(f"{name}.later", "due", properties={"AMQ_SCHEDULED_CRON": cron})

    with pytest.raises(TransactionRolledBackError, match="five fields"):
        schedule(bad)
    schedule("*/15 8-17 ? 1,7 1-5")
    assert bodies(template, name) == ["*/15 8-17 ? 1,7 1-5"]


@pytest.mark.parametrize(("concurrency", "sends"), [(2, 1), (4, 2)])
def test_a_full_queue_slows_a_handler_but_neither_fails_it_nor_blocks_that_queues_consumer(
    small_url, name, concurrency, sends
):
    """With two sends each, the handlers must not all take part of the room and wait for the rest."""
    small, received = f"small.{name}", []

    @jms_listener(name, id="fill", concurrency=concurrency)
    def fill(text: str, jms: JmsTemplate):
        for _ in range(sends):
            jms.send(small, text + FILLER[: 30_000 // sends])
        if sends > 1:
            jms.send(f"{name}.audit.{int(text) % 4}", text)

    @jms_listener(small)
    def drain(text: str):
        time.sleep(0.02)
        received.append(text.rstrip("x"))

    with application_at(small_url, fill, drain) as app:
        app.template.send_all(name, map(str, range(12)))
        wait_until(lambda: len(received) >= 12 * sends)

    assert sorted(map(int, received)) == sorted([*range(12)] * sends)
    assert app.listeners["fill"].stats().failed == 0


@pytest.mark.brokers("activemq-tcp")
def test_a_rollback_of_sends_that_a_full_queue_holds_back_frees_all_of_its_memory(template, name):
    """One miss is let pass, since the broker must look at those sends within the client's short pause."""
    queues = [f"small.{name}.{number}" for number in range(5)]
    template.send_all(name, ["lets the queue's", "acks be counted"])
    for small in queues:
        template.send_all(small, ["lets the queue's", "acks be counted"])
        template.receive(small)
        template.receive(small)
        with suppress(InterruptedError), template.transaction():
            for _ in range(100):
                template.send(small, FILLER[:10_000])
            raise InterruptedError
        template.send_all(name, ["keeps the link busy"] * 200)

    wait_until(lambda: sum(queue_statistics(template, each)["memoryUsage"] > 0 for each in queues) <= 1)


@pytest.mark.brokers("activemq-tcp")
def test_a_shared_commit_fits_a_queue_of_one_megabyte(link, template, name):
    """A larger one would block the link, and ending that would have handlers run again."""
    out, calls = f"megabyte.{name}", []

    @jms_listener(f"{name}?consumer.prefetchSize=200", id="relay", send_to=out)
    def relay(text: str):
        calls.append(text)
        return text + FILLER[:30_000]

    template.send_all(name, map(str, range(150)))
    with application_at(link.url, relay) as app:
        wait_until(lambda: app.listeners["relay"].stats().handled == 150)

    assert calls == list(map(str, range(150)))


@pytest.mark.brokers("activemq-tcp", "activemq-stomp")
async def test_a_commit_to_a_virtual_topic_waits_for_each_of_its_queues(broker_url, name):
    topic = f"VirtualTopic.{name}"
    small = [f"Consumer.small.{topic}", f"Consumer.small2.{topic}"]
    async with AsyncJmsTemplate.from_url(broker_url) as jms:
        await jms.receive(f"Consumer.roomy.{topic}", timeout=0)
        for queue in small:
            await jms.send(queue, FILLER)
        commit = asyncio.create_task(jms.send_all(f"topic://{topic}", ["event"]))
        for queue in small:
            await asyncio.wait([commit], timeout=0.2)
            assert not commit.done()
            assert await jms.receive_and_convert(queue) == FILLER
        await commit
        for queue in (*small, f"Consumer.roomy.{topic}"):
            assert [message.body async for message in jms.browse(queue)] == ["event"]


@pytest.mark.brokers("activemq-tcp", "activemq-stomp")
def test_transactions_to_a_virtual_topic_lose_nothing_while_two_of_its_queues_are_full(broker_url, name):
    """Each of the two answers a send by itself, so the first answer says nothing of the other."""
    topic, texts = f"VirtualTopic.{name}", [f"{number:02}" for number in range(80)]
    received = {f"Consumer.{each}.{topic}": [] for each in ("small", "small2", "roomy")}

    def slow_listener(queue):
        @jms_listener(queue, id=queue)
        def drain(text: str):
            time.sleep(0.012 if "small2" in queue else 0.003)
            received[queue].append(text.rstrip("x"))

        return drain

    def publish(text):
        with app.template.transaction():
            app.template.send(f"topic://{topic}", text + FILLER[:15_000])

    with application_at(broker_url, *map(slow_listener, received)) as app, ThreadPoolExecutor(16) as threads:
        list(threads.map(publish, texts))
        wait_until(lambda: all(len(each) >= len(texts) for each in received.values()))

    assert [sorted(each) for each in received.values()] == [texts] * 3


@pytest.mark.brokers("activemq-stomp")
def test_batches_on_one_link_do_not_each_take_half_of_a_queues_room(broker_url, name):
    """The second would block the link, ahead of the commit that could make room for it."""
    small, is_open, is_written = f"small.{name}", threading.Event(), threading.Event()
    listener, received = collector(small)

    def first():
        yield FILLER[:40_000]
        is_open.set()
        is_written.wait(TIMEOUT)

    def second():
        is_open.wait(TIMEOUT)
        yield from ["x" * 1000] * 20
        is_written.set()

    with application_at(broker_url, listener) as app, ThreadPoolExecutor(2) as threads:
        app.template.send_all(small, (text for text in ["opens a link for this queue"]))
        list(threads.map(partial(app.template.send_all, small), [first(), second()]))
        wait_until(lambda: len(received) == 22)


@pytest.mark.brokers("embedded-tcp")
async def test_concurrent_sends_in_a_templates_first_transaction_all_wait_for_the_link(broker_url, template, name):
    async with AsyncJmsTemplate.from_url(broker_url) as jms, jms.transaction():
        await asyncio.gather(jms.send(name, "one"), jms.send(name, "two"))

    assert sorted(bodies(template, name)) == ["one", "two"]


@pytest.mark.brokers("embedded-tcp")
def test_a_batch_does_not_start_over_for_a_broker_that_is_frozen_for_a_while(link, template, name):
    """One send at a time, a large batch would then miss its deadline."""
    with template_at(link.url) as sender:
        sender.send(name, "lets the queue's acks be counted")
        asked = link.cut_on_answered_text()
        link.stall()
        thaw = threading.Timer(3.5, link.resume)
        thaw.start()
        sender.send_all(name, ["in a batch"] * 100)
        thaw.join()

    assert not asked.is_set()
    assert bodies(template, name).count("in a batch") == 100


@pytest.mark.brokers("activemq-tcp")
async def test_hundreds_of_transactions_behind_a_full_queue_all_end_with_their_link(link, template, name):
    small = f"small.{name}"

    async def send_in_transaction(queue):
        async with jms.transaction():
            await jms.send(queue, "held")

    async with AsyncJmsTemplate.from_url(link.url) as jms:
        await jms.send_all(small, ["lets the queue's", "acks be counted"])
        await jms.send(small, FILLER)
        started_over = link.cut_on_answered_text()
        outcomes = await asyncio.gather(*(send_in_transaction(small) for _ in range(300)), return_exceptions=True)
        await send_in_transaction(name)

    assert started_over.is_set()
    assert {type(each) for each in outcomes} == {TransactionRolledBackError}
    assert bodies(template, name) == ["held"]


@pytest.mark.brokers("activemq-tcp")
def test_a_virtual_topic_takes_transactions_again_once_its_full_queue_is_deleted(broker_url, template, name):
    topic, small = f"topic://VirtualTopic.{name}", f"Consumer.small.VirtualTopic.{name}"
    template.send(small, FILLER)
    template.receive(f"Consumer.roomy.VirtualTopic.{name}", timeout=0)
    with ThreadPoolExecutor(1) as threads, template_at(broker_url) as sender:
        sent = threads.submit(sender.send_all, topic, ["event"])
        assert not wait([sent], timeout=0.3).done
        operator = Session(ConnectionOptions.parse(broker_url))
        operator.delete_destination(Queue(small)).result()
        operator.close().result()
        sent.result()

    assert bodies(template, f"Consumer.roomy.VirtualTopic.{name}") == ["event"]


async def test_a_cancelled_transaction_rolls_back(broker_url, template, name):
    async def work(jms):
        async with jms.transaction():
            await jms.send(f"{name}.out", await jms.receive_and_convert(name))
            entered.set()
            await asyncio.Event().wait()

    entered = asyncio.Event()
    template.send(name, "stays")
    async with AsyncJmsTemplate.from_url(broker_url) as jms:
        task = asyncio.create_task(work(jms))
        await entered.wait()
        task.cancel()
        await asyncio.wait([task])
        assert jms.pool_stats().sessions_in_use == 0
        assert await jms.receive_and_convert(name) == "stays"

    assert bodies(template, f"{name}.out") == []


@pytest.mark.brokers("tcp")
async def test_a_batch_that_outlives_its_transaction_raises(link, name):
    async with AsyncJmsTemplate.from_url(link.url) as jms:
        await jms.send(f"{name}.other", "connects")
        link.stall()
        async with jms.transaction():
            batch = asyncio.create_task(jms.send_all(name, ["leads", "follows"]))
            await asyncio.sleep(0)
            link.resume()

        with pytest.raises(IllegalStateError, match="outlived"):
            await batch
