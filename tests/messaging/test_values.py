"""A value arrives as it was sent, or the conversion fails."""

import dataclasses
import json
import math
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal
from uuid import UUID

import pytest
from pydantic import (
    AliasChoices,
    AliasPath,
    Base64Bytes,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    RootModel,
    SerializeAsAny,
    computed_field,
    create_model,
    model_validator,
)
from pydantic.alias_generators import to_snake

from jmsframework import (
    BytesMessage,
    ConversionError,
    Float,
    Header,
    JmsApplication,
    JmsTemplate,
    Long,
    MapMessage,
    Message,
    TextMessage,
    jms_listener,
)
from jmsframework.observability.asyncapi import asyncapi_document

pytestmark = pytest.mark.brokers("vm")

JUNE_1970 = datetime(1970, 6, 1, tzinfo=UTC)
JUNE_1970_MS = 13046400000


class Price(BaseModel):
    net_amount: Decimal = Decimal(0)
    valid_from: datetime | None = None


class Offer(Price):
    promo_code: str = ""


class Tree(BaseModel):
    node_name: str = ""
    child_nodes: list["Tree"] = []


@dataclasses.dataclass
class Reading:
    sensor_id: int
    value: Any


def holding(kind, value=None, **config):
    """A model with one field, or given a value an instance of it."""
    model = create_model("Holder", __config__=ConfigDict(**config), it=(kind, ...))
    return model if value is None else model(it=value)


@pytest.fixture
def convert(template, name):
    def send_and_receive(payload, target):
        template.send(name, payload)
        return template.receive_and_convert(name, target, timeout=10)

    return send_and_receive


@pytest.fixture
def configured(settings):
    return lambda **keys: settings.with_overrides({"spring.jms.converter": keys})


@pytest.mark.parametrize(
    ("text", "kind", "expected"),
    [
        ("1709993107", datetime, datetime(2024, 3, 9, 14, 5, 7, tzinfo=UTC)),
        ("1709993107120.0", datetime, datetime(2024, 3, 9, 14, 5, 7, 120000, UTC)),
        ("-28800000", datetime, datetime(1969, 12, 31, 16, tzinfo=UTC)),
        (f'"{JUNE_1970_MS}"', datetime, JUNE_1970),
        (f"{JUNE_1970_MS}", date, date(1970, 6, 1)),
        (f"{JUNE_1970_MS}", datetime | str, JUNE_1970),
        (f"{JUNE_1970_MS}", datetime | int, JUNE_1970_MS),
        (f"[{JUNE_1970_MS}]", Sequence[datetime], [JUNE_1970]),
        (f'[null, "1970-06-01T00:00Z", {JUNE_1970_MS}]', list[datetime | None], [None, JUNE_1970, JUNE_1970]),
        (f'{{"a": {JUNE_1970_MS}}}', dict[str, datetime], {"a": JUNE_1970}),
        (f"[5, {JUNE_1970_MS}]", tuple[int, datetime], (5, JUNE_1970)),
        (f"[{JUNE_1970_MS}]", RootModel[list[datetime]], RootModel[list[datetime]]([JUNE_1970])),
        ("19.90", Decimal | str, Decimal("19.90")),
        ('{"netAmount": 1, "net_amount": 2}', Price, Price(net_amount=2)),
        ('{"netAmount": 1, "promoCode": "x"}', Price | Offer, Offer(net_amount=1, promo_code="x")),
        ('[{"promoCode": "x"}]', list[Price] | list[Offer], [Offer(promo_code="x")]),
        ('{"childNodes": [{"nodeName": "leaf"}]}', Tree, Tree(child_nodes=[Tree(node_name="leaf")])),
    ],
)
def test_a_value_is_read_by_the_stated_rules_alone_and_in_a_field(convert, text, kind, expected):
    assert convert(text, kind) == expected
    assert convert(f'{{"it": {text}}}', holding(kind)).it == expected


@pytest.mark.parametrize(
    ("text", "kind", "reason"),
    [
        ('"20240309"', datetime, "neither an ISO 8601 date"),
        ("1709993107120", date, "not midnight"),
        ("[2024,13,9]", date, "month"),
        ("[2024,3]", date, "valid date"),
        ("1e999", datetime, "range"),
        ("9" * 30, datetime, "range"),
        ("1e" + "9" * 30, Decimal, "range"),
        ('"P1M"', timedelta, "months"),
        ('"not base64"', bytes, "Base64"),
    ],
)
def test_a_value_with_no_certain_meaning_fails_and_its_field_is_named(convert, text, kind, reason):
    with pytest.raises(ConversionError, match=f"it: .*{reason}"):
        convert(f'{{"it": {text}}}', holding(kind))


