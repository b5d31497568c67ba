"""Past a limit there is a clear refusal or a wait, and other clients go on."""

from contextlib import nullcontext

import pytest

from jmsframework import BrokerError, ConfigurationError, ResourceAllocationError, TransactionRolledBackError
from jmsframework.broker.limits import MIB, BrokerLimits
from jmsframework.wire import commands as wire
from jmsframework.wire.ids import XATransactionId

# Half of it goes to one queue, which is then full after two small messages.
ROOM_FOR_TWO = 4096


def test_send_to_a_full_queue_waits_for_room_while_other_queues_go_on(limited, dial):
    broker, url = limited(memory_bytes=ROOM_FOR_TWO)
    client = dial(url).log_in()
    client.send("full", "a", "b")

    held = [client.tell(client.message("full", text), response_required=True) for text in "cd"]
    client.send("other", "passes")

    assert broker.statistics().queues["full"].waiting == 2
    assert not any(isinstance(command, wire.Response) for command in client.inbox)
    consumer = client.subscribe("full")
    consumer.ack(*consumer.take(2))
    for command_id in held:
        client.answer_to(command_id)
    assert consumer.texts(2) == ["c", "d"]


def test_producer_acks_stop_on_a_full_queue_and_a_commit_waits_for_its_held_sends(limited, dial):
    _, url = limited(memory_bytes=ROOM_FOR_TWO)
    client = dial(url).log_in(window=MIB)
    transaction = client.begin()
    for text in "ab":
        client.tell(message := client.message("q", text))
        assert client.take(wire.ProducerAck).size == message.size

    client.tell(client.message("q", "held", transaction_id=transaction))
    commit = client.tell(client.step(transaction, wire.TransactionStep.COMMIT), response_required=True)
    consumer = client.subscribe("q")

    assert not any(isinstance(command, wire.ProducerAck | wire.Response) for command in client.inbox)
    consumer.ack(*consumer.take(2))
    client.take(wire.ProducerAck)
    client.answer_to(commit)
    assert consumer.texts(1) == ["held"]


@pytest.mark.parametrize("texts", ["abcd", "abcdef"])
def test_sender_that_leaves_has_its_held_sends_kept_or_hears_of_their_loss(limited, dial, texts):
    _, url = limited(memory_bytes=ROOM_FOR_TWO)
    client = dial(url).log_in()
    for text in texts:
        client.tell(client.message("full", text))

    with pytest.raises(ResourceAllocationError, match="2 messages") if texts == "abcdef" else nullcontext():
        client.ask(wire.RemoveInfo(object_id=client.id))

    assert dial(url).log_in().subscribe("full").texts(4) == list("abcd")


def test_rollback_drops_a_held_send(limited, dial):
    _, url = limited(memory_bytes=ROOM_FOR_TWO)
    client = dial(url).log_in()
    client.send("q", "a", "b")
    transaction = client.begin()
    client.tell(client.message("q", "held", transaction_id=transaction))

    client.roll_back(transaction)

    consumer = client.subscribe("q")
    consumer.ack(*consumer.take(2))
    client.send("q", "next")
    assert consumer.texts(1) == ["next"]


def test_connection_with_too_much_held_is_refused_and_can_still_acknowledge(limited, dial):
    _, url = limited(memory_bytes=ROOM_FOR_TWO)
    client = dial(url).log_in()
    client.send("q", "a", "b")
    held = client.tell(client.message("q", "x" * 33 * MIB), response_required=True)

    with pytest.raises(ResourceAllocationError, match="queue://q is full"):
        client.send("q", "one too many")

    consumer = client.subscribe("q", prefetch=2)
    consumer.ack(*consumer.take(2))
    client.answer_to(held)


def test_transaction_past_its_size_is_refused_whole(limited, dial):
    broker, url = limited(transaction_bytes=3000)
    client = dial(url).log_in()
    transaction = client.begin()
    for text in "abc":
        client.tell(client.message("q", text, transaction_id=transaction))

    with pytest.raises(TransactionRolledBackError, match="transaction_bytes"):
        client.commit(transaction)

    transaction = client.begin()
    client.send("q", "a", "b", transaction_id=transaction)
    client.commit(transaction)
    assert broker.statistics().queues["q"].waiting == 2


def test_slow_topic_consumer_loses_its_oldest_messages_and_holds_nobody_up(limited, dial, caplog):
    _, url = limited(topic_backlog_bytes=2000)
    client = dial(url).log_in()
    slow, fast = client.subscribe("topic://t", prefetch=1), client.subscribe("topic://t")

    client.send("topic://t", *"abcdef")

    assert fast.texts(6) == list("abcdef")
    slow.ack(slow.next())
    assert slow.texts(1) == ["e"]
    assert caplog.text.count("oldest messages are being discarded") == 1


def test_consumer_that_does_not_read_its_socket_is_not_given_the_whole_queue(limited, dial):
    broker, url = limited()
    stalled, client = dial(url).log_in(), dial(url).log_in()
    consumer = stalled.subscribe("q", prefetch=1000)

    client.send("q", *["x" * MIB] * 40)

    assert broker.statistics().queues["q"].waiting > 0
    assert len(consumer.take(40)) == 40


def test_connection_past_the_limit_is_refused_until_one_leaves(limited, dial):
    _, url = limited(connections=1)
    first = dial(url).log_in()

    with pytest.raises(ResourceAllocationError, match="limit of 1 connections"):
        dial(url).log_in()

    first.ask(wire.RemoveInfo(object_id=first.id))
    dial(url).log_in()


def test_peer_that_greets_and_never_logs_in_is_cut_off(limited, dial):
    _, url = limited(login_seconds=0.05)
    idle = dial(url)

    with pytest.raises(ConnectionError):
        idle.tell(wire.KeepAliveInfo())
        idle.take(wire.Response)


def test_destinations_and_consumers_are_counted(limited, dial):
    _, url = limited(destinations=1, consumers_per_connection=1)
    client = dial(url).log_in()
    client.subscribe("only")

    with pytest.raises(ResourceAllocationError, match="limit of 1 destinations"):
        client.send("another", "x")
    with pytest.raises(ResourceAllocationError, match="limit of 1 consumers"):
        client.subscribe("only")


def test_xa_is_refused_clearly(limited, dial):
    client = dial(limited()[1]).log_in()

    with pytest.raises(BrokerError, match="no XA transactions"):
        client.ask(client.step(XATransactionId(1, b"global", b"branch"), wire.TransactionStep.BEGIN))


def test_limit_must_be_above_zero():
    with pytest.raises(ConfigurationError, match="connections is 0"):
        BrokerLimits(connections=0)
