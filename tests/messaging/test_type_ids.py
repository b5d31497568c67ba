import dataclasses
import json
from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, BaseModel, Field

from jmsframework import (
    ConversionError,
    JmsApplication,
    JmsTemplate,
    JsonMessageConverter,
    Message,
    Settings,
    TextMessage,
    jms_listener,
)

pytestmark = pytest.mark.brokers("vm")


class Paid(BaseModel):
    kind: Literal["paid"] = "paid"
    id: int


class PaidByCard(Paid):
    pass


@dataclasses.dataclass
class Cancelled:
    id: int


class Refunded(BaseModel):
    kind: Literal["refunded"] = "refunded"
    id: int


Tagged = Annotated[Paid | Refunded, Field(discriminator="kind")]


@pytest.fixture
def typed(settings):
    mappings = {"Refunded": "com.shop.v2.Refunded", "Shipped": "shipped"}
    return settings.with_overrides(
        {"spring.jms.converter": {"type-id-property": "_type", "type-id-mappings": mappings}}
    )


@pytest.fixture
def jms(typed):
    with JmsTemplate.from_settings(typed) as template:
        yield template


def event(type_id, body='{"id": 1}'):
    return TextMessage(body, properties={"_type": type_id} if type_id else {})


@pytest.mark.parametrize(
    ("message", "target", "expected"),
    [
        (event("Cancelled"), Paid | Cancelled, Cancelled(1)),
        (event("com.shop.Cancelled"), Paid | Cancelled | None, Cancelled(1)),
        (event("com.shop.Events$Cancelled"), Paid | Cancelled, Cancelled(1)),
        (event("com.shop.v2.Refunded"), Paid | Refunded, Refunded(id=1)),
        (event("PaidByCard"), Cancelled | Paid, Paid(id=1)),
        (event("PaidByCard"), Paid | PaidByCard, PaidByCard(id=1)),
        (event("Cancelled"), Annotated[Paid | Cancelled, AfterValidator(repr)], "Cancelled(id=1)"),
        (event("Paid", '{"id": 1, "kind": "paid"}'), Tagged, Paid(id=1)),
        (event("Unheard", '{"id": 1, "kind": "refunded"}'), Tagged, Refunded(id=1)),
        (event("com.shop.PaidDto"), Paid, Paid(id=1)),
        (event("java.util.HashMap"), Paid, Paid(id=1)),
        (event(None), Paid, Paid(id=1)),
        (event("Cancelled"), Paid | dict, {"id": 1}),
        (event("Cancelled"), dict, {"id": 1}),
        (event("Cancelled"), str, '{"id": 1}'),
        (event("java.lang.String", json.dumps('{"id": 1}')), Paid | str, '{"id": 1}'),
    ],
)
def test_the_id_picks_among_the_classes_that_are_asked_for(jms, name, message, target, expected):
    jms.send(name, message)

    assert jms.receive_and_convert(name, target, timeout=10) == expected


@pytest.mark.parametrize(
    ("type_id", "target", "reason"),
    [
        ("Cancelled", Paid, "names another class than Paid"),
        ("com.shop.Cancelled", Paid | None, "names another class than Paid"),
        ("shipped", Paid, "names another class than Paid"),
        ("Paid", PaidByCard, "names another class than PaidByCard"),
        ("os.system", Paid | Cancelled, "does not say whether it is Paid or Cancelled"),
        ("com.shop.v1.Refunded", Paid | Refunded, "does not say whether"),
    ],
)
def test_an_id_that_rules_out_what_is_asked_for_fails(jms, name, type_id, target, reason):
    jms.send(name, event(type_id))

    with pytest.raises(ConversionError, match=reason):
        jms.receive_and_convert(name, target, timeout=10)


def test_a_registered_class_becomes_known(jms, name):
    class Lost(BaseModel):
        id: int

    type_ids = jms.context.type_ids
    jms.send_all(name, [Lost(id=1), Lost(id=2)])
    assert jms.receive_and_convert(name, Paid, timeout=10) == Paid(id=1)

    type_ids.register(type_ids.classes_in(Lost | list[Cancelled] | dict | Message | None))

    assert type_ids.named_by(event("Lost"), [Paid, Lost]) == (Lost,)
    with pytest.raises(ConversionError, match="names another class"):
        jms.receive_and_convert(name, Paid, timeout=10)


@pytest.mark.parametrize("text", ["", "plain", '"quoted"', "123", '{"a": 1}'])
def test_a_string_goes_as_json_and_comes_back_with_or_without_the_setting(jms, template, name, text):
    jms.send_all(name, [text] * 3)

    assert json.loads(jms.receive(name, timeout=10).body) == text
    assert jms.receive_and_convert(name, str, timeout=10) == text
    assert template.receive_and_convert(name, str, timeout=10) == text


class IdOnly:
    def to_message(self, payload):
        return TextMessage(str(payload.id))

    def from_message(self, message, target):
        return target(id=int(message.body))


@pytest.mark.parametrize("converter", [IdOnly(), JsonMessageConverter()], ids=["own", "json"])
def test_a_converter_that_is_given_keeps_the_type_id(typed, name, converter):
    with JmsTemplate.from_settings(typed, converter=converter) as jms:
        jms.send(name, Cancelled(1))

        assert [each.properties for each in jms.browse(name)] == [{"_type": "Cancelled"}]
        assert jms.receive_and_convert(name, Paid | Cancelled, timeout=10) == Cancelled(1)
    assert not converter.to_message(Cancelled(1)).properties


def test_a_listener_for_a_union_gets_each_member_and_no_other_class(typed, name):
    @jms_listener(name)
    def describe(event: Paid | Cancelled) -> str:
        return type(event).__name__

    with JmsApplication(describe, settings=typed) as app:
        app.template.send(name, Refunded(id=1))

        assert app.template.send_and_receive(name, Cancelled(1), str) == "Cancelled"
        dead = app.template.receive("ActiveMQ.DLQ", timeout=10)
        assert "names another class" in dead.properties["dlqDeliveryFailureCause"]


@pytest.mark.parametrize("key", ["PAIDBYCARD", "PAID_BY_CARD", "TESTS_MESSAGING_TEST_TYPE_IDS_PAIDBYCARD"])
def test_a_mapping_from_the_environment_finds_its_class(broker_url, tmp_path, monkeypatch, key):
    monkeypatch.setenv("SPRING_ACTIVEMQ_BROKER_URL", broker_url)
    monkeypatch.setenv("SPRING_JMS_CONVERTER_TYPE_ID_PROPERTY", "_type")
    monkeypatch.setenv(f"SPRING_JMS_CONVERTER_TYPE_ID_MAPPINGS_{key}", "card")
    with JmsTemplate.from_settings(Settings.load(tmp_path)) as template:
        template.send("q", PaidByCard(id=7))

        assert next(template.browse("q")).properties["_type"] == "card"
        assert template.receive_and_convert("q", Cancelled | PaidByCard) == PaidByCard(id=7)
