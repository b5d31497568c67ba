"""Framing, the handshake, keep-alives and limits."""

import socket
import tracemalloc
from itertools import groupby
from urllib.parse import urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jmsframework.model.errors import (
    ConfigurationError,
    MessageTooLargeError,
    ProtocolError,
    WrongProtocolError,
)
from jmsframework.model.java_types import Long
from jmsframework.wire.codec import WireOptions
from jmsframework.wire.commands import ConnectionInfo, KeepAliveInfo, ProducerAck, Response
from jmsframework.wire.greetings import GREETING_SIZE, wrong_protocol
from jmsframework.wire.ids import ConnectionId, ProducerId
from jmsframework.wire.openwire import OpenWireCodec
from jmsframework.wire.primitives import encode_properties
from tests.wire.samples import COMMAND_FRAMES, FRAMES, connected, decode, encode, framed, message

CONVERSATION = FRAMES["wireformat-java-default"] + b"".join(COMMAND_FRAMES.values())
COMMANDS = [decode(frame) for frame in COMMAND_FRAMES.values()]


def greeting(version=12, **options):
    data = encode_properties(options)
    return framed(b"\x01ActiveMQ" + version.to_bytes(4) + (b"\1" + framed(data) if data else b"\0"))


def fed(*pieces, **options):
    codec = OpenWireCodec(WireOptions(**options))
    for piece in pieces:
        codec.receive(piece)
    return codec


def in_pieces(data, size):
    return (data[start : start + size] for start in range(0, len(data), size))


@pytest.mark.parametrize("capture", [name for name in FRAMES if name.startswith("wireformat")])
def test_javas_greeting_settles_the_usual_terms(capture):
    codec = fed(FRAMES[capture])

    assert codec.negotiated
    assert (codec.keep_alive_interval, codec.silence_limit) == (10, 30)
    assert codec.incoming == []


def test_both_ends_reach_the_lower_of_each_limit():
    one = OpenWireCodec(WireOptions(max_frame_size=5000))
    other = OpenWireCodec(WireOptions(max_inactivity_ms=1500))
    assert not one.negotiated

    one.receive(other.outgoing.pop())
    other.receive(one.outgoing.pop())

    for codec in (one, other):
        assert (codec.keep_alive_interval, codec.silence_limit, codec.max_frame_size) == (0.5, 1.5, 5000)


def test_a_peer_is_allowed_the_silence_of_its_initial_delay():
    codec = fed(greeting(MaxInactivityDuration=Long(1500), MaxInactivityDurationInitalDelay=Long(10_000)))

    assert (codec.keep_alive_interval, codec.silence_limit) == (0.5, 11)


@pytest.mark.parametrize(
    ("theirs", "ours_ms"),
    [({}, 30_000), ({"MaxInactivityDuration": Long(-1)}, 30_000), ({"MaxInactivityDuration": Long(9)}, 0)],
)
def test_either_end_can_turn_keep_alives_off(theirs, ours_ms):
    codec = fed(greeting(**theirs), max_inactivity_ms=ours_ms)

    assert codec.negotiated
    assert (codec.keep_alive_interval, codec.silence_limit) == (0, 0)


@pytest.mark.parametrize(
    ("first_bytes", "reason"),
    [
        (greeting(version=11), "version 11"),
        (greeting(MaxFrameSize="big"), "MaxFrameSize"),
        (framed(greeting()[4:] + b"\0"), "not as long"),
        (framed(greeting()[4:-1] + b"\1"), "cannot be read"),
        (FRAMES["connection-info"], "did not open with"),
        (b"SSH-2.0-OpenSSH\r\n", "did not open with"),
    ],
)
def test_a_bad_greeting_is_refused_with_its_cause(first_bytes, reason):
    with pytest.raises(ProtocolError, match=reason):
        fed(first_bytes)


def test_an_option_beyond_a_java_long_is_a_configuration_error():
    with pytest.raises(ConfigurationError, match="max_frame_size"):
        OpenWireCodec(WireOptions(max_frame_size=2**63))


@pytest.mark.parametrize(
    ("first_bytes", "advice"),
    [
        (b"ERROR\nmessage:what\n\n\0", "speaks STOMP.*stomp://"),
        (b"CONNECTED\n", "speaks STOMP"),
        (b"CONNECT\n", "speaks STOMP"),
        (b"STOMP\n", "speaks STOMP"),
        (b"\x15\x03\x03\x00\x02\x02\x50", "speaks TLS.*ssl://"),
        (b"\x16\x03\x01\x02\x00", "speaks TLS"),
        (b"HTTP/1.1 400 Bad Request\r\n", "speaks HTTP.*61616"),
        (b"AMQP\0\1\0\0", "speaks AMQP"),
    ],
)
def test_another_protocol_is_named_even_if_it_arrives_byte_by_byte(first_bytes, advice):
    with pytest.raises(WrongProtocolError, match=advice):
        fed(*in_pieces(first_bytes, 1))


