import functools
import textwrap

import pytest
from dependency_injector import containers, providers

from jmsframework import ConfigurationError, JmsApplication, JmsTemplate, Provide, jms_listener, on_startup

pytestmark = pytest.mark.brokers("vm")


class Billing:
    def __init__(self, currency):
        self.currency = currency

    @jms_listener("bill")
    def bill(self, amount: int):
        return f"{amount} {self.currency}"


class Shipping:
    def __init__(self, jms: JmsTemplate, carrier=Provide["carrier"]):
        self.carrier = carrier

    @jms_listener("ship")
    async def ship(self):
        return self.carrier


class Services(containers.DeclarativeContainer):
    carrier = providers.Object("post")
    billing = providers.Singleton(Billing, "EUR")


def test_a_class_comes_from_its_provider_or_is_made_with_injected_arguments(settings):
    with JmsApplication(Billing, Shipping, container=Services(), settings=settings) as app:
        assert list(app.listeners) == ["Billing.bill", "Shipping.ship"]
        assert app.template.send_and_receive("bill", 5, str) == "5 EUR"
        assert app.template.send_and_receive("ship", "", str) == "post"


@pytest.mark.parametrize("source", [Billing("CHF"), Billing("CHF").bill], ids=["object", "method"])
def test_an_object_is_used_as_it_is(settings, source):
    with JmsApplication(source, settings=settings) as app:
        assert app.template.send_and_receive("bill", 5, str) == "5 CHF"


def test_a_mark_on_a_bound_method_or_a_partial_counts_for_that_one_alone(settings):
    class Tenant(str):
        async def greet(self, word: str):
            return f"{word} {self}"

    north, south = (jms_listener(name)(Tenant(name).greet) for name in ("north", "south"))
    west = jms_listener("west")(functools.partial(Tenant.greet, "west"))

    with JmsApplication(north, south, west, settings=settings) as app:
        assert list(app.listeners) == ["Tenant.greet", "Tenant.greet-2", "greet"]
        for name in ("north", "south", "west"):
            assert app.template.send_and_receive(name, "hello", str) == f"hello {name}"


def test_a_decorated_function_stays_callable():
    assert Billing("USD").bill(3) == "3 USD"


def test_a_package_is_scanned_whole_and_each_listener_counts_once(settings, tmp_path, monkeypatch, name):
    files = {
        "elsewhere": """
            @jms_listener("not.ours")
            def foreign(): ...""",
        f"{name}/__init__": "from .orders import place",
        f"{name}/__main__": "raise SystemExit('must not be imported')",
        f"{name}/orders": """
            from flask import request
            from elsewhere import foreign

            @jms_listener("orders")
            @jms_listener("topic://orders")
            def place(): ...""",
        f"{name}/deep/__init__": "",
        f"{name}/deep/stock": """
            class Stock:
                def __init__(self, site): ...

                @jms_listener("stock")
                def count(self): ...

            main_site = Stock("main")""",
        f"{name}/folder_without_init/audit": """
            @jms_listener("audit")
            def place(): ...""",
    }
    for path, source in files.items():
        file = tmp_path / f"{path}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("from jmsframework import jms_listener\n" + textwrap.dedent(source))
    monkeypatch.syspath_prepend(tmp_path)

    with JmsApplication(name, f"{name}.orders", settings=settings) as app:
        found = {listener_id: str(each.endpoint.destination) for listener_id, each in app.listeners.items()}

    assert found == {
        "place": "queue://orders",
        "place-2": "topic://orders",
        "Stock.count": "queue://stock",
        "place-3": "queue://audit",
    }


@pytest.mark.parametrize(
    ("sources", "cause"),
    [
        (["no.such.package"], "no module or package 'no.such.package'"),
        ([print], "has no @jms_listener"),
        (["json"], "has no @jms_listener"),
        ([on_startup(lambda: (yield))], "generator, whose body would never run"),
        ([Billing], "'currency' cannot be bound"),
        (
            [jms_listener("a", id="x")(lambda: None), jms_listener("b", id="x")(lambda: None)],
            "Two listeners have the id",
        ),
    ],
)
def test_a_source_that_cannot_be_used_stops_the_start(settings, sources, cause):
    with pytest.raises(ConfigurationError, match=cause):
        JmsApplication(*sources, settings=settings).start()
