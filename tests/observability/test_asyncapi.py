import json
from dataclasses import dataclass
from functools import reduce
from typing import Annotated, Literal

import pytest
from dependency_injector import containers, providers
from pydantic import BaseModel, Field, create_model

from jmsframework import (
    ConfigurationError,
    Header,
    JmsApplication,
    JmsTemplate,
    JsonMessageConverter,
    Message,
    Provide,
    Settings,
    jms_listener,
)
from jmsframework.observability.asyncapi import asyncapi_document


class Card(BaseModel):
    kind: Literal["card"]


class Cash(BaseModel):
    kind: Literal["cash"]


class Order(BaseModel):
    order_id: int = Field(alias="orderId")
    place: tuple[float, float]
    payment: Card | Cash = Field(discriminator="kind")


@dataclass
class Invoice:
    total: int


def refuse():
    raise AssertionError("A resource was started.")


class Services(containers.DeclarativeContainer):
    database = providers.Resource(refuse)


@jms_listener("${shop.queue:orders}?consumer.exclusive=true", selector="total > 100", send_to="topic://billed")
async def bill(
    order: Order,
    region: Annotated[str, Header()],
    tries: Annotated[int | None, Header("x-tries")],
    message_id: Annotated[str, Header()],
    message: Message,
    jms: JmsTemplate,
    database=Provide[Services.database],
) -> "Invoice | None":
    """Charges the customer."""


class Desk:
    def __init__(self, database=Provide[Services.database]):
        refuse()

    @jms_listener("prices/ask")
    def quote(self, article: str) -> Invoice: ...

    @staticmethod
    @jms_listener("topic://orders", batch_size=10, subscription="archive")
    def archive(orders: list[Order]) -> None: ...


def document_of(*sources, url="vm://localhost"):
    settings = {"broker-url": url, "user": "shopper", "password": "s3cret"}
    app = JmsApplication(*sources, container=Services(), settings=Settings.of({"spring.activemq": settings}))
    return json.loads(json.dumps(asyncapi_document(app)))


def follow(document, reference):
    return reduce(dict.__getitem__, reference["$ref"].split("/")[1:], document)


def test_a_listener_is_an_operation_with_its_payload_and_properties():
    document = document_of(bill)
    operation = document["operations"]["bill"]
    message = follow(document, operation["messages"][0])

    assert (operation["action"], operation["description"]) == ("receive", "Charges the customer.")
    assert operation["x-selector"] == "total > 100"
    assert follow(document, operation["channel"])["address"] == "orders"
    assert follow(document, message["payload"])["required"] == ["orderId", "place", "payment"]
    assert list(message["headers"]["properties"]) == ["region", "x-tries"]
    assert message["headers"]["required"] == ["region"]


def test_schemas_are_in_the_dialect_of_asyncapi():
    fields = document_of(bill)["components"]["schemas"]["Order"]["properties"]

    assert fields["place"]["items"] == [{"type": "number"}] * 2
    assert "discriminator" not in fields["payment"]


def test_a_result_is_a_send_to_its_destination_or_else_a_reply():
    document = document_of(bill, Desk)
    sent, reply = document["operations"]["bill.result"], document["operations"]["Desk.quote"]["reply"]

    assert sent["action"] == "send"
    assert follow(document, sent["channel"])["x-destination-type"] == "topic"
    assert follow(document, reply["channel"])["address"] is None
    for each in (sent, reply):
        assert follow(document, follow(document, each["messages"][0])["payload"])["title"] == "Invoice"
    assert "reply" not in document["operations"]["Desk.archive"]


def test_methods_and_batches_show_one_message_and_a_queue_is_not_the_topic_of_its_name():
    document = document_of(bill, Desk)
    quote, archive = document["operations"]["Desk.quote"], document["operations"]["Desk.archive"]

    assert follow(document, quote["messages"][0]) == {"contentType": "text/plain", "payload": {"type": "string"}}
    assert follow(document, archive["messages"][0])["payload"] == {"$ref": "#/components/schemas/Order"}
    assert archive["channel"] != document["operations"]["bill"]["channel"]


def test_two_models_of_one_name_stay_apart():
    namesake = create_model("Order", __module__="other", note=(str, ...))

    @jms_listener("notes")
    def note(order: namesake): ...

    document = document_of(bill, note)
    message = follow(document, document["operations"]["note"]["messages"][0])

    assert follow(document, message["payload"])["required"] == ["note"]


def test_servers_are_named_without_any_login():
    url = "failover:(ssl://ann:hunter2@a.invalid:61617,tcp://b.invalid:61616)?jms.password=hunter3"
    document = document_of(bill, url=url)

    assert [server["host"] for server in document["servers"].values()] == ["a.invalid:61617", "b.invalid:61616"]
    assert not any(secret in json.dumps(document) for secret in ("hunter", "s3cret", "shopper", "ann:"))


def test_a_listener_that_cannot_be_bound_is_named():
    @jms_listener("orders")
    def confused(order: Order, other: Order): ...

    with pytest.raises(ConfigurationError, match=r"confused.*'other'"):
        document_of(confused)


def test_a_listener_is_described_with_its_own_converter():
    class Refund(BaseModel):
        order_id: int

    class Xml:
        def to_message(self, payload): ...

        def from_message(self, message, target): ...

    @jms_listener("plain", id="plain")
    @jms_listener("java", id="java", converter=JsonMessageConverter(property_naming="camelCase"))
    @jms_listener("xml", id="xml", converter=Xml())
    def refund(refund: Refund): ...

    document = asyncapi_document(JmsApplication(refund, settings=Settings.of()))

    def describe(name):
        message = document["channels"][name]["messages"][name]
        schema = document["components"]["schemas"][message["payload"]["$ref"].rpartition("/")[2]]
        return message.get("contentType"), list(schema["properties"])

    assert describe("plain") == ("application/json", ["order_id"])
    assert describe("java") == ("application/json", ["orderId"])
    assert describe("xml") == (None, ["order_id"])


def test_listeners_that_share_a_queue_are_told_apart_by_the_type_id():
    @jms_listener("events")
    def paid(payment: Card | Cash): ...

    @jms_listener("events")
    def billed(invoice: Invoice): ...

    @jms_listener("events")
    def rest(message: Message): ...

    converter = JsonMessageConverter("_type", {Invoice: "invoice"})
    document = asyncapi_document(JmsApplication(paid, billed, rest, converter=converter, settings=Settings.of()))

    messages = document["channels"]["events"]["messages"]
    assert messages["paid"]["headers"]["properties"]["_type"]["enum"] == ["Card", "Cash"]
    assert messages["billed"]["headers"]["properties"]["_type"]["enum"] == ["invoice"]
    assert messages["billed"]["headers"]["required"] == ["_type"]
    assert "headers" not in messages["rest"]
    assert document["operations"]["rest"]["x-shares-queue-with"] == ["paid", "billed"]
