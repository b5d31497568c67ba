"""Acks, retries and dead letters."""

import asyncio
import itertools
import sys
import threading
import time

import pytest
from pydantic import BaseModel

from jmsframework import (
    AsyncJmsTemplate,
    ConversionError,
    IllegalStateError,
    JmsApplication,
    JmsTemplate,
    Message,
    Retry,
    jms_listener,
)
from tests.support.brokers import application_at, bodies
from tests.support.dead_letters import dead_letters
from tests.support.waiting import async_wait_until, wait_until

QUICK = Retry(max_redeliveries=2, initial_delay=0.01)
NEVER = Retry(max_redeliveries=0)
SLOW = Retry(initial_delay=600)


class Order(BaseModel):
    id: int


class CardDeclined(Exception):
    pass


def cause(message):
    return message.properties["dlqDeliveryFailureCause"]


def test_a_backlog_is_handled_once_in_order_and_leaves_the_queue_empty(settings, template, name, handler_kind):
    seen = []

    @jms_listener(name)
    @handler_kind
    def handle(order: Order):
        seen.append(order.id)

    template.send_all(name, [Order(id=number) for number in range(500)])
    with JmsApplication(handle, settings=settings):
        wait_until(lambda: len(seen) >= 500)

    assert seen == list(range(500))
    assert bodies(template, name) == []


def test_the_urls_redelivery_policy_spaces_the_tries_and_one_copy_is_dead_lettered(settings, broker_url, name):
    calls = []

    @jms_listener(name)
    def handle(text: str, message: Message):
        calls.append((time.monotonic(), message.delivery_count, message.redelivered))
        raise CardDeclined("no funds")

    policy = "jms.redeliveryPolicy.maximumRedeliveries=2&jms.redeliveryPolicy.redeliveryDelay=150"
    settings = settings.with_overrides({"spring.activemq.broker-url": f"{broker_url}?{policy}"})
    with JmsApplication(handle, settings=settings) as app:
        app.template.send(name, "pay", properties={"kept": "yes"})
        (dead,) = dead_letters(app.template, name)

    assert [call[1:] for call in calls] == [(1, False), (2, True), (3, True)]
    assert all(later[0] - earlier[0] > 0.14 for earlier, later in itertools.pairwise(calls))
    assert (dead.body, dead.properties["kept"]) == ("pay", "yes")
    assert "CardDeclined: no funds" in cause(dead)


def test_the_default_retry_doubles_from_one_second_up_to_thirty_six_times():
    retry = Retry()

    assert [retry.delay_after(n) for n in range(1, 10) if retry.allows(n)] == [1, 2, 4, 8, 16, 30]


def test_payloads_that_cannot_convert_are_dead_lettered_at_once_with_their_causes(settings, name):
    seen = []

    @jms_listener(name, retry=SLOW)
    def handle(order: Order):
        seen.append(order.id)

    with JmsApplication(handle, settings=settings) as app:
        app.template.send_all(name, ["{broken", "{}", '{"id": 3}'])
        dead = {message.body: cause(message) for message in dead_letters(app.template, name, 2)}
        wait_until(lambda: seen)

    assert seen == [3]
    assert "Invalid JSON" in dead["{broken"]
    assert "id: Field required" in dead["{}"]


@pytest.mark.parametrize("ack", ["transacted", "auto", "client", "dups_ok"])
def test_a_later_success_does_not_acknowledge_an_earlier_failure(settings, template, name, ack):
    @jms_listener(name, ack=ack, concurrency=2, retry=SLOW)
    def handle(text: str, message: Message):
        if text == "fails":
            raise CardDeclined
        message.acknowledge()

    template.send_all(name, ["fine", "fails", "fine", "fine", "fails", "fine"])
    with JmsApplication(handle, settings=settings) as app:
        wait_until(lambda: (stats := app.listeners["handle"].stats()).handled == 4 and stats.retried == 2)

    assert bodies(template, name) == ["fails", "fails"]


@pytest.mark.brokers("vm")
def test_returning_without_acknowledging_in_client_mode_is_a_failure(settings, name):
    @jms_listener(name, ack="client", retry=NEVER)
    def handle(text: str):
        pass

    with JmsApplication(handle, settings=settings) as app:
        app.template.send(name, "x")

        assert "must call message.acknowledge()" in cause(dead_letters(app.template, name)[0])


