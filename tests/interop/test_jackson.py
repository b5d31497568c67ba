"""JSON that Jackson wrote (see jackson/Record.java) reaches plain snake_case classes with the same values."""

import dataclasses
import json
import re
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from typing import Any

import pytest
from pydantic import ConfigDict, TypeAdapter, create_model
from typing_extensions import TypedDict

pytestmark = pytest.mark.brokers("vm")

RECORDED = {each.stem: each.read_text("utf-8") for each in sorted((Path(__file__).parent / "jackson").glob("*.json"))}
NOON = datetime(2024, 3, 9, 12, 5, 7, 120000, UTC)


@dataclasses.dataclass
class Line:
    product_code: str = ""
    unit_price: Decimal = Decimal(0)
    best_before: date | None = None


LINE = Line("tea", Decimal("5.00"), date(2025, 1, 2))
FIELDS = {
    "order_id": (int, 2**53 + 1),
    "serial_number": (int, 10**30 + 1),
    "discount_amount": (Decimal, Decimal("19.90")),
    "tax_rates": (list[Decimal], [Decimal("1E+3"), Decimal("0.00000000"), Decimal("1234567890.123456789012")]),
    "weight_kg": (float, 2.5),
    "due_date": (date, date(2024, 3, 9)),
    "local_times": (
        list[datetime],
        [datetime(2024, 3, 9, 14, 5), datetime(2024, 3, 9, 14, 5, 7), datetime(2024, 3, 9, 14, 5, 7, 123456)],
    ),
    "instants": (
        list[datetime],
        [
            NOON,
            datetime(1970, 1, 1, tzinfo=UTC),
            datetime(1969, 12, 31, 23, 59, 58, 500000, UTC),
            datetime(2999, 1, 1, 0, 0, 0, 1, UTC),
        ],
    ),
    "old_dates": (list[datetime], [NOON, datetime(1970, 6, 1, tzinfo=UTC), datetime(1969, 7, 20, 20, 17, tzinfo=UTC)]),
    "paid_at": (datetime, NOON),
    "shipped_at": (datetime, NOON),
    "opening_times": (list[time], [time(9, 30), time(9, 30, 1, 5)]),
    "closing_time": (time, time(18, tzinfo=timezone(timedelta(hours=8)))),
    "waits": (list[timedelta], [timedelta(seconds=each) for each in (0, 90.5, -1.5, -5400, -0.5, 400 * 86400)]),
    "signature": (bytes, b"\0\xff\xfe>"),
    "order_lines": (list[Line], [LINE]),
    "lines_by_code": (dict[str, Line], {"unitPrice": LINE}),
    "extra_data": (dict[str, Any], {"orderId": 1, "unitPrice": 0.30000000000000004}),
    "address_line_1": (str, "订单 😀"),
    "is_urgent": (bool, True),
    "customer_id": (str, "c-1"),
    "x_offset": (int, 3),
}
TYPES = {name: kind for name, (kind, _) in FIELDS.items()}
VALUES = {name: value for name, (_, value) in FIELDS.items()}
TARGETS = {
    "model": create_model("Order", __config__=ConfigDict(extra="forbid"), **TYPES),
    "dataclass": dataclasses.make_dataclass("Order", TYPES.items()),
    "typed-dict": TypedDict("Order", TYPES),
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("mapper", ["plain", "boot", "zoned"])
def test_an_order_arrives_with_the_same_values(template, name, mapper, target):
    template.send(name, RECORDED[mapper].encode())

    order = template.receive_and_convert(name, TARGETS[target], timeout=10)

    values = order if isinstance(order, dict) else vars(order)
    assert values == VALUES
    for field in ("discount_amount", "tax_rates", "order_lines"):
        assert repr(values[field]) == repr(VALUES[field])  # equal decimals may differ in scale


@pytest.mark.parametrize("keys", ["as written", "snake_case"])
@pytest.mark.parametrize("mapper", ["plain", "boot", "zoned"])
def test_each_value_arrives_alone_too_and_in_strict_mode(template, name, mapper, keys):
    """With the other keys in snake_case or gone, nothing else gives away that the text is Jackson's."""
    text = RECORDED[mapper]
    for field, (kind, expected) in FIELDS.items():
        spellings = (field.replace("_", ""), field.removeprefix("is_"))
        key = next(each for each in json.loads(text) if each.lower() in spellings)
        start = re.search(rf'"{key}" ?: ?', text).end()
        literal = text[start : json.JSONDecoder().raw_decode(text, start)[1]]
        target = create_model("Part", __config__=ConfigDict(strict=True), **{field: (kind | None, None)})
        template.send(name, f'{{"{key if keys == "as written" else field}":{literal}}}')

        value = getattr(template.receive_and_convert(name, target, timeout=10), field)

        assert value == expected, field
        assert "Decimal" not in repr(expected) or repr(value) == repr(expected)


def test_the_users_class_is_left_as_it_was(template, name):
    order = TARGETS["model"]
    before = repr(order.__pydantic_core_schema__), TypeAdapter(order).json_schema()
    template.send(name, RECORDED["plain"])

    template.send(name, template.receive_and_convert(name, order, timeout=10))

    assert vars(template.receive_and_convert(name, order, timeout=10)) == VALUES
    assert (repr(order.__pydantic_core_schema__), TypeAdapter(order).json_schema()) == before