@pytest.mark.parametrize(("unit", "number", "year"), [("milliseconds", 1641600000, 1970), ("seconds", 86400000, 1972)])
def test_the_epoch_unit_settles_whole_numbers(configured, name, unit, number, year):
    with JmsTemplate.from_settings(configured(epoch_unit=unit)) as jms:
        jms.send(name, {"valid_from": number})

        assert jms.receive_and_convert(name, Price, timeout=10).valid_from.year == year


def test_a_map_message_is_read_as_json_is(convert):
    message = MapMessage({"netAmount": 1.5, "validFrom": Long(JUNE_1970_MS)})

    assert convert(message, Price) == Price(net_amount=Decimal("1.5"), valid_from=JUNE_1970)


def test_a_discriminator_may_be_in_camel_case(convert):
    card = create_model("Card", pay_kind=Literal["card"], paid_at=datetime)
    cash = create_model("Cash", pay_kind=Literal["cash"], paid_at=int)

    got = convert({"payKind": "card", "paidAt": JUNE_1970_MS}, Annotated[cash | card, Field(discriminator="pay_kind")])

    assert got == card(pay_kind="card", paid_at=JUNE_1970)


def test_aliases_come_first_and_a_one_way_alias_comes_back(convert):
    class Aliased(BaseModel):
        user_id: int = Field(0, alias="uid")
        owner: int = Field(0, alias="userId")
        sent_as: int = Field(0, serialization_alias="S")
        read_as: datetime | None = Field(None, validation_alias=AliasChoices("R", "r"))

    sent = Aliased(uid=1, userId=2, sent_as=3, R=JUNE_1970)

    assert convert(sent, Aliased) == sent
    assert convert({"userId": 2, "r": JUNE_1970_MS}, Aliased) == Aliased(userId=2, R=JUNE_1970)


@pytest.mark.parametrize(
    ("validator", "expected"),
    [
        (lambda number: datetime.fromtimestamp(number / 500, UTC), datetime(1970, 10, 30, tzinfo=UTC)),
        (lambda value: value or None, JUNE_1970),
    ],
)
def test_a_fields_validator_translates_or_leaves_it_to_us(convert, validator, expected):
    assert convert({"it": JUNE_1970_MS}, holding(Annotated[datetime, BeforeValidator(validator)])).it == expected


def test_a_fields_validator_may_read_what_we_would_refuse(convert):
    compact = Annotated[date, BeforeValidator(date.fromisoformat)]

    assert convert({"it": "20240309"}, holding(compact)).it == date(2024, 3, 9)


class Negate(BaseModel):
    op_name: Literal["negate"]
    inner_term: "Term | None" = None


class Square(Negate):
    op_name: Literal["square"]


Term = Annotated[Negate | Square, Field(discriminator="op_name")]


def test_a_deep_recursive_union_converts(convert):
    data = expected = None
    for _ in range(40):
        data, expected = {"opName": "square", "innerTerm": data}, Square(op_name="square", inner_term=expected)

    assert convert(data, Term) == expected


