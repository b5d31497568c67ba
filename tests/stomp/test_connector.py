"""Our STOMP connector answers frames as ActiveMQ's does."""

import socket

import pytest

from jmsframework import JmsTemplate, MapMessage
from tests.stomp.raw import RawClient
from tests.support.dead_letters import dead_letters

pytestmark = pytest.mark.brokers("stomp")
on_our_broker = pytest.mark.brokers("embedded-stomp")


@pytest.fixture
def client(broker_url):
    with RawClient(broker_url) as client:
        yield client


@pytest.fixture
def queue(name):
    return f"destination:/queue/{name}"


def fill(client, queue, *bodies):
    for body in bodies:
        client.do("SEND", queue, body=body)


def bodies_on(template, name):
    return [message.body for message in template.browse(name)]


def test_a_message_has_activemqs_headers(client, queue, name):
    sent = ["correlation-id:c", "type:t", "priority:12", "persistent:true", "reply-to:/topic/r", r"k:a\cb\n"]
    forged = ["message-id:x", "redelivered:true", "subscription:x", "JMSXUserID:root"]
    client.do("SEND", queue, *sent, *forged, "timestamp:5", body=b"hello")
    client.do("SUBSCRIBE", queue, "id:s")

    message = client.read()

    assert message.body == b"hello"
    assert message.headers.pop("message-id").startswith("ID:")
    assert message.headers == {
        "destination": f"/queue/{name}",
        "subscription": "s",
        "correlation-id": "c",
        "type": "t",
        "priority": "9",
        "persistent": "true",
        "reply-to": "/topic/r",
        "expires": "0",
        "timestamp": "5",
        "k": "a:b\n",
    }


def test_a_stated_length_makes_bytes_and_messages_are_not_persistent_unless_asked(client, queue, name, openwire):
    client.do("SEND", queue, body=b"text")
    client.do("SEND", queue, "content-length:3", body=b"a\0b")
    client.do("SEND", queue, "content-length:4", "amq-msg-type:text", "JMSXGroupID:g", body=b"text")

    assert [(each.body, each.persistent, each.priority, each.group) for each in openwire.browse(name)] == [
        ("text", False, 4, None),
        (b"a\0b", False, 4, None),
        ("text", False, 4, "g"),
    ]


@pytest.mark.parametrize("version", ["1.0", "1.1", "1.2"])
@pytest.mark.parametrize(("mode", "left"), [("client", ["c"]), ("client-individual", ["a", "c"])])
def test_each_version_acknowledges_in_its_own_way(broker_url, queue, name, openwire, version, mode, left):
    with RawClient(broker_url, version) as client:
        fill(client, queue, b"a", b"b", b"c")
        client.do("SUBSCRIBE", queue, f"ack:{mode}", *(["id:s"] if version != "1.0" else []))
        second = [client.read() for _ in range(3)][1].headers
        names_it = {
            "1.0": [f"message-id:{second['message-id']}"],
            "1.1": [f"message-id:{second['message-id']}", "subscription:s"],
            "1.2": [f"id:{second.get('ack')}"],
        }
        client.do("ACK", *names_it[version])
        client.do("UNSUBSCRIBE", "id:s" if version != "1.0" else queue)

    assert client.welcome.headers["version"] == version
    assert bodies_on(openwire, name) == left
    assert openwire.receive(name, timeout=5).redelivered


def test_an_abort_undoes_sends_and_acks_and_a_commit_applies_both(client, queue, name, openwire):
    fill(client, queue, b"in")
    client.do("SUBSCRIBE", queue, "id:s", "ack:client")
    ack = client.read().headers["ack"]

    for ending, waiting, sent in [("ABORT", ["in"], []), ("COMMIT", [], ["out"])]:
        client.write("BEGIN", "transaction:t")
        client.write("SEND", f"{queue}.out", "transaction:t", body=b"out")
        client.write("ACK", f"id:{ack}", "transaction:t")
        client.do(ending, "transaction:t")

        assert (bodies_on(openwire, name), bodies_on(openwire, f"{name}.out")) == (waiting, sent)


def test_a_nack_dead_letters_a_persistent_message_and_drops_any_other(client, queue, name, openwire):
    client.do("SEND", queue, body=b"dropped")
    client.do("SEND", queue, "persistent:true", body=b"bad")
    client.do("SUBSCRIBE", queue, "id:s", "ack:client-individual")

    for message in [client.read(), client.read()]:
        client.do("NACK", f"id:{message.headers['ack']}")

    assert [message.body for message in dead_letters(openwire, name)] == ["bad"]