def test_stomp_recognises_openwire_but_not_itself():
    error = wrong_protocol(FRAMES["wireformat-broker-default"][:GREETING_SIZE], "STOMP")

    assert "speaks OpenWire" in str(error)
    assert "tcp://" in str(error)
    assert wrong_protocol(b"CONNECTED\nversion:1.2\n", "STOMP") is None


def test_a_keep_alive_is_consumed_and_answered_only_if_it_asks():
    codec = connected()

    codec.receive(FRAMES["keep-alive"] + framed(b"\0"))
    assert codec.outgoing == []
    codec.receive(encode(KeepAliveInfo(response_required=True)))

    assert codec.outgoing == [FRAMES["keep-alive"]]
    assert codec.incoming == []


@given(st.lists(st.integers(0, len(CONVERSATION)), max_size=30).map(sorted))
def test_bytes_may_be_split_anywhere(cuts):
    pieces = [CONVERSATION[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]

    assert fed(*pieces).incoming == COMMANDS


def test_bytes_may_arrive_one_at_a_time():
    assert fed(*in_pieces(CONVERSATION, 1)).incoming == COMMANDS


@given(st.lists(st.tuples(st.integers(1, 2), st.integers(0, 2**31 - 1)), min_size=1), st.integers(1, 500))
def test_producer_acks_in_a_row_are_counted_as_one_wherever_they_are_split(acks, piece_size):
    sent = [ProducerAck(producer_id=ProducerId("ID:a", 1, producer), size=size) for producer, size in acks]
    data = b"".join(map(encode, sent))

    whole, split = fed(greeting(), data).incoming, fed(greeting(), *in_pieces(data, piece_size)).incoming

    assert len(whole) == len(list(groupby(ack.producer_id for ack in sent)))
    for received in (whole, split):
        counted = [ack.producer_id for ack in received for _ in range(1 + ack.followers)]
        assert counted == [ack.producer_id for ack in sent]


def test_a_large_frame_may_arrive_in_small_pieces():
    # Copying what has arrived on every read would move a terabyte, and hit the test's time-out.
    sent = message(content=bytes(50_000_000))

    assert fed(greeting(), *in_pieces(encode(sent), 1024)).incoming == [sent]


def test_a_stated_length_allocates_nothing():
    codec = connected()
    lying = encode(message(content=b"abcd")).replace(b"\0\0\0\4abcd", b"\x7f\xff\xff\xffabcd")
    tracemalloc.start()
    try:
        codec.receive((100_000_000).to_bytes(4) + b"\x18")
        with pytest.raises(ProtocolError):
            decode(lying)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert peak < 10_000_000


def test_a_frame_at_the_peers_limit_is_sent_and_one_byte_more_is_not():
    limit = len(encode(message(content=bytes(1000)))) - 4
    codec = fed(greeting(MaxFrameSize=Long(limit)))
    codec.outgoing.clear()

    codec.send(message(content=bytes(1000)))
    with pytest.raises(MessageTooLargeError, match=f"{limit + 1} bytes.*{limit}"):
        codec.send(message(content=bytes(1001)))

    assert b"".join(codec.outgoing) == encode(message(content=bytes(1000)))


def test_a_frame_above_our_limit_is_refused_from_its_size_and_type_and_earlier_commands_are_kept():
    codec = connected(max_frame_size=1000)

    with pytest.raises(ProtocolError, match=r"1001 bytes.*1000"):
        codec.receive(FRAMES["response"] + (1001).to_bytes(4) + b"\x18")

    assert codec.incoming == [decode(FRAMES["response"])]


def converse(url, codec, until):
    address = urlsplit(url)
    with socket.create_connection((address.hostname, address.port), timeout=20) as link:
        link.sendall(b"".join(codec.outgoing))
        while not until():
            data = link.recv(65536)
            assert data, "the broker hung up"
            codec.receive(data)


def test_activemq_accepts_our_greeting_with_a_command_right_behind_it(activemq, name):
    codec = OpenWireCodec(WireOptions())
    codec.send(ConnectionInfo(command_id=7, response_required=True, connection_id=ConnectionId(name), client_id=name))

    converse(activemq.url, codec, until=lambda: any(isinstance(each, Response) for each in codec.incoming))

    assert Response(correlation_id=7) in codec.incoming


def test_activemqs_stomp_port_answers_the_greeting_alone_and_is_recognised(activemq):
    with pytest.raises(WrongProtocolError, match="speaks STOMP"):
        converse(activemq.stomp_url, OpenWireCodec(WireOptions()), until=lambda: False)
