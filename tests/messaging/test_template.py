import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta

import pytest
import trio
from pydantic import BaseModel

from jmsframework import (
    AsyncJmsTemplate,
    ClosedError,
    ConversionError,
    Interceptor,
    InvalidDestinationError,
    InvalidPriorityError,
    InvalidPropertyError,
    InvalidSelectorError,
    JmsTemplate,
    Queue,
    TextMessage,
    TransactionRolledBackError,
)
from tests.support.waiting import async_wait_until


class Order(BaseModel):
    id: int


def bodies(template, name):
    return [message.body for message in template.browse(name)]


def test_what_is_sent_is_received_once_with_its_headers(template, name):
    sent_id = template.send(
        name, "hé 中文 😀", properties={"region": "eu"}, priority=7, correlation_id="c-1", reply_to="topic://answers"
    )
    message = template.receive(name, timeout=10)

    assert (message.body, message.message_id, message.destination) == ("hé 中文 😀", sent_id, Queue(name))
    assert (message.priority, message.correlation_id, str(message.reply_to)) == (7, "c-1", "topic://answers")
    assert message.properties["region"] == "eu"
    assert message.persistent and not message.redelivered
    assert template.receive(name, timeout=0) is None


def test_a_message_that_does_not_convert_stays_on_the_broker(template, name):
    template.send(name, {"id": "seven"})

    with pytest.raises(ConversionError, match="not a valid Order: id:"):
        template.receive_and_convert(name, Order, timeout=10)

    assert template.receive_and_convert(name, dict, timeout=10) == {"id": "seven"}


def test_a_selector_picks_its_message_and_browsing_consumes_none(template, name):
    for colour in ("red", "green", "blue"):
        template.send(name, colour, properties={"colour": colour})

    assert [each.body for each in template.browse(name, selector="colour <> 'green'")] == ["red", "blue"]
    assert template.receive(name, selector="colour = 'green'", timeout=10).body == "green"
    assert bodies(template, name) == ["red", "blue"]


def test_send_all_keeps_order_and_sends_nothing_if_one_payload_fails(template, name):
    with pytest.raises(ConversionError):
        template.send_all(name, [*["lost"] * 250, object()])
    ids = template.send_all(name, (str(number) for number in range(250)))

    assert bodies(template, name) == [str(number) for number in range(250)]
    assert len(set(ids)) == 250


@pytest.mark.brokers("openwire")
def test_send_all_gives_each_payloads_id_also_as_a_templates_first_call(template, name):
    texts = [str(number) for number in range(250)]
    ids = template.send_all(name, texts)

    stored = [(message.message_id, message.body) for message in template.browse(name)]
    assert stored == list(zip(ids, texts, strict=True))


@pytest.mark.brokers("openwire")
def test_a_transaction_larger_than_the_producer_window_commits(template, name):
    template.send_all(name, [bytes(100_000)] * 90)

    assert sum(len(body) for body in bodies(template, name)) == 9_000_000


def test_a_receive_and_a_send_in_a_transaction_take_effect_together(template, name):
    template.send(name, "work")

    with pytest.raises(ZeroDivisionError), template.transaction():
        template.send(f"{name}.out", template.receive(name, timeout=10).body + " (undone)")
        raise ZeroDivisionError
    with template.transaction():
        message = template.receive(name, timeout=10)
        template.send(f"{name}.out", message.body + " done")

    assert message.redelivered
    assert (bodies(template, name), bodies(template, f"{name}.out")) == ([], ["work done"])


@pytest.mark.brokers("vm")
def test_a_failed_inner_block_cannot_be_half_committed(template, name):
    with pytest.raises(TransactionRolledBackError), template.transaction(), pytest.raises(ConversionError):
        template.send_all(name, ["half", object()])

    assert bodies(template, name) == []


