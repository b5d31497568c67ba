"""What neither broker can be made to do on demand. The rest is tested against them, in tests/stomp."""

from dataclasses import replace

import pytest

from jmsframework.model.destination import Queue
from jmsframework.model.errors import ProtocolError, UnsupportedError
from jmsframework.wire.commands import (
    AckType,
    BodyKind,
    ConnectionFault,
    MessageAck,
    ProducerAck,
    TransactionInfo,
    TransactionStep,
    WireMessage,
)
from jmsframework.wire.ids import LocalTransactionId, MessageId, ProducerId
from tests.wire.stomp.ends import CONNECTION, CONSUMER, subscribed_client, written


def delivered(client, count):
    for number in range(count):
        client.receive(f"MESSAGE\nsubscription:1\nmessage-id:m{number}\nack:a{number}\n\n\0".encode())
    return [dispatch.message.message_id for dispatch in client.incoming]


def ack(ack_type, first, last):
    return MessageAck(
        consumer_id=CONSUMER, destination=None, ack_type=ack_type, first_message_id=first, last_message_id=last
    )


def test_a_range_becomes_one_ack_for_each_open_message_in_it():
    client = subscribed_client()
    ids = delivered(client, 5)

    client.send(ack(AckType.DELIVERED, ids[0], ids[4]))
    client.send(ack(AckType.EXPIRED, ids[2], ids[2]))
    client.send(ack(AckType.STANDARD, ids[1], ids[3]))
    client.send(ack(AckType.STANDARD, None, ids[4]))

    assert [(frame.command, frame.headers["id"]) for frame in written(client)] == [
        ("NACK", "a2"),
        ("ACK", "a1"),
        ("ACK", "a3"),
        ("ACK", "a0"),
        ("ACK", "a4"),
    ]


def test_a_broker_with_only_version_1_1_gets_its_kind_of_ack():
    client = subscribed_client("1.1")
    [message_id] = delivered(client, 1)

    client.send(ack(AckType.INDIVIDUAL, None, message_id))

    assert [frame.headers for frame in written(client)] == [{"message-id": "m0", "subscription": "1"}]


@pytest.mark.parametrize(("answer", "then"), [("RECEIPT", [{"id": "a0"}]), ("ERROR", [])])
def test_activemq_is_made_to_forget_a_transacted_ack_only_once_it_has_committed(answer, then):
    client, transaction = subscribed_client(server="ActiveMQ/5.17.2"), LocalTransactionId(CONNECTION, 7)
    [message_id] = delivered(client, 1)
    client.send(replace(ack(AckType.INDIVIDUAL, None, message_id), transaction_id=transaction))
    client.send(TransactionInfo(connection_id=CONNECTION, transaction_id=transaction, type=TransactionStep.COMMIT))
    frames = written(client)

    client.receive(f"{answer}\nreceipt-id:{frames[-1].headers['receipt']}\n\n\0".encode())

    assert [frame.command for frame in frames] == ["ACK", "BEGIN", "ABORT", "COMMIT"]
    assert [frame.headers for frame in written(client)] == then


def test_what_activemq_sends_is_answered_at_once_so_that_tcp_holds_nothing_back():
    client = subscribed_client(server="ActiveMQ/5.17.2")

    delivered(client, 1)

    assert client.outgoing == [b"\n"]


def test_each_send_of_a_transaction_is_vouched_for_by_its_own_receipt_alone():
    client = subscribed_client()
    producers = [ProducerId(CONNECTION.value, 1, number) for number in range(3)]
    for producer in producers:
        client.send(
            WireMessage(
                kind=BodyKind.BYTES,
                producer_id=producer,
                message_id=MessageId(producer, 1),
                destination=Queue("a"),
                transaction_id=LocalTransactionId(CONNECTION, 1),
            )
        )
    _held, accepted, refused = (frame.headers["receipt"] for frame in written(client))

    client.receive(f"RECEIPT\nreceipt-id:{accepted}\n\n\0".encode() * 2)
    client.receive(f"ERROR\nreceipt-id:{refused}\nmessage:full\n\n\0".encode())

    assert [type(command) for command in client.incoming] == [ProducerAck, ConnectionFault]
    assert client.incoming[0].producer_id == producers[1]


@pytest.mark.parametrize(
    ("answer", "error", "complaint"),
    [
        (b"CONNECTED\n\n\0", UnsupportedError, "neither STOMP 1.1 nor 1.2"),
        (b"220 mail.example ESMTP\r\n", ProtocolError, "does not speak STOMP"),
        (b"HTTP/1.1 400 Bad Request\r\n", ProtocolError, "speaks HTTP"),
    ],
)
def test_a_peer_that_cannot_serve_us_is_named(answer, error, complaint):
    with pytest.raises(error, match=complaint):
        subscribed_client(is_connected=False).receive(answer)
