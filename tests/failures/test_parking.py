"""Retries that wait on the broker: `delayed=` and RetryAfter."""

import json
import time

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from jmsframework import JmsApplication, JmsTemplate, Message, Retry, RetryAfter, jms_listener
from jmsframework.admin.statistics import read_statistics
from jmsframework.observability import Tracing
from tests.support.activemq import ADMIN, GUEST
from tests.support.brokers import bodies, collector, settings_at
from tests.support.dead_letters import dead_letters
from tests.support.processes import python_script
from tests.support.waiting import wait_until

pytestmark = pytest.mark.brokers("vm", "activemq-tcp")

FOR_AN_HOUR = Retry(max_redeliveries=0, delayed=["1h"])


class Away(Exception):
    pass


def cause(message):
    return message.properties["dlqDeliveryFailureCause"]


def parked_queues(template, name):
    """The size of each queue that the broker has for parking this test's messages."""
    queues = read_statistics(template).destinations
    return {each.destination.name: each.depth for each in queues if each.destination.name.startswith(f"Parked.{name}")}


def wait_for_parked(listener, count=1):
    wait_until(lambda: (stats := listener.stats()).parked >= count and stats.held)


@pytest.mark.brokers("vm", "activemq-tcp", "activemq-stomp")
def test_a_message_gets_one_try_after_each_wait_and_its_dead_letter_tells_all(settings, name):
    tries = []

    @jms_listener(name, retry=Retry(max_redeliveries=1, initial_delay=0.01, delayed=[0.2, "300ms"]))
    def pay(message: Message):
        tries.append((message.delivery_count, time.monotonic()))
        raise Away("no bank")

    with JmsApplication(pay, settings=settings) as app:
        sent_id = app.template.send(name, "bill", properties={"kept": "yes"})
        (dead,) = dead_letters(app.template, name)

    counts, times = zip(*tries, strict=True)
    assert counts == (1, 2, 3, 4)
    assert times[2] - times[1] > 0.19 and times[3] - times[2] > 0.29
    assert (dead.body, dead.properties["kept"], dead.properties["originalMessageId"]) == ("bill", "yes", sent_id)
    assert dead.properties["originalDestination"] == f"queue://{name}"
    assert cause(dead).startswith("Away: no bank [failed at ") and cause(dead).endswith("after 4 tries]")
    assert not [key for key in dead.properties if key.startswith("parked")]


@pytest.mark.brokers("vm", "activemq-tcp", "activemq-stomp")
@pytest.mark.parametrize("kind", ["queue", "plain topic", "durable"])
def test_a_parked_message_comes_back_as_it_was_to_the_listener_that_failed(settings, name, kind):
    source, seen = name if kind == "queue" else f"topic://{name}", []
    neighbour, neighbours = collector(f"topic://{name}", subscription="neighbour" if kind == "durable" else None)

    @jms_listener(source, retry=FOR_AN_HOUR, subscription="own" if kind == "durable" else None)
    def handle(message: Message):
        headers = "message_id destination correlation_id reply_to group priority persistent timestamp expiration"
        seen.append(
            {each: getattr(message, each) for each in headers.split()}
            | {"body": message.body, "properties": dict(message.properties)}
            | {"trace": trace.get_current_span().get_span_context().trace_id}
        )
        if len(seen) == 1:
            raise Away

    with JmsApplication(handle, neighbour, Tracing(TracerProvider()), settings=settings) as app:
        headers = {"correlation_id": "c", "reply_to": "back", "group": "g", "priority": 7}
        app.template.send(source, "茅台", properties={"n": 5}, time_to_live="2h", **headers)
        wait_for_parked(app.listeners["handle"])
        app.listeners["handle"].retry_now()
        wait_until(lambda: app.listeners["handle"].stats().handled)

    first, second = seen
    assert first == second
    assert neighbours == ([] if kind == "queue" else ["茅台"])


def test_others_pass_a_parked_message_and_only_the_queues_in_use_exist(settings, template, name):
    done = []

    @jms_listener(name)
    def handle(text: str):
        if text == "bad":
            raise Away
        done.append(text)

    retry = {"max-redeliveries": 0, "delayed": ["90m"]}
    with JmsApplication(handle, settings=settings.with_overrides({"spring.jms.listener.retry": retry})) as app:
        assert parked_queues(template, name) == {}
        template.send_all(name, ["bad", "good"])
        wait_for_parked(app.listeners["handle"])
        wait_until(lambda: done)

    assert parked_queues(template, name) == {f"Parked.{name}.1h": 1}
    assert bodies(template, name) == []


