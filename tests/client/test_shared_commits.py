"""Handlers share commits, and a worker runs ahead of its own. No guarantee may suffer from that."""

import threading
import time
from collections import Counter

import pytest

from jmsframework import JmsApplication, JmsSecurityError, JmsTemplate, Retry, jms_listener
from tests.support.activemq import ADMIN, GUEST
from tests.support.brokers import FILLER, application_at, bodies, collector, queue_statistics, settings_at, template_at
from tests.support.dead_letters import dead_letters
from tests.support.waiting import wait_until

pytestmark = pytest.mark.brokers("vm", "activemq-tcp", "activemq-stomp")


def numbers_on(template, queue):
    return [int(body.rstrip("x")) for body in bodies(template, queue)]


def test_output_keeps_its_order_whatever_its_size(settings, template, name):
    @jms_listener(name, send_to=f"{name}.out")
    def relay(number: int):
        return str(number) + "x" * (200_000 if number % 50 == 7 else 0)

    template.send_all(name, range(300))
    with JmsApplication(relay, settings=settings) as app:
        wait_until(lambda: app.listeners["relay"].stats().handled == 300)

    assert numbers_on(template, f"{name}.out") == list(range(300))
    assert bodies(template, name) == []


def test_a_failed_handler_sends_nothing_and_is_not_passed(settings, template, name):
    tries = Counter()

    @jms_listener(name, retry=Retry(initial_delay=0.01))
    def relay(number: int, jms: JmsTemplate):
        jms.send(f"{name}.out", number)
        tries[number] += 1
        if number % 20 == 5 and tries[number] == 1:
            raise ValueError

    template.send_all(name, range(100))
    with JmsApplication(relay, settings=settings) as app:
        wait_until(lambda: app.listeners["relay"].stats().handled == 100)

    assert numbers_on(template, f"{name}.out") == list(range(100))


@pytest.mark.parametrize("concurrency", [1, 8])
@pytest.mark.parametrize("mends", [False, True])
def test_a_refused_send_is_charged_to_its_own_message(secured_activemq, name, concurrency, mends):
    source, target, tries, errors = f"public.{name}", f"public.{name}.out", Counter(), []

    @jms_listener(source, concurrency=concurrency, retry=Retry(max_redeliveries=1, initial_delay=0.05))
    def relay(number: int, jms: JmsTemplate):
        tries[number] += 1
        jms.send(target, str(number) + "x" * (200_000 if number == 170 else 0))
        if number in (100, 120) and not (mends and tries[number] > 1):
            jms.send(f"readonly.{name}", "refused")

    url = secured_activemq.url
    with template_at(url, user=ADMIN.name, password=ADMIN.password) as admin:
        admin.send_all(source, range(200))
        settings = settings_at(url, user=GUEST.name, password=GUEST.password)
        with JmsApplication(relay, settings=settings, error_handler=lambda error, _: errors.append(error)) as app:
            stats = app.listeners["relay"].stats
            wait_until(lambda: stats().handled + stats().dead_lettered + stats().discarded == 200)
        output = numbers_on(admin, target)

    assert (output if concurrency == 1 else sorted(output)) == [n for n in range(200) if mends or n not in (100, 120)]
    assert {number for number, count in tries.items() if count > 1} - {170} == {100, 120}
    assert [type(error.__cause__) for error in errors] == [JmsSecurityError] * (2 if mends else 4)


@pytest.mark.brokers("tcp")
@pytest.mark.parametrize("reached_the_broker", [False, True])
def test_a_lost_link_neither_loses_nor_doubles_any_output(link, template, name, reached_the_broker):
    @jms_listener(name, send_to=f"{name}.out")
    def relay(number: int):
        if number == 100 and not cuts:
            cuts.append(link.cut_on_commit(deliver=reached_the_broker))
        return number

    cuts = []
    template.send_all(name, range(300))
    with application_at(link.url, relay) as app:
        wait_until(lambda: app.reconnects and queue_statistics(template, name)["size"] == 0)

    assert numbers_on(template, f"{name}.out") == list(range(300))
    assert dead_letters(template, name, 0) == []


@pytest.mark.brokers("embedded-tcp")
def test_a_worker_runs_only_a_little_ahead_of_its_commits(link, template, name):
    calls = []

    @jms_listener(f"{name}?consumer.prefetchSize=200", id="relay", send_to=f"{name}.out")
    def relay(number: int):
        if number == 0:
            wait_until(lambda: app.listeners["relay"].stats().buffered == 199)
            link.stall()
        else:
            time.sleep(0.005)
        calls.append(number)
        return number

    with application_at(link.url, relay) as app:
        template.send_all(name, range(200))
        wait_until(lambda: app.listeners["relay"].state == "held back")
        assert len(calls) <= 6
        link.resume()
        wait_until(lambda: app.listeners["relay"].stats().handled == 200)


def test_a_stop_commits_all_that_has_run(settings, template, name):
    calls, is_under_way = [], threading.Event()

    @jms_listener(name, send_to=f"{name}.out")
    def relay(number: int):
        calls.append(number)
        if number == 100:
            is_under_way.set()
        return number

    template.send_all(name, range(350))
    with JmsApplication(relay, settings=settings):
        wait_until(is_under_way.is_set, interval=0.001)

    assert numbers_on(template, f"{name}.out") == calls
    assert numbers_on(template, name) == list(range(len(calls), 350))


@pytest.mark.brokers("tcp", "activemq-stomp")
def test_output_keeps_its_order_through_a_queue_that_is_often_full(small_url, name):
    @jms_listener(name, send_to=f"small.{name}")
    def relay(number: int):
        time.sleep(0.001)  # so that a group fits the queue
        return number

    drain, received = collector(f"small.{name}", rate_limit="200/s")
    with application_at(small_url, relay, drain) as app:
        app.template.send_all(name, range(300))
        wait_until(lambda: len(received) >= 300, timeout=90)

    assert list(map(int, received)) == list(range(300))


@pytest.mark.brokers("activemq-tcp")
def test_a_full_queue_holds_up_only_the_handlers_that_send_to_it(broker_url, template, name):
    @jms_listener(name, concurrency=4)
    def relay(number: int, jms: JmsTemplate):
        jms.send(f"small.{name}" if number == 50 else f"{name}.out", number)

    template.send(f"small.{name}", FILLER)
    template.send_all(name, range(200))
    with application_at(broker_url, relay) as app:
        wait_until(lambda: app.listeners["relay"].stats().handled == 199)
        assert template.receive_and_convert(f"small.{name}") == FILLER
        wait_until(lambda: app.listeners["relay"].stats().handled == 200)
        assert app.listeners["relay"].stats().failed == 0

    assert numbers_on(template, f"small.{name}") == [50]
    assert sorted(numbers_on(template, f"{name}.out")) == [number for number in range(200) if number != 50]


@pytest.mark.brokers("tcp")
def test_a_large_output_takes_no_room_from_the_earlier_ones_that_it_waits_for(small_url, name):
    @jms_listener(name, send_to=f"small.{name}")
    def relay(number: int):
        return str(number) + "x" * (200_000 if number % 10 == 9 else 0)

    drain, received = collector(f"small.{name}")
    with template_at(small_url) as template:
        template.send_all(name, range(30))
    with application_at(small_url, relay, drain):
        wait_until(lambda: len(received) >= 30, timeout=20)

    assert [int(text.rstrip("x")) for text in received] == list(range(30))
