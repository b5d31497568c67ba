"""Every command there and back, and what is refused in each direction."""

import dataclasses
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jmsframework.model.destination import Destination, Queue, TemporaryQueue, TemporaryTopic, Topic
from jmsframework.model.errors import MessageFormatError, ProtocolError
from jmsframework.wire import commands
from jmsframework.wire.commands import (
    BlobLink,
    BodyKind,
    Command,
    ConnectionInfo,
    ExceptionResponse,
    KeepAliveInfo,
    Throwable,
    WireMessage,
)
from jmsframework.wire.faults import SAFE_CLASS_NAMES
from jmsframework.wire.ids import ConnectionId
from jmsframework.wire.openwire import decode_message, encode_message
from tests.wire.samples import FRAMES, connected, decode, encode, framed, message

COMMAND_CLASSES = [
    cls
    for cls in vars(commands).values()
    if isinstance(cls, type) and issubclass(cls, Command) and cls not in (Command, KeepAliveInfo)
]
TEXT = st.text(st.sampled_from("a:\0é中😀"), max_size=6)
SIMPLE_VALUES = {
    str: TEXT,
    int: st.integers(-(2**31), 2**31 - 1),
    BodyKind: st.sampled_from([kind for kind in BodyKind if kind is not BodyKind.MISSING]),
    Destination: st.one_of([st.builds(kind, TEXT) for kind in (Queue, Topic, TemporaryQueue, TemporaryTopic)]),
    Throwable: st.builds(Throwable, st.sampled_from(sorted(SAFE_CLASS_NAMES)), st.none() | TEXT),
    Command: st.deferred(lambda: values_of(commands.DestinationInfo) | values_of(commands.ConsumerInfo)),
}


def values_of(annotation):
    """Fills every field, so one that a layout forgets or misspells does not come back."""
    if annotation in SIMPLE_VALUES:
        return SIMPLE_VALUES[annotation]
    if hasattr(annotation, "__args__"):
        return st.one_of([values_of(choice) for choice in annotation.__args__])
    if not dataclasses.is_dataclass(annotation):
        return st.from_type(annotation)
    fields = {field.name: values_of(field.type) for field in dataclasses.fields(annotation) if field.init}
    if "priority" in fields:
        fields["priority"] = st.integers(-128, 127)
    for not_on_the_wire in ("followers", "stomp_server", "unreadable"):
        fields.pop(not_on_the_wire, None)
    values = st.builds(annotation, **fields)
    return values.map(with_a_link_only_if_blob) if annotation is WireMessage else values


def with_a_link_only_if_blob(sent):
    return dataclasses.replace(sent, blob=(sent.blob or BlobLink()) if sent.kind is BodyKind.BLOB else None)


@pytest.mark.parametrize("values", [pytest.param(values_of(cls), id=cls.__name__) for cls in COMMAND_CLASSES])
@settings(max_examples=20)
@given(data=st.data())
def test_a_command_comes_back_with_every_field(values, data):
    command = data.draw(values)

    received = decode(encode(command))

    assert received == command
    # Equality leaves out parts of a message id.
    assert dataclasses.astuple(received) == dataclasses.astuple(command)


def test_a_stored_message_comes_back_and_a_damaged_one_says_so():
    sent = message(content=b"abc", persistent=True, timestamp=2**62)
    stored = encode_message(sent)

    assert decode_message(stored) == sent
    for damaged in (b"", stored[:-1], stored + b"\0", FRAMES["response"]):
        with pytest.raises(MessageFormatError, match="stored message is damaged"):
            decode_message(damaged)


@pytest.mark.parametrize("length", [255, 256, 257, 512, 65535])
def test_names_that_differ_only_at_the_end_are_told_apart(length):
    sent = [message(destination=kind("q" * (length - 1) + last)) for kind in (Queue, Topic) for last in "abab"]

    assert [decode(encode(each)) for each in sent] == sent


def test_ever_new_names_do_not_pile_up():
    codec = connected()
    tracemalloc.start()
    try:
        for number in range(8000):
            codec.send(commands.MessagePull(**PULL | {"destination": Queue(f"{number:250}")}))
            codec.receive(b"".join(codec.outgoing))
            codec.outgoing.clear()
            codec.incoming.clear()
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert kept < 5_000_000


PULL = {"consumer_id": decode(FRAMES["pull-wait"]).consumer_id, "timeout_ms": 0}
ORDERS = b"\1\x64\1\0\6orders"
PLAIN = encode(message())[4:]


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "ends before"),
        (PLAIN[:-1], "ends before"),
        (PLAIN + FRAMES["exception-response"], "fields take"),
        (b"\x63" + bytes(5), "no command has the type 99"),
        (FRAMES["wireformat-java-default"][4:], "no command has the type 1"),
        (PLAIN.replace(ORDERS, b"\0"), "a destination is null"),
        (PLAIN.replace(ORDERS, b"\1\x64\0"), "a name is null"),
        (
            PLAIN.replace(ORDERS, b"\1" + FRAMES["exception-response"][4:]),
            "type 31 stands where a destination",
        ),
        (PLAIN.replace(b"orders", b"order\xff"), "not UTF-8"),
        (PLAIN[:-18] + b"\1\0\1\1" + FRAMES["exception-response"][4:] + PLAIN[-17:], "where a broker id"),
        (FRAMES["tx-begin"][4:-1] + b"\x09", "9 is no TransactionStep"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_frame_is_refused_with_its_cause(data, reason):
    with pytest.raises(ProtocolError, match=reason):
        decode(framed(data))


def test_a_field_that_we_do_not_keep_is_not_relayed():
    with_cluster = PLAIN[:-18] + b"\1\0\1\1\x7c\1\0\1b" + PLAIN[-17:]

    assert encode(decode(framed(with_cluster))) == framed(PLAIN)


def test_nesting_is_bounded_and_a_refusal_leaves_no_trace():
    nested = [message()]
    for _ in range(9):
        nested.append(message(data_structure=nested[-1]))

    with pytest.raises(ProtocolError, match="nest more than 8"):
        decode(encode(nested[9]))
    assert decode(encode(nested[8])) == nested[8]


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        (message(correlation_id="中" * 21846), "65538 bytes"),
        (message(correlation_id=7), "must be a str"),
        (message(reply_to="replies"), "str stands where a destination"),
        (message(destination=None), "NoneType stands where a destination"),
        (message(destination=Queue(None)), "name is None"),
        (message(group_sequence=2**31), "does not fit"),
        (message(expiration=1.5), "does not fit"),
        (Command(), "has no Command"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_openwire_cannot_carry_is_refused_and_nothing_is_written(command, reason):
    codec = connected()

    with pytest.raises(MessageFormatError, match=reason):
        codec.send(command)

    assert codec.outgoing == []


def test_a_refused_password_is_not_shown():
    with pytest.raises(MessageFormatError) as refusal:
        encode(ConnectionInfo(connection_id=ConnectionId("c"), password="s3cret" * 20_000))

    assert "s3cret" not in repr(refusal.value)


def test_a_class_name_outside_the_safe_list_is_never_written():
    hostile = Throwable("org.springframework.context.support.ClassPathXmlApplicationContext", "url")

    received = decode(encode(ExceptionResponse(correlation_id=1, exception=hostile)))

    assert received.exception == Throwable("java.lang.Throwable", "url")


def test_a_long_reason_is_cut_and_still_sent():
    fault = Throwable("java.lang.Throwable", "😀" * 100_000)

    received = decode(encode(ExceptionResponse(correlation_id=1, exception=fault)))

    assert received.exception.message == "😀" * 10_000
