"""Further brokers under `spring.jms.brokers`, and bridges between them."""

import threading
from typing import Annotated

import pytest

from jmsframework import (
    AsyncJmsTemplate,
    BrokerService,
    ConfigurationError,
    IllegalStateError,
    JmsApplication,
    JmsSecurityError,
    JmsTemplate,
    MapMessage,
    Message,
    Qualifier,
    Retry,
    Settings,
    jms_listener,
    on_startup,
)
from jmsframework.observability import Metrics
from jmsframework.observability.asyncapi import asyncapi_document
from tests.support.proxy import TO_BROKER
from tests.support.waiting import TIMEOUT, wait_until

pytestmark = pytest.mark.brokers("vm")
Other = Annotated[JmsTemplate, Qualifier("other")]
ONCE = Retry(max_redeliveries=0)


@pytest.fixture
def other_url(name):
    with BrokerService(f"{name}-other", persistent=False) as broker:
        yield broker.add_connector("tcp://127.0.0.1:0")


def with_other(settings, url, **keys):
    return settings.with_overrides({"spring.jms.brokers.other": {"broker-url": url, **keys}})


@pytest.mark.brokers("vm", "activemq-tcp", "activemq-stomp")
def test_a_message_crosses_to_another_broker_and_back_unchanged(settings, other_url, name):
    @jms_listener(f"{name}.out")
    def there(message: Message, other: Other):
        other.send(f"{name}.out", message)

    @jms_listener(f"{name}.out", broker="${target:other}")
    async def back(message: Message, jms: AsyncJmsTemplate):
        await jms.send(f"{name}.back", message)

    with JmsApplication(there, back, settings=with_other(settings, other_url)) as app:
        app.template.send(f"{name}.out", "茶 ü", properties={"shop": "north"}, correlation_id="7")
        got = app.templates["default"].receive(f"{name}.back", timeout=TIMEOUT)

        assert (got.body, got.properties["shop"], got.correlation_id) == ("茶 ü", "north", "7")
        assert app.templates["default"] is app.template
        assert list(app.templates["other"].browse(f"{name}.back")) == []


def test_replies_and_dead_letters_stay_on_the_listeners_broker(settings, other_url):
    @jms_listener("q", broker="other", send_to="done", retry=ONCE)
    def halve(number: int):
        return 10 // number

    with JmsApplication(halve, settings=with_other(settings, other_url)) as app:
        other = app.templates["other"]
        other.send_all("q", [5, 0])

        assert other.send_and_receive("q", 2, int) == 5
        assert other.receive_and_convert("done", int) == 2
        assert other.receive("ActiveMQ.DLQ").body == "0"
        assert [*app.template.browse("done"), *app.template.browse("ActiveMQ.DLQ")] == []


@pytest.mark.parametrize(
    ("ack", "persistent", "option"),
    [("transacted", True, ""), ("auto", False, ""), ("transacted", True, "?jms.useAsyncSend=true")],
)
def test_a_bridge_acknowledges_nothing_that_the_other_broker_has_not_confirmed(
    settings, other_url, proxy, ack, persistent, option
):
    link = proxy(other_url)

    @jms_listener("in", ack=ack, retry=ONCE)
    def bridge(message: Message, other: Other):
        other.send("out", message, persistent=persistent)

    settings = with_other(settings, link.url + option, send_timeout="1s")
    with JmsApplication(bridge, settings=settings) as app, JmsTemplate.from_url(other_url) as target:
        app.template.send("in", "first")
        assert target.receive("out", timeout=TIMEOUT).body == "first"
        wait_until(lambda: app.listeners["bridge"].stats().handled == 1)
        link.swallow(TO_BROKER)
        app.template.send("in", "second")

        wait_until(lambda: app.listeners["bridge"].state == "held back")
        assert [message.body for message in app.template.browse("in")] == ["second"]
        link.resume()
        link.cut()
        assert target.receive("out", timeout=TIMEOUT).body == "second"
        assert list(app.template.browse("ActiveMQ.DLQ")) == []


def test_a_handler_that_ran_out_of_time_can_send_to_no_broker(settings, other_url):
    go_on, errors = threading.Event(), []

    @jms_listener("in", timeout=0.1, retry=ONCE)
    def bridge(message: Message, other: Other):
        go_on.wait(TIMEOUT)
        with pytest.raises(IllegalStateError, match="run out of time") as raised:
            other.send("out", message)
        errors.append(raised.value)

    with JmsApplication(bridge, settings=with_other(settings, other_url)) as app:
        app.template.send("in", "late")
        assert app.template.receive("ActiveMQ.DLQ", timeout=TIMEOUT)
        go_on.set()
        wait_until(lambda: errors)

        assert list(app.templates["other"].browse("out")) == []


def test_each_broker_has_its_own_durable_subscription_of_one_name(settings, other_url):
    heard = []

    @jms_listener("topic://news", subscription="reader")
    @jms_listener("topic://news", subscription="reader", broker="other")
    def read(text: str):
        heard.append(text)

    with JmsApplication(read, settings=with_other(settings, other_url)) as app:
        for name, template in app.templates.items():
            template.send("topic://news", name)

        wait_until(lambda: sorted(heard) == ["default", "other"])


