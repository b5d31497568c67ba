"""Bodies and properties, there and back."""

import datetime
import enum
import struct
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jmsframework.model.errors import InvalidPropertyError, MessageFormatError, MessageTooLargeError
from jmsframework.model.java_types import Byte, Char, Float, Long, Short
from jmsframework.wire.bodies import MAX_INFLATED_SIZE, decode_body, encode_body, inflate_body
from jmsframework.wire.commands import BodyKind
from jmsframework.wire.modified_utf8 import decode_modified_utf8, encode_modified_utf8
from jmsframework.wire.primitives import (
    MAX_VALUES,
    decode_properties,
    encode_properties,
)

TEXT = st.text(st.sampled_from("a\0é中😀\U0010ffff\ud800"), max_size=8)
SCALARS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-128, 127).map(Byte),
    st.integers(-(2**15), 2**15 - 1).map(Short),
    st.integers(-(2**31), 2**31 - 1),
    st.integers(-(2**63), 2**63 - 1).map(Long),
    st.floats(width=32, allow_nan=False).map(Float),
    st.floats(allow_nan=False),
    st.sampled_from("a\0中\ud800").map(Char),
    st.binary(max_size=8),
    TEXT,
)
VALUES = SCALARS | st.lists(SCALARS, max_size=3) | st.dictionaries(TEXT, SCALARS, max_size=3)
MAPS = st.dictionaries(TEXT.filter(bool), VALUES, max_size=4)
BODIES = st.one_of(
    st.tuples(st.just(BodyKind.TEXT), TEXT),
    st.tuples(st.just(BodyKind.OBJECT), TEXT),
    st.tuples(st.just(BodyKind.BYTES), st.binary()),
    st.tuples(st.just(BodyKind.MAP), MAPS),
    st.tuples(st.just(BodyKind.STREAM), st.lists(SCALARS, max_size=4)),
)


@given(BODIES, st.booleans())
def test_a_body_comes_back(kind_and_body, compress):
    kind, body = kind_and_body

    content = encode_body(kind, body, compress=compress)

    assert decode_body(kind, content, compress) == body
    assert inflate_body(kind, content, compress) == encode_body(kind, body)


@given(MAPS)
def test_properties_come_back_with_their_java_types(properties):
    received = decode_properties(encode_properties(properties))

    assert received == properties
    assert list(map(type, received.values())) == list(map(type, properties.values()))


def test_an_int_is_a_java_int_where_it_fits_and_else_a_long():
    sent = {"a": 2**31 - 1, "b": -(2**31), "c": 2**31, "d": -(2**31) - 1}

    received = decode_properties(encode_properties(sent))

    assert received == sent
    assert list(map(type, received.values())) == [int, int, Long, Long]


def test_an_enum_member_goes_as_its_value():
    sent = {"text": enum.StrEnum("Region", "EU").EU, "number": enum.IntEnum("Level", "LOW").LOW}

    assert encode_properties(sent) == encode_properties({"text": "eu", "number": 1})


@pytest.mark.parametrize("length", [8190, 8191, 70_000])
def test_long_strings_come_back(length):
    text = "😀" * length

    for kind, body in [(BodyKind.MAP, {"a": text, "b": [text]}), (BodyKind.OBJECT, text)]:
        assert decode_body(kind, encode_body(kind, body), False) == body


def test_modified_utf8_is_written_and_both_forms_are_read():
    modified = bytes.fromhex("c080 eda0bd edb880 e4b8ad")

    assert encode_modified_utf8("\0😀中") == modified
    assert decode_modified_utf8(modified + "\0😀".encode()) == "\0😀中\0😀"


@given(
    st.text(st.sampled_from("a\0한\ud7ff\ue000\uefff\uf000😀\U0010ffff\ud800"), max_size=8), st.sampled_from([0, 400])
)
def test_modified_utf8_is_the_same_for_dense_and_sparse_emoji(start, padding):
    text = f"{start}😀{'x' * padding}"
    units = struct.iter_unpack(">H", text.encode("utf-16-be", "surrogatepass"))
    one_by_one = b"".join(chr(unit).encode("utf-8", "surrogatepass") if unit else b"\xc0\x80" for (unit,) in units)

    assert encode_modified_utf8(text) == one_by_one
    assert decode_modified_utf8(one_by_one + text.encode("utf-8", "surrogatepass")) == text * 2


