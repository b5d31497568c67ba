import functools
import importlib
import textwrap
from collections.abc import AsyncIterator
from contextlib import contextmanager
from urllib.request import urlopen

import pytest
from dependency_injector import containers, providers
from prometheus_client import Gauge
from sqlalchemy import create_engine

from jmsframework import ConfigurationError, Interceptor, JmsApplication, JmsTemplate, Provide, jms_listener, on_startup
from jmsframework.observability import Metrics
from jmsframework.sql import Outbox
from tests.support.ports import HOST, free_port
from tests.support.waiting import TIMEOUT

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


class Stamp(Interceptor):
    def __init__(self, letter):
        self.letter = letter

    @contextmanager
    def sending(self, destination, message):
        message.properties["stamps"] = message.properties.get("stamps", "") + self.letter
        yield


def stamps(app):
    app.template.send("stamped", "text")
    return app.template.receive("stamped", timeout=TIMEOUT).properties.get("stamps")


@pytest.fixture
def write_modules(tmp_path, monkeypatch):
    def write(files):
        for path, source in files.items():
            file = tmp_path / f"{path}.py"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text("from jmsframework import jms_listener\n" + textwrap.dedent(source))
        monkeypatch.syspath_prepend(tmp_path)

    return write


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


def test_a_package_is_scanned_whole_and_each_listener_counts_once(settings, write_modules, name):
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
    write_modules(files)

    with JmsApplication(name, f"{name}.orders", settings=settings) as app:
        found = {listener_id: str(each.config.destination) for listener_id, each in app.listeners.items()}

    assert found == {
        "place": "queue://orders",
        "place-2": "topic://orders",
        "Stock.count": "queue://stock",
        "place-3": "queue://audit",
    }


def test_listeners_that_a_module_makes_from_foreign_parts_count_and_imported_ones_do_not(settings, write_modules, name):
    library = """
        class Stock:
            @jms_listener("stock")
            def count(self): ...

        def greet(word): ...

        theirs = Stock()"""
    module = f"""
        from functools import partial
        from {name}_library import Stock, greet, theirs

        ours = Stock()
        hello = jms_listener("hello")(partial(greet, "hello"))"""
    write_modules({f"{name}_library": library, name: module})

    with JmsApplication(name, settings=settings) as app:
        assert list(app.listeners) == ["Stock.count", "greet"]


def test_an_outbox_in_a_scanned_module_is_relayed(settings, write_modules, name, tmp_path):
    database = f"""
        from sqlalchemy import create_engine
        from jmsframework.sql import Inbox, Outbox

        engine = create_engine("sqlite:///{tmp_path}/shop.db")
        outbox, inbox = Outbox(engine), Inbox(engine)"""
    write_modules({f"{name}/db": database, f"{name}/orders": "from .db import outbox"})
    shop = importlib.import_module(f"{name}.db")

    for source in (name, f"{name}.orders"):
        with JmsApplication(source, settings=settings) as app:
            with shop.engine.begin() as db:
                shop.outbox.send(db, "q", source)
            assert app.template.receive_and_convert("q", str, timeout=TIMEOUT) == source


def test_interceptors_in_a_module_run_once_and_those_given_keep_their_order(settings, write_modules, name):
    write_modules({name: ""})
    module, (a, b, c) = importlib.import_module(name), map(Stamp, "abc")
    vars(module).update(c=c, b=b, a=a, alias=a)
    container = containers.DynamicContainer()
    container.stamp = providers.Object(a)

    with JmsApplication(name, b, c, interceptors=[b], container=container, settings=settings) as app:
        assert stamps(app) == "bca"


def test_an_application_that_only_sends_uses_scanned_interceptors_from_its_first_send(broker_url, write_modules, name):
    main = f"""
        from jmsframework import JmsApplication, Settings

        app = JmsApplication("{name}", settings=Settings.of({{"spring.activemq.broker-url": "{broker_url}"}}))
        jms = app.template"""
    write_modules({f"{name}/main": main, f"{name}/stamps": "from .main import jms"})
    app = importlib.import_module(f"{name}.main").app
    importlib.import_module(f"{name}.stamps").stamp = Stamp("a")

    assert [stamps(app), stamps(app)] == ["a", "a"]
    with app:
        assert stamps(app) == "a"