def test_a_handlers_sends_commit_with_its_ack_or_not_at_all(settings, template, name):
    @jms_listener(name, retry=QUICK)
    async def relay(text: str, message: Message, jms: AsyncJmsTemplate):
        await jms.send(f"{name}.out", f"{text} on try {message.delivery_count}")
        await asyncio.to_thread(app.template.send, f"{name}.out", "from a thread")
        if message.delivery_count < 3:
            raise CardDeclined

    with JmsApplication(relay, settings=settings) as app:
        app.template.send(name, "paid")
        wait_until(lambda: app.listeners["relay"].stats().handled)

    assert bodies(template, f"{name}.out") == ["paid on try 3", "from a thread"]
    assert bodies(template, name) == []


def test_concurrent_transactions_and_plain_acks_do_not_disturb_each_other(settings, template, name):
    @jms_listener(name, concurrency=8)
    def relay(number: int, jms: JmsTemplate):
        if number % 3 == 0:
            jms.send(f"{name}.out", number)

    template.send_all(name, range(300))
    with JmsApplication(relay, settings=settings) as app:
        wait_until(lambda: app.listeners["relay"].stats().handled == 300)

    assert sorted(map(int, bodies(template, f"{name}.out"))) == list(range(0, 300, 3))
    assert bodies(template, name) == []


@pytest.mark.brokers("vm")
def test_sends_in_the_other_ack_modes_do_not_join(settings, name):
    @jms_listener(name, ack="auto", retry=QUICK)
    def handle(jms: JmsTemplate):
        jms.send(f"{name}.out", "sent")
        raise CardDeclined

    with JmsApplication(handle, settings=settings) as app:
        app.template.send(name, "x")
        dead_letters(app.template, name)

        assert bodies(app.template, f"{name}.out") == ["sent"] * 3


@pytest.mark.brokers("vm")
async def test_a_send_from_a_task_that_outlives_its_handler_raises(settings, name):
    tasks, go = [], asyncio.Event()

    @jms_listener(name)
    async def handle(jms: AsyncJmsTemplate):
        async def send_late():
            await go.wait()
            await jms.send(f"{name}.out", "late")

        tasks.append(asyncio.create_task(send_late()))

    async with JmsApplication(handle, settings=settings) as app:
        await app.async_template.send(name, "x")
        await async_wait_until(lambda: app.listeners["handle"].stats().handled)
        go.set()

        with pytest.raises(IllegalStateError, match="outlived"):
            await tasks[0]


@pytest.mark.parametrize(("destination", "persistent"), [("queue://{}", False), ("topic://{}", True)])
def test_a_message_that_activemq_would_discard_is_dead_lettered_too(settings, name, destination, persistent):
    @jms_listener(destination.format(name), retry=QUICK)
    def handle(text: str):
        raise CardDeclined

    with JmsApplication(handle, settings=settings) as app:
        sent_id = app.template.send(destination.format(name), "precious", persistent=persistent)
        (dead,) = dead_letters(app.template, name)

    assert (dead.body, dead.persistent, dead.properties["originalMessageId"]) == ("precious", True, sent_id)
    assert "CardDeclined" in cause(dead)


def test_each_consumer_that_fails_on_one_event_gets_its_own_dead_letter(settings, name):
    queues = [f"Consumer.{consumer}.VirtualTopic.{name}" for consumer in "ab"]

    @jms_listener(queues[0], retry=NEVER)
    @jms_listener(queues[1], retry=NEVER)
    @jms_listener(f"topic://VirtualTopic.{name}", subscription="c", retry=NEVER)
    @jms_listener(f"topic://VirtualTopic.{name}", subscription="d", retry=NEVER)
    def handle(text: str):
        raise CardDeclined

    with JmsApplication(handle, settings=settings) as app:
        app.template.send(f"topic://VirtualTopic.{name}", "event")
        dead = dead_letters(app.template, name, 4)

    assert sorted(each.properties["originalDestination"] for each in dead) == [
        *(f"queue://{queue}" for queue in queues),
        *[f"topic://VirtualTopic.{name}"] * 2,
    ]