def test_only_a_maps_own_strings_are_written_as_standard_utf8():
    data = encode_properties({"own": "😀", "😀": ["😀", {"k": "😀"}]})

    assert data.count("😀".encode()) == 1
    assert data.count(encode_modified_utf8("😀")) == 3


def containing_itself():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("properties", "reason"),
    [
        ({"due": datetime.date.min}, "'due' holds a date.*Make it a str"),
        ({"tags": [{1}]}, "'tags' holds a set"),
        ({"big": 2**63}, "'big' holds an int that does not fit"),
        ({"loop": containing_itself()}, "'loop' nests"),
        ({7: "a"}, "7 has a name of type int"),
        ({"": "a"}, "empty name"),
        ({"n" * 65536: "a"}, "65536 bytes"),
    ],
)
def test_a_property_that_jms_cannot_carry_is_named(properties, reason):
    with pytest.raises(InvalidPropertyError, match=reason):
        encode_properties(properties)


@pytest.mark.parametrize(
    ("kind", "body", "reason"),
    [
        (BodyKind.NONE, "a", "has no body"),
        (BodyKind.TEXT, b"a", "takes a str.*bytes"),
        (BodyKind.BYTES, 5, "takes bytes.*int"),
        (BodyKind.MAP, [], "takes a dict"),
        (BodyKind.MAP, {"a": object()}, "map entry 'a' holds"),
        (BodyKind.STREAM, "abc", "takes a list"),
        (BodyKind.STREAM, [1, [2]], "Item 1 .* cannot nest"),
        (BodyKind.OBJECT, {"a": 1}, "takes a str or serialized bytes"),
        (BodyKind.OBJECT, b"\x80\x04", "not a serialized Java object"),
    ],
)
def test_a_body_that_does_not_fit_its_kind_is_refused(kind, body, reason):
    with pytest.raises(MessageFormatError, match=reason):
        encode_body(kind, body)


@pytest.mark.parametrize("compressed", [False, True])
def test_no_content_reads_as_each_kinds_empty_body(compressed):
    bodies = {
        kind.name: decode_body(kind, None, compressed) for kind in BodyKind if kind.name not in ("BLOB", "MISSING")
    }

    assert bodies == {"NONE": None, "TEXT": None, "OBJECT": None, "BYTES": b"", "MAP": {}, "STREAM": []}


@pytest.mark.parametrize(
    ("kind", "content", "compressed", "reason"),
    [
        (BodyKind.BLOB, None, False, "does not fetch"),
        (BodyKind.TEXT, b"\0\0\0\5abc", False, "length"),
        (BodyKind.TEXT, b"\0\0\0\2" + "中".encode("gbk"), False, "not UTF-8"),
        (BodyKind.TEXT, b"plain", True, "damaged"),
        (BodyKind.STREAM, zlib.compress(bytes(9))[:-5], True, "ends too early"),
        (BodyKind.BYTES, b"\0\0\0\5" + zlib.compress(b"abc"), True, "ends too early"),
        (BodyKind.MAP, b"\x7f\xff\xff\xff", False, "ends too early"),
        (BodyKind.MAP, bytes(5), False, "do not add up"),
        (BodyKind.MAP, b"\0\0\0\1\0\0" + b"\x0c\0\0\0\1" * 5000, False, "nest more than 32"),
        (BodyKind.STREAM, b"\x0a\x7f\xff\xff\xff", False, "do not add up"),
        (BodyKind.STREAM, b"\0\x0c\0\0\0\0", False, "cannot nest"),
        (BodyKind.STREAM, b"\x0e", False, "unknown type 14"),
        (BodyKind.STREAM, zlib.compress(bytes(MAX_VALUES + 1)), True, "more than 1000000 values"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_body_that_cannot_be_read_says_why(kind, content, compressed, reason):
    with pytest.raises(MessageFormatError, match=reason):
        decode_body(kind, content, compressed)


def test_a_body_that_inflates_past_the_limit_is_refused():
    deflater = zlib.compressobj()
    first, repeatable = (deflater.compress(bytes(2**20)) + deflater.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    bomb = first + repeatable * (20 * MAX_INFLATED_SIZE // 2**20)

    with pytest.raises(MessageTooLargeError, match="inflates to more than"):
        decode_body(BodyKind.TEXT, bomb, True)
