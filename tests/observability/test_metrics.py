import re
import threading
from pathlib import Path

import pytest
from prometheus_client import CollectorRegistry, generate_latest
from sqlalchemy import NullPool, create_engine

from jmsframework import (
    ConfigurationError,
    InvalidPropertyError,
    JmsApplication,
    JmsTemplate,
    Retry,
    Settings,
    jms_listener,
)
from jmsframework.observability import Metrics
from jmsframework.observability.metrics import MOST_DESTINATIONS
from jmsframework.sql import Outbox
from tests.support.waiting import wait_until


@jms_listener("orders", retry=Retry(2))
async def bill(total: int):
    if total < 0:
        raise ValueError


def value(metrics, name, **labels):
    return metrics.registry.get_sample_value(f"jms_{name}", labels)


def sent(metrics):
    samples = (sample for family in metrics.registry.collect() for sample in family.samples)
    return {each.labels["destination"]: each.value for each in samples if each.name == "jms_messages_sent_total"}


@pytest.mark.parametrize("given_as", ["source", "interceptor"])
def test_each_outcome_is_counted(jms, given_as):
    metrics = Metrics()
    app = JmsApplication(bill, metrics) if given_as == "source" else JmsApplication(bill, interceptors=[metrics])
    jms.start(app).template.send_all("orders", [1, 2, -1, "no number"])
    jms.wait_until_idle(skip_delays=True, tolerate=Exception)

    expected = {"handled": 2, "failed": 4, "retried": 2, "dead_lettered": 2}
    assert {name: value(metrics, f"messages_{name}_total", listener="bill") for name in expected} == expected
    assert value(metrics, "handler_seconds_count", listener="bill") == 5
    assert sent(metrics) == {"queue://orders": 4}


def test_gauges_show_the_present(jms):
    entered, release, metrics = threading.Event(), threading.Event(), Metrics()

    @jms_listener("orders")
    def slow(total: int):
        entered.set()
        release.wait()

    app = jms.start(slow, metrics)
    app.template.send("orders", 1)
    entered.wait()
    in_flight = value(metrics, "messages_in_flight", listener="slow")
    release.set()
    with app.template.transaction():
        assert value(metrics, "pool_sessions_in_use") == 1
    assert (in_flight, value(metrics, "up")) == (1, 1)

    app.stop()
    assert (value(metrics, "messages_in_flight", listener="slow"), value(metrics, "up")) == (0, 0)


def test_a_lone_template_counts_its_sends_its_failures_and_its_pool(jms):
    metrics = Metrics()
    with JmsTemplate.from_url(jms.url, interceptors=[metrics]) as template:
        metrics.watch_pool(template)
        template.send("orders", 1)
        template.send("copies", template.receive("orders"))
        with pytest.raises(InvalidPropertyError):
            template.send("orders", 1, properties={"bad": object()})

        assert sent(metrics) == {"queue://orders": 1, "queue://copies": 1}
        assert value(metrics, "send_failures_total", destination="queue://orders") == 1
        assert value(metrics, "pool_connections") == 2  # one sends, and one receives


def test_labels_are_bounded(jms):
    @jms_listener("echo")
    def echo(text: str):
        return text

    metrics = Metrics()
    app = jms.start(echo, metrics)
    jms.template.send_and_receive("echo", "hello")
    for number in range(MOST_DESTINATIONS + 3):
        app.template.send(f"user.{number}", "hello")
    jms.wait_until_idle()

    counts = sent(metrics)
    assert (len(counts), counts["(temporary)"], counts["(other)"]) == (MOST_DESTINATIONS + 2, 1, 3)


def test_two_applications_are_apart_unless_they_share_a_metrics(jms):
    own, shared = Metrics(), Metrics(CollectorRegistry())

    @jms_listener("topic://news")
    def read(text: str): ...

    for metrics in (own, shared, shared):
        jms.start(read, metrics)
    jms.send("topic://news", "hello")
    jms.wait_until_idle()

    assert [value(each, "messages_handled_total", listener="read") for each in (own, shared)] == [1, 2]
    with pytest.raises(ConfigurationError, match="Share that one"):
        Metrics(shared.registry)


def test_reconnects_are_counted(embedded_broker, proxy):
    between, metrics = proxy(embedded_broker.add_connector("tcp://127.0.0.1:0")), Metrics()

    with JmsApplication(bill, metrics, settings=Settings.of({"spring.activemq.broker-url": between.url})) as app:
        app.template.send("orders", 1)
        assert value(metrics, "reconnects_total", connection="listeners") == 0
        between.cut()

        wait_until(lambda: value(metrics, "reconnects_total", connection="listeners") == 1)
        wait_until(lambda: value(metrics, "reconnects_total", connection="pool") == 1)


def test_the_manual_lists_every_metric(jms, tmp_path):
    metrics = Metrics()
    jms.start(bill, metrics, Outbox(create_engine(f"sqlite:///{tmp_path}/app.db", poolclass=NullPool)))
    page = (Path(__file__).parents[2] / "docs/observability.md").read_text()

    served = re.findall(r"^# TYPE (\w+)", generate_latest(metrics.registry).decode(), re.MULTILINE)
    assert set(re.findall(r"^\| `(jms_\w+)`", page, re.MULTILINE)) == set(served)