def test_the_container_s_interceptors_run_once_however_they_are_provided(settings):
    def make() -> Stamp | None:
        return Stamp("b")

    async def open_stamp() -> AsyncIterator[Stamp]:
        yield Stamp("c")

    class Inner(containers.DeclarativeContainer):
        stamp = providers.Singleton(Stamp, "e")

    class Stamps(containers.DeclarativeContainer):
        singleton = providers.Singleton(Stamp, "a")
        function = providers.Singleton(make)
        resource = providers.Resource(open_stamp)
        unchosen = providers.Singleton(Stamp, "x")
        chosen = providers.Selector(lambda: "on", on=providers.Singleton(Stamp, "d"), off=unchosen)
        inner = providers.Container(Inner)
        replaced = providers.Singleton(Stamp, "y")
        unrelated = providers.Singleton(pytest.fail, "Only interceptors and outboxes are made at the start.")

    container = Stamps(replaced=object())
    app = JmsApplication(container.singleton(), container=container, settings=settings)
    for _run in range(2):
        with app:
            assert stamps(app) == "abcde"


def test_a_factory_makes_no_second_interceptor_beside_the_one_that_was_given(settings):
    container = containers.DynamicContainer()
    container.stamp = providers.Factory(Stamp, "a")

    for sources in ([], [container.stamp()]):
        with JmsApplication(*sources, container=container, settings=settings) as app:
            assert stamps(app) == "a"


def test_each_outbox_in_the_container_is_relayed(settings, tmp_path):
    class Databases(containers.DeclarativeContainer):
        jms = providers.Dependency(instance_of=JmsTemplate)
        north = providers.Singleton(create_engine, f"sqlite:///{tmp_path}/north.db")
        south = providers.Singleton(create_engine, f"sqlite:///{tmp_path}/south.db")
        north_outbox = providers.Singleton(Outbox, north, template=jms)
        south_outbox = providers.Factory(Outbox, south)

    container = Databases()
    with JmsApplication(container=container, settings=settings) as app:
        for site in ("north", "south"):
            with container.providers[site]().begin() as db:
                container.providers[f"{site}_outbox"]().send(db, "q", site)
            assert app.template.receive_and_convert("q", str, timeout=TIMEOUT) == site


def test_an_outbox_that_the_container_cannot_make_stops_the_start_and_closes_the_resources(settings):
    events = []

    def open_database():
        yield "no engine"
        events.append("closed")

    class Broken(containers.DeclarativeContainer):
        outbox = providers.Singleton(Outbox, providers.Resource(open_database))

    with pytest.raises(ConfigurationError, match=r"container's 'outbox' cannot start.*not an engine"):
        JmsApplication(container=Broken, settings=settings).start()
    assert events == ["closed"]


@pytest.mark.parametrize("place", ["module", "container"])
def test_the_management_port_serves_the_metrics_that_were_found(settings, write_modules, name, place):
    write_modules({name: "listen = jms_listener('q')(lambda: None)"})
    metrics, port, container = Metrics(), free_port(), containers.DynamicContainer()
    if place == "module":
        importlib.import_module(name).metrics = metrics
    else:
        container.metrics = providers.Object(metrics)

    with JmsApplication(name, container=container, settings=settings.with_overrides({"management.server.port": port})):
        metrics.registry.register(Gauge("own", "The user's own.", registry=None))
        with urlopen(f"http://{HOST}:{port}/metrics", timeout=TIMEOUT) as answer:
            assert {b"own 0.0", b"jms_up 1.0"} <= set(answer.read().splitlines())


@pytest.mark.parametrize(
    ("sources", "cause"),
    [
        (["no.such.package"], "no module or package 'no.such.package'"),
        ([print], "has no @jms_listener"),
        (["json"], "has no @jms_listener"),
        ([Stamp], "is no Interceptor object"),
        ([Metrics], "would intercept nothing"),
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
