"""ObjectMessage bodies that the JDK wrote (see java_objects.json), and forged ones."""

import logging
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Literal
from uuid import UUID

import pytest
from pydantic import BaseModel

from jmsframework.model.errors import MessageFormatError
from jmsframework.wire.bodies import decode_body, encode_body
from jmsframework.wire.commands import BodyKind
from tests.wire.samples import JAVA_OBJECTS

INSTANT = datetime(2023, 11, 14, 22, 13, 20, 123000, UTC)
LOCAL = datetime(2024, 2, 29, 13, 5)
PLAIN_DATA = {
    "string": "订单😀\0",
    "boxed": [True, -1, "中", 2, 3, 2**40, 1.5, 2.25, None],
    "numbers": [
        -(2**70),
        Decimal("12345678901234567890123456789012.50"),
        UUID("f81d4fae-7dec-11d0-a765-00a0c91e6bf6"),
        5,
    ],
    "arrays": [b"\0\xff", b"", [True], ["a"], [-2], [1, 2], [3], [0.5], [0.25], ["s", None], [[1], []]],
    "lists": [["a", "b"]] * 14,
    "maps": [{"k": 1}] * 10,
    "small-collections": [[], [], {}, [None], {"1.5": 1}],
    "enums": ["NEW", ["NEW", "PAID"], {"PAID": 1}],
    "dates": [INSTANT] * 4,
    "java-time": [
        date(2024, 2, 29),
        time(),
        time(1, 2, 3),
        time(1, 2, 3, 4),
        LOCAL,
        LOCAL.replace(tzinfo=timezone(timedelta(hours=8))),
        LOCAL.replace(tzinfo=timezone(timedelta(seconds=-100))),
        time(13, 5, tzinfo=UTC),
        timedelta(seconds=-1.5),
    ],
    "shared": [{"x": 1, "y": 2}, {"x": 1, "y": 2}, "java.lang.String"],
}
HEADER = b"\xac\xed\0\5"
FIRST_HANDLE = b"\x71\0\x7e\0\0"


def read(content):
    return decode_body(BodyKind.OBJECT, content, False)


def described(name, parent=b"\x70"):
    """A serializable class with no fields."""
    return b"\x72" + len(name).to_bytes(2) + name + bytes(8) + b"\2\0\0\x78" + parent


@pytest.mark.parametrize("sample", PLAIN_DATA)
def test_the_jdks_classes_read_as_plain_data(sample):
    assert read(JAVA_OBJECTS[sample]) == PLAIN_DATA[sample]


def test_a_simple_class_validates_into_a_model():
    class Line(BaseModel):
        sku: str
        quantity: int

    class Order(BaseModel, extra="forbid"):
        id: int
        customer: str
        urgent: bool
        grade: str
        points: int | None
        status: Literal["NEW", "PAID"]
        total: Decimal
        placed: datetime
        lines: list[Line]
        tags: set[str]

    assert Order.model_validate(read(JAVA_OBJECTS["order"])) == Order(
        id=7,
        customer="张三😀",
        urgent=True,
        grade="A",
        points=None,
        status="PAID",
        total=Decimal("-19.90"),
        placed=INSTANT,
        lines=[Line(sku="a", quantity=1), Line(sku="b", quantity=2)],
        tags={"gift"},
    )


def test_a_str_is_serialized_as_java_does_it_and_serialized_bytes_go_unchanged():
    assert encode_body(BodyKind.OBJECT, PLAIN_DATA["string"]) == JAVA_OBJECTS["string"]
    assert encode_body(BodyKind.OBJECT, JAVA_OBJECTS["order"]) == JAVA_OBJECTS["order"]


def test_nothing_is_logged_even_at_debug_level(caplog):
    caplog.set_level(logging.DEBUG)

    for sample in [*PLAIN_DATA, "order"]:
        read(JAVA_OBJECTS[sample])

    assert caplog.records == []


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (JAVA_OBJECTS["cycle"], "Node contains itself"),
        (JAVA_OBJECTS["deep"], "nests more than 64"),
        (JAVA_OBJECTS["bomb"], "too many values"),
        (JAVA_OBJECTS["own-form"], "Own writes its data in a form of its own"),
        (JAVA_OBJECTS["object-key"], "as a key"),
        (JAVA_OBJECTS["far-date"], "beyond Python's range"),
        (JAVA_OBJECTS["period"], "java.time"),
        (JAVA_OBJECTS["proxy"], "proxy"),
        (JAVA_OBJECTS["order"][:-20], "ends too early"),
        (JAVA_OBJECTS["string"] + b"\x70", "2 objects"),
        (b"\x80\x04pickle", "magic"),
        (HEADER + b"\x74\0\5abc", "ends too early"),
        (HEADER + b"\x7c" + b"\xff" * 8, "range"),
        (HEADER + b"\x75" + described(b"[B") + b"\x7f\xff\xff\xff", "ends too early"),
        (HEADER + b"\x75" + described(b"[J") + b"\x7f\xff\xff\xff", "too many values"),
        (HEADER + b"\x75" + described(b"[LA;") + b"\x7f\xff\xff\xff", "too many values"),
        (HEADER + b"\x73" + described(b"A", parent=FIRST_HANDLE), "ancestors"),
        (HEADER + b"\x73" + described(b"A", parent=b"") * 5000, "nests more than 64"),
        (HEADER + b"\x73" + described(b"java.lang.Integer"), "lacks the data"),
        (HEADER + b"\x7b", "sender failed"),
        (JAVA_OBJECTS["list-with-field"], "Page adds fields to java.util.ArrayList"),
        (JAVA_OBJECTS["equal-keys"], "two keys that are equal"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_plain_data_is_refused_with_its_cause(content, reason):
    with pytest.raises(MessageFormatError, match=reason):
        read(content)