def test_kill_9_changes_neither_the_count_nor_the_due_time(activemq, name):
    worker = """
        import sys, time
        from jmsframework import Message, Retry, jms_listener
        from tests.support.brokers import application_at

        @jms_listener(sys.argv[2], retry=Retry(max_redeliveries=1, initial_delay=0.01, delayed=[2.5]))
        def handle(message: Message):
            print("try", message.delivery_count, time.time())
            if message.delivery_count == 2:
                app.listeners["handle"].pause()  # however long the kill takes, the next try is not this process's
            raise OSError

        app = application_at(sys.argv[1], handle)
        with app:
            while not app.listeners["handle"].stats().parked:
                time.sleep(0.01)
            print("parked")
            sys.stdin.readline()
    """
    tries = []

    @jms_listener(name, retry=Retry(max_redeliveries=1, delayed=[2.5]))
    def handle(message: Message):
        tries.append((message.delivery_count, time.time()))
        raise OSError

    with JmsTemplate.from_url(activemq.url) as template:
        template.send(name, "x")
        with python_script(worker, activemq.url, name) as process:
            failed_at = float(process.expect(r"^try 2 (\S+)")[1])
            process.expect("^parked")
            process.kill()
        with JmsApplication(handle, settings=settings_at(activemq.url)):
            (dead,) = dead_letters(template, name)

    [(count, tried_at)] = tries
    assert count == 3 and tried_at - failed_at > 2.49
    assert cause(dead).endswith("after 3 tries]")


def test_what_this_release_has_parked_stays_readable(settings, template, name):
    """The record and the queue names are a stored format. Fields from a later release are passed over."""
    seen = []
    record = {"due": 1, "leaves": 1, "level": "5m", "parked": 1.5, "failures": 3, "postponements": 2, "crashes": 0}
    record |= {"cause": "Away", "message_id": "ID:first-1:1:1:1:1", "destination": f"queue://{name}", "expiration": 0}
    record |= {"priority": 7, "persistent": False, "later": "field"}
    template.send(f"Parked.{name}.5m", "x", properties={"parkedRecord": json.dumps(record), "parkedLevel": "5m"})

    @jms_listener(name)
    def handle(message: Message):
        seen.append((message.message_id, message.delivery_count, message.priority, dict(message.properties)))

    with JmsApplication(handle, settings=settings):
        wait_until(lambda: seen)

    assert seen == [("ID:first-1:1:1:1:1", 6, 7, {})]


def test_a_message_that_an_operator_moves_to_the_due_queue_is_tried_at_once(settings, template, name):
    handle, texts = collector(name)
    record = {"due": 2**50, "leaves": 2**50, "level": "6h", "message_id": "ID:a-1:1:1:1:1", "destination": name}
    template.send(f"Parked.{name}.due", "moved", properties={"parkedRecord": json.dumps(record), "parkedLevel": "6h"})

    with JmsApplication(handle, settings=settings):
        wait_until(lambda: texts == ["moved"], timeout=10)


def test_retry_after_rolls_back_and_uses_up_no_try_until_it_was_raised_too_often(settings, name, handler_kind):
    calls, reported = [], []

    @jms_listener(name, retry=Retry(max_redeliveries=0, max_postponements=2))
    @handler_kind
    def handle(message: Message):
        calls.append(time.monotonic())
        raise RetryAfter("100ms")

    with JmsApplication(handle, settings=settings, error_handler=lambda error, _: reported.append(error)) as app:
        app.template.send(name, "x")
        (dead,) = dead_letters(app.template, name)

    assert len(calls) == 3 and calls[2] - calls[0] > 0.19
    assert len(reported) == 1
    assert cause(dead).startswith("RetryAfter: asked to wait 0.1s")


def test_a_message_that_would_expire_while_parked_is_dead_lettered_at_once(settings, name):
    @jms_listener(name, retry=FOR_AN_HOUR)
    def handle(text: str):
        raise Away

    with JmsApplication(handle, settings=settings) as app:
        app.template.send(name, "x", time_to_live="10m")

        assert "would expire before its next try" in cause(dead_letters(app.template, name)[0])


