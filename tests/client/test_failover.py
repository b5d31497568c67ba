"""`failover:` URLs, a master with its standby, and the JDBC store."""

import asyncio
import itertools
import time

import pytest

from jmsframework import BrokerService, JmsConnectionError, JmsTemplate
from jmsframework.client.options import ConnectionOptions
from tests.support.activemq import START_TIMEOUT, ActiveMQ
from tests.support.brokers import application_at, collector
from tests.support.ports import HOST, free_port
from tests.support.waiting import async_wait_until, wait_until


@pytest.fixture
def url(name):
    with BrokerService(name, persistent=False) as broker:
        yield broker.add_connector(f"tcp://{HOST}:0")


@pytest.fixture
def hangs_up(proxy):
    """Accepts and closes, and counts how often."""
    return proxy(f"tcp://{HOST}:{free_port()}")


async def send_through(fault, url):
    """Keep 8 sends under way across a fault, and see that the queue's and the durable's listeners get them all."""
    on_queue, from_queue = collector("orders", concurrency=4)
    durable, from_topic = collector("topic://events", subscription="audit")
    numbers, confirmed, enough = itertools.count(), set(), asyncio.Event()

    async def keep_sending(template):
        while not enough.is_set():
            text = str(next(numbers))
            await template.send("orders", text)
            await template.send("topic://events", text)
            confirmed.add(text)

    async with application_at(url, on_queue, durable, send_timeout=f"{START_TIMEOUT}s") as app:
        async with asyncio.TaskGroup() as senders:
            for _ in range(8):
                senders.create_task(keep_sending(app.async_template))
            await async_wait_until(lambda: len(confirmed) >= 50)
            await asyncio.to_thread(fault)
            goal = len(confirmed) + 50
            await async_wait_until(lambda: len(confirmed) >= goal)
            enough.set()
        await async_wait_until(lambda: confirmed == set(from_queue) == set(from_topic))
        # ActiveMQ may deliver before it has answered the subscription.
        await async_wait_until(lambda: app.health().status == "UP")
        return app.health()


async def test_the_standby_takes_over_with_nothing_lost():
    with ActiveMQ(scheduler=False) as master, master.standby() as standby:

        def take_over():
            master.kill()
            standby.wait_until_ready()  # its JVM may still be starting

        health = await send_through(take_over, f"failover:({master.url},{standby.url})")

    assert (health.status, health.broker) == ("UP", standby.url)


@pytest.mark.timeout(240)  # PostgreSQL, and two starts of a JVM
async def test_a_crash_of_activemq_on_postgresql_loses_nothing(postgres):
    with ActiveMQ(postgres=postgres, scheduler=False) as broker:
        assert await send_through(broker.restart, broker.url)


def test_without_randomize_the_first_broker_that_answers_is_used(url, proxy, name):
    first, second = proxy(url), proxy(url)
    with application_at(f"failover:({first.url},{second.url})?randomize=false") as app:
        assert app.health().broker == first.url
        first.close()
        wait_until(lambda: app.health().broker == second.url)
        first.accept()
        second.cut()
        wait_until(lambda: app.health().broker == first.url)


def test_by_default_clients_spread_over_the_brokers(url, proxy, name):
    links = proxy(url), proxy(url)
    for _ in range(40):
        with JmsTemplate.from_url(f"failover:({links[0].url},{links[1].url})") as template:
            template.send(name, "spread")
        if all(link.connections for link in links):
            break
    assert all(link.connections for link in links)


@pytest.mark.parametrize(
    ("form", "tries"),
    [
        ("{}", 1),
        ("{}?startupMaxReconnectAttempts=3", 3),
        ("failover:({})?startupMaxReconnectAttempts=3&maxReconnectAttempts=5", 3),
        ("failover:{}?maxReconnectAttempts=2", 2),
    ],
)
def test_the_tries_at_the_start_can_be_limited(hangs_up, form, tries):
    with JmsTemplate.from_url(form.format(hangs_up.url)) as template, pytest.raises(JmsConnectionError):
        template.send("orders", "never sent")
    assert hangs_up.connections == tries


@pytest.mark.parametrize("limit", [0, 3])
def test_the_tries_after_a_loss_can_be_limited(name, proxy, limit):
    with BrokerService(name, persistent=False) as broker:
        link = proxy(broker.add_connector(f"tcp://{HOST}:{free_port()}"))
        with application_at(f"failover:({link.url})?maxReconnectAttempts={limit}", collector(name, id="it")[0]) as app:
            broker.stop()
            wait_until(lambda: app.listeners["it"].state == "failed")

    assert link.connections == 1 + limit


def test_the_error_names_every_broker_that_was_tried():
    urls = [f"tcp://{HOST}:{free_port()}" for _ in range(2)]
    template = JmsTemplate.from_url(f"failover:({','.join(urls)})?startupMaxReconnectAttempts=1")
    with template, pytest.raises(JmsConnectionError) as raised:
        template.send("orders", "never sent")
    assert all(url in str(raised.value) for url in urls)


def test_the_tries_are_spaced_by_the_delay(hangs_up):
    started = time.monotonic()
    template = JmsTemplate.from_url(f"failover:({hangs_up.url})?maxReconnectAttempts=3&initialReconnectDelay=80")
    with template, pytest.raises(JmsConnectionError):
        template.send("orders", "never sent")
    assert time.monotonic() - started >= 0.75 * (0.08 + 0.16)


@pytest.mark.parametrize(
    ("query", "millis"),
    [
        ("", [10, 20, 40, 80, 160, 320, 640, 1280, 2000, 2000]),
        ("initialReconnectDelay=100&backOffMultiplier=3&maxReconnectDelay=1000", [100, 300, 900, 1000]),
        ("reconnectDelayExponent=10", [10, 100, 1000]),
        ("initialReconnectDelay=100&useExponentialBackOff=false", [100, 100, 100]),
    ],
)
def test_the_delay_backs_off_with_jitter(query, millis):
    delays = ConnectionOptions.parse(f"failover:(tcp://a)?{query}").reconnect.delays()
    ratios = [1000 * delay / expected for expected, delay in zip(millis, delays, strict=False)]
    assert all(0.75 <= ratio <= 1.25 for ratio in ratios)
    assert len(set(ratios)) > 1
