"""Listeners for different classes on one queue, and a listener's own converter."""

import asyncio
from dataclasses import dataclass
from xml.etree import ElementTree

import pytest
from pydantic import BaseModel

from jmsframework import ConfigurationError, JmsApplication, Message, Retry, TextMessage, jms_listener
from tests.support.brokers import bodies
from tests.support.dead_letters import dead_letters
from tests.support.waiting import wait_until

pytestmark = pytest.mark.brokers("vm")


# Their fields are alike, so that only the id can tell them apart.
class Paid(BaseModel):
    id: int


@dataclass
class Shipped:
    id: int


class Refunded(BaseModel):
    id: int


@pytest.fixture
def typed(settings):
    return settings.with_overrides({"spring.jms.converter.type-id-property": "_type"})


def listener_for(kind, queue, handle=lambda payload: None, **options):
    def handler(payload: kind):
        return handle(payload)

    return jms_listener(queue, **{"id": kind.__name__, **options})(handler)


@pytest.mark.brokers("vm", "activemq-tcp")
def test_each_message_goes_to_the_listener_for_its_class_in_the_queues_order(typed, name, handler_kind):
    events, handled = [Shipped(number) for number in range(250)] + [Paid(id=1), Shipped(2), Paid(id=3)], []

    @jms_listener(name)
    @handler_kind
    def paid(event: Paid):
        handled.append(event)

    with JmsApplication(paid, listener_for(Shipped, name, handled.append), settings=typed) as app:
        app.template.send_all(name, events)
        wait_until(lambda: len(handled) == len(events))

    assert handled == events
    assert {each.id: each.stats().handled for each in app.listeners.values()} == {"paid": 2, "Shipped": 251}


@pytest.mark.parametrize("rest", [Message, dict])
def test_a_listener_for_message_or_dict_takes_the_rest(typed, name, rest):
    paid, others = [], []
    listeners = listener_for(rest, name, others.append), listener_for(Paid, name, paid.append)
    with JmsApplication(*listeners, settings=typed) as app:
        app.template.send_all(name, [Refunded(id=1), TextMessage('{"id":2}'), Paid(id=3)])
        wait_until(lambda: paid)

    assert paid == [Paid(id=3)]
    if rest is dict:
        assert others == [{"id": 1}, {"id": 2}]
    else:
        assert [message.body for message in others] == ['{"id":1}', '{"id":2}']


def test_a_message_that_is_nobodys_is_dead_lettered_with_that_cause(typed, template, name):
    handled = []
    with JmsApplication(*(listener_for(kind, name, handled.append) for kind in (Paid, Shipped)), settings=typed) as app:
        app.template.send_all(name, [Refunded(id=1), TextMessage('{"id":2}'), Paid(id=3)])
        wait_until(lambda: handled)

    unknown, untyped = (letter.properties["dlqDeliveryFailureCause"] for letter in dead_letters(template, name, 2))
    assert "Refunded' is unknown. The listeners on this queue take Paid, Shipped" in unknown
    assert "no type id in its property '_type'" in untyped
    assert handled == [Paid(id=3)]


def test_each_keeps_its_own_retry_batch_and_destination_for_results(typed, template, name):
    tries = []

    def refuse(event):
        tries.append(event)
        raise KeyError

    @jms_listener(name, batch_size=10, send_to="counts")
    def count(events: list[Shipped]):
        return len(events)

    failing = listener_for(Paid, name, refuse, retry=Retry(max_redeliveries=2, initial_delay=0))
    app = JmsApplication(count, failing, settings=typed)
    app.template.send_all(name, [Shipped(1), Shipped(2), Shipped(3), Paid(id=4), Shipped(5)])
    with app:
        wait_until(lambda: sum(map(int, bodies(template, "counts"))) == 4)

    assert (bodies(template, "counts"), tries) == (["3", "1"], [Paid(id=4)] * 3)
    assert [letter.body for letter in dead_letters(template, name)] == ['{"id":4}']


def test_each_is_held_to_its_own_concurrency(typed, name):
    running, most, handled = [], [], []

    async def pay(event: Paid):
        running.append(event)
        most.append(len(running))
        await asyncio.sleep(0.005)
        handled.append(running.pop())

    listeners = jms_listener(name, concurrency=2)(pay), listener_for(Shipped, name, concurrency=8)
    with JmsApplication(*listeners, settings=typed) as app:
        app.template.send_all(name, [Paid(id=number) for number in range(16)])
        wait_until(lambda: len(handled) == 16)

    assert max(most) <= 2


def test_one_with_a_concurrency_of_1_keeps_its_order_through_a_retry_while_the_other_goes_on(typed, name):
    tries, shipped = [], []

    def pay(event):
        tries.append(event.id)
        if len(tries) == 1:
            raise KeyError

    ordered = listener_for(Paid, name, pay, retry=Retry(initial_delay=600))
    with JmsApplication(ordered, listener_for(Shipped, name, shipped.append, concurrency=4), settings=typed) as app:
        app.template.send_all(name, [*(Paid(id=number) for number in range(10)), Shipped(1)])
        wait_until(lambda: shipped and app.listeners["Paid"].stats().held)
        assert tries == [0]

        app.listeners["Paid"].retry_now()
        wait_until(lambda: len(tries) == 11)

    assert tries == [0, *range(10)]


def test_listeners_that_could_get_each_others_messages_stop_the_start(settings, typed, name):
    paid, shipped = listener_for(Paid, name), listener_for(Shipped, name)
    for listeners, given, problem in [
        ([paid, shipped], settings, "take different classes .* Set spring.jms.converter.type-id-property"),
        ([paid, shipped, listener_for(Paid, name, id="again")], typed, "each would take Paid"),
        ([paid, listener_for(dict, name), listener_for(Message, name)], typed, "each would take the rest"),
        ([paid, listener_for(Shipped, f"{name}?consumer.prefetchSize=5")], settings, "take different classes"),
        ([paid, listener_for(Shipped, f"{name}?consumer.prefetchSize=5")], typed, "the same destination"),
        ([paid, listener_for(Shipped, name, auto_startup=False)], typed, "the same auto_startup"),
    ]:
        with pytest.raises(ConfigurationError, match=problem):
            JmsApplication(*listeners, settings=given).start()


def test_a_listeners_converter_serves_its_payload_and_result_and_no_other_listener(settings, name):
    class Xml:
        def to_message(self, payload):
            return TextMessage(f'<event id="{payload.id}"/>')

        def from_message(self, message, target):
            return target(id=int(ElementTree.fromstring(message.body).get("id")))

    def ship(event):
        return Shipped(event.id + 1)

    listeners = listener_for(Paid, "xml", ship, id="xml", converter=Xml()), listener_for(Paid, "json", ship)
    with JmsApplication(*listeners, settings=settings) as app:
        assert app.template.send_and_receive("xml", '<event id="1"/>').body == '<event id="2"/>'
        assert app.template.send_and_receive("json", Paid(id=1)).body == '{"id":2}'

    with pytest.raises(ConfigurationError, match="Give an object with to_message and from_message"):
        JmsApplication(listener_for(Paid, name, converter=Xml), settings=settings).start()