def test_a_browser_selects_on_numbers_in_strings_and_is_told_the_end(client, queue, name, openwire):
    for total in (5, 50):
        client.do("SEND", queue, f"total:{total}", body=str(total).encode())

    client.do("SUBSCRIBE", queue, "id:s", "browser:true", "selector:total > 10")

    assert client.read().body == b"50"
    assert client.read().headers["browser"] == "end"
    assert bodies_on(openwire, name) == ["5", "50"]


def test_a_durable_subscription_keeps_messages_until_it_is_deleted(broker_url, name):
    topic, durable = f"destination:/topic/{name}", "activemq.subscriptionName:d"
    with RawClient(broker_url, "1.2", f"client-id:{name}") as client:
        client.do("SUBSCRIBE", topic, "id:1", durable)
        client.do("UNSUBSCRIBE", "id:1")
        client.do("SEND", topic, "persistent:true", body=b"kept")
        client.do("SUBSCRIBE", topic, "id:2", durable)
        assert client.read().body == b"kept"
        client.do("UNSUBSCRIBE", "id:2")

        client.do("UNSUBSCRIBE", "id:2", durable)

        assert client.ask("UNSUBSCRIBE", "id:2", durable).command == "ERROR"


def test_a_temporary_queue_has_one_name_for_its_owner_and_another_for_the_rest(broker_url, client, queue):
    client.do("SUBSCRIBE", "destination:/temp-queue/replies", "id:r")
    client.do("SEND", queue, "reply-to:/temp-queue/replies")
    with RawClient(broker_url) as responder:
        responder.do("SUBSCRIBE", queue, "id:s")
        reply_to = responder.read().headers["reply-to"]
        responder.do("SEND", f"destination:{reply_to}")

    assert reply_to.startswith("/remote-temp-queue/ID:")
    assert client.read().headers["destination"] == "/temp-queue/replies"


def test_one_send_reaches_each_destination_of_a_list(client, queue, name, openwire):
    client.do("SUBSCRIBE", f"destination:/topic/{name}", "id:s")

    client.write("SEND", f"{queue},/topic/{name},/queue/{name}.2", body=b"all")

    assert client.read().body == b"all"
    assert [openwire.receive(each, timeout=5).body for each in (name, f"{name}.2")] == ["all", "all"]


def test_a_refused_frame_gets_an_error_and_the_connection_goes_on(client, queue):
    for frame in [
        ("SEND",),
        ("SEND", queue, "transaction:unknown"),
        ("SEND", queue, "amq-msg-type:map"),
        ("SUBSCRIBE", queue),
        ("SUBSCRIBE", queue, "id:s", "selector:a ="),
        ("SUBSCRIBE", queue, "id:s", "activemq.subscriptionName:d"),
        ("UNSUBSCRIBE", "id:unknown"),
        ("ACK", "id:unknown"),
        ("COMMIT", "transaction:unknown"),
        ("CONNECT",),
    ]:
        answer = client.ask(*frame)
        assert (answer.command, answer.headers["receipt-id"]) == ("ERROR", "asked"), frame

    client.do("DISCONNECT")


@pytest.mark.parametrize(
    "data", [b"DANCE\n\n\0", b"SEND\ncontent-length:1\n\nab\0", b"SEND\ncontent-length:999999999\n\n"]
)
def test_a_bad_frame_gets_an_error_and_closes_that_connection_alone(broker_url, client, queue, data):
    with RawClient(broker_url) as offender:
        offender.socket.sendall(data)

        assert offender.read().command == "ERROR"
        assert offender.read() is None
    client.do("SEND", queue)


def test_stray_nuls_and_spaces_between_frames_are_passed_over(client, queue):
    client.socket.sendall(b"\0\n \0")

    client.do("SEND", queue)


@on_our_broker
def test_a_transaction_with_a_refused_send_does_not_commit_the_rest(client, queue, name, openwire):
    client.write("BEGIN", "transaction:t")
    client.write("SEND", queue, "transaction:t", body=b"debit")
    client.write("SEND", queue, "transaction:t", "priority:high", body=b"credit")
    assert client.read().command == "ERROR"

    answer = client.ask("COMMIT", "transaction:t")

    assert (answer.command, answer.headers["receipt-id"]) == ("ERROR", "asked")
    assert bodies_on(openwire, name) == []


def test_frames_may_follow_connect_without_waiting(broker_url, queue, name, openwire):
    with RawClient(broker_url, None) as hasty:
        hasty.socket.sendall(f"CONNECT\n\n\0SEND\n{queue}\npersistent:true\n\nhi\0DISCONNECT\n\n\0".encode())

    assert openwire.receive(name, timeout=10).body == "hi"


