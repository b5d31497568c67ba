import dataclasses
import datetime
import decimal
import enum
import uuid
from typing import Any, Literal

import pytest
from pydantic import BaseModel, Field, SecretStr

from jmsframework import BytesMessage, ConfigurationError, ConversionError, JmsTemplate, MapMessage, TextMessage

pytestmark = pytest.mark.brokers("vm")


class Order(BaseModel):
    order_id: int = Field(alias="orderId")


@dataclasses.dataclass
class Payment:
    amount: decimal.Decimal
    on: datetime.date
    reference: uuid.UUID


class Colour(enum.StrEnum):
    RED = "red"


@pytest.mark.parametrize(
    ("payload", "target"),
    [
        (Order(orderId=7), Order),
        ([Order(orderId=7)], list[Order]),
        (Payment(decimal.Decimal("0.10"), datetime.date(2026, 1, 2), uuid.UUID(int=5)), Payment),
        ({1: {"a"}}, dict[int, set[str]]),
        (Colour.RED, Colour),
        ("", str),
        ("123", str | None),
        ('"quoted"', str | bytes),
        (b'"quoted"', str | bytes | None),
        ("on", Literal["on", "off"]),
        ('{"left": "as it is"}', Any),
        (bytes(range(256)), bytes),
        (12, int),
    ],
)
def test_a_payload_comes_back_equal(template, name, payload, target):
    template.send(name, payload)

    assert template.receive_and_convert(name, target, timeout=10) == payload


@pytest.mark.parametrize(
    "message",
    [
        TextMessage('{"orderId": 7}'),
        BytesMessage(b'{"orderId": 7}'),
        BytesMessage(b'\xef\xbb\xbf{"orderId": 7}'),
        MapMessage({"orderId": 7}),
        TextMessage('{"orderId": 7}', properties={"_type": "os.system"}),
    ],
)
def test_the_annotation_decides_whatever_kind_of_message_arrives(template, name, message):
    template.send(name, message)

    assert template.receive_and_convert(name, Order, timeout=10) == Order(orderId=7)


@pytest.mark.parametrize(
    ("text", "target", "expected"),
    [
        (str(uuid.UUID(int=5)), uuid.UUID, uuid.UUID(int=5)),
        (b"2026-01-02", datetime.date, datetime.date(2026, 1, 2)),
        ("red", Colour, Colour.RED),
        ("hello", Order | str, "hello"),
    ],
)
def test_a_bare_text_is_read_as_the_type_that_is_asked_for(template, name, text, target, expected):
    template.send(name, text)

    assert template.receive_and_convert(name, target, timeout=10) == expected


def test_a_decimal_keeps_every_digit_of_a_json_number(template, name):
    digits = "1234567890.123456789012"
    template.send(name, f'[{digits}, "a \\" {digits}", 0.30000000000000004]')

    received = template.receive_and_convert(name, tuple[decimal.Decimal, str, Any], timeout=10)

    assert received == (decimal.Decimal(digits), f'a " {digits}', 0.30000000000000004)


def test_a_secret_is_refused_rather_than_sent_as_asterisks(template, name):
    class Login(BaseModel):
        password: SecretStr

    with pytest.raises(ConversionError, match="would arrive as asterisks"):
        template.send(name, {"logins": [Login(password="s3cret")]})
    template.send(name, {"mask": "*" * 10})

    assert [each.body for each in template.browse(name)] == ['{"mask":"**********"}']


def test_a_type_that_no_message_converts_to_is_named(template, name):
    template.send(name, "x")

    with pytest.raises(ConversionError, match="does not convert to JmsTemplate"):
        template.receive_and_convert(name, JmsTemplate, timeout=10)


def test_a_template_is_not_made_by_its_constructor():
    with pytest.raises(ConfigurationError, match=r"JmsTemplate\.from_url"):
        JmsTemplate("vm://localhost")


def test_a_conversion_error_names_the_field_but_not_its_value(template, name):
    template.send(name, {"orderId": "s3cret"})

    with pytest.raises(ConversionError, match="orderId") as raised:
        template.receive_and_convert(name, Order, timeout=10)
    assert "s3cret" not in str(raised.value)


def test_a_type_id_is_sent_with_all_that_is_converted(settings, name):
    converter = {"type-id-property": "_type", "type-id-mappings": {"Order": "order"}}
    with JmsTemplate.from_settings(settings.with_overrides({"spring.jms.converter": converter})) as jms:
        jms.send_all(name, [Order(orderId=1), {"a": 1}, "text", b"raw", TextMessage("raw")])

        type_ids = [each.properties.get("_type") for each in jms.browse(name)]

    assert type_ids == ["order", "java.util.LinkedHashMap", "java.lang.String", None, None]


def test_a_converter_of_ones_own_replaces_json(broker_url, name):
    class CommaSeparated:
        def to_message(self, payload):
            return TextMessage(",".join(payload))

        def from_message(self, message, target):
            return target(message.body.split(","))

    with JmsTemplate.from_url(broker_url, converter=CommaSeparated()) as jms:
        jms.send(name, ["a", "b"])

        assert [each.body for each in jms.browse(name)] == ["a,b"]
        assert jms.receive_and_convert(name, tuple, timeout=10) == ("a", "b")
