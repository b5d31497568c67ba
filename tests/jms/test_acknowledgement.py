import time

import pytest

from jmsframework import AckMode, ClosedError, Session, UnsupportedError
from tests.jms.steps import bodies, counted, rest, send, take
from tests.support.dead_letters import dead_letters

pytestmark = pytest.mark.brokers("all")


@pytest.mark.parametrize("mode", [Session.AUTO_ACKNOWLEDGE, Session.DUPS_OK_ACKNOWLEDGE])
def test_a_received_message_is_consumed_and_a_prefetched_one_goes_back_unmarked(connection, queue, mode, broker_id):
    with connection.create_session(False, mode) as session:
        send(session, queue, *"abc")
        assert bodies(take(session.create_consumer(queue), 1)) == ["a"]

    left = rest(connection, queue)

    assert bodies(left) == ["b", "c"]
    assert "stomp" in broker_id or not any(message.redelivered for message in left)


def test_a_client_ack_covers_all_that_the_session_has_received_so_far(connection, queue, name):
    with connection.create_session(False, Session.CLIENT_ACKNOWLEDGE) as session:
        send(session, queue, *"abc")
        send(session, f"{name}.other", "x")
        consumer = session.create_consumer(queue)
        first, _ = take(consumer, 2)
        take(session.create_consumer(f"{name}.other"), 1)
        first.acknowledge()
        take(consumer, 1)

    assert counted(rest(connection, queue)) == [("c", 2)]
    assert rest(connection, f"{name}.other") == []


def test_an_individual_ack_covers_its_message_alone(connection, queue):
    with connection.create_session(False, Session.INDIVIDUAL_ACKNOWLEDGE) as session:
        send(session, queue, *"abc")
        _, second, _ = take(session.create_consumer(queue), 3)
        second.acknowledge()
        second.acknowledge()

    assert counted(rest(connection, queue)) == [("a", 2), ("c", 2)]


@pytest.mark.parametrize("kind", ["queue", "topic"])
def test_recover_delivers_the_unacknowledged_again_in_order(connection, name, kind):
    session = connection.create_session(False, AckMode.CLIENT)
    consumer = session.create_consumer(f"{kind}://{name}")
    send(session, consumer.destination, *"abcd")
    take(consumer, 1)[0].acknowledge()
    take(consumer, 2)

    session.recover()

    assert counted(take(consumer, 3)) == [("b", 2), ("c", 2), ("d", 1)]


@pytest.mark.brokers("vm")
def test_an_ack_after_its_consumer_closed_raises(connection, queue):
    session = connection.create_session(False, "client")
    send(session, queue, "a")
    with session.create_consumer(queue) as consumer:
        [message] = take(consumer, 1)

    with pytest.raises(ClosedError, match="Acknowledge first"):
        message.acknowledge()
    assert counted(rest(connection, queue)) == [("a", 2)]


@pytest.mark.brokers("openwire")
@pytest.mark.parametrize(("kind", "prefetch"), [("queue", 0), ("queue", 1), ("queue", 4), ("durable", 4), ("topic", 4)])
def test_a_run_longer_than_the_prefetch_does_not_stall(connect, queue, topic, name, kind, prefetch):
    connection = connect(f"jms.prefetchPolicy.all={prefetch}", client_id=name)
    texts = list("abcdefghijk")
    destination = queue if kind == "queue" else topic
    for mode in (AckMode.CLIENT, AckMode.TRANSACTED):
        with connection.create_session(mode) as session, connection.create_session() as sending:
            durable = kind == "durable"
            consumer = (
                session.create_durable_subscriber(topic, "s") if durable else session.create_consumer(destination)
            )
            send(sending, destination, *texts)
            assert bodies(take(consumer, len(texts))) == texts

            session.rollback() if session.transacted else session.recover()
            again = take(consumer, len(texts))
            session.commit() if session.transacted else again[0].acknowledge()

            assert counted(again) == [(text, 2) for text in texts]
            if kind != "queue":
                assert rest(connection, destination, consumer) == []
                session.commit() if session.transacted else again[0].acknowledge()
    assert rest(connection, queue) == []


@pytest.mark.brokers("openwire")
def test_messages_left_unacknowledged_do_not_stall_individual_acks(connect, queue):
    connection = connect("jms.prefetchPolicy.all=4")
    with connection.create_session(AckMode.INDIVIDUAL) as session:
        send(session, queue, *"abcdef", *"0123456789")
        consumer = session.create_consumer(queue)
        take(consumer, 6)
        for _ in range(10):
            take(consumer, 1)[0].acknowledge()

    assert bodies(rest(connection, queue)) == list("abcdef")


@pytest.mark.brokers("stomp")
def test_over_stomp_a_run_longer_than_the_prefetch_is_refused_rather_than_stalled(connect, queue):
    session = connect("jms.prefetchPolicy.all=2").create_session(AckMode.CLIENT)
    send(session, queue, *"abc")
    consumer = session.create_consumer(queue)
    first, _ = take(consumer, 2)

    with pytest.raises(UnsupportedError, match="prefetch of 2"):
        consumer.receive()

    first.acknowledge()
    assert bodies(take(consumer, 1)) == ["c"]


@pytest.mark.parametrize("kind", ["queue", "topic"])
def test_a_message_past_the_redelivery_limit_is_dead_lettered(connect, template, name, kind):
    connection = connect("jms.redeliveryPolicy.maximumRedeliveries=2")
    session = connection.create_session(transacted=True)
    consumer = session.create_consumer(f"{kind}://{name}")
    send(connection.create_session(), consumer.destination, "poison", "good")

    seen = []
    for _ in range(4):
        seen += take(consumer, 1)
        session.rollback()

    assert counted(seen) == [("poison", 1), ("poison", 2), ("poison", 3), ("good", 1)]
    [dead] = dead_letters(template, name)
    assert dead.body == "poison"
    assert "3 deliveries" in dead.properties["dlqDeliveryFailureCause"]


@pytest.mark.brokers("vm")
def test_a_redelivery_waits_for_its_delay_and_holds_later_messages_back(connect, queue):
    session = connect("jms.redeliveryPolicy.initialRedeliveryDelay=100").create_session(AckMode.CLIENT)
    send(session, queue, "a", "b")
    consumer = session.create_consumer(queue)
    take(consumer, 1)
    started = time.monotonic()

    session.recover()

    assert counted(take(consumer, 2)) == [("a", 2), ("b", 1)]
    assert time.monotonic() - started > 0.09


@pytest.mark.brokers("vm")
def test_non_blocking_redelivery_lets_later_messages_pass(connect, queue):
    connection = connect("jms.redeliveryPolicy.initialRedeliveryDelay=600000", "jms.nonBlockingRedelivery=true")
    with connection.create_session(AckMode.CLIENT) as session:
        send(session, queue, "a", "b")
        consumer = session.create_consumer(queue)
        take(consumer, 1)

        session.recover()

        [passed] = take(consumer, 1)
        passed.acknowledge()
    assert passed.body == "b"
    assert counted(rest(connection, queue)) == [("a", 2)]
