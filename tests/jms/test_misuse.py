import pytest

from jmsframework import (
    AckMode,
    ClosedError,
    ConfigurationError,
    IllegalStateError,
    InvalidDestinationError,
    InvalidPriorityError,
    InvalidPropertyError,
    MessageFormatError,
    Session,
    TextMessage,
)
from tests.jms.steps import rest

pytestmark = pytest.mark.brokers("vm")


def test_an_ack_mode_is_an_enum_a_string_or_one_of_javas_numbers(connection):
    def mode(*arguments):
        return connection.create_session(*arguments).acknowledge_mode

    assert mode() is AckMode.AUTO
    assert {mode(False, "client"), mode(False, 2), mode(2), mode(Session.CLIENT_ACKNOWLEDGE)} == {AckMode.CLIENT}
    assert {mode(True, Session.AUTO_ACKNOWLEDGE), mode(Session.SESSION_TRANSACTED), mode(0)} == {AckMode.TRANSACTED}
    for unknown in ("manual", 5):
        with pytest.raises(ConfigurationError, match="not an acknowledge mode"):
            mode(False, unknown)
    with pytest.raises(ConfigurationError, match="True or False"):
        mode(0, Session.AUTO_ACKNOWLEDGE)


def test_closing_a_connection_closes_all_that_came_from_it(connection, session, queue):
    producer, consumer = session.create_producer(queue), session.create_consumer(queue)
    browser = session.create_browser(queue)

    connection.close()

    for call in (
        connection.start,
        connection.create_session,
        session.recover,
        session.create_temporary_queue,
        lambda: session.create_consumer(queue),
        lambda: session.create_producer(queue),
        lambda: producer.send(TextMessage("a")),
        lambda: list(browser),
        consumer.receive,
    ):
        with pytest.raises(ClosedError, match="Connection is closed"):
            call()
    for resource in (producer, consumer, browser, session, connection):
        assert resource.closed
        resource.close()


def test_a_closed_producer_consumer_or_session_is_named(session, queue):
    with session.create_producer(queue) as producer, session.create_consumer(queue) as consumer:
        pass

    with pytest.raises(ClosedError, match="MessageProducer"):
        producer.send(TextMessage("a"))
    with pytest.raises(ClosedError, match="MessageConsumer"):
        consumer.receive()
    session.close()
    with pytest.raises(ClosedError, match="Session"):
        session.create_producer(queue)


def test_commit_and_rollback_need_a_transaction_and_recover_needs_none(connection, session):
    for call in (session.commit, session.rollback, connection.create_session(transacted=True).recover):
        with pytest.raises(IllegalStateError, match="transacted"):
            call()


def test_a_bad_send_raises_its_own_error_and_sends_nothing(connection, session, queue):
    producer, message = session.create_producer(queue), TextMessage("a")

    for error, advice, call in [
        (InvalidPriorityError, "0 .* to 9", lambda: producer.set_priority(10)),
        (InvalidPriorityError, "0 .* to 9", lambda: producer.send(message, priority=-1)),
        (InvalidPropertyError, "when", lambda: producer.send(TextMessage("a", properties={"when": object()}))),
        (ConfigurationError, "DeliveryMode", lambda: producer.send(message, delivery_mode=True)),
        (ConfigurationError, "time_to_live", lambda: producer.send(message, time_to_live=-1)),
        (ConfigurationError, "not ttl", lambda: producer.send(message, ttl=1)),
        (MessageFormatError, "create_text_message", lambda: producer.send("text")),
        (InvalidDestinationError, "sends only to", lambda: producer.send("elsewhere", message)),
        (InvalidDestinationError, "no destination", lambda: session.create_producer().send(message)),
    ]:
        with pytest.raises(error, match=advice):
            call()

    assert rest(connection, queue) == []


def test_a_queue_and_a_topic_do_not_stand_in_for_each_other(connect, queue, topic, name):
    session = connect(client_id=name).create_session()

    assert (session.create_queue(name), session.create_topic(name)) == (queue, topic)
    for call in (
        lambda: session.create_queue(str(topic)),
        lambda: session.create_topic(str(queue)),
        lambda: session.create_browser(topic),
        lambda: session.create_durable_subscriber(queue, "audit"),
        lambda: session.delete_temporary(queue),
    ):
        with pytest.raises(InvalidDestinationError):
            call()
