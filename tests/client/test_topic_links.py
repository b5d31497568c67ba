"""Sends to a busy topic ask ActiveMQ for no Response, so a full queue behind the topic blocks their link."""

import asyncio

import pytest

from jmsframework import (
    AsyncJmsTemplate,
    JmsApplication,
    JmsSecurityError,
    TransactionRolledBackError,
    jms_listener,
)
from tests.support.activemq import GUEST
from tests.support.brokers import FILLER, bodies, template_at
from tests.support.waiting import async_wait_until, wait_until

pytestmark = pytest.mark.brokers("activemq-tcp", "activemq-stomp")


@pytest.fixture
def topic(template, name):
    """A virtual topic, and its queues: a small one and a roomy one."""
    queues = [f"Consumer.{size}.VirtualTopic.{name}" for size in ("small", "roomy")]
    for queue in queues:
        template.receive(queue, timeout=0)
    return f"topic://VirtualTopic.{name}", *queues


def take(template, queue, count):
    return [template.receive_and_convert(queue, timeout=60) for _ in range(count)]


async def test_a_full_queue_loses_nothing_and_holds_up_no_other_destination(broker_url, template, name, topic):
    topic, small, roomy = topic
    async with AsyncJmsTemplate.from_url(broker_url) as jms:
        await jms.send_all(topic, ["warm"] * 16)
        assert jms.pool_stats().connections == 2
        await asyncio.to_thread(take, template, small, 16)
        await jms.send(small, FILLER)

        sends = asyncio.gather(*(jms.send(topic, str(number)) for number in range(20)))
        await asyncio.wait([sends], timeout=0.1)
        await jms.send(name, "passes")
        await jms.send_all(f"topic://{name}", ["passes"] * 16)
        assert not sends.done()

        received = await asyncio.to_thread(take, template, small, 21)
        await sends

    expected = sorted(map(str, range(20)))
    assert sorted(received[1:]) == sorted(bodies(template, roomy)[16:]) == expected
    assert bodies(template, small) == []


async def test_a_link_that_stays_blocked_is_replaced_and_the_batch_arrives_once(broker_url, template, topic):
    topic, small, roomy = topic
    texts = [str(number) for number in range(16)]
    async with AsyncJmsTemplate.from_url(broker_url) as jms:
        await jms.send_all(topic, ["warm"] * 16)
        await asyncio.to_thread(take, template, small, 16)
        await jms.send(small, FILLER)

        batch = asyncio.create_task(jms.send_all(topic, texts))
        await async_wait_until(lambda: jms.pool_stats().reconnects)
        received = await asyncio.to_thread(take, template, small, 17)
        await batch

    assert received[1:] == bodies(template, roomy)[16:] == texts
    assert bodies(template, small) == []


def test_a_listener_that_publishes_past_a_slow_subscriber_keeps_its_order(settings, template, name, topic):
    topic, small, roomy = topic

    @jms_listener(name, send_to=topic)
    def relay(text: str):
        return text

    template.send_all(name, texts := [str(number) for number in range(40)])
    with JmsApplication(relay, settings=settings) as app:
        assert take(template, small, 20) == texts[:20]
        wait_until(lambda: len(bodies(template, roomy)) == 40)
        assert app.listeners["relay"].stats().dead_lettered == 0

    assert bodies(template, roomy) == texts
    assert bodies(template, small) == texts[20:]


@pytest.mark.parametrize("scheme", ["url", "stomp_url"])
def test_a_refused_topic_fails_the_whole_batch(secured_activemq, name, scheme):
    with template_at(getattr(secured_activemq, scheme), user=GUEST.name, password=GUEST.password) as guest:
        with pytest.raises(TransactionRolledBackError) as refusal:
            guest.send_all(f"topic://readonly.{name}", range(100))

        assert isinstance(refusal.value.__cause__, JmsSecurityError)


async def test_sends_that_wait_long_for_a_full_queue_arrive_once(broker_url, template, topic):
    topic, small, roomy = topic
    async with AsyncJmsTemplate.from_url(broker_url) as jms:
        await jms.send_all(topic, ["warm"] * 16)
        await asyncio.to_thread(take, template, small, 16)
        await jms.send(small, FILLER)

        sends = [asyncio.create_task(jms.send(topic, "0"))]
        await asyncio.wait(sends, timeout=0.1)
        sends += [asyncio.create_task(jms.send(topic, str(number))) for number in range(1, 10)]
        await asyncio.wait(sends, timeout=3)  # longer than the link of a `send_all` may stay blocked
        received = await asyncio.to_thread(take, template, small, 11)
        await asyncio.gather(*sends)

    assert sorted(received[1:] + bodies(template, small)) == sorted(bodies(template, roomy)[16:]) == list("0123456789")


@pytest.mark.brokers("activemq-tcp")
async def test_sends_outlast_a_slow_answer_on_the_same_link_and_are_not_repeated(link, template, topic):
    topic, _, roomy = topic
    async with AsyncJmsTemplate.from_url(link.url) as jms:
        await jms.send_all(topic, ["warm"] * 16)

        link.stall()
        sends = [asyncio.create_task(jms.send(topic, str(number))) for number in range(10)]
        await asyncio.wait(sends, timeout=3)
        link.resume()
        await asyncio.gather(*sends)

        assert jms.pool_stats().reconnects == 0
    assert sorted(bodies(template, roomy)[16:]) == list("0123456789")
