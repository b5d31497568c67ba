import itertools
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import pytest

from jmsframework import (
    AckMode,
    ConnectionFactory,
    IllegalStateError,
    InvalidClientIdError,
    JmsConnectionError,
    JmsSecurityError,
    TransactionRolledBackError,
)
from tests.jms.steps import bodies, counted, rest, send, take
from tests.support.activemq import ADMIN
from tests.support.ports import HOST, free_port
from tests.support.waiting import TIMEOUT, wait_until

pytestmark = pytest.mark.brokers("network")


# Over nio://, ActiveMQ now and then hangs up on a refused login before it has said why.
@pytest.mark.brokers("default")
def test_a_client_id_is_unique_however_it_is_given(connect, name):
    first = connect(start=False)
    first.client_id = name
    second = connect(start=False)

    for claim in (
        lambda: second.set_client_id(name),
        lambda: connect(client_id=name),
        lambda: connect(f"jms.clientID={name}"),
    ):
        with pytest.raises(InvalidClientIdError):
            claim()

    first.close()
    second.set_client_id(name)
    assert second.client_id == name


@pytest.mark.brokers("vm")
def test_a_client_id_comes_once_and_before_any_use(connect, name):
    for connection in (connect(), connect(start=False, client_id=name)):
        with pytest.raises(IllegalStateError, match="only once"):
            connection.set_client_id("late")


def test_a_closed_port_is_raised_by_create_connection():
    with pytest.raises(JmsConnectionError, match="broker is running"):
        ConnectionFactory(f"tcp://{HOST}:{free_port()}").create_connection()


def test_a_wrong_password_is_raised_by_create_connection_and_is_shown_nowhere(secured_activemq):
    factory = ConnectionFactory(secured_activemq.url, ADMIN.name, "wr0ng")

    with pytest.raises(JmsSecurityError) as refusal:
        factory.create_connection()

    assert "wr0ng" not in f"{refusal.value} {factory!r}"
    with factory.create_connection(ADMIN.name, ADMIN.password) as connection:
        assert connection.create_session().create_temporary_queue().is_temporary


def test_an_option_without_effect_is_logged_once(name, caplog):
    factory = ConnectionFactory(f"vm://{name}?broker.persistent=false&jms.clientId=a")
    with factory.create_connection(), factory.create_connection():
        assert caplog.text.count("Did you mean jms.clientID?") == 1


def wait_until_receiving(consumer):
    wait_until(lambda: consumer._receiving.locked())


@pytest.mark.brokers("vm", "activemq-tcp")
@pytest.mark.parametrize("owner", ["connection", "session", "consumer"])
def test_a_close_from_another_thread_ends_an_endless_receive(connection, session, queue, owner):
    consumer = session.create_consumer(queue)
    with ThreadPoolExecutor() as pool:
        receiving = pool.submit(consumer.receive)
        wait_until_receiving(consumer)
        with pytest.raises(TimeoutError):
            receiving.result(0.1)

        {"connection": connection, "session": session, "consumer": consumer}[owner].close()

        assert receiving.result(TIMEOUT) is None


@pytest.mark.brokers("vm", "activemq-tcp")
@pytest.mark.parametrize("prefetch", [0, 1000])
@pytest.mark.parametrize("has_arrived", [False, True])
def test_ctrl_c_in_a_receive_loses_no_message(connect, queue, prefetch, has_arrived):
    connection = connect(f"jms.prefetchPolicy.all={prefetch}")
    session = connection.create_session()
    consumer = session.create_consumer(queue)
    presses, interrupted = itertools.count(), threading.Event()

    def interrupt(*_):
        if next(presses):
            return
        if has_arrived:
            send(session, queue, "a", "b")
        raise KeyboardInterrupt

    def press_ctrl_c():
        wait_until_receiving(consumer)
        # Python overlooks a signal that comes just before a thread blocks.
        while not interrupted.wait(0.05):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    previous = signal.signal(signal.SIGUSR1, interrupt)
    try:
        with ThreadPoolExecutor() as pool, pytest.raises(KeyboardInterrupt):
            pool.submit(press_ctrl_c)
            try:
                consumer.receive()
            finally:
                interrupted.set()
    finally:
        signal.signal(signal.SIGUSR1, previous)
    if not has_arrived:
        send(session, queue, "a", "b")

    assert counted(rest(connection, queue, consumer)) == [("a", 1), ("b", 1)]