@pytest.mark.brokers("vm")
def test_an_exception_that_is_never_retried_is_dead_lettered_at_once(settings, name):
    @jms_listener(name, retry=Retry(initial_delay=600, never=(LookupError,)))
    def handle(text: str):
        raise KeyError(text)

    with JmsApplication(handle, settings=settings) as app:
        app.template.send(name, "missing")

        assert "KeyError" in cause(dead_letters(app.template, name)[0])


@pytest.mark.brokers("vm")
@pytest.mark.parametrize("error", [asyncio.CancelledError, SystemExit, KeyboardInterrupt])
def test_no_exception_from_a_handler_or_its_error_handler_ends_the_listener(
    settings, name, handler_kind, error, caplog
):
    seen, reported = [], []

    @jms_listener(name, retry=NEVER)
    @handler_kind
    def handle(text: str):
        if text == "bad":
            raise error
        seen.append(text)

    async def on_error(failure, message):
        reported.append((type(failure), message.body))
        raise error

    with JmsApplication(handle, settings=settings, error_handler=on_error) as app:
        app.template.send_all(name, ["bad", "good"])
        wait_until(lambda: seen)

    assert reported == [(error, "bad")]
    assert "error handler that failed too" in caplog.text


@pytest.mark.brokers("vm")
def test_an_error_handler_runs_with_a_failed_conversion_as_the_current_exception(settings, name):
    reported = []

    @jms_listener(name)
    def handle(order: Order): ...

    with JmsApplication(handle, settings=settings, error_handler=lambda *_: reported.append(sys.exception())) as app:
        app.template.send(name, "no order")
        wait_until(lambda: reported)

    assert [type(error) for error in reported] == [ConversionError]


@pytest.mark.brokers("openwire")
def test_clean_stops_never_count_against_a_message(settings, template, name):
    counts = []

    @jms_listener(name, retry=Retry(max_redeliveries=1, initial_delay=600))
    def handle(message: Message):
        counts.append(message.delivery_count)
        raise CardDeclined

    template.send(name, "deadly")
    with JmsApplication(handle, settings=settings) as app:
        listener = app.listeners["handle"]
        for delivery in range(1, 26):
            wait_until(lambda: listener.stats().retried == delivery)  # noqa: B023
            listener.stop()
            listener.start()

        wait_until(lambda: listener.stats().retried == 26)
        assert listener.stats().dead_lettered == listener.stats().parked == 0
    assert counts[:2] == [1, 2]


@pytest.mark.brokers("tcp")
@pytest.mark.parametrize("options", [{"concurrency": 5}, {"batch_size": 5}])
def test_lost_links_never_count_against_a_message(broker_url, proxy, template, name, options):
    link, cuts, done = proxy(broker_url), iter(range(12)), set()

    def many(texts: list[str]):
        if "unlucky" in texts and next(cuts, None) is not None:
            link.cut()
        else:
            done.update(texts)

    def one(text: str):
        many([text])

    listener = jms_listener(name, id="it", **options)(one if "concurrency" in options else many)
    template.send_all(name, texts := ["first", "second", "unlucky", "fourth", "fifth"])
    url = f"failover:({link.url})?initialReconnectDelay=10&useExponentialBackOff=false"
    with application_at(url, listener) as app:
        wait_until(lambda: done == set(texts), timeout=90)
        assert app.listeners["it"].stats().dead_lettered == app.listeners["it"].stats().parked == 0


@pytest.mark.parametrize("source", ["{}", "Consumer.a.VirtualTopic.{}"])
def test_a_message_that_expires_before_its_retry_is_dead_lettered_with_its_cause(settings, name, source):
    @jms_listener(source.format(name), retry=SLOW)
    def handle(message: Message):
        expirations.append(message.expiration / 1000)
        raise CardDeclined

    def has_failed_in_time():
        app.template.send(destination, "short-lived", time_to_live=1)
        expired_at = time.time() + 1
        wait_until(lambda: time.time() > expired_at)
        return expirations

    expirations, destination = [], name if source == "{}" else f"topic://VirtualTopic.{name}"
    with JmsApplication(handle, settings=settings) as app:
        wait_until(has_failed_in_time)
        wait_until(lambda: app.listeners["handle"].stats().held)
        app.listeners["handle"].retry_now()
        wait_until(lambda: any("CardDeclined (expired" in cause(each) for each in dead_letters(app.template, name)))

    assert len(expirations) == 1