@pytest.mark.brokers("openwire")
def test_a_transaction_receives_several_messages_of_one_group(template, name):
    template.send_all(name, ["1", "two", "3"], group="g")

    with template.transaction():
        assert template.receive_and_convert(name, int, timeout=30) == 1
        with pytest.raises(ConversionError):
            template.receive_and_convert(name, int, timeout=30)
        assert template.receive_and_convert(name, str, timeout=30) == "two"
        with pytest.raises(ConversionError):
            template.receive_and_convert(name, Order, timeout=30)

    assert template.receive_and_convert(name, int, timeout=30) == 3
    assert list(template.browse(name)) == []


@pytest.mark.brokers("openwire")
async def test_a_cancelled_receive_in_a_transaction_hides_no_message(broker_url, template, name):
    template.send(name, "first")
    async with AsyncJmsTemplate.from_url(broker_url) as jms, jms.transaction():
        received = [await jms.receive(name, timeout=30)]
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(jms.receive(name, timeout=600), 0.1)
        with template.outside_transaction():
            template.send_all(name, ["second", "third"])
        received += [await jms.receive(name, timeout=30) for _ in range(2)]

    assert [message.body for message in received] == ["first", "second", "third"]


def test_a_transaction_takes_delayed_and_topic_messages(template, name):
    with template.transaction():
        for _ in range(3):
            template.send(name, "later", delay=0.1)
            template.send(f"topic://VirtualTopic.{name}", "event")

    assert [template.receive(name, timeout=10).body for _ in range(3)] == ["later"] * 3


def test_threads_that_share_a_template_keep_their_own_options(template, name):
    def send_many(priority):
        for _ in range(20):
            template.send(name, str(priority), priority=priority, time_to_live=timedelta(hours=priority))

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(send_many, range(1, 9)))

    messages = list(template.browse(name))
    assert len({message.message_id for message in messages}) == len(messages) == 160
    for message in messages:
        hours = round((message.expiration - message.timestamp) / 3_600_000)
        assert int(message.body) == message.priority == hours


@pytest.mark.brokers("openwire")
def test_a_crowd_of_threads_has_each_send_stored_once_and_in_its_threads_order(template, name):
    def send_in_order(thread):
        return [template.send(name, "", properties={"thread": thread}) for _ in range(8)]

    with ThreadPoolExecutor(40) as threads:
        sent = dict(enumerate(threads.map(send_in_order, range(40))))

    stored = {thread: [] for thread in sent}
    for message in template.browse(name):
        stored[int(message.properties["thread"])].append(message.message_id)
    assert stored == sent


async def test_concurrent_async_sends_are_each_stored_once_under_the_id_they_returned(broker_url, name):
    async with AsyncJmsTemplate.from_url(broker_url) as jms:
        await jms.send(name, Order(id=-1))
        ids = await asyncio.gather(*(jms.send(name, Order(id=number)) for number in range(300)))
        stored = {message.message_id: Order.model_validate_json(message.body).id async for message in jms.browse(name)}

    assert len(stored) == 301
    assert [stored[message_id] for message_id in ids] == list(range(300))


def test_non_persistent_sends_all_arrive_before_close_returns(broker_url, template, name):
    with JmsTemplate.from_url(broker_url) as sender:
        for number in range(300):
            sender.send(name, str(number), persistent=False)

    messages = list(template.browse(name))
    assert [message.body for message in messages] == [str(number) for number in range(300)]
    assert not any(message.persistent for message in messages)


@pytest.mark.brokers("openwire")
def test_non_persistent_sends_keep_their_order_across_several_windows(template, name):
    for number in range(100):
        template.send(name, bytes([number]) * 100_000, persistent=False)

    assert [body[0] for body in bodies(template, name)] == list(range(100))


async def test_a_cancelled_receive_consumes_nothing(broker_url, name):
    async with AsyncJmsTemplate.from_url(broker_url) as jms:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(jms.receive(name, timeout=60), 0.2)
        await jms.send(name, "kept")

        assert (await jms.receive(name, timeout=10)).body == "kept"
        await async_wait_until(lambda: jms.pool_stats().sessions_in_use == 0)


