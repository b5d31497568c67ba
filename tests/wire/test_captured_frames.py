"""The codec against frames that ActiveMQ's own client and broker wrote."""

import dataclasses
import re

import pytest

from jmsframework.model.errors import ProtocolError
from jmsframework.model.java_types import Byte, Char, Float, Long, Short
from jmsframework.wire.bodies import decode_body, encode_body, inflate_body
from jmsframework.wire.commands import BodyKind, Throwable, WireMessage
from jmsframework.wire.modified_utf8 import encode_modified_utf8
from jmsframework.wire.primitives import decode_properties, encode_properties
from tests.wire.samples import COMMAND_FRAMES, EXPECTED, FRAMES, decode, encode

OUR_FIELDS = {
    "physicalName": "name",
    "timeout": "timeout_ms",
    "JMSXGroupFirstForConsumer": "group_first_for_consumer",
}
OUR_CLASSES = {
    "TempQueue": "TemporaryQueue",
    "TempTopic": "TemporaryTopic",
    "ConnectionError": "ConnectionFault",
    "IntegerResponse": "Response",
    "DataArrayResponse": "Response",
}
JAVA_TYPES = {
    "null": lambda _: None,
    "boolean": bool,
    "byte": Byte,
    "char": Char,
    "short": Short,
    "int": int,
    "long": Long,
    "float": Float,
    "double": float,
    "string": str,
    "bigstring": str,
    "bytes": bytes.fromhex,
    "list": lambda items: [JAVA_TYPES[kind](value) for kind, value in items],
    "map": lambda entries: {name: JAVA_TYPES[kind](value) for name, (kind, value) in entries.items()},
}
NOT_KEPT = {
    "client_master",
    "connected_brokers",
    "data",
    "fault_tolerant",
    "manageable",
    "original_transaction_id",
    "recieved_by_dfbridge",
    "reconnect_to",
}
AWKWARD_TEXT = "hé 中文 😀 a\0b"
# ActiveMQ ends a serialized object with this, to no effect.
STREAM_RESET = b"\x79"
MESSAGES = [name for name in COMMAND_FRAMES if EXPECTED[name]["$type"].endswith("Message")]


def our_name(java_name):
    return OUR_FIELDS.get(java_name) or re.sub("(?<=[a-z])(?=[A-Z])", "_", java_name).lower()


def with_types(value):
    if isinstance(value, dict):
        return {name: with_types(item) for name, item in value.items()}
    return [with_types(item) for item in value] if isinstance(value, list) else (type(value), value)


def assert_contents_match(sent, expected):
    assert sent.kind.name == (expected["$type"].removesuffix("Message").upper() or "NONE")
    properties = JAVA_TYPES["map"](expected.get("$properties", {}))
    assert with_types(decode_properties(sent.marshalled_properties)) == with_types(properties)
    if "$body" not in expected:
        assert sent.content is None
    elif sent.kind is BodyKind.OBJECT:
        assert inflate_body(sent.kind, sent.content, sent.compressed).hex() == expected["$body"]
    else:
        java_type = {"TEXT": "string", "BYTES": "bytes", "MAP": "map", "STREAM": "list"}[sent.kind.name]
        body = decode_body(sent.kind, sent.content, sent.compressed)
        assert with_types(body) == with_types(JAVA_TYPES[java_type](expected["$body"]))


def compare(actual, expected):
    """Assert that every field matches, and give the names of those set in Java that we do not keep."""
    if isinstance(actual, Throwable):
        assert actual == Throwable(expected["class"], expected["message"])
        return set()
    if not isinstance(expected, dict):
        assert (actual.hex() if isinstance(actual, bytes) else actual) == expected
        return set()
    ours = {field.name for field in dataclasses.fields(actual) if field.init}
    if isinstance(actual, WireMessage):
        assert_contents_match(actual, expected)
        ours -= {"kind", "content", "marshalled_properties"}
    else:
        assert type(actual).__name__ == OUR_CLASSES.get(expected["$type"], expected["$type"])
    theirs = {our_name(name): value for name, value in expected.items() if not name.startswith("$")}
    assert not any(getattr(actual, name) for name in ours - theirs.keys())
    nested = [compare(getattr(actual, name), theirs[name]) for name in ours & theirs.keys()]
    return (theirs.keys() - ours).union(*nested)


@pytest.mark.parametrize("capture", COMMAND_FRAMES)
def test_a_captured_frame_reads_as_in_java_and_is_written_back_the_same(capture):
    command = decode(FRAMES[capture])

    dropped = compare(command, EXPECTED[capture])

    assert dropped <= NOT_KEPT
    assert decode(encode(command)) == command
    if not dropped and capture != "integer-response":
        assert encode(command) == FRAMES[capture]


def as_java_can_read_it(entries):
    """Java writes a map's own strings as modified UTF-8 but reads them as standard, so we differ there."""
    modified, standard = encode_modified_utf8(AWKWARD_TEXT), AWKWARD_TEXT.encode()
    return entries and entries.replace(bytes([len(modified)]) + modified, bytes([len(standard)]) + standard)


@pytest.mark.parametrize("capture", MESSAGES)
def test_bodies_and_properties_are_written_as_java_writes_them(capture):
    sent = decode(FRAMES[capture])
    body = decode_body(sent.kind, sent.content, sent.compressed)
    properties = decode_properties(sent.marshalled_properties)

    content = inflate_body(sent.kind, sent.content, sent.compressed)
    if sent.kind is BodyKind.MAP:
        content = as_java_can_read_it(content)
    elif sent.kind is BodyKind.OBJECT and content:
        content = content.removesuffix(STREAM_RESET)

    assert encode_body(sent.kind, body) == content
    assert encode_properties(properties) == as_java_can_read_it(sent.marshalled_properties)


def test_a_stack_trace_that_was_not_negotiated_is_refused():
    with pytest.raises(ProtocolError, match="fields take"):
        decode(FRAMES["exception-response-with-stack-trace"])