@pytest.fixture
def link(proxy, broker_url):
    return proxy(broker_url)


def cut(link, connection):
    """Return once the connection has a new link."""
    link.cut()
    with connection.create_session() as session:
        session.create_consumer(session.create_temporary_queue())


def test_listeners_and_durable_subscribers_come_back_after_a_lost_link(connect, link, session, queue, topic, name):
    connection = connect(url=link.url, client_id=name)
    heard, errors = [], []
    connection.set_exception_listener(errors.append)
    connection.create_session().create_consumer(queue).set_message_listener(heard.append)
    subscriber = connection.create_session().create_durable_subscriber(topic, "audit")

    link.cut()
    send(session, queue, "a")
    send(session, topic, "b")

    assert bodies(take(subscriber, 1)) == ["b"]
    assert bodies(wait_until(lambda: heard)) == ["a"]
    assert errors == []


def test_a_transaction_that_consumed_on_a_lost_link_fails_and_can_be_done_again(connect, link, connection, queue, name):
    send(connection.create_session(), queue, "order")
    fragile = connect(url=link.url)
    with fragile.create_session(transacted=True) as transacted:
        consumer = transacted.create_consumer(queue)
        take(consumer, 1)
        cut(link, fragile)
        send(transacted, f"{name}.out", "dropped")

        with pytest.raises(TransactionRolledBackError):
            transacted.commit()

        assert counted(take(consumer, 1)) == [("order", 2)]
        send(transacted, f"{name}.out", "invoice")
        transacted.commit()
    assert rest(connection, queue) == []
    assert bodies(rest(connection, f"{name}.out")) == ["invoice"]


@pytest.mark.parametrize("mode", [AckMode.CLIENT, AckMode.INDIVIDUAL])
def test_an_ack_of_a_message_from_a_lost_link_raises(connect, link, connection, queue, mode):
    send(connection.create_session(), queue, "a")
    fragile = connect(url=link.url)
    with fragile.create_session(mode) as session:
        consumer = session.create_consumer(queue)
        [stale] = take(consumer, 1)
        cut(link, fragile)

        with pytest.raises(JmsConnectionError, match="delivers them again"):
            stale.acknowledge()

        take(consumer, 1)[0].acknowledge()
    assert rest(connection, queue) == []


def test_a_client_ack_succeeds_once_what_a_lost_link_carried_is_received_again(connect, link, connection, queue):
    send(connection.create_session(), queue, "a")
    fragile = connect(url=link.url)
    with fragile.create_session(AckMode.CLIENT) as session:
        consumer = session.create_consumer(queue)
        take(consumer, 1)
        cut(link, fragile)

        take(consumer, 1)[0].acknowledge()

    assert rest(connection, queue) == []


@pytest.mark.brokers("embedded-tcp")
def test_the_exception_listener_hears_of_a_connection_that_is_lost_for_good(connect, link, queue):
    connection = connect("maxReconnectAttempts=0", url=link.url)
    consumer = connection.create_session().create_consumer(queue)
    heard = SimpleQueue()
    connection.set_exception_listener(lambda error: heard.put((error, threading.current_thread().name)))

    link.cut()

    error, thread = heard.get(timeout=TIMEOUT)
    assert (type(error), thread) == (JmsConnectionError, "jms-exception-listener")
    for call in (consumer.receive, connection.create_session):
        with pytest.raises(JmsConnectionError):
            call()


@pytest.mark.brokers("embedded-tcp")
def test_a_receive_that_times_out_with_no_broker_raises_rather_than_says_empty(connect, link, queue):
    consumer = connect(url=link.url).create_session().create_consumer(queue)
    link.refuse()
    link.cut()

    with pytest.raises(JmsConnectionError, match="Cannot receive"):
        wait_until(lambda: consumer.receive(0.01))