def test_a_broker_that_is_down_shows_in_health_and_metrics_and_stops_no_other(settings, other_url, proxy):
    link, metrics = proxy(other_url), Metrics()

    def metric(name, broker):
        return metrics.registry.get_sample_value(name, {"broker": broker})

    @jms_listener("q")
    def echo(text: str):
        return text

    with JmsApplication(echo, metrics, settings=with_other(settings, link.url)) as app:
        assert app.health().status == "UP"
        link.refuse()
        link.cut()
        wait_until(lambda: not app.health())

        health = app.health()
        assert health.problem.startswith("Broker 'other': ")
        assert {name: each["status"] for name, each in health.details["brokers"].items()} == {
            "default": "UP",
            "other": "DOWN",
        }
        assert (metric("jms_broker_up", "default"), metric("jms_broker_up", "other")) == (1, 0)
        assert app.template.send_and_receive("q", "hello", str) == "hello"

        link.accept()
        wait_until(app.health)
        assert metric("jms_broker_reconnects_total", "other") == 1


def test_a_broker_has_its_own_login_and_a_refusal_names_its_keys(settings, name):
    with BrokerService(f"{name}-locked", persistent=False, users={"ann": "secret"}) as locked:
        url = locked.add_connector("tcp://127.0.0.1:0")
        with JmsTemplate.from_settings(with_other(settings, url, user="ann", password="secret"), broker="other") as jms:
            jms.send("q", MapMessage({"a": 1}))
            assert jms.receive("q").body == {"a": 1}

        settings = with_other(settings, url).with_overrides({"spring.activemq": {"user": "ann", "password": "secret"}})
        with pytest.raises(JmsSecurityError, match=r"Broker 'other': .*spring\.jms\.brokers\.other\.user"):
            JmsApplication(settings=settings).start()


def test_asyncapi_puts_each_channel_on_its_broker(settings):
    @jms_listener("q")
    @jms_listener("q", broker="other")
    def handle(text: str, other: Other): ...

    document = asyncapi_document(JmsApplication(handle, settings=with_other(settings, "vm://other")))

    assert [(each["address"], each["servers"]) for each in document["channels"].values()] == [
        ("q", [{"$ref": "#/servers/broker"}]),
        ("q", [{"$ref": "#/servers/other"}]),
    ]


@jms_listener("q", broker="oter")
def on_unknown_broker(text: str): ...
@on_startup
def with_unknown_qualifier(jms: Annotated[JmsTemplate, Qualifier("oter")]): ...
@jms_listener("q")
def with_qualified_payload(text: Annotated[str, Qualifier("other")]): ...
@jms_listener("q")
def with_qualifier_as_default(jms: JmsTemplate = Qualifier("other")): ...  # noqa: B008


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (on_unknown_broker, "no broker named 'oter'. The names are: default, other"),
        (with_unknown_qualifier, "no broker named 'oter'"),
        (with_qualified_payload, "goes only with JmsTemplate"),
        (with_qualifier_as_default, r"as in Annotated\[JmsTemplate"),
    ],
)
def test_a_mistake_in_naming_a_broker_stops_the_start(settings, other_url, source, cause):
    with pytest.raises(ConfigurationError, match=cause):
        JmsApplication(source, settings=with_other(settings, other_url)).start()


def test_the_test_kit_keeps_the_brokers_apart(jms, tmp_path, monkeypatch):
    (tmp_path / "application.yaml").write_text(
        "spring.jms.brokers.other:\n"
        "  broker-url: ${ONLY_IN_PRODUCTION}?jms.redeliveryPolicy.maximumRedeliveries=1\n"
        "  password: ${ONLY_IN_PRODUCTION}\n"
    )
    monkeypatch.chdir(tmp_path)

    @jms_listener("orders")
    def bridge(number: int, other: Other):
        other.send("orders", number)

    @jms_listener("orders", broker="other", send_to="topic://shares")
    def share(number: int):
        return 10 // number

    jms.start(bridge, share)
    jms.send("orders", 5)
    jms.send("orders", 0, broker="other", delay="1h")
    jms.wait_until_idle(skip_delays=True, tolerate=ZeroDivisionError)

    assert (jms.payloads("topic://shares", int, broker="other"), jms.messages("topic://shares")) == ([2], [])
    assert len(jms.failures) == 2
    assert (len(jms.dead_letters()), len(jms.dead_letters(broker="other")), jms.dead_letters(broker="default")) == (
        1,
        1,
        [],
    )
    with pytest.raises(ConfigurationError, match="broker named 'oter'"):
        jms.messages("orders", broker="oter")


def test_templates_that_were_made_before_a_test_follow_to_its_brokers(jms):
    settings = with_other(Settings.of({"spring.activemq.broker-url": "vm://real"}), "vm://other?create=false")
    app = JmsApplication(settings=settings)
    of_the_app = app.templates["other"]
    with JmsTemplate.from_settings(settings, broker="other") as of_its_own:
        jms.start(app)
        of_the_app.send("q", "a")
        of_its_own.send("q", "b")

    assert (jms.payloads("q", str, broker="other"), jms.messages("q")) == (["a", "b"], [])
