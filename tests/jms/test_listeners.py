import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from queue import SimpleQueue

import pytest
from pydantic import BaseModel

from jmsframework import AckMode, ConfigurationError, IllegalStateError, JmsTimeoutError
from jmsframework.jms.state import SessionState
from tests.jms.steps import bodies, counted, rest, send, take
from tests.support.dead_letters import dead_letters
from tests.support.waiting import TIMEOUT, wait_until

pytestmark = pytest.mark.brokers("all")


def test_a_sessions_listeners_share_one_thread_and_keep_each_order(connection, session, queue, topic):
    heard = {queue: [], topic: []}
    threads = set()

    class Listener:
        def on_message(self, message):
            threads.add(threading.current_thread())
            heard[message.destination].append(message.body)

    with connection.create_session() as listening:
        for destination in heard:
            listening.create_consumer(destination).set_message_listener(Listener())
            send(session, destination, *"abc")
        wait_until(lambda: heard == {queue: list("abc"), topic: list("abc")})

    [thread] = threads
    assert thread.name == "jms-session"
    wait_until(lambda: not thread.is_alive())
    assert rest(connection, queue) == []


def test_a_listener_that_raises_gets_the_message_again_until_it_is_dead_lettered(connect, template, queue, name):
    session = connect("jms.redeliveryPolicy.maximumRedeliveries=1").create_session()
    send(session, queue, "poison", "good")
    heard = []

    def listener(message):
        heard.append(message)
        if message.body == "poison":
            raise ValueError("no such customer")

    session.create_consumer(queue).set_message_listener(listener)

    wait_until(lambda: len(heard) == 3)
    assert counted(heard) == [("poison", 1), ("poison", 2), ("good", 1)]
    [dead] = dead_letters(template, name)
    assert "ValueError: no such customer" in dead.properties["dlqDeliveryFailureCause"]


def test_a_listener_can_send_roll_back_and_commit_on_its_session(connection, session, queue, name):
    transacted = connection.create_session(transacted=True)

    def listener(message):
        send(transacted, f"{name}.out", f"{message.body} {message.delivery_count}")
        transacted.commit() if message.redelivered else transacted.rollback()

    transacted.create_consumer(queue).set_message_listener(listener)
    send(session, queue, "a", "b")

    assert bodies(take(session.create_consumer(f"{name}.out"), 2)) == ["a 2", "b 2"]
    transacted.close()
    assert rest(connection, queue) == []


@pytest.mark.brokers("tcp")
def test_listeners_with_prefetch_0_get_every_message(connect, queue, name):
    connection = connect("jms.prefetchPolicy.all=0")
    listening, heard = connection.create_session(), []
    for destination in (queue, f"{name}.other"):
        listening.create_consumer(destination).set_message_listener(heard.append)

    send(connection.create_session(), queue, *"abc")
    send(connection.create_session(), f"{name}.other", *"xyz")

    wait_until(lambda: sorted(bodies(heard)) == list("abcxyz"))


def test_nothing_is_delivered_before_start_or_after_stop(connect, queue):
    connection = connect(start=False)
    session = connection.create_session()
    consumer = session.create_consumer(queue)
    send(session, queue, "a", "b")
    assert consumer.receive(0.02) is None

    connection.start()
    assert bodies(take(consumer, 1)) == ["a"]
    connection.stop()
    assert consumer.receive(0.02) is None

    connection.start()
    assert bodies(take(consumer, 1)) == ["b"]


@pytest.mark.brokers("vm")
@pytest.mark.parametrize("ending", ["connection.stop", "connection.close", "session.close", "consumer.close"])
def test_stop_and_close_wait_for_a_running_listener_whose_message_is_then_consumed(
    connect, queue, name, ending, monkeypatch
):
    connection = connect()
    session = connection.create_session()
    consumer = session.create_consumer(queue)
    owner, method = ending.split(".")
    end = getattr({"connection": connection, "session": session, "consumer": consumer}[owner], method)
    entered, is_ending, may_return = threading.Event(), threading.Event(), threading.Event()
    between_deliveries = SessionState.between_deliveries
    monkeypatch.setattr(SessionState, "between_deliveries", lambda state: is_ending.set() or between_deliveries(state))

    def listener(message):
        entered.set()
        may_return.wait(TIMEOUT)
        send(session, f"{name}.out", message.body)

    send(session, queue, "a", "b")
    consumer.set_message_listener(listener)
    assert entered.wait(TIMEOUT)
    with ThreadPoolExecutor() as pool:
        ended = pool.submit(end)
        assert is_ending.wait(TIMEOUT)  # a listener that returned sooner would rightly be given "b"
        with pytest.raises(TimeoutError):
            ended.result(0.1)
        may_return.set()
        ended.result(TIMEOUT)
    connection.close()

    assert bodies(rest(connect(), f"{name}.out")) == ["a"]
    assert counted(rest(connect(), queue)) == [("b", 1)]