@pytest.mark.parametrize(
    ("validator", "amount"),
    [
        (lambda data: data, 250),
        (lambda data: {**data, "net_amount": data["netAmount"] // 10}, 25),
        (lambda data: {**data, "net_amount": data["net_amount"] + 1}, 251),
        (lambda data: {to_snake(key): value for key, value in data.items()}, 250),
    ],
)
def test_a_models_validator_gets_the_keys_that_it_expects(convert, validator, amount):
    class Checked(Price):
        @model_validator(mode="before")
        @classmethod
        def prepare(cls, data):
            return validator(data)

    got = convert({"netAmount": 250, "validFrom": JUNE_1970_MS}, Checked)

    assert (got.net_amount, got.valid_from) == (amount, JUNE_1970)


def test_a_strict_model_stays_strict_beside_bytes(convert):
    strict = create_model("Strict", __config__=ConfigDict(strict=True), key=UUID, data=bytes, count=int)
    sent = strict(key=UUID(int=1), data=b"\xff", count=1)

    assert convert(sent, strict) == sent
    with pytest.raises(ConversionError, match="count"):
        convert({"key": UUID(int=1), "data": b"\xff", "count": "1"}, strict)


@pytest.mark.parametrize(
    ("payload", "text"),
    [
        (holding(bytes, b"\xff\xfe"), '{"it":"//4="}'),
        (holding(list[holding(bytes)], [{"it": b"abcd"}]), '{"it":[{"it":"YWJjZA=="}]}'),
        (holding(Base64Bytes, b"YQ=="), '{"it":"YQ=="}'),
        (holding(bytes, b"abcd", ser_json_bytes="utf8"), '{"it":"abcd"}'),
        (holding(bytes, b"\xff", ser_json_bytes="hex", val_json_bytes="hex"), '{"it":"ff"}'),
        (RootModel[list[bytes]]([b"a"]), '["YQ=="]'),
        (holding(timedelta, timedelta(days=-400, seconds=-1.5)), '{"it":"-P400DT1.5S"}'),
        (holding(list[float | None], [1.5, None]), '{"it":[1.5,null]}'),
        (holding(Price, Price()), '{"it":{"net_amount":"0","valid_from":null}}'),
        ({"big": 2**70, "none": None}, f'{{"big":{2**70},"none":null}}'),
        (Reading(1, "NaN"), '{"sensor_id":1,"value":"NaN"}'),
    ],
)
def test_a_payload_is_written_for_jackson_and_comes_back_equal(convert, payload, text):
    assert convert(payload, Message).body == text
    assert convert(payload, type(payload)) == payload


@pytest.mark.parametrize("number", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda number: number,
        lambda number: {"a": [{number}]},
        lambda number: Reading(1, number),
        lambda number: [holding(float, number)],
        lambda number: holding(Sequence[holding(float)], [{"it": number}]),
        lambda number: holding(dict, {"a": number}),
        lambda number: holding(int, 1, extra="allow").model_copy(update={"more": number}),
    ],
)
def test_nan_and_infinity_are_refused(template, name, wrap, number):
    with pytest.raises(ConversionError, match="NaN or infinity"):
        template.send(name, wrap(number))


def test_nan_may_be_excluded_or_given_a_form(convert):
    class Sample(BaseModel):
        hidden: float = Field(exclude=True)
        nulled: Annotated[float, PlainSerializer(lambda _: None)]
        named: holding(float, ser_json_inf_nan="strings")

    sent = Sample(hidden=math.nan, nulled=math.nan, named={"it": math.inf})

    assert convert(sent, dict) == {"nulled": None, "named": {"it": "Infinity"}}


def test_the_fields_of_a_subclass_are_sent_or_the_send_fails(convert):
    offer = Offer(promo_code="x")

    with pytest.raises(ConversionError, match="Offer where a base class is declared, so 'promo_code' would be lost"):
        convert(holding(list[Price], [offer]), dict)
    for kind in (SerializeAsAny[Price], Price | Offer):
        assert convert(holding(kind, offer), dict)["it"]["promo_code"] == "x"


def test_an_iterator_is_refused_rather_than_sent_empty(convert):
    with pytest.raises(ConversionError, match="iterator"):
        convert({"items": iter([1]), "big": 2**70}, dict)


class Parcel(BaseModel):
    parcel_id: int = Field(alias="parcel_no")
    last_reading: Reading
    prices_by_zone: dict[str, Price]
    label_image: bytes

    @computed_field
    @property
    def label_size(self) -> int:
        return len(self.label_image)


def test_property_naming_renames_fields_but_not_aliases_or_keys_and_asyncapi_agrees(configured, name):
    parcel = Parcel(parcel_no=1, last_reading=Reading(2, {"a_b": 3}), prices_by_zone={"zone_a": {}}, label_image=b"a")

    @jms_listener(name)
    def track(_: str) -> Parcel:
        return parcel

    with JmsApplication(track, settings=configured(property_naming="camelCase")) as app:
        sent = json.loads(app.template.send_and_receive(name, "?").body)
        assert app.template.send_and_receive(name, "?", Parcel) == parcel
        app.template.send(f"{name}.list", [{"a_b": Reading(2, None)}])
        assert app.template.receive(f"{name}.list", timeout=10).body == '[{"a_b":{"sensorId":2,"value":null}}]'
    schemas = asyncapi_document(app)["components"]["schemas"]

    assert sent == {
        "parcel_no": 1,
        "lastReading": {"sensorId": 2, "value": {"a_b": 3}},
        "pricesByZone": {"zone_a": {"netAmount": "0", "validFrom": None}},
        "labelImage": "YQ==",
        "labelSize": 1,
    }
    assert schemas["Parcel"]["properties"].keys() == sent.keys()
    assert schemas["Reading"]["properties"].keys() == sent["lastReading"].keys()
    assert schemas["Parcel"]["properties"]["labelImage"]["contentEncoding"] == "base64"


@pytest.mark.parametrize(
    ("charset", "properties"),
    [
        ("gbk", {"content-type": "text/plain;charset=GBK"}),
        ("gbk", {"contentType": 'application/json; Charset="gbk"'}),
        ("utf-16", {"_encoding": "UTF-16"}),
        ("utf-8", {"content-type": "text/plain"}),
    ],
)
def test_a_declared_charset_is_used(configured, name, charset, properties):
    body = '{"nodeName": "茅台"}'.encode(charset)
    with JmsTemplate.from_settings(configured(encoding_property="_encoding")) as jms:
        jms.send_all(name, [BytesMessage(body, properties=properties)] * 3)

        assert jms.receive_and_convert(name, Tree, timeout=10).node_name == "茅台"
        assert jms.receive_and_convert(name, str, timeout=10) == '{"nodeName": "茅台"}'
        assert jms.receive_and_convert(name, bytes, timeout=10) == body


@pytest.mark.parametrize(
    ("properties", "reason"), [({}, "not UTF-8 text"), ({"content-type": "text/plain;charset=zlib"}, "charset 'zlib'")]
)
def test_no_charset_is_guessed(convert, properties, reason):
    with pytest.raises(ConversionError, match=reason):
        convert(BytesMessage("crêpe".encode("latin-1"), properties=properties), str)


@pytest.mark.parametrize("empty", [TextMessage(""), TextMessage(None), BytesMessage(b""), Message()], ids=repr)
def test_an_empty_body_suits_only_an_optional_payload(settings, name, empty):
    @jms_listener(name)
    def describe(price: Price | None) -> str:
        return repr(price)

    with JmsApplication(describe, settings=settings) as app:
        assert app.template.send_and_receive(name, empty, str) == "None"
        app.template.send(f"{name}.needed", empty)
        with pytest.raises(ConversionError):
            app.template.receive_and_convert(f"{name}.needed", Price, timeout=10)


@pytest.mark.parametrize(
    ("sent", "kind", "expected"),
    [
        (True, str, "true"),
        (Float(0.1), str, "0.1"),
        (Long(JUNE_1970_MS), datetime, JUNE_1970),
        (str(JUNE_1970_MS), datetime, JUNE_1970),
    ],
)
def test_a_header_means_what_it_does_in_java(settings, name, sent, kind, expected):
    @jms_listener(name)
    def compare(it: Annotated[kind, Header()]) -> bool:
        return it == expected

    with JmsApplication(compare, settings=settings) as app:
        assert app.template.send_and_receive(name, "", bool, properties={"it": sent}) is True


def test_two_properties_that_fit_one_parameter_must_agree(settings, name):
    @jms_listener(name)
    def handle(tenant_id: Annotated[str, Header()]): ...

    with JmsApplication(handle, settings=settings) as app:
        app.template.send(name, "", properties={"tenantId": "a", "TenantID": "b"})

        assert "differ" in app.template.receive("ActiveMQ.DLQ", timeout=10).properties["dlqDeliveryFailureCause"]


def test_a_value_at_the_end_of_an_alias_path_is_read_as_any_other(template):
    class Event(BaseModel):
        at: datetime = Field(validation_alias=AliasPath("meta", "times", -1))
        count: int = Field(validation_alias=AliasPath("meta", "times", 0))
        total: Decimal = Field(validation_alias=AliasChoices("total", AliasPath("meta", "total")))
        due: date | None = Field(None, validation_alias=AliasPath("meta", "missing", "due"))

    template.send("q", f'{{"meta": {{"times": [{JUNE_1970_MS}, {JUNE_1970_MS}], "total": 19.90}}}}')

    event = template.receive_and_convert("q", Event)
    assert (event.at, event.count, str(event.total), event.due) == (JUNE_1970, JUNE_1970_MS, "19.90", None)


@pytest.mark.parametrize("extra", ["ignore", "allow", "forbid"])
@pytest.mark.parametrize("order_key", ["order_id", "orderId"])
def test_a_flat_model_s_first_message_loses_no_field_to_its_default(template, extra, order_key):
    model = create_model("Flat", __config__=ConfigDict(extra=extra), order_id=(int, ...), coupon_code=(str, ""))
    template.send("q", {order_key: 7, "couponCode": "X"})

    assert template.receive_and_convert("q", model).model_dump() == {"order_id": 7, "coupon_code": "X"}
