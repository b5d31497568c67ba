import pytest

from tests.jms.steps import bodies, counted, rest, send, take

pytestmark = pytest.mark.brokers("all")


@pytest.fixture
def transacted(connection):
    return connection.create_session(transacted=True)


def test_sends_appear_at_the_commit_and_never_after_a_rollback(connection, transacted, queue):
    send(transacted, queue, "dropped")
    transacted.rollback()
    send(transacted, queue, "a", "b")
    assert rest(connection, queue) == []

    transacted.commit()

    assert bodies(rest(connection, queue)) == ["a", "b"]


def test_a_receive_and_a_send_roll_back_and_commit_together(connection, session, transacted, queue, name):
    send(session, queue, "order")
    consumer = transacted.create_consumer(queue)

    for finish in (transacted.rollback, transacted.commit):
        [order] = take(consumer, 1)
        send(transacted, f"{name}.out", f"invoice {order.delivery_count}")
        finish()
    transacted.close()

    assert rest(connection, queue) == []
    assert bodies(rest(connection, f"{name}.out")) == ["invoice 2"]


def test_closing_a_session_rolls_its_transaction_back(connection, session, transacted, queue):
    send(session, queue, "received")
    with transacted:
        take(transacted.create_consumer(queue), 1)
        send(transacted, queue, "dropped")

    assert counted(rest(connection, queue)) == [("received", 2)]


@pytest.mark.parametrize(("finish", "left"), [("commit", ["b"]), ("rollback", ["a", "b"])])
def test_what_a_closed_consumer_received_stays_in_the_transaction(connection, session, transacted, queue, finish, left):
    send(session, queue, "a", "b")
    with transacted.create_consumer(queue) as consumer:
        take(consumer, 1)

    getattr(transacted, finish)()

    assert bodies(rest(connection, queue)) == left


def test_two_sessions_of_a_connection_have_separate_transactions(connection, transacted, queue):
    other = connection.create_session(transacted=True)
    send(transacted, queue, "dropped")
    send(other, queue, "kept")

    other.commit()
    transacted.rollback()

    assert bodies(rest(connection, queue)) == ["kept"]


@pytest.mark.brokers("tcp")
def test_a_transaction_can_be_larger_than_the_default_prefetch_and_the_send_window(connection, transacted, queue):
    texts = [f"{number:4000}" for number in range(1100)]
    send(transacted, queue, *texts)
    transacted.commit()

    with transacted.create_consumer(queue) as consumer:
        assert bodies(take(consumer, len(texts))) == texts
    transacted.commit()

    assert rest(connection, queue) == []
