"""ActiveMQ with the settings that production brokers have. Each holds for the destinations with one prefix."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from jmsframework import JmsError, Retry, jms_listener
from jmsframework.admin.statistics import read_statistics
from tests.support.brokers import FILLER, application_at, bodies, collector, queue_statistics, template_at
from tests.support.dead_letters import dead_letters
from tests.support.policies import COMPOSITES
from tests.support.waiting import TIMEOUT, wait_until

NO_RETRY = Retry(max_redeliveries=0)


@pytest.fixture
def url(production_activemq):
    return production_activemq.url


@pytest.fixture
def template(url):
    with template_at(url) as template:
        yield template


def failing(destination, **options):
    """A listener, and the list of the texts that it has failed on."""
    tries = []

    @jms_listener(destination, **options)
    def fail(text: str):
        tries.append(text)
        raise ValueError("the real cause")

    return fail, tries


def queue_exists(template, name):
    return any(each.destination.name == name for each in read_statistics(template).destinations)


@pytest.mark.parametrize(
    ("destination", "options", "count"),
    [
        ("prefetch.{}", {"concurrency": 8}, 3000),  # enough for the prefetch to grow to its largest
        ("prefetch.{}?consumer.prefetchSize=1000", {}, 10),
        ("topic://prefetch.{}", {}, 10),
        ("topic://prefetch.{}?consumer.prefetchSize=100", {"subscription": "audit"}, 10),
    ],
    ids=["adaptive", "fixed", "topic", "durable"],
)
def test_a_prefetch_policy_of_0_does_not_stop_a_listener(url, name, destination, options, count):
    listener, texts = collector(destination.format(name), **options)
    with application_at(url, listener, client_id=name) as app:
        app.template.send_all(destination.format(name).partition("?")[0], ["x"] * count)

        wait_until(lambda: len(texts) == count)


@pytest.mark.parametrize("how", COMPOSITES)
def test_a_composite_queue_loses_nothing_for_a_full_queue_beside_one_with_room(url, how):
    received, texts = [], [f"{number:02}{FILLER[:3000]}" for number in range(24)]

    @jms_listener(f"small.{how}")
    def drain(text: str):
        time.sleep(0.01)
        received.append(text)

    with application_at(url, drain) as app, ThreadPoolExecutor(12) as threads:
        app.template.send(f"composite.{how}", texts[0])
        app.template.send(f"small.{how}", FILLER)
        if how == "together":
            list(threads.map(partial(app.template.send, f"composite.{how}"), texts[1:]))
        else:
            for start in range(1, len(texts), 4):
                app.template.send_all(f"composite.{how}", texts[start : start + 4])
        wait_until(lambda: len(received) > len(texts))
        assert sorted(bodies(app.template, f"roomy.{how}")) == texts

    assert sorted(received) == [*texts, FILLER]


def test_a_consumer_that_is_closed_as_slow_keeps_its_counts_and_disturbs_no_other(url, name, caplog):
    slow, tries = failing(f"abort.{name}", retry=Retry(max_redeliveries=2, initial_delay=1, multiplier=1))
    started, is_over = [], threading.Event()

    @jms_listener(name)
    def other(text: str):
        started.append(text)
        is_over.wait(TIMEOUT)

    app = application_at(url, slow, other)
    app.reconfigure(app.settings.with_overrides({"spring.jms.listener.max-connections": 1}))
    with app:
        app.template.send(name, "y")
        app.template.send(f"abort.{name}", "x")
        (letter,) = dead_letters(app.template, f"abort.{name}")
        is_over.set()

        assert "as too slow" in caplog.text
        assert "the real cause" in letter.properties["dlqDeliveryFailureCause"]
        assert (tries, started, app.reconnects) == (["x"] * 3, ["y"], 0)


@pytest.mark.parametrize(("scheme", "subscription"), [("queue", None), ("topic", "audit")])
def test_a_handler_that_outlasts_the_brokers_patience_gets_done_and_commits_once(url, name, scheme, subscription):
    source, texts = f"{scheme}://abort.{name}", []

    @jms_listener(source, subscription=subscription, send_to=name)
    def work(text: str):
        texts.append(text)
        time.sleep(1 if text == "long" else 0)  # the broker waits 0.3 s for an ack
        return text

    with application_at(url, work, client_id=name) as app:
        app.template.send(source, "long")
        wait_until(lambda: bodies(app.template, name), interval=0.1)
        app.template.send(source, "next")
        wait_until(lambda: "next" in bodies(app.template, name), interval=0.1)

        assert bodies(app.template, name) == ["long", "next"]
        assert app.reconnects == 0


def test_an_idle_queue_of_a_virtual_topic_is_not_collected_while_the_application_runs(url, template, name):
    queue, unused = f"Consumer.gc.VirtualTopic.{name}", f"Consumer.gc.unused.{name}"
    listener, texts = collector(queue, auto_startup=False, id="late")
    with application_at(url, listener) as app:
        template.send(unused, "x")
        template.receive(unused)
        wait_until(lambda: not queue_exists(template, unused), interval=0.1)

        template.send(f"topic://VirtualTopic.{name}", "event")
        app.listeners["late"].start()

        wait_until(lambda: texts == ["event"])


def test_a_queue_that_refuses_sends_fails_no_transaction_to_another(careless_activemq, name):
    full, count = f"small.{name}", 100

    def send_in_transaction(queue):
        try:
            template.send_all(queue, ["a", "b"])
        except JmsError:
            return False
        return True

    with template_at(careless_activemq.url) as template, ThreadPoolExecutor(8) as threads:
        template.send(full, FILLER)
        outcomes = list(threads.map(send_in_transaction, [full, name] * count))

        assert (set(outcomes[::2]), set(outcomes[1::2])) == ({False}, {True})
        assert [queue_statistics(template, each)["size"] for each in (full, name)] == [1, 2 * count]


def test_a_full_store_holds_back_only_the_listener_that_sends_to_it(url, template, name):
    @jms_listener(f"{name}.in", send_to=f"fullstore.{name}")
    def forward(text: str):
        return text

    other, texts = collector(f"{name}.other")
    app = application_at(url, forward, other, **{"close-timeout": "100ms"})
    app.reconfigure(app.settings.with_overrides({"spring.lifecycle.timeout-per-shutdown-phase": "100ms"}))
    with app:
        template.send(f"{name}.in", "stuck")
        wait_until(lambda: app.health().status == "DEGRADED")
        template.send(f"{name}.other", "passes")
        template.send(f"{name}.pulled", "too")

        wait_until(lambda: texts == ["passes"])
        assert app.template.receive(f"{name}.pulled").body == "too"
    assert bodies(template, f"{name}.in") == ["stuck"]


def test_our_own_dead_letters_join_the_brokers_on_a_queues_own_dead_letter_queue(careless_activemq, name):
    queue = f"individual.{name}"
    listener, _ = failing(queue, retry=NO_RETRY)
    with application_at(careless_activemq.url, listener) as app:
        app.template.send("ActiveMQ.DLQ", "another queue's")
        app.template.send(queue, "the broker moves this")
        wait_until(lambda: queue_exists(app.template, f"DLQ.{queue}"), interval=0.1)
        app.template.send(queue, "and would discard this", persistent=False)

        wait_until(lambda: len(bodies(app.template, f"DLQ.{queue}")) == 2, interval=0.1)
        assert dead_letters(app.template, queue, 0) == []


def test_a_declared_dead_letter_queue_gets_a_virtual_topics_letters(url, name):
    queue = f"Consumer.individual.VirtualTopic.{name}"
    listener, _ = failing(queue, retry=NO_RETRY)
    app = application_at(url, listener)
    app.reconfigure(app.settings.with_overrides({"spring.jms.declare-queues": f"DLQ.{queue}"}))
    with app:
        app.template.send(f"topic://VirtualTopic.{name}", "event")

        wait_until(lambda: bodies(app.template, f"DLQ.{queue}") == ["event"], interval=0.1)


def test_the_redelivery_plugin_adds_no_tries_and_no_dead_letters(url, name):
    queue = f"redelivered.{name}"
    listener, tries = failing(queue, id="fail", retry=Retry(max_redeliveries=2, initial_delay=0))
    with application_at(url, listener) as app:
        app.template.send(queue, "first")
        dead_letters(app.template, queue)
        app.template.send(queue, "second")
        letters = dead_letters(app.template, queue, 2)

    assert tries == ["first"] * 3 + ["second"] * 3
    assert app.listeners["fail"].stats().dead_lettered == 2
    for letter in letters:
        assert "the real cause" in letter.properties["dlqDeliveryFailureCause"]
        assert "after 3 tries" in letter.properties["dlqDeliveryFailureCause"]


def test_a_selector_gets_past_a_few_pages_and_says_when_the_queue_is_stuck(url, template, name):
    template.send_all(name, ["unwanted"] * 450)
    template.send(name, "wanted", properties={"region": "eu"})
    listener, texts = collector(name, selector="region = 'eu'", id="eu")
    with application_at(url, listener) as app, pytest.MonkeyPatch.context() as patch:
        patch.setattr("jmsframework.client.starvation._IDLE_SECONDS", 0.1)
        patch.setattr("jmsframework.client.starvation._USUAL_SECONDS", 0.1)

        wait_until(lambda: texts == ["wanted"])
        wait_until(lambda: app.health().status == "DEGRADED")
        assert "maxPageSize" in app.listeners["eu"].reason

        sweeper, swept = collector(name)
        with application_at(url, sweeper):
            wait_until(lambda: len(swept) == 450 and app.health().status == "UP")
