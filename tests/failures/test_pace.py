"""The brake, rate limits, pauses and full queues."""

import threading
import time
from functools import partial

import pytest

from jmsframework import IllegalStateError, JmsApplication, JmsTemplate, Message, Retry, jms_listener
from tests.support.brokers import FILLER, bodies, collector
from tests.support.dead_letters import dead_letters
from tests.support.waiting import wait_until

pytestmark = pytest.mark.brokers("vm", "activemq-tcp")


@pytest.mark.brokers("vm", "activemq-tcp", "activemq-stomp")
def test_an_outage_brakes_the_listener_until_the_first_success(settings, template, name, caplog):
    tried, is_back = set(), threading.Event()

    @jms_listener(name, concurrency=4, retry=Retry(max_redeliveries=0, delayed=["1h"]))
    def handle(number: int):
        tried.add(number)
        if not is_back.is_set():
            raise ConnectionError("away")

    template.send_all(name, range(300))
    with JmsApplication(handle, settings=settings) as app:
        listener, started = app.listeners["handle"], time.monotonic()
        wait_until(lambda: listener.state == "braking")
        so_far = len(tried)
        wait_until(lambda: len(tried) > so_far)

        assert len(tried) <= 20 + 4 + 1 + time.monotonic() - started
        assert app.health().status == "DEGRADED"
        assert "ConnectionError: away" in listener.reason
        is_back.set()
        wait_until(lambda: len(tried) == 300)
        assert (listener.state, app.health().status) == ("consuming", "UP")

    assert "Listener handle is braking" in caplog.text
    assert dead_letters(template, name, 0) == []


@pytest.mark.brokers("vm")
@pytest.mark.parametrize("payload", ["no number", "-1"])
def test_payloads_that_do_not_convert_and_never_errors_do_not_brake(settings, name, payload, caplog):
    @jms_listener(name, retry=Retry(never=(ValueError,)))
    def handle(number: int):
        raise ValueError

    with JmsApplication(handle, settings=settings) as app:
        app.template.send_all(name, [payload] * 30)
        dead_letters(app.template, name, 30)

    assert "braking" not in caplog.text


@pytest.mark.brokers("vm")
def test_one_message_that_fails_again_and_again_does_not_brake(settings, name, caplog):
    @jms_listener(name, retry=Retry(max_redeliveries=30, initial_delay=0))
    def handle(text: str):
        raise ValueError

    with JmsApplication(handle, settings=settings) as app:
        app.template.send(name, "x")
        dead_letters(app.template, name)

    assert "braking" not in caplog.text


@pytest.mark.brokers("vm", "activemq-tcp", "activemq-stomp")
def test_a_rate_limit_spaces_the_calls_of_all_workers(settings, template, name, handler_kind):
    starts = []

    @jms_listener(name, concurrency=4, rate_limit="50/s")
    @handler_kind
    def handle(number: int):
        starts.append(time.monotonic())

    template.send_all(name, range(11))
    before = time.monotonic()
    with JmsApplication(handle, settings=settings):
        wait_until(lambda: len(starts) == 11)

    assert starts[-1] - before > 0.19


def test_messages_that_wait_for_a_rate_limit_stay_on_the_broker(settings, template, name):
    handle, texts = collector(name, concurrency=10)

    template.send_all(name, map(str, range(20)))
    with JmsApplication(handle, settings=settings.with_overrides({"spring.jms.listener.rate-limit": "1/h"})):
        wait_until(lambda: texts)
        others = [template.receive(name, timeout=20) for _ in range(17)]

        assert all(others)
        assert texts == ["0"]


