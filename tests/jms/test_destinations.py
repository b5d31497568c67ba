import pytest

from jmsframework import (
    IllegalStateError,
    InvalidClientIdError,
    InvalidDestinationError,
    InvalidSelectorError,
    TextMessage,
)
from tests.jms.steps import bodies, rest, send, take

pytestmark = pytest.mark.brokers("all")


def test_a_queue_gives_each_message_to_one_consumer(session, queue):
    first, second = session.create_consumer(queue), session.create_consumer(queue)

    send(session, queue, *"abcd")

    assert sorted([bodies(take(first, 2)), bodies(take(second, 2))]) == [["a", "c"], ["b", "d"]]


def test_a_topic_gives_every_subscriber_what_was_sent_since_it_subscribed(session, topic):
    send(session, topic, "early")
    subscribers = [session.create_consumer(topic) for _ in range(2)]

    send(session, topic, "a", "b")

    assert [bodies(take(each, 2)) for each in subscribers] == [["a", "b"], ["a", "b"]]


def test_no_local_hides_what_the_same_connection_publishes(connect, session, topic):
    subscriber = session.create_consumer(topic, None, True)

    send(session, topic, "own")
    send(connect().create_session(), topic, "foreign")

    assert bodies(take(subscriber, 1)) == ["foreign"]


def test_a_selector_leaves_other_messages_on_the_queue(connection, session, queue):
    producer = session.create_producer(queue)
    for total in (5, 500):
        producer.send(TextMessage(str(total), properties={"total": total}))

    with session.create_consumer(queue, "total > 100") as consumer:
        assert bodies(take(consumer, 1)) == ["500"]

    assert bodies(rest(connection, queue)) == ["5"]


def test_a_bad_selector_is_refused_and_the_session_goes_on(connection, session, queue):
    with pytest.raises(InvalidSelectorError, match="total >"):
        session.create_consumer(queue, "total >")

    assert rest(connection, queue) == []


def test_a_durable_subscription_keeps_messages_while_its_client_is_away(connect, session, topic, name):
    with connect(client_id=name) as subscriber:
        subscriber.create_session().create_durable_subscriber(topic, "audit")
    send(session, topic, "a", "b")

    consumer = connect(client_id=name).create_session().create_durable_subscriber(topic, "audit")

    assert bodies(take(consumer, 2)) == ["a", "b"]


def test_unsubscribe_drops_the_subscription_with_its_messages(connect, topic, name):
    connection = connect(client_id=name)
    session = connection.create_session()
    with session.create_durable_subscriber(topic, "audit"), pytest.raises(IllegalStateError, match="in use"):
        session.unsubscribe("audit")
    send(session, topic, "dropped")

    session.unsubscribe("audit")

    with pytest.raises(InvalidDestinationError):
        session.unsubscribe("audit")
    assert rest(connection, topic, session.create_durable_subscriber(topic, "audit")) == []


@pytest.mark.brokers("vm")
def test_a_durable_subscription_needs_a_client_id(session, topic):
    with pytest.raises(InvalidClientIdError, match="client_id"):
        session.create_durable_subscriber(topic, "audit")


@pytest.mark.parametrize("create", ["create_temporary_queue", "create_temporary_topic"])
def test_another_connection_can_reply_to_a_temporary_destination_but_not_read_it(connect, session, queue, create):
    replies = getattr(session, create)()
    consumer = session.create_consumer(replies)
    session.create_producer(queue).send(TextMessage("ping", reply_to=replies))
    responder = connect().create_session()

    [request] = take(responder.create_consumer(queue), 1)
    send(responder, request.reply_to, "pong")

    assert bodies(take(consumer, 1)) == ["pong"]
    with pytest.raises(InvalidDestinationError, match="connection that created it"):
        responder.create_consumer(request.reply_to)


@pytest.mark.brokers("openwire")
def test_a_temporary_queue_ends_when_it_is_deleted_or_its_connection_closes(connect, session):
    owner = connect()
    owning = owner.create_session()
    deleted, orphaned = owning.create_temporary_queue(), owning.create_temporary_queue()
    with owning.create_consumer(deleted), pytest.raises(IllegalStateError, match="consumer"):
        owning.delete_temporary(deleted)

    owning.delete_temporary(deleted)
    with pytest.raises(InvalidDestinationError):
        send(session, deleted, "a")

    send(session, orphaned, "a")
    owner.close()
    with pytest.raises(InvalidDestinationError):
        send(session, orphaned, "a")


def test_a_browser_shows_the_queue_past_its_prefetch_and_consumes_nothing(connect, queue):
    connection = connect("jms.prefetchPolicy.queueBrowserPrefetch=2")
    session = connection.create_session()
    send(session, queue, "urgent", priority=9)
    send(session, queue, *"abcde")

    with session.create_browser(queue) as browser:
        assert bodies(browser) == bodies(browser.get_enumeration()) == ["urgent", *"abcde"]
    assert bodies(session.create_browser(queue, "JMSPriority = 9")) == ["urgent"]
    assert [message.redelivered for message in rest(connection, queue)] == [False] * 6


@pytest.mark.brokers("openwire")
def test_with_prefetch_0_an_idle_consumer_holds_no_message(connect, queue):
    session = connect("jms.prefetchPolicy.all=0").create_session()
    idle, busy = session.create_consumer(queue), session.create_consumer(queue)
    assert idle.receive_no_wait() is None

    send(session, queue, *"abc")

    assert bodies(take(busy, 2)) == ["a", "b"]
    assert idle.receive_no_wait().body == "c"
    assert busy.receive(0.02) is None
