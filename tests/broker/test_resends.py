"""What a client repeats after a reconnect is stored once, and nothing else is taken for a repeat."""

from dataclasses import replace

import pytest

from jmsframework import InvalidClientIdError
from jmsframework.wire import commands as wire
from tests.broker.raw import text_of
from tests.support.ports import HOST, free_port

pytestmark = pytest.mark.brokers("tcp")


def test_repeated_send_is_stored_once_even_if_the_first_copy_was_consumed(client, name):
    consumer, message = client.subscribe(name), client.message(name, "once")
    client.ask(message)
    client.ask(message)
    consumer.ack(consumer.next())

    client.ask(message)
    client.send(name, "next")

    assert consumer.texts(1) == ["next"]


def test_older_id_that_was_never_stored_is_kept(client, name):
    older, newer = client.message(name, "older"), client.message(name, "newer")

    client.ask(newer)
    client.ask(older)

    assert client.subscribe(name).texts(2) == ["newer", "older"]


@pytest.mark.brokers("embedded-tcp")
def test_id_from_a_rolled_back_transaction_is_kept(client):
    message, transaction = client.message("q", "again"), client.begin()
    client.ask(replace(message, transaction_id=transaction))
    client.roll_back(transaction)

    client.ask(message)

    assert client.subscribe("q").texts(1) == ["again"]


@pytest.mark.parametrize("destination", ["queue://Consumer.A.VirtualTopic.x", "topic://VirtualTopic.x"])
def test_repeat_is_known_after_a_restart(dial, embedded_broker, destination):
    url = embedded_broker.add_connector(f"tcp://{HOST}:{free_port()}")
    client = dial(url).log_in()
    client.subscribe("Consumer.A.VirtualTopic.x").close()
    message = client.message(destination, "once")
    client.ask(message)
    embedded_broker.stop()
    embedded_broker.start()
    client = dial(url, connection_id=client.id.value).log_in()

    client.ask(message)

    assert client.subscribe("Consumer.A.VirtualTopic.x", browser=True).texts(2) == ["once", None]


def test_same_connection_id_evicts_the_old_link_and_another_cannot_take_its_client_id(dial, broker_url, name):
    old = dial(broker_url).log_in(client_id=name)
    old.send(name, "held")
    old.subscribe(name).next()
    with pytest.raises(InvalidClientIdError):
        dial(broker_url).log_in(client_id=name)

    new = dial(broker_url, connection_id=old.id.value).log_in(client_id=name)

    assert text_of(new.subscribe(name).next()) == "held"
    with pytest.raises(ConnectionResetError):
        old.take(wire.ProducerAck)
