"""With sendFailIfNoSpace, ActiveMQ also refuses sends that asked for no answer. Their commit must then fail."""

import asyncio
from xml.etree.ElementTree import fromstring

import pytest

from jmsframework import AsyncJmsTemplate, ResourceAllocationError, TransactionRolledBackError, jms_listener
from tests.support.activemq import ActiveMQ
from tests.support.brokers import FILLER, application_at, bodies, template_at
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def refusing_activemq():
    usage = fromstring('<systemUsage><systemUsage sendFailIfNoSpace="true"/></systemUsage>')
    with ActiveMQ(amend=lambda broker: broker.append(usage), scheduler=False) as broker:
        yield broker


@pytest.fixture(params=["url", "stomp_url"])
def url(request, refusing_activemq):
    return getattr(refusing_activemq, request.param)


@pytest.fixture
def template(refusing_activemq):
    with template_at(refusing_activemq.url) as template:
        yield template


@pytest.fixture(params=["queue", "topic"])
def route(request, template, name):
    """A destination, and the small queue in which its messages land."""
    queue = f"Consumer.small.VirtualTopic.{name}"
    template.receive(queue, timeout=0)
    return (queue if request.param == "queue" else f"topic://VirtualTopic.{name}"), queue


async def test_a_trusted_destination_that_begins_to_refuse_fails_each_send(url, template, route):
    destination, queue = route
    async with AsyncJmsTemplate.from_url(url) as jms:
        await jms.send_all(destination, ["warm"] * 16)
        await jms.send(queue, FILLER)

        outcomes = await asyncio.gather(*(jms.send(destination, "refused") for _ in range(8)), return_exceptions=True)
        with pytest.raises(TransactionRolledBackError) as refusal:
            await jms.send_all(destination, range(16))

    assert {type(error) for error in [refusal.value.__cause__, *outcomes]} == {ResourceAllocationError}
    assert bodies(template, queue) == ["warm"] * 16 + [FILLER]


async def test_a_batch_that_is_refused_midway_leaves_nothing(url, template, route):
    destination, queue = route
    async with AsyncJmsTemplate.from_url(url) as jms:
        await jms.send_all(destination, ["warm"] * 16)

        with pytest.raises(TransactionRolledBackError):
            await jms.send_all(destination, range(100))
        await jms.send_all(destination, ["fits"] * 16)

    assert bodies(template, queue) == ["warm"] * 16 + ["fits"] * 16


def test_a_listener_keeps_its_order_through_refusals(url, template, name, route):
    destination, queue = route

    @jms_listener(name, send_to=destination)
    def relay(number: int):
        return number

    template.send_all(name, range(100))
    with application_at(url, relay) as app:
        wait_until(lambda: app.listeners["relay"].state == "held back")
        received = [template.receive_and_convert(queue, int, timeout=30) for _ in range(100)]

    assert received == list(range(100))
    assert bodies(template, queue) == bodies(template, name) == []