@pytest.mark.parametrize("persistent", [True, False])
def test_a_message_that_expires_while_parked_ends_as_on_its_own_queue(settings, template, name, persistent):
    handle, texts = collector(name)
    record = {"level": "due", "message_id": "ID:a-1:1:1:1:1", "destination": f"queue://{name}"}
    record |= {"expiration": 1, "persistent": persistent}
    template.send(f"Parked.{name}.due", "old", properties={"parkedRecord": json.dumps(record), "parkedLevel": "due"})

    with JmsApplication(handle, settings=settings) as app:
        wait_until(lambda: app.listeners["collect"].stats().expired)

    dead = dead_letters(template, name, int(persistent))
    assert [each.original_destination.name for each in dead] == [name] * persistent
    assert texts == bodies(template, f"Parked.{name}.due") == []


def test_a_stop_parks_a_plain_topics_retries_if_the_listener_has_delayed(settings, template, name):
    calls = []

    @jms_listener(f"topic://{name}", retry=Retry(initial_delay=600, delayed=["1h"]))
    def handle(message: Message):
        calls.append(message.delivery_count)
        if len(calls) < 3:
            raise Away

    app = JmsApplication(handle, settings=settings)
    with app:
        template.send(f"topic://{name}", "x")
        wait_until(lambda: app.listeners["handle"].stats().held)
    with app:
        wait_until(lambda: len(calls) == 2 and app.listeners["handle"].stats().held)
    with app:
        wait_until(lambda: app.listeners["handle"].stats().handled)

    assert dead_letters(template, name, 0) == []


def test_a_user_who_may_not_use_the_parking_queues_retries_from_memory_and_is_told(secured_activemq, name, caplog):
    calls, queue = [], f"public.{name}"

    @jms_listener(queue, retry=Retry(max_redeliveries=0, delayed=[0.1]))
    def handle(text: str):
        calls.append(text)
        if len(calls) == 1:
            raise Away

    settings = settings_at(secured_activemq.url, user=GUEST.name, password=GUEST.password)
    with JmsApplication(handle, settings=settings) as app:
        app.template.send(queue, "x")
        wait_until(lambda: app.listeners["handle"].stats().handled)

        assert (app.health().status, app.listeners["handle"].stats().parked) == ("UP", 0)
    assert f"This user may not consume Parked.{queue}.*" in caplog.text


def test_the_test_kit_skips_through_parked_waits(jms):
    counts = []

    @jms_listener("orders", retry=Retry(max_redeliveries=1, delayed=["1m", "6h"]))
    def handle(message: Message):
        counts.append(message.delivery_count)
        raise RetryAfter("1d") if len(counts) == 1 else Away

    jms.start(handle)
    jms.send("orders", "x")
    jms.wait_until_idle()
    assert counts == [1]

    jms.wait_until_idle(skip_delays=True, tolerate=Away)
    assert counts == [1, 2, 3, 4, 5]
    assert len(jms.dead_letters()) == 1


def test_without_a_scheduler_many_delayed_messages_block_no_other_and_stay_out_of_memory(no_scheduler, name):
    handle, texts = collector(name)

    with JmsApplication(handle, settings=no_scheduler) as app:
        app.template.send_all(name, ["later"] * 1000, delay="1h")
        app.template.send(name, "now")
        wait_until(lambda: texts and app.listeners["collect"].stats().parked == 1000)

        assert texts == ["now"]
        assert app.listeners["collect"].stats().held <= 200


def test_without_a_scheduler_a_delayed_message_starts_to_age_when_it_is_due(no_scheduler, name):
    seen = []

    @jms_listener(name)
    def handle(text: str):
        seen.append(time.monotonic())

    with JmsApplication(handle, settings=no_scheduler) as app:
        sent_at = time.monotonic()
        app.template.send(name, "x", delay=2.1, time_to_live=2)
        wait_until(lambda: seen)

    assert seen[0] - sent_at > 2.09


def test_without_a_scheduler_a_receive_passes_a_message_that_is_not_due(secured_activemq, name):
    settings = settings_at(secured_activemq.url, user=ADMIN.name, password=ADMIN.password)
    with JmsTemplate.from_settings(settings) as template:
        template.send(name, "distant", delay="1h")
        sent_at = time.monotonic()
        template.send(name, "soon", delay=0.5)

        assert template.receive(name, timeout=20).body == "soon"
        assert time.monotonic() - sent_at > 0.49
        assert template.receive(name, timeout=0) is None
        assert bodies(template, name) == ["distant"]
