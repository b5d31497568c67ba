"""Workers, order, groups, prefetch and batches."""

import asyncio
import collections
import random
import threading

import pytest

from jmsframework import JmsApplication, JmsTemplate, Message, Retry, jms_listener
from tests.support.dead_letters import dead_letters
from tests.support.waiting import async_wait_until, wait_until

QUICK = Retry(initial_delay=0.02, multiplier=1)
SLOW = Retry(initial_delay=600)


@pytest.mark.parametrize("concurrency", [4, "2-4"])
def test_blocked_handlers_hold_only_their_share_of_a_backlog(settings, template, name, broker_id, concurrency):
    go = threading.Event()

    @jms_listener(name, concurrency=concurrency)
    def handle(text: str):
        go.wait(30)

    template.send_all(name, ["x"] * 200)
    with JmsApplication(handle, settings=settings) as app:
        stats, buffered = app.listeners["handle"].stats, 12 if "stomp" in broker_id else 0
        wait_until(lambda: stats().in_flight == 4 and stats().buffered >= buffered)
        assert template.receive(name, timeout=10) is not None  # the rest is there for others
        assert (stats().in_flight, stats().buffered) == (4, buffered)
        go.set()
        wait_until(lambda: stats().handled == 199)


@pytest.mark.parametrize("subscription", [None, "durable"])
async def test_concurrency_does_not_duplicate_a_topic_message(settings, name, subscription):
    seen, together = [], asyncio.Barrier(5)

    @jms_listener(f"topic://{name}", concurrency=5, subscription=subscription)
    async def handle(number: int):
        await together.wait()
        seen.append(number)

    async with JmsApplication(handle, settings=settings) as app:
        await app.async_template.send_all(f"topic://{name}", range(50))
        await async_wait_until(lambda: len(seen) >= 50)

    assert sorted(seen) == list(range(50))


def test_a_plain_topic_listener_loses_nothing_while_it_is_behind(settings, template, name):
    seen, go = [], threading.Event()

    @jms_listener(f"topic://{name}")
    def handle(number: int):
        go.wait(30)
        seen.append(number)

    with JmsApplication(handle, settings=settings):
        template.send_all(f"topic://{name}", range(1500))
        go.set()
        wait_until(lambda: len(seen) == 1500)


@pytest.mark.parametrize(("non_blocking", "order"), [(False, "abc"), (True, "bca")])
def test_one_worker_keeps_order_through_a_retry_unless_told_not_to(settings, template, name, non_blocking, order):
    done = []

    @jms_listener(name, retry=SLOW)
    def handle(text: str, message: Message):
        if text == "a" and not message.redelivered:
            raise ValueError
        done.append(text)

    template.send_all(name, ["a", "b", "c"])
    settings = settings.with_overrides({"spring.activemq.non-blocking-redelivery": non_blocking})
    with JmsApplication(handle, settings=settings) as app:
        wait_until(lambda: app.listeners["handle"].stats().held and len(done) == (2 if non_blocking else 0))
        app.listeners["handle"].retry_now()
        wait_until(lambda: len(done) == 3)

    assert "".join(done) == order


@pytest.mark.parametrize("subscription", [None, "durable"])
def test_messages_that_await_a_retry_free_their_workers(settings, name, subscription):
    destination = f"topic://{name}" if subscription else name
    done = []

    @jms_listener(destination, concurrency=2, subscription=subscription, retry=SLOW)
    def handle(text: str):
        if text == "fails":
            raise ValueError
        done.append(text)

    with JmsApplication(handle, settings=settings) as app:
        app.template.send_all(destination, ["fails"] * 8 + ["fine"])
        wait_until(lambda: done)


@pytest.mark.brokers("openwire")
async def test_a_group_runs_in_order_at_any_concurrency_and_through_retries(settings, name):
    done, chance = collections.defaultdict(list), random.Random(1)

    @jms_listener(name, concurrency=8, retry=Retry(-1, 0.005, 1))
    async def handle(number: int, message: Message):
        await asyncio.sleep(chance.random() / 500)
        if chance.random() < 0.1:
            raise ValueError
        done[message.group].append(number)

    async with JmsApplication(handle, settings=settings) as app:
        async with app.async_template.transaction():
            for number in range(200):
                await app.async_template.send(name, number, group=f"g{number % 5}")
        await async_wait_until(lambda: sum(map(len, done.values())) == 200)

    assert done == {f"g{group}": list(range(group, 200, 5)) for group in range(5)}


@pytest.mark.brokers("openwire")
def test_a_group_that_awaits_a_retry_does_not_hold_up_another(settings, template, name):
    done = []

    @jms_listener(name, concurrency=2, retry=SLOW)
    def handle(message: Message):
        if message.group == "stuck":
            raise ValueError
        done.append(message.group)

    template.send_all(name, ["x"] * 10, group="stuck")
    template.send(name, "x", group="free")
    with JmsApplication(handle, settings=settings) as app:
        wait_until(lambda: done)

        assert app.listeners["handle"].stats().failed == 1


