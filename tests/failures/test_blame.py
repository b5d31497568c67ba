"""Only its own deeds count against a message, and what becomes of each is counted."""

import re
import threading
import time
from datetime import UTC, datetime

import pytest

from jmsframework import JmsApplication, JmsTemplate, Retry, jms_listener
from tests.support.activemq import GUEST
from tests.support.brokers import application_at, bodies, collector, settings_at
from tests.support.dead_letters import dead_letters
from tests.support.processes import python_script
from tests.support.waiting import wait_until

pytestmark = pytest.mark.brokers("vm", "activemq-tcp")

# Each life is a forked child, since starting Python a dozen times would be slow.
CRASH_LOOP = """
    import os, sys, time
    from jmsframework import jms_listener
    from jmsframework.client import parking
    from jmsframework.client.receiving import suspects
    from tests.support.brokers import application_at

    url, name = sys.argv[1:]
    suspects.CRASH_WAITS_SECONDS, parking.PROVEN_AFTER_SECONDS = (0.1, 0.1, 0.1), 0

    @jms_listener(name, concurrency=3)
    @jms_listener(f"{name}.other", concurrency=3)
    def handle(text: str):
        time.sleep(0.02 if text == "deadly" else 0.1)
        if text == "deadly":
            print("dies", flush=True)
            os._exit(1)
        os.write(1, f"handled {text}\\n".encode())

    while os.fork():
        os.wait()
    application_at(url, handle).run()
"""


@pytest.mark.brokers("activemq-tcp")
def test_only_the_message_that_kills_its_process_is_dead_lettered(broker_url, template, name):
    template.send_all(name, ["a", "deadly", "b"])
    template.send(f"{name}.other", "c")

    with python_script(CRASH_LOOP, broker_url, name) as worker:
        dead_letters(template, name, timeout=90)
        wait_until(lambda: all(f"handled {text}" in worker.lines for text in "abc"))

    (dead,) = dead_letters(template, name)
    assert dead.body == "deadly"
    assert re.search(r"keeps killing its process.* after 9 tries", dead.properties["dlqDeliveryFailureCause"])
    assert "runs it alone" in worker.output


@pytest.mark.brokers("tcp")
def test_a_message_that_outlived_many_crashes_runs_alone(broker_url, proxy, template, name, caplog):
    running, overlaps = set(), []

    def crash_while_holding_it():
        link = proxy(broker_url)
        with JmsTemplate.from_url(link.url) as crasher, pytest.raises(ZeroDivisionError), crasher.transaction():
            assert crasher.receive(name, timeout=20)
            link.refuse()
            link.cut()
            raise ZeroDivisionError

    @jms_listener(name, id="suspect")
    @jms_listener(f"{name}.other", id="other", concurrency=2)
    @jms_listener(f"{name}.other", id="late", auto_startup=False)
    def handle(text: str, app: JmsApplication):
        running.add(text)
        if text == "suspect":
            app.listeners["late"].start()
        time.sleep(0.02)
        if "suspect" in running and len(running) > 1:
            overlaps.append(set(running))
        running.remove(text)

    template.send(name, "suspect")
    for _ in range(3):
        crash_while_holding_it()
    template.send_all(f"{name}.other", map(str, range(20)))
    with application_at(broker_url, handle) as app:
        wait_until(lambda: sum(each.stats().handled for each in app.listeners.values()) == 21)

    assert overlaps == []
    assert "runs it alone" in caplog.text


@pytest.mark.brokers("vm", "activemq-tcp", "activemq-stomp")
def test_a_dead_letter_says_why_when_where_and_how_often(settings, name):
    @jms_listener(name, retry=Retry(max_redeliveries=2, initial_delay=0))
    def bill(text: str):
        raise LookupError("no such card")

    before = datetime.now(UTC).replace(microsecond=0)
    with JmsApplication(bill, settings=settings) as app:
        app.template.send(name, "x")
        (dead,) = dead_letters(app.template, name)

    stamp = rf"LookupError: no such card \[failed at (\S+) on queue://{name} \(Listener bill\), after 3 tries\]"
    failed_at = datetime.fromisoformat(re.search(stamp, dead.properties["dlqDeliveryFailureCause"])[1])
    assert -1 <= (failed_at - before).total_seconds() <= (datetime.now(UTC) - before).total_seconds()


@pytest.mark.parametrize(("persistent", "counts"), [(True, (1, 0)), (False, (0, 1))])
def test_a_message_that_the_broker_discards_is_not_counted_as_dead_lettered(secured_activemq, name, persistent, counts):
    @jms_listener(f"public.{name}", retry=Retry(max_redeliveries=0))
    def handle(text: str):
        raise LookupError

    settings = settings_at(secured_activemq.url, user=GUEST.name, password=GUEST.password)
    with JmsApplication(handle, settings=settings) as app:
        app.template.send(f"public.{name}", "x", persistent=persistent)

        wait_until(lambda: ((stats := app.listeners["handle"].stats()).dead_lettered, stats.discarded) == counts)


@pytest.mark.brokers("activemq-tcp", "activemq-stomp")
def test_a_worker_whose_clock_is_ahead_drops_nothing_that_the_broker_still_has(settings, template, name, monkeypatch):
    handle, texts = collector(name)
    template.send_all(name, ["x"] * 5, time_to_live=60)
    true_time = time.time
    monkeypatch.setattr(time, "time", lambda: true_time() + 120)

    with JmsApplication(handle, settings=settings):
        wait_until(lambda: len(texts) == 5)


def test_each_message_that_expires_in_the_prefetch_is_counted(settings, template, name, caplog):
    go = threading.Event()

    @jms_listener(f"{name}?consumer.prefetchSize=10")
    def handle(text: str):
        go.wait(30)

    def two_have_arrived_and_expired():
        template.send(name, "stale", time_to_live=0.3)
        expired_at = time.time() + 0.35
        wait_until(lambda: time.time() > expired_at)
        return listener.stats().buffered >= 2

    with JmsApplication(handle, settings=settings) as app:
        listener = app.listeners["handle"]
        template.send(name, "first")
        wait_until(two_have_arrived_and_expired)
        arrived = listener.stats().buffered
        go.set()
        wait_until(lambda: listener.stats().expired >= arrived)

        assert (listener.stats().handled, listener.stats().dead_lettered) == (1, 0)
    assert bodies(template, name) == []
    assert caplog.text.count("expired before its turn") == 1