def test_a_stop_dead_letters_the_plain_topic_messages_that_await_a_retry(settings, template, name):
    @jms_listener(f"topic://{name}", retry=SLOW, concurrency=2)
    def handle(text: str):
        raise CardDeclined(text)

    with JmsApplication(handle, settings=settings) as app:
        template.send_all(f"topic://{name}", ["one", "two"])
        wait_until(lambda: app.listeners["handle"].stats().held == 2)

    causes = sorted(map(cause, dead_letters(template, name, 2)))
    causes = [each.partition(" [failed at")[0] for each in causes]
    assert causes == [f"CardDeclined: {text} (stopped before its next try)" for text in ("one", "two")]


def test_a_stop_dead_letters_all_of_a_failed_batch_from_a_plain_topic(settings, template, name):
    @jms_listener(f"topic://{name}", retry=SLOW, batch_size=3, batch_wait=600)
    def handle(texts: list[str]):
        raise CardDeclined

    with JmsApplication(handle, settings=settings) as app:
        template.send_all(f"topic://{name}", ["a", "b", "c"])
        wait_until(lambda: app.listeners["handle"].stats().held)

    assert sorted(each.body for each in dead_letters(template, name, 3)) == ["a", "b", "c"]


@pytest.mark.brokers("vm")
def test_a_listener_that_fails_on_the_dead_letter_queue_keeps_the_message(settings, template):
    @jms_listener("ActiveMQ.DLQ", retry=NEVER)
    def handle(text: str):
        raise CardDeclined

    template.send("ActiveMQ.DLQ", "last copy")
    with JmsApplication(handle, settings=settings) as app:
        wait_until(lambda: app.listeners["handle"].stats().held)

    assert bodies(template, "ActiveMQ.DLQ") == ["last copy"]


def test_a_prefetched_message_that_has_expired_is_not_handled(settings, template, name):
    seen, go = [], threading.Event()

    @jms_listener(f"{name}?consumer.prefetchSize=10")
    def handle(text: str):
        go.wait(30)
        seen.append(text)

    with JmsApplication(handle, settings=settings) as app:
        template.send(name, "first")
        template.send(name, "stale", time_to_live=0.5)
        expired_at = time.time() + 0.5
        template.send(name, "last")
        wait_until(lambda: app.listeners["handle"].stats().buffered and time.time() > expired_at)
        go.set()
        wait_until(lambda: "last" in seen)

    assert seen == ["first", "last"]


def test_a_message_that_a_broker_without_a_scheduler_delivers_early_is_held_until_due(secured_activemq, name):
    from jmsframework import Settings
    from tests.support.activemq import ADMIN

    seen = {}

    @jms_listener(name)
    def handle(text: str, message: Message):
        seen[text] = time.time() - message.timestamp / 1000

    login = {"broker-url": secured_activemq.url, "user": ADMIN.name, "password": ADMIN.password}
    with JmsApplication(handle, settings=Settings.of({"spring.activemq": login})) as app:
        app.template.send(name, "distant", delay=600)
        app.template.send(name, "delayed", delay=2)
        app.template.send(name, "prompt")
        wait_until(lambda: len(seen) >= 2)
        assert app.listeners["handle"].stats().held == 1

    assert seen.keys() == {"prompt", "delayed"}
    assert seen["delayed"] >= 2


@pytest.mark.brokers("openwire")
def test_a_restart_that_is_cut_short_keeps_the_order_of_what_the_last_stop_gave_back(settings, template, name):
    def run_until_it_fails_on(failing):
        @jms_listener(name, id="it", retry=SLOW)
        def handle(number: int):
            if number == failing:
                raise CardDeclined

        with JmsApplication(handle, settings=settings) as app:
            wait_until(lambda: app.listeners["it"].stats().held)

    template.send_all(name, range(400))
    run_until_it_fails_on(100)  # its prefetch has grown, so it gives many back
    run_until_it_fails_on(100)  # this one has only that message

    assert [template.receive_and_convert(name, int) for _ in range(300)] == list(range(100, 400))