@pytest.mark.brokers("vm")
def test_stop_gives_up_on_a_listener_that_outlasts_the_close_timeout(connect, queue):
    connection = connect("jms.closeTimeout=50")
    session = connection.create_session()
    entered, may_return = threading.Event(), threading.Event()
    send(session, queue, "a")
    session.create_consumer(queue).set_message_listener(lambda _: (entered.set(), may_return.wait(TIMEOUT)))
    assert entered.wait(TIMEOUT)

    with pytest.raises(JmsTimeoutError, match="still running"):
        connection.stop()
    may_return.set()


@pytest.mark.brokers("vm")
@pytest.mark.parametrize("owner", ["connection", "session", "consumer"])
def test_a_listener_can_close_what_it_runs_on(connect, queue, owner):
    connection = connect()
    session = connection.create_session()
    consumer = session.create_consumer(queue)
    closed = SimpleQueue()
    send(session, queue, "a", "b")
    resource = {"connection": connection, "session": session, "consumer": consumer}[owner]

    consumer.set_message_listener(lambda _: closed.put(resource.close()))

    closed.get(timeout=TIMEOUT)
    assert counted(rest(connect(), queue)) == [("b", 1)]


@pytest.mark.brokers("vm")
@pytest.mark.parametrize("mode", [AckMode.CLIENT, AckMode.TRANSACTED])
def test_a_message_whose_listener_raised_is_not_consumed_by_the_next_ack_or_commit(connection, queue, name, mode):
    heard = []

    def listener(message):
        heard.append(message)
        send(session, f"{name}.out", f"{message.body} {message.delivery_count}")
        if len(heard) == 1:
            raise ValueError
        session.commit() if session.transacted else message.acknowledge()

    send(connection.create_session(), queue, "a", "b")
    with connection.create_session(mode) as session:
        session.create_consumer(queue).set_message_listener(listener)
        wait_until(lambda: len(heard) == 3)

    assert counted(heard) == [("a", 1), ("a", 2), ("b", 1)]
    assert rest(connection, queue) == []
    assert bodies(rest(connection, f"{name}.out")) == ["a 1", "a 2", "b 1"][session.transacted :]


@pytest.mark.brokers("vm")
def test_what_a_listener_sends_between_its_commit_and_its_failure_is_rolled_back(connection, queue, name):
    done = threading.Event()

    def listener(message):
        send(session, f"{name}.out", message.body)
        session.commit()
        if message.body == "a":
            send(session, f"{name}.out", "half of a second step")
            raise ValueError
        done.set()

    send(connection.create_session(), queue, "a", "b")
    with connection.create_session(transacted=True) as session:
        session.create_consumer(queue).set_message_listener(listener)
        assert done.wait(TIMEOUT)

    assert bodies(rest(connection, f"{name}.out")) == ["a", "b"]


@pytest.mark.brokers("vm")
def test_a_context_variable_that_one_message_sets_does_not_reach_the_next(session, queue):
    tenant, found = ContextVar("tenant", default=None), []

    def listener(message):
        found.append(tenant.get())
        tenant.set(message.body)

    send(session, queue, "north", "south")
    session.create_consumer(queue).set_message_listener(listener)
    wait_until(lambda: len(found) == 2)

    assert found == [None, None]


@pytest.mark.brokers("vm")
def test_a_dead_letters_cause_quotes_no_payload(connect, template, queue, name):
    class Card(BaseModel):
        number: int

    session = connect("jms.redeliveryPolicy.maximumRedeliveries=0").create_session()
    session.create_consumer(queue).set_message_listener(lambda message: Card.model_validate_json(message.body))
    send(session, queue, '{"number": "4111-secret"}')

    cause = dead_letters(template, name)[0].properties["dlqDeliveryFailureCause"]
    assert "number: Input should be a valid integer" in cause
    assert "secret" not in cause


@pytest.mark.brokers("vm")
def test_a_consumer_either_has_a_listener_or_receives(session, queue):
    consumer, heard = session.create_consumer(queue), []
    consumer.set_message_listener(heard.append)
    with pytest.raises(IllegalStateError, match="listener"):
        consumer.receive(0)

    consumer.set_message_listener(None)
    send(session, queue, "a")

    assert (bodies(take(consumer, 1)), heard) == (["a"], [])


@pytest.mark.brokers("vm")
def test_an_async_listener_is_refused_since_nothing_would_await_it(session, queue):
    async def listener(message): ...

    with pytest.raises(ConfigurationError, match="jms_listener"):
        session.create_consumer(queue).set_message_listener(listener)
