import pytest

from jmsframework import ConnectionFactory, MapMessage, ObjectMessage, Queue, TextMessage
from tests.interop.samples import AWKWARD, BODIES, CHINESE, IN_JAVA, IN_PYTHON, ORDER, Order, typed
from tests.jms.steps import take
from tests.support.waiting import TIMEOUT

pytestmark = pytest.mark.brokers("tcp")


def exchange_every_body(java, java_url, python_url, queue, *, compress=False):
    factory = ConnectionFactory(f"{python_url}?jms.useCompression={compress}")
    with java.connect(java_url, compress=compress) as peer, factory.create_connection() as connection:
        connection.start()
        session = connection.create_session()
        producer = session.create_producer(f"{queue}.java")
        for message_class, body, kind, java_body in BODIES:
            producer.send(message_class(body))
            peer.send(f"{queue}.python", kind, java_body)

        in_python = take(session.create_consumer(f"{queue}.python"), len(BODIES))
        with peer.subscribe(f"{queue}.java") as consumer:
            in_java = [consumer.receive() for _ in BODIES]

    assert [(type(each), typed(each.body)) for each in in_python] == [(row[0], typed(row[1])) for row in BODIES]
    assert [(each.kind, each.body) for each in in_java] == [row[2:] for row in BODIES]
    assert in_java[0].compressed is in_python[0].encoded.wire.compressed is compress


@pytest.mark.parametrize("compress", [False, True])
def test_every_kind_of_body_crosses_both_ways(java, broker_url, name, compress):
    exchange_every_body(java, broker_url, broker_url, name, compress=compress)


def test_every_kind_of_body_crosses_a_network_that_carries_one_byte_at_a_time(java, broker_url, proxy, name):
    url = proxy(broker_url, one_byte_at_a_time=True).url
    exchange_every_body(java, url, url, name)


def test_text_longer_than_javas_short_strings_crosses_both_ways(peer, session, name):
    long = CHINESE * 5000
    session.create_producer(name).send(TextMessage(AWKWARD * 5000, properties={"long": long}))
    in_java = peer.receive(name)
    peer.send(name, "map", {"long": long})

    assert (in_java.body, in_java.properties) == (AWKWARD * 5000, {"long": ["string", long]})
    assert take(session.create_consumer(name), 1)[0].body == {"long": long}


def test_properties_and_headers_from_python_reach_java_with_their_types(peer, session, name):
    properties = IN_PYTHON | {"wide": 2**31, "awkward": AWKWARD}
    headers = {"correlation_id": AWKWARD, "type": CHINESE, "group": "g", "group_sequence": 3}
    sent = TextMessage("a", properties=properties, reply_to=Queue("replies"), **headers)

    session.create_producer(name).send(sent, priority=8, time_to_live=600)
    received = peer.receive(name)

    assert received.properties == IN_JAVA | {"wide": ["long", 2**31], "awkward": ["string", AWKWARD]}
    for header in (*headers, "message_id", "timestamp", "expiration", "priority", "persistent"):
        assert getattr(received, header) == getattr(sent, header)
    assert (received.destination, received.reply_to) == (f"queue://{name}", "queue://replies")


def test_properties_and_headers_from_java_reach_python_with_their_types(peer, session, name):
    headers = {"correlation_id": AWKWARD, "type": CHINESE, "group": "g", "group_sequence": 3, "priority": 8}
    properties = IN_JAVA | {"awkward": AWKWARD}

    message_id = peer.send(
        name, "text", "a", properties=properties, reply_to="replies", persistent=False, time_to_live=600, **headers
    )
    [received] = take(session.create_consumer(name), 1)

    assert typed(received.properties) == typed(IN_PYTHON | {"awkward": AWKWARD})
    assert {header: getattr(received, header) for header in headers} == headers
    assert (received.message_id, received.reply_to, received.persistent) == (message_id, Queue("replies"), False)
    assert received.expiration == received.timestamp + 600_000


def test_a_java_selector_matches_what_python_sent(peer, session, name):
    producer = session.create_producer(name)
    for body, total in [("text", "500"), ("number", 500)]:
        producer.send(TextMessage(body, properties={"total": total, "who": "李😀"}))

    assert peer.receive(name, selector="total > 100 AND who = '李😀'").body == "number"


def test_lists_and_maps_nest_in_a_map_message(peer, session, name):
    in_java = {"list": ["list", [["int", 1], ["string", AWKWARD]]], "map": ["map", {"k": ["string", AWKWARD]}]}
    in_python = {"list": [1, AWKWARD], "map": {"k": AWKWARD}}

    session.create_producer(name).send(MapMessage(in_python))
    assert peer.receive(name).body == in_java
    peer.send(name, "map", in_java)
    assert take(session.create_consumer(name), 1)[0].body == in_python


def test_a_serialized_java_object_converts_to_a_pydantic_model(peer, template, name):
    peer.send(name, "object", ["order", ORDER.model_dump()])

    assert template.receive_and_convert(name, Order, timeout=TIMEOUT) == ORDER


def test_a_java_object_that_python_reads_and_sends_on_is_still_that_object(peer, session, name):
    peer.send(name, "object", ["order", ORDER.model_dump()])
    [message] = take(session.create_consumer(name), 1)
    assert message.body == ORDER.model_dump()

    session.create_producer(f"{name}.on").send(message)

    assert peer.receive(f"{name}.on").body == ["order", ORDER.model_dump()]


def test_python_can_send_bytes_that_are_already_serialized(peer, session, name):
    session.create_producer(name).send(ObjectMessage(b"\xac\xed\x00\x05t\x00\x03tea"))

    assert peer.receive(name).body == ["string", "tea"]
