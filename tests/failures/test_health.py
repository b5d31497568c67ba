"""What a listener says of itself, and a durable listener's replicas."""

import json
from datetime import UTC, datetime

import pytest

from jmsframework import InvalidSelectorError, JmsApplication, ResourceAllocationError, Retry, jms_listener
from jmsframework.observability import Metrics
from tests.observability.test_management import get
from tests.support.brokers import collector
from tests.support.ports import free_port
from tests.support.waiting import wait_until

LIVENESS = ("/health/liveness", "/actuator/health/liveness", "/livez")
READINESS = ("/health/readiness", "/actuator/health/readiness", "/readyz")


def test_a_brokers_outage_fails_readiness_and_not_liveness(jms):
    port = free_port()
    listener = jms.start(collector("orders")[0], settings={"management.server.port": port}).listeners["collect"]
    assert {get(port, path)[0] for path in (*LIVENESS, *READINESS)} == {200}

    jms.broker.stop()
    wait_until(lambda: listener.state == "connecting")
    assert {get(port, path)[0] for path in READINESS} == {503}
    assert {get(port, path)[0] for path in LIVENESS} == {200}
    assert listener.reason

    jms.broker.start()
    wait_until(lambda: get(port, "/readyz")[0] == 200)


def test_a_braking_listener_shows_why_and_since_when_and_passes_both_probes(jms):
    @jms_listener("orders", retry=Retry(max_redeliveries=0, delayed=["1h"]))
    def bill(text: str):
        raise ConnectionError("no bank")

    port, metrics = free_port(), Metrics()
    app = jms.start(bill, metrics, settings={"management.server.port": port, "spring.jms.listener.brake-after": 2})
    before = datetime.now(UTC)
    jms.template.send_all("orders", ["a", "b"])
    jms.wait_until_idle(tolerate=ConnectionError)

    health = json.loads(get(port, "/actuator/health")[1])
    assert (health["status"], health["listeners"]) == ("DEGRADED", {"bill": "braking"})
    assert "no bank" in health["details"]["listeners"]["bill"]["reason"]
    assert before <= app.listeners["bill"].since <= datetime.now(UTC)
    assert {get(port, path)[0] for path in (*LIVENESS, *READINESS)} == {200}
    value = metrics.registry.get_sample_value
    assert value("jms_listener_state", {"listener": "bill", "state": "braking"}) == 1
    assert value("jms_listener_state", {"listener": "bill", "state": "consuming"}) == 0
    assert value("jms_messages_parked_total", {"listener": "bill"}) == 2


@pytest.mark.brokers("vm")
def test_a_listener_that_has_failed_fails_liveness(settings, name):
    handle, _ = collector(name, selector="total >", auto_startup=False)

    with JmsApplication(handle, settings=settings) as app:
        with pytest.raises(InvalidSelectorError):
            app.listeners["collect"].start()

        health = app.health()
        assert (health.status, health.live, health.listeners) == ("DOWN", False, {"collect": "failed"})


@pytest.mark.brokers("vm")
def test_a_listener_is_held_back_only_as_long_as_its_sends_fail(settings, name):
    errors = [LookupError(), ResourceAllocationError("The store is full.")]

    @jms_listener(name, retry=Retry(max_redeliveries=0))
    def handle(text: str):
        raise errors.pop()

    with JmsApplication(handle, settings=settings) as app:
        app.template.send(name, "x")
        wait_until(lambda: app.listeners["handle"].stats().dead_lettered)

        assert (errors, app.listeners["handle"].state) == ([], "consuming")


@pytest.mark.brokers("vm", "activemq-tcp", "activemq-stomp")
def test_a_durable_listeners_replica_stands_by_and_takes_over_while_its_others_run(settings, template, name):
    first, firsts = collector(f"topic://{name}", subscription="audit")
    second, seconds = collector(f"topic://{name}", subscription="audit")
    plain, plains = collector(name, id="plain")

    with JmsApplication(first, settings=settings) as old, JmsApplication(second, plain, settings=settings) as new:
        template.send(f"topic://{name}", "before")
        template.send(name, "plain")
        wait_until(lambda: firsts and plains)
        assert (new.health().status, new.health().listeners) == ("UP", {"collect": "standing by", "plain": "consuming"})

        old.stop()
        template.send(f"topic://{name}", "after")
        wait_until(lambda: seconds and new.listeners["collect"].state == "consuming")

    assert (firsts, seconds) == (["before"], ["after"])


@pytest.mark.parametrize("error", [None, LookupError], ids=["handled", "dead-lettered"])
def test_a_listener_whose_messages_all_wait_behind_ones_retries_is_held_back(jms, error):
    errors = [error, ConnectionError("no bank")]

    @jms_listener("orders", retry=Retry(max_redeliveries=1, initial_delay="10m"))
    def bill(text: str):
        if raised := errors.pop():
            raise raised

    listener = jms.start(bill).listeners["bill"]
    jms.send("orders", "x")
    jms.wait_until_idle(tolerate=ConnectionError)
    assert listener.state == "held back" and "no bank" in listener.reason

    jms.wait_until_idle(skip_delays=True, tolerate=LookupError)
    assert listener.state == "consuming"