def test_a_map_arrives_with_an_empty_body(client, queue, name, openwire):
    openwire.send(name, MapMessage({"a": 1}), properties={"flag": True, "ratio": 1e10})
    client.do("SUBSCRIBE", queue, "id:s")

    message = client.read()

    assert (message.body, message.headers["flag"], message.headers["ratio"]) == (b"", "true", "1.0E10")


@on_our_broker
def test_standard_utf8_with_a_nul_reaches_java_whole(client, queue, name, java, openwire_url):
    client.do("SEND", queue, "amq-msg-type:text", "content-length:6", body="😀\0!".encode())

    with java.connect(openwire_url) as jms:
        assert jms.receive(name).body == "😀\0!"


@on_our_broker
def test_text_leaves_our_broker_as_standard_utf8_and_no_property_breaks_its_frame(client, queue, name, openwire):
    hostile = {"content-length": "1", "subscription": "x", "a\nb": "\0"}
    openwire.send(name, "😀\0MESSAGE", properties=hostile)
    client.do("SUBSCRIBE", queue, "id:s")

    message = client.read()

    assert message.body.decode() == "😀\0MESSAGE"
    assert (message.headers["subscription"], message.headers["a\nb"]) == ("s", "\0")


@on_our_broker
@pytest.mark.parametrize("header", ["ack:client_individual", "activemq.prefetchSize:ten", "activemq.priority:200"])
def test_a_subscription_with_a_header_that_cannot_be_read_is_refused(client, queue, header):
    answer = client.ask("SUBSCRIBE", queue, "id:s", header)

    assert answer.command == "ERROR"
    assert header.partition(":")[0] in answer.headers["message"]


@on_our_broker
def test_heart_beats_are_sent_and_a_silent_client_is_cut_off(broker_url):
    with RawClient(broker_url, None) as client:
        client.write("CONNECT", "accept-version:1.2", "heart-beat:100,200")
        # Read raw to the end, since the frame parser would drop heart-beats that came along with the welcome.
        welcome, _, beats = b"".join(iter(lambda: client.socket.recv(65536), b"")).partition(b"\0\n")

    assert b"\nheart-beat:200,100\n" in welcome
    assert set(beats) == set(b"\n")


@on_our_broker
def test_a_client_that_does_not_read_leaves_the_backlog_on_the_queue(client, queue, name):
    with JmsTemplate.from_url(f"vm://{name}") as local:
        local.send_all(name, [bytes(100_000)] * 300, persistent=False)

        client.do("SUBSCRIBE", queue, "id:s", "ack:auto", "activemq.prefetchSize:1")

        assert client.read().command == "MESSAGE"
        assert len(list(local.browse(name))) > 100


@on_our_broker
def test_a_client_that_has_ceased_to_write_still_gets_all_of_a_large_message(client, template, queue, name):
    template.send(name, body := bytes(15_000_000))
    client.write("SUBSCRIBE", queue, "id:s")
    client.socket.recv(1, socket.MSG_PEEK)
    client.socket.shutdown(socket.SHUT_WR)

    assert client.read().body == body


@pytest.mark.parametrize("spelling", ["topic://{}", "/queue/{0}.other, /topic/{0}"])
def test_a_topic_in_another_spelling_is_not_reached(client, name, spelling, broker_url, broker_id):
    client.do("SUBSCRIBE", f"destination:/topic/{name}", "id:s")

    with RawClient(broker_url) as sender:
        answer = sender.ask("SEND", f"destination:{spelling.format(name)}", body=b"misspelt")
        sender.do("SEND", f"destination:/topic/{name}", body=b"right")

    assert client.read().body == b"right"
    if broker_id == "embedded-stomp":
        assert "Write /queue/NAME or /topic/NAME" in answer.headers["message"]


def test_a_misspelt_subscription_header_makes_nothing_durable(broker_url, name, broker_id):
    topic, login = f"destination:/topic/{name}", f"client-id:{name}"
    with RawClient(broker_url, "1.2", login) as client:
        answer = client.ask("SUBSCRIBE", topic, "id:s", "activemq.subcriptionName:s")
        removal = client.ask("UNSUBSCRIBE", "id:s", "activemq.subscriptionName:s")

    assert removal.command == "ERROR"
    assert "in use" not in removal.headers["message"]
    if broker_id == "embedded-stomp":
        assert "Write 'activemq.subscriptionName'" in answer.headers["message"]
