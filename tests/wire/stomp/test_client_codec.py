"""What neither broker can be made to do on demand. The rest is tested against them, in tests/stomp."""

from dataclasses import replace

import pytest

from jmsframework.model.destination import Queue
from jmsframework.model.errors import ProtocolError, UnsupportedError
from jmsframework.wire.bodies import encode_body
from jmsframework.wire.commands import (
    AckType,
    BodyKind,
    BrokerInfo,
    ConnectionFault,
    MessageAck,
    ProducerAck,
    TransactionInfo,
    TransactionStep,
    WireMessage,
)
from jmsframework.wire.ids import LocalTransactionId, MessageId, ProducerId
from tests.wire.samples import message
from tests.wire.stomp.ends import CONNECTION, CONSUMER, subscribed_client, written


def delivered(client, count):
    for number in range(count):
        client.receive(f"MESSAGE\nsubscription:1\nmessage-id:m{number}\nack:a{number}\n\n\0\n".encode())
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


def test_the_servers_name_is_handed_up_before_the_login_is_answered():
    client = subscribed_client(is_connected=False)

    client.receive(b"CONNECTED\nversion:1.2\nserver:ActiveMQ/6.1.4\n\n\0")

    assert client.incoming[0] == BrokerInfo(stomp_server="ActiveMQ/6.1.4")


def sent_as(server, text):
    client = subscribed_client(server=server)
    client.send(message(kind=BodyKind.TEXT, content=encode_body(BodyKind.TEXT, text)))
    [frame] = written(client)
    return frame.body, frame.headers.get("amq-msg-type"), frame.headers.get("content-length")


@pytest.mark.parametrize("version", ["5.11.0.redhat-630187", "5.17.7", "5.18.5", "6.0.0", "6.1.3"])
def test_an_older_activemq_gets_text_in_javas_form(version):
    assert sent_as(f"ActiveMQ/{version}", "😀\0") == (b"\xed\xa0\xbd\xed\xb8\x80\xc0\x80", None, None)


@pytest.mark.parametrize(
    "server", ["ActiveMQ/5.18.6", "ActiveMQ/5.19.10", "ActiveMQ/6.1.4", "ActiveMQ/6.3.0-SNAPSHOT", ""]
)
def test_any_other_broker_gets_standard_utf8_with_a_length_if_it_holds_a_nul(server):
    assert sent_as(server, "😀") == ("😀".encode(), None, None)
    assert sent_as(server, "😀\0") == ("😀\0".encode(), "text", "5")
    with pytest.raises(UnsupportedError, match="surrogate"):
        sent_as(server, "\ud83d")


@pytest.mark.parametrize(
    ("texts", "step"),
    [(["😀\0b", "\0", "\0\0MESSAGE\0"], 1), (["a\0\nMore", "a\0\n", "b"], 1000)],
)
def test_a_text_from_a_newer_activemq_is_not_cut_at_a_nul(texts, step):
    client = subscribed_client(server="ActiveMQ/6.1.4")
    data = "\n".join(f"MESSAGE\nsubscription:1\n\n{text}\0\n" for text in texts).encode()

    for start in range(0, len(data), step):
        client.receive(data[start : start + step])

    # In Java's form, since the content may be forwarded over OpenWire as it is.
    assert [each.message.content for each in client.incoming] == [encode_body(BodyKind.TEXT, text) for text in texts]
