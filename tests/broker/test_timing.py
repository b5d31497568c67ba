"""Expiry and scheduled delivery."""

import time

import pytest

from jmsframework import DEAD_LETTER_QUEUE, BrokerError, JmsTemplate, Queue
from jmsframework.wire.commands import AckType
from jmsframework.wire.primitives import decode_properties
from tests.support.waiting import wait_until

pytestmark = pytest.mark.brokers("tcp")
HOUR = 3600


def now_ms():
    return int(time.time() * 1000)


def test_expired_message_is_dead_lettered_and_not_delivered(client, name):
    consumer, expiration = client.subscribe(name), now_ms() - 1

    client.send(name, "stale", expiration=expiration, properties={"test": name})
    client.send(name, "fresh")

    assert consumer.texts(1) == ["fresh"]
    letter = client.subscribe(DEAD_LETTER_QUEUE, selector=f"test = '{name}'").next().message
    assert (letter.expiration, letter.original_destination) == (0, Queue(name))
    assert decode_properties(letter.marshalled_properties)["originalExpiration"] == expiration


def test_expired_ack_dead_letters(client, name):
    client.send(name, "late", expiration=now_ms() + HOUR * 1000, properties={"test": name})
    consumer = client.subscribe(name)

    consumer.ack(consumer.next(), kind=AckType.EXPIRED)

    assert client.subscribe(DEAD_LETTER_QUEUE, selector=f"test = '{name}'").texts(1) == ["late"]


def test_messages_expire_with_no_consumer_and_across_a_restart(embedded_broker, name):
    with JmsTemplate.from_url(f"vm://{name}") as jms:
        jms.send("q", "stale", time_to_live=0.2)
        jms.send("q", "fresh", time_to_live=HOUR)
    embedded_broker.stop()
    embedded_broker.start()

    wait_until(lambda: DEAD_LETTER_QUEUE.name in embedded_broker.statistics().queues)

    queues = embedded_broker.statistics().queues
    assert (queues["q"].waiting, queues[DEAD_LETTER_QUEUE.name].waiting) == (1, 1)


def test_scheduled_message_comes_late_repeats_and_has_new_ids(client, name):
    consumer, started = client.subscribe(name), now_ms()
    schedule = {"AMQ_SCHEDULED_DELAY": "200", "AMQ_SCHEDULED_PERIOD": 50, "AMQ_SCHEDULED_REPEAT": 1}
    sent = client.message(name, "tick", properties=schedule | {"kept": 1})

    client.ask(sent)

    first = consumer.next().message
    assert now_ms() - started >= 200
    assert len({sent.message_id, first.message_id, consumer.next().message.message_id}) == 3
    assert decode_properties(first.marshalled_properties).keys() == {"kept", "scheduledJobId"}


def test_fast_forward_delivers_what_is_due_by_then_even_after_a_restart(embedded_broker, name):
    with JmsTemplate.from_url(f"vm://{name}") as jms:
        jms.send("q", "tomorrow", delay=24 * HOUR)
        hourly = {"AMQ_SCHEDULED_PERIOD": HOUR * 1000, "AMQ_SCHEDULED_REPEAT": -1}
        jms.send("q", "hourly", delay=HOUR, properties=hourly)
        jms.send("q", "soon", delay=60, time_to_live=30)
    embedded_broker.stop()
    embedded_broker.start()

    embedded_broker.fast_forward(2.5 * HOUR)

    assert embedded_broker.statistics().scheduled == 2
    with JmsTemplate.from_url(f"vm://{name}") as jms:
        assert [message.body for message in jms.browse("q")] == ["soon", "hourly", "hourly"]


@pytest.mark.brokers("embedded-tcp")
@pytest.mark.parametrize(
    ("properties", "reason"),
    [
        ({"AMQ_SCHEDULED_CRON": "0 * * * *"}, "does not support AMQ_SCHEDULED_CRON"),
        ({"AMQ_SCHEDULED_DELAY": "soon"}, "AMQ_SCHEDULED_DELAY must be a whole number"),
        ({"AMQ_SCHEDULED_DELAY": 1, "AMQ_SCHEDULED_REPEAT": -1}, "needs an AMQ_SCHEDULED_PERIOD"),
    ],
)
def test_schedule_that_cannot_be_kept_is_refused(client, properties, reason):
    with pytest.raises(BrokerError, match=reason):
        client.send("q", "never", properties=properties)