@pytest.mark.brokers("vm")
def test_one_async_template_serves_several_event_loops(broker_url, template, name):
    jms = AsyncJmsTemplate.from_url(broker_url)
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(lambda number: asyncio.run(jms.send(name, str(number))), range(6)))
    trio.run(jms.send, name, "6")
    asyncio.run(jms.close())

    assert sorted(bodies(template, name)) == list("0123456")


def test_a_delayed_message_is_not_received_early(template, name):
    started = time.time()
    template.send(name, "later", delay=1)

    message = template.receive(name, timeout=10)
    assert message.body == "later"
    assert time.time() - started > 0.99

    template.send(name, message, delay=60)
    assert template.receive(name, timeout=0.2) is None


@pytest.mark.brokers("vm")
def test_defaults_come_from_the_settings(settings, name):
    defaults = {"default-destination": name, "priority": 2, "time-to-live": "1h", "delivery-mode": "non_persistent"}
    with JmsTemplate.from_settings(settings.with_overrides({"spring.jms.template": defaults})) as jms:
        jms.send(None, "default")
        jms.convert_and_send(None, "own", priority=9, time_to_live=0, persistent=True)
        received = {message.body: message for message in (jms.receive(), jms.receive())}

    default, own = received["default"], received["own"]
    assert (default.priority, default.expiration - default.timestamp, default.persistent) == (2, 3_600_000, False)
    assert (own.priority, own.expiration, own.persistent) == (9, 0, True)


@pytest.mark.brokers("vm")
def test_sending_leaves_the_callers_message_unchanged(template, name):
    message = TextMessage("hello", properties={"a": 1})
    template.send(name, message, properties={"b": 2}, correlation_id="c")

    assert (message.properties, message.correlation_id) == ({"a": 1}, None)
    assert template.receive(name, timeout=10).properties == {"a": 1, "b": 2}


@pytest.mark.brokers("vm")
def test_an_interceptor_surrounds_each_send_and_cannot_hide_a_failure(broker_url, name):
    sent_ids = []

    class Stamp(Interceptor):
        @contextmanager
        def sending(self, destination, message):
            message.properties["stamp"] = destination.name
            try:
                yield
            except InvalidPriorityError:
                return
            sent_ids.append(message.message_id)

    with JmsTemplate.from_url(broker_url, interceptors=[Stamp()]) as jms:
        message_id = jms.send(name, "x")
        with pytest.raises(InvalidPriorityError):
            jms.send(name, "x", priority=10)

        assert jms.receive(name, timeout=10).properties == {"stamp": name}
    assert sent_ids == [message_id]


def test_each_mistake_has_its_own_error_and_the_template_goes_on(template, name):
    with pytest.raises(InvalidSelectorError):
        template.receive(name, selector="total >", timeout=10)
    with pytest.raises(InvalidSelectorError, match="Give a str"):
        template.receive(name, selector=True)
    with pytest.raises(InvalidDestinationError, match="no name"):
        template.receive("?consumer.prefetchSize=1")
    with pytest.raises(InvalidPriorityError, match="to 9"):
        template.send(name, "x", priority=-1)
    with pytest.raises(InvalidPropertyError, match="tags"):
        template.send(name, "x", properties={"tags": {1, 2}})
    with pytest.raises(InvalidDestinationError, match="default-destination"):
        template.send(None, "x")
    with pytest.raises(InvalidDestinationError, match="queue://NAME"):
        template.send("qeue://orders", "x")
    with pytest.raises(ConversionError, match="in a list"):
        template.send_all(name, "abc")
    with pytest.raises(TypeError, match=r"'ttl'.*time_to_live"):
        template.send(name, "x", ttl=None)
    template.send(name, "fine")

    assert bodies(template, name) == ["fine"]
    template.close()
    with pytest.raises(ClosedError):
        template.send(name, "x")
