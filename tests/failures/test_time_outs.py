"""Handlers that hang, with a `timeout` and without."""

import asyncio
import threading

import pytest

from jmsframework import AsyncJmsTemplate, IllegalStateError, JmsApplication, JmsTemplate, Message, Retry, jms_listener
from jmsframework.listener import watchdog
from jmsframework.observability import Metrics
from tests.support.brokers import bodies
from tests.support.dead_letters import dead_letters
from tests.support.waiting import wait_until

pytestmark = pytest.mark.brokers("vm", "activemq-tcp")

NEVER = Retry(max_redeliveries=0)


@pytest.fixture
def gate():
    """What a handler hangs on, until the test ends at the latest."""
    event = threading.Event()
    yield event
    event.set()


@pytest.mark.parametrize("ack", ["transacted", "auto"])
def test_a_def_that_runs_out_of_time_is_replaced_and_can_send_no_more(settings, template, name, gate, ack):
    late_errors, done = [], []

    @jms_listener(name, timeout=0.3, retry=NEVER, ack=ack)
    def handle(text: str, jms: JmsTemplate):
        if text == "hangs":
            try:
                if ack == "transacted":
                    jms.send(f"{name}.out", "before")
                gate.wait()
                jms.send(f"{name}.out", "after")
            except IllegalStateError as error:
                late_errors.append(error)
        else:
            done.append(text)

    with JmsApplication(handle, settings=settings) as app:
        template.send_all(name, ["hangs", "next"])
        (dead, *_) = dead_letters(template, name)
        wait_until(lambda: done)
        gate.set()
        wait_until(lambda: late_errors)
        assert app.health().status == "UP"

    assert dead.body == "hangs"
    assert "HandlerTimeoutError" in dead.properties["dlqDeliveryFailureCause"]
    assert bodies(template, f"{name}.out") == []


async def test_an_async_def_that_runs_out_of_time_is_cancelled_and_tried_again(settings, template, name, caplog):
    cancelled = []

    @jms_listener(name, retry=Retry(initial_delay=0.01))
    async def handle(message: Message, jms: AsyncJmsTemplate):
        await jms.send(f"{name}.out", f"try {message.delivery_count}")
        if message.delivery_count == 1:
            try:
                await asyncio.Event().wait()
            finally:
                cancelled.append(True)

    async with JmsApplication(
        handle, settings=settings.with_overrides({"spring.jms.listener.timeout": "300ms"})
    ) as app:
        await app.async_template.send(name, "x")
        assert (await app.async_template.receive(f"{name}.out", timeout=20)).body != "try 1"

    assert cancelled
    assert bodies(template, f"{name}.out") == []
    assert "await asyncio.Event().wait()" in caplog.text


@pytest.mark.brokers("vm")
def test_calls_that_end_right_at_their_time_out_are_each_settled_once(settings, template, name, handler_kind):
    @jms_listener(name, timeout=0.002, concurrency=3, retry=Retry(max_redeliveries=-1, initial_delay=0))
    @handler_kind
    def handle(number: int, message: Message):
        if message.delivery_count == 1:
            threading.Event().wait(0.0015 + number / 100_000)

    template.send_all(name, range(100))
    with JmsApplication(handle, settings=settings.with_overrides({"spring.jms.listener.brake-after": 0})) as app:
        listener = app.listeners["handle"]
        wait_until(lambda: listener.stats().handled >= 100 and listener.is_idle)

        assert listener.stats().handled == 100
    assert bodies(template, name) == []


@pytest.mark.brokers("vm")
def test_too_many_abandoned_threads_stop_the_listener_and_fail_liveness(settings, template, name, gate):
    @jms_listener(name, timeout=0.001, concurrency=10, retry=Retry(max_redeliveries=-1, initial_delay=0))
    def handle(text: str):
        gate.wait()

    template.send_all(name, ["x"] * 10)
    with JmsApplication(handle, settings=settings) as app:
        wait_until(lambda: not app.health().live and app.listeners["handle"].state == "held back")

        gate.set()
        wait_until(lambda: app.health().live and app.listeners["handle"].stats().handled == 10)


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_slow_call_is_logged_once_with_its_stack_and_shows_in_health_and_metrics(
    jms, gate, kind, monkeypatch, caplog
):
    monkeypatch.setattr(watchdog, "SLOW_CALL_SECONDS", 0.05)

    def blocking(text: str):
        gate.wait()  # the culprit

    async def awaiting(text: str):
        await asyncio.to_thread(gate.wait)  # the culprit

    metrics = Metrics()
    app = jms.start(jms_listener("orders", id="slow")(blocking if kind == "def" else awaiting), metrics)
    jms.send("orders", "x")
    wait_until(lambda: app.listeners["slow"].oldest_call_seconds > 0.3 and app.health().status == "DEGRADED")

    health = app.health()
    assert (health.live, health.listeners) == (True, {"slow": "held back"})
    assert health.details["listeners"]["slow"]["oldest_call_seconds"] >= 0.3
    assert metrics.registry.get_sample_value("jms_oldest_call_seconds", {"listener": "slow"}) > 0.3
    gate.set()
    wait_until(lambda: app.health().status == "UP")
    assert caplog.text.count("# the culprit") == 1


def test_a_blocked_event_loop_shows_in_each_listener_that_it_stalls(jms, gate, monkeypatch):
    monkeypatch.setattr(watchdog, "SLOW_CALL_SECONDS", 0.05)
    has_begun = threading.Event()

    @jms_listener("orders", timeout=0.05, retry=NEVER)
    async def blocking(text: str):
        has_begun.set()
        gate.wait()

    @jms_listener("mails")
    async def neighbour(text: str): ...

    app = jms.start(blocking, neighbour)
    jms.send("orders", "x")
    wait_until(has_begun.is_set)
    jms.send("mails", "x")

    wait_until(lambda: all("event loop" in (each.reason or "") for each in app.listeners.values()))
    assert app.health().status == "DEGRADED"
    gate.set()
    wait_until(lambda: app.health().status == "UP")
