import time
from datetime import timedelta

import pytest

from jmsframework import Byte, Char, DeliveryMode, Float, Long, Queue, Short, TextMessage, UnsupportedError
from tests.jms.steps import bodies, rest, send, take

pytestmark = pytest.mark.brokers("all")

VALUES = {"b": Byte(-1), "s": Short(2), "i": 3, "l": Long(4), "f": Float(0.5), "d": 0.1, "yes": True, "text": "订单"}


def typed(values):
    return {name: (type(value), value) for name, value in values.items()}


def test_text_and_bytes_arrive_in_order_as_they_were_sent(session, queue):
    sent = [
        session.create_text_message("订单 😀"),
        session.create_text_message(""),
        session.create_bytes_message(bytes(range(256))),
    ]
    producer = session.create_producer(queue)
    for message in sent:
        producer.send(message)

    received = take(session.create_consumer(queue), len(sent))

    assert [(type(each), each.body) for each in received] == [(type(each), each.body) for each in sent]


@pytest.mark.brokers("openwire")
@pytest.mark.parametrize("compress", ["false", "true"])
def test_map_stream_object_and_empty_messages_keep_their_kinds_and_types(connect, queue, compress):
    session = connect(f"jms.useCompression={compress}").create_session()
    entries = session.create_map_message()
    entries.body.update(VALUES, c=Char("c"))
    entries.properties.update(VALUES)
    sent = [
        entries,
        session.create_stream_message(VALUES.values()),
        session.create_object_message("订单"),
        session.create_text_message(),
        session.create_message(),
    ]
    producer = session.create_producer(queue)
    for message in sent:
        producer.send(message)

    received = take(session.create_consumer(queue), len(sent))

    assert [(type(each), each.body) for each in received] == [(type(each), each.body) for each in sent]
    assert typed(received[0].body) == typed(entries.body)
    assert typed(received[0].properties) == typed(VALUES)


@pytest.mark.brokers("stomp")
def test_stomp_refuses_a_map_message_and_stays_usable(connection, session, queue):
    with pytest.raises(UnsupportedError, match="STOMP"):
        session.create_producer(queue).send(session.create_map_message({"a": 1}))

    assert rest(connection, queue) == []


def test_send_sets_the_headers_that_the_receiver_sees(session, queue, broker_id):
    producer = session.create_producer(queue)
    producer.set_priority(7)
    producer.set_time_to_live(timedelta(minutes=5))
    producer.set_delivery_mode(DeliveryMode.NON_PERSISTENT)
    sent = TextMessage("a", correlation_id="c-1", reply_to=Queue("replies"), type="order", properties={"k": "v"})
    before = int(time.time() * 1000)

    producer.send(sent)
    [received] = take(session.create_consumer(queue), 1)

    assert before <= sent.timestamp == sent.expiration - 300_000
    for message in (sent, received):
        assert (message.destination, message.priority, message.persistent) == (queue, 7, False)
        assert (message.correlation_id, message.reply_to, message.type) == ("c-1", Queue("replies"), "order")
    assert (received.expiration, received.properties["k"]) == (sent.expiration, "v")
    assert (received.redelivered, received.delivery_count) == (False, 1)
    assert sent.message_id.startswith("ID:")
    if "stomp" not in broker_id:
        assert (received.message_id, received.timestamp) == (sent.message_id, sent.timestamp)


def test_a_producer_without_a_destination_takes_one_and_its_options_for_each_send(session, queue):
    producer = session.create_producer(None)
    message = session.create_text_message("first")

    producer.send(queue, message, priority=9, time_to_live=60)
    message.body = "second"
    producer.send(queue.name, message)

    first, second = take(session.create_consumer(queue), 2)
    assert (first.body, first.priority, first.expiration > 0) == ("first", 9, True)
    assert (second.body, second.priority, second.expiration, second.persistent) == ("second", 4, 0, True)
    assert first.message_id != second.message_id


def test_a_message_that_expires_in_the_prefetch_is_not_delivered(connect, queue):
    connection = connect(start=False)
    session = connection.create_session()
    consumer = session.create_consumer(queue)
    send(session, queue, "stale", time_to_live=0.03)
    assert consumer.receive(0.04) is None

    connection.start()

    assert rest(connection, queue, consumer) == []


@pytest.mark.brokers("vm", "activemq-tcp")
def test_a_delivery_delay_lets_a_later_message_go_first(session, queue):
    producer = session.create_producer(queue)
    producer.set_delivery_delay(timedelta(hours=1))
    producer.send(TextMessage("delayed"))
    producer.send(TextMessage("prompt"), delivery_delay=0)

    assert bodies(take(session.create_consumer(queue), 1)) == ["prompt"]


@pytest.mark.brokers("vm")
@pytest.mark.parametrize("carried", ["outboxId", "originalMessageId"])
def test_a_forward_loses_the_id_that_an_inbox_knows_and_the_callers_message_keeps_it(session, queue, name, carried):
    producer = session.create_producer(None)
    producer.send(queue, TextMessage("text", properties={carried: "first", "user": "ann"}))
    [received] = take(session.create_consumer(queue), 1)

    producer.send(f"{name}.out", received)

    [forward] = take(session.create_consumer(f"{name}.out"), 1)
    assert (forward.body, forward.properties) == ("text", {"user": "ann"})
    assert (received.message_id, received.properties[carried]) == (forward.message_id, "first")


@pytest.mark.brokers("vm")
def test_a_dead_letter_that_is_sent_back_names_its_first_id_each_time(connect, queue):
    session = connect("jms.redeliveryPolicy.maximumRedeliveries=0").create_session(transacted=True)
    producer, consumer = session.create_producer(queue), session.create_consumer(queue)
    producer.send(original := TextMessage("text"))
    session.commit()
    take(consumer, 1)
    session.rollback()
    [letter] = take(session.create_consumer("ActiveMQ.DLQ"), 1)

    producer.send(letter)
    producer.send(letter)
    session.commit()

    assert [each.properties["originalMessageId"] for each in take(consumer, 2)] == [original.message_id] * 2