def test_two_applications_share_a_backlog_of_slow_work(settings, template, name, broker_id):
    takers, go = collections.Counter(), threading.Event()

    def worker(label):
        @jms_listener(name)
        def handle(text: str):
            takers[label] += 1
            go.wait(30)

        return JmsApplication(handle, settings=settings)

    template.send_all(name, ["x"] * 20)
    with worker("first"):
        wait_until(lambda: takers["first"])
        with worker("second"):
            wait_until(lambda: takers["second"])
            go.set()


@pytest.mark.brokers("openwire")
@pytest.mark.parametrize(("options", "grows"), [("", True), ("?consumer.prefetchSize=3", False)])
def test_prefetch_grows_for_a_fast_handler_unless_it_is_fixed(settings, template, name, options, grows):
    most_buffered = 0

    @jms_listener(name + options)
    def handle(text: str):
        nonlocal most_buffered
        most_buffered = max(most_buffered, app.listeners["handle"].stats().buffered)

    template.send_all(name, ["x"] * 400)
    app = JmsApplication(handle, settings=settings)
    with app:
        wait_until(lambda: app.listeners["handle"].stats().handled == 400)

    assert (most_buffered > 3) == grows


@pytest.mark.brokers("vm")
def test_prefetch_holds_no_more_than_16_mib(settings, template, name):
    most_buffered = 0

    @jms_listener(name)
    def handle():
        nonlocal most_buffered
        most_buffered = max(most_buffered, app.listeners["handle"].stats().buffered)

    template.send_all(name, [bytes(1024 * 1024)] * 80)
    app = JmsApplication(handle, settings=settings)
    with app:
        wait_until(lambda: app.listeners["handle"].stats().handled == 80)

    assert most_buffered <= 16


@pytest.mark.brokers("network")
def test_large_replies_and_another_threads_sends_do_not_mix(settings, name):
    @jms_listener(name, concurrency=4, send_to=f"{name}.out")
    def handle(number: int):
        return bytes([number]) * 100_000

    with JmsApplication(handle, settings=settings) as app:
        for number in range(30):
            app.template.send(name, number)
            app.template.send(f"{name}.out", bytes([100 + number]) * 100_000)
        received = [app.template.receive(f"{name}.out", timeout=20).body for _ in range(60)]

    assert sorted(received) == [bytes([number]) * 100_000 for number in (*range(30), *range(100, 130))]


def test_one_bad_message_does_not_condemn_its_batch(settings, template, name, handler_kind):
    batches = []

    @jms_listener(name, batch_size=10, batch_wait=600, retry=Retry(1, 0.01))
    @handler_kind
    def handle(numbers: list[int], messages: list[Message], jms: JmsTemplate):
        assert [int(message.body) for message in messages] == numbers
        jms.send_all(f"{name}.out", numbers)
        if 13 in numbers:
            raise ValueError
        batches.append(numbers)

    # The last nine only fill up the batch before them, so that no batch is ended by the clock.
    template.send_all(name, [*range(25), "not a number", *range(25, 29 + 9)])
    with JmsApplication(handle, settings=settings):
        dead = dead_letters(template, name, 2)
        wait_until(lambda: sum(map(len, batches)) >= 28)

    handled = [number for batch in batches for number in batch]
    good = [number for number in range(len(handled) + 1) if number != 13]
    assert batches[0] == list(range(10))
    assert handled == good
    assert [int(message.body) for message in template.browse(f"{name}.out")] == good
    assert sorted(message.body for message in dead) == ["13", "not a number"]


@pytest.mark.brokers("vm")
def test_a_batch_that_does_not_fill_is_handled_after_its_wait(settings, template, name):
    seen = []

    @jms_listener(name, batch_size=10, batch_wait=0.05)
    def handle(numbers: list[int]):
        seen.extend(numbers)

    template.send_all(name, range(3))
    with JmsApplication(handle, settings=settings):
        wait_until(lambda: seen == [0, 1, 2])


@pytest.mark.brokers("openwire")
@pytest.mark.parametrize("subscription", [None, "durable"])
def test_more_messages_than_one_of_activemqs_pages_may_await_their_retry(settings, template, name, subscription):
    destination = f"topic://{name}" if subscription else name
    done = []

    @jms_listener(destination, concurrency=4, subscription=subscription, retry=SLOW)
    def handle(text: str):
        if text == "fails":
            raise ValueError
        done.append(text)

    app = JmsApplication(handle, settings=settings.with_overrides({"spring.jms.listener.brake-after": 0}))
    with app:
        pass
    template.send_all(destination, ["fails"] * 450 + ["fine"])
    with app:
        wait_until(lambda: done)