@pytest.mark.brokers("vm", "activemq-tcp", "activemq-stomp")
def test_a_paused_listener_leaves_its_messages_to_others_until_it_resumes(settings, template, name):
    seen = []

    @jms_listener(f"{name}?consumer.prefetchSize=10")
    def handle(text: str, app: JmsApplication):
        seen.append(text)
        if text == "pause":
            app.listeners["handle"].pause()

    template.send_all(name, ["pause", "for another", "after"])
    with JmsApplication(handle, settings=settings) as app:
        wait_until(lambda: seen)
        assert template.receive(name, timeout=20).body == "for another"
        assert (app.health().status, app.health().listeners, seen) == ("UP", {"handle": "paused"}, ["pause"])

        app.listeners["handle"].resume()
        wait_until(lambda: len(seen) == 2 and app.listeners["handle"].state == "consuming")

    assert seen == ["pause", "after"]


@pytest.mark.parametrize(
    ("source", "subscription"), [("{}", None), ("topic://{}", None), ("topic://{}", "durable")], ids=str
)
def test_a_pause_ends_by_itself_and_keeps_the_count_of_tries(settings, name, source, subscription):
    calls = []

    @jms_listener(source.format(name), subscription=subscription, retry=Retry(max_redeliveries=1, initial_delay=0))
    def handle(text: str, app: JmsApplication):
        calls.append(time.monotonic())
        app.listeners["handle"].pause(0.2)
        raise ConnectionError

    with JmsApplication(handle, settings=settings) as app:
        app.template.send(source.format(name), "x")
        dead_letters(app.template, name)

    first, second = calls
    assert second - first > 0.19


def test_a_message_that_falls_due_in_a_pause_waits_for_its_end(jms):
    calls = []

    @jms_listener("orders", retry=Retry(max_redeliveries=0, delayed=["1h"]))
    def handle(message: Message):
        calls.append(message.delivery_count)
        raise ConnectionError

    listener = jms.start(handle).listeners["handle"]
    jms.send("orders", "x")
    jms.wait_until_idle(tolerate=ConnectionError)
    listener.pause()
    jms.wait_until_idle(skip_delays=True)
    assert len(calls) == 1

    listener.resume()
    wait_until(lambda: calls == [1, 2])
    listener.stop()
    with pytest.raises(IllegalStateError, match="cannot pause"):
        listener.pause()


@pytest.mark.brokers("activemq-tcp")
@pytest.mark.parametrize("ack", ["transacted", "auto"])
def test_a_full_target_queue_holds_a_relay_back_and_uses_up_no_try(settings, template, name, ack):
    target = f"small.{name}"

    @jms_listener(name, ack=ack, retry=Retry(max_redeliveries=0))
    def relay(text: str, jms: JmsTemplate):
        jms.send(target, text)

    template.send(target, FILLER)
    template.send(name, "relayed")
    with JmsApplication(relay, settings=settings.with_overrides({"spring.activemq.send-timeout": "1s"})) as app:
        wait_until(lambda: app.listeners["relay"].state == "held back")
        assert app.health().status == "DEGRADED"

        assert template.receive(target, timeout=20).body == FILLER
        wait_until(lambda: app.listeners["relay"].stats().handled and app.health().status == "UP")

    assert set(bodies(template, target)) == {"relayed"}
    assert dead_letters(template, name, 0) == []


@pytest.mark.brokers("vm")
@pytest.mark.parametrize("kind", ["batch", "group"])
def test_the_brake_also_holds_the_rest_of_a_failed_batch_and_of_a_group(settings, template, name, kind):
    def many(texts: list[str]):
        raise ConnectionError

    def one(text: str):
        raise ConnectionError

    declare = partial(jms_listener, name, id="it", concurrency=2, retry=Retry(max_redeliveries=0))
    handle = declare(batch_size=100, batch_wait=600)(many) if kind == "batch" else declare()(one)
    template.send_all(name, ["x"] * 100, group="g" if kind == "group" else None)
    started = time.monotonic()
    with JmsApplication(handle, settings=settings.with_overrides({"spring.jms.listener.brake-after": 5})) as app:
        # Five set the brake off, and the other worker may have begun a sixth. The next must wait its second.
        wait_until(lambda: app.listeners["it"].stats().dead_lettered >= 7)

        assert time.monotonic() - started > 0.99
