"""The relay among other relays, and with a broker that is down, full or unwilling."""

import asyncio
import threading
import time
from contextlib import ExitStack

import pytest
from sqlalchemy import NullPool, create_engine, event, text

from jmsframework import BrokerService, ConfigurationError, JmsApplication, JmsTemplate, MapMessage, Settings
from jmsframework.observability import Metrics
from jmsframework.sql import Outbox
from tests.support.activemq import ADMIN, GUEST, MIB
from tests.support.waiting import TIMEOUT, async_wait_until, wait_until

on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def relaying(outbox, url, **activemq):
    keys = {f"spring.activemq.{key}": value for key, value in {"broker-url": url, **activemq}.items()}
    return JmsApplication(outbox, settings=Settings.of(keys))


def write(engine, outbox, destination, *payloads, **options):
    with engine.begin() as db:
        return [outbox.send(db, destination, payload, **options) for payload in payloads]


def bodies(template, queue):
    return [message.body for message in template.browse(queue)]


def claims(engine):
    with engine.connect() as db:
        return set(db.execute(text("SELECT claimed_by, claimed_until_ms FROM jms_outbox WHERE claimed_by > ''")))


@pytest.mark.brokers("vm")
def test_several_relays_send_each_message_once_and_in_order(engine, broker_url, template):
    writer, sent = Outbox(engine), [str(number) for number in range(200)]
    with ExitStack() as stack:
        for _ in range(3):
            stack.enter_context(relaying(Outbox(engine, poll_interval=0.01, takeover_after=60), broker_url))
        for first in range(0, len(sent), 20):
            write(engine, writer, "q", *sent[first : first + 20])
        wait_until(lambda: not writer.pending())

    assert bodies(template, "q") == sent


@pytest.mark.brokers("vm")
def test_the_rows_of_a_dead_relay_are_taken_over_and_nothing_overtakes_them(engine, broker_url, template):
    outbox, until_ms = Outbox(engine, poll_interval=0.01), int(time.time() * 1000) + 300
    write(engine, outbox, "q", "first")
    with engine.begin() as db:
        db.execute(text("UPDATE jms_outbox SET claimed_by = 'dead', claimed_until_ms = :until"), {"until": until_ms})
    write(engine, outbox, "q", "second")

    with relaying(outbox, broker_url):
        wait_until(lambda: not outbox.pending())

    assert bodies(template, "q") == ["first", "second"]
    assert next(template.browse("q")).timestamp >= until_ms


@pytest.mark.brokers("embedded-tcp")
def test_writes_go_on_while_the_broker_is_down_and_follow_when_it_is_back(engine, broker_url, proxy, template):
    outbox, link = Outbox(engine, takeover_after=0.1), proxy(broker_url)
    link.refuse()
    with relaying(outbox, link.url):
        write(engine, outbox, "q", "first")
        first_claim = wait_until(lambda: claims(engine))
        write(engine, outbox, "q", "x" * 2 * MIB)  # SQLite would refuse it if the waiting relay held a lock
        wait_until(lambda: claims(engine) - first_claim, what="the waiting relay to extend its claim")
        link.accept()
        wait_until(lambda: not outbox.pending())

    assert [len(body) for body in bodies(template, "q")] == [5, 2 * MIB]


@on_sqlite
@pytest.mark.brokers("embedded-tcp")
def test_a_stop_does_not_wait_for_a_broker_that_is_down(engine, broker_url, proxy, caplog):
    outbox, link = Outbox(engine), proxy(broker_url)
    link.refuse()
    with relaying(outbox, f"{link.url}?jms.sendTimeout=0") as app:
        write(engine, outbox, "q", "text")
        wait_until(lambda: claims(engine) and app.template.pool_stats().sessions_in_use, what="the relay to be sending")

    assert (outbox.pending(), claims(engine)) == (1, set())
    assert "did not shut down cleanly" not in caplog.text


@on_sqlite
@pytest.mark.brokers("vm")
async def test_a_stop_in_the_middle_of_a_claim_releases_it(engine, broker_url):
    outbox, is_claiming = Outbox(engine, takeover_after=3600), threading.Event()
    write(engine, outbox, "q", "text")
    relays = []

    @event.listens_for(engine, "after_cursor_execute")
    def hold_the_claim(_db, _cursor, statement, *_):
        if statement.startswith("UPDATE") and not is_claiming.is_set():
            is_claiming.set()
            wait_until(lambda: relays and relays[0].cancelling())

    async with relaying(outbox, broker_url):
        await async_wait_until(is_claiming.is_set)
        relays += [task for task in asyncio.all_tasks() if task.get_name() == "jms-outbox"]
    await async_wait_until(lambda: not engine.pool.checkedout())

    assert (outbox.pending(), claims(engine)) == (1, set())


@on_sqlite
@pytest.mark.brokers("vm")
def test_a_stop_sends_what_was_just_committed(engine, broker_url, template, patient_stop):
    with relaying(Outbox(engine, poll_interval=3600), broker_url):
        write(engine, Outbox(engine), "q", "last")

    assert bodies(template, "q") == ["last"]


@on_sqlite
@pytest.mark.brokers("embedded-tcp")
def test_a_batch_whose_link_broke_is_sent_again_with_its_ids(engine, broker_url, proxy, template):
    outbox, link = Outbox(engine), proxy(broker_url)
    ids = write(engine, outbox, "q", "first", "the marker")
    cut = link.cut_on(b"the marker", deliver=True)
    with relaying(outbox, link.url):
        wait_until(lambda: not outbox.pending())

    assert cut.is_set()
    assert [message.properties["outboxId"] for message in template.browse("q")] == ids


@on_sqlite
@pytest.mark.brokers("embedded-tcp")
def test_a_message_that_ends_the_link_does_not_hold_up_those_before_it(engine, broker_url, proxy, template):
    outbox, link = Outbox(engine), proxy(broker_url)
    write(engine, outbox, "q", "before", "the marker")
    for _ in range(50):
        link.cut_on(b"the marker")
    with relaying(outbox, link.url):
        wait_until(lambda: outbox.pending() == 1)

    assert bodies(template, "q") == ["before"]


@on_sqlite
def test_a_full_queue_fails_no_message(engine, activemq, name, caplog):
    outbox, queue = Outbox(engine), f"small.{name}"
    with relaying(outbox, f"{activemq.url}?jms.sendTimeout=500"), JmsTemplate.from_url(activemq.url) as template:
        template.send(queue, bytes(70_000))
        write(engine, outbox, queue, "held up")
        wait_until(lambda: "destination is full" in caplog.text)
        assert (outbox.pending(), outbox.failed()) == (1, [])

        template.receive(queue, timeout=TIMEOUT)
        assert template.receive_and_convert(queue, str, timeout=TIMEOUT) == "held up"


@on_sqlite
def test_a_backlog_larger_than_its_queue_gets_through(engine, activemq, name, caplog):
    outbox, queue, sent = Outbox(engine), f"small.{name}", [f"{number:30000}" for number in range(4)]
    write(engine, outbox, queue, *sent)
    received = []
    with relaying(outbox, f"{activemq.url}?jms.sendTimeout=500"), JmsTemplate.from_url(activemq.url) as template:
        while sent[-1] not in received:
            received.append(template.receive(queue, timeout=TIMEOUT).body)

    # The short time-out covers a commit too, and a batch whose commit is in doubt is rightly sent again.
    may_repeat = "The commit got no answer" in caplog.text
    assert (list(dict.fromkeys(received)) if may_repeat else received) == sent


@on_sqlite
@pytest.mark.parametrize("scheme", ["tcp", "stomp"])
def test_refused_messages_are_set_aside_and_can_be_retried_or_discarded(engine, secured_activemq, name, scheme):
    url = secured_activemq.url if scheme == "tcp" else f"{secured_activemq.stomp_url}?wireFormat.maxFrameSize={MIB}"
    outbox, allowed, forbidden = Outbox(engine, poll_interval=0.01), f"public.{name}", f"private.{name}"
    write(engine, outbox, allowed, "before")
    [too_large] = write(engine, outbox, allowed, bytes(MIB + 1))
    [not_allowed] = write(engine, outbox, forbidden, "secret")
    write(engine, outbox, allowed, "after")

    with relaying(outbox, url, user=GUEST.name, password=GUEST.password) as app:
        wait_until(lambda: not outbox.pending())
        assert bodies(app.template, allowed) == ["before", "after"]
    failed = outbox.failed()
    assert [(each.id, each.destination) for each in failed] == [
        (too_large, f"queue://{allowed}"),
        (not_allowed, f"queue://{forbidden}"),
    ]
    assert "not authorized" in failed[1].error

    assert outbox.retry(not_allowed) == 1
    assert (outbox.discard("unknown"), outbox.discard(too_large)) == (False, True)
    with relaying(outbox, url, user=ADMIN.name, password=ADMIN.password) as app:
        assert app.template.receive_and_convert(forbidden, str, timeout=TIMEOUT) == "secret"
    assert outbox.failed() == []


@on_sqlite
@pytest.mark.brokers("vm", "embedded-stomp")
def test_a_message_that_the_broker_cannot_make_sense_of_is_set_aside(engine, broker_url, template, name):
    outbox = Outbox(engine)
    if broker_url.startswith("stomp"):
        bad = write(engine, outbox, name, MapMessage({"a": 1}))
    else:
        bad = write(engine, outbox, name, "too late", properties={"AMQ_SCHEDULED_DELAY": 10**17})
    write(engine, outbox, name, "good")
    with relaying(outbox, broker_url):
        wait_until(lambda: not outbox.pending())

    assert ([each.id for each in outbox.failed()], bodies(template, name)) == (bad, ["good"])


@pytest.mark.brokers("vm")
def test_a_damaged_row_and_one_of_a_later_format_are_set_aside(engine, broker_url, template):
    outbox = Outbox(engine)
    write(engine, outbox, "q", "damaged", "later", "good")
    with engine.begin() as db:
        db.execute(text("UPDATE jms_outbox SET headers = '{}' WHERE position = 1"))
        db.execute(text("UPDATE jms_outbox SET version = 2 WHERE position = 2"))
    with relaying(outbox, broker_url):
        wait_until(lambda: not outbox.pending())

    damaged, later = outbox.failed()
    assert "damaged" in damaged.error
    assert "format 2" in later.error
    assert bodies(template, "q") == ["good"]
    assert outbox.retry() == 2


@on_sqlite
@pytest.mark.brokers("vm")
async def test_outboxes_on_one_engine_share_one_relay_and_its_application_s_settings(engine, settings):
    first, second, unseen = (Outbox(engine, poll_interval=3600) for _ in range(3))
    settings = settings.with_overrides({"spring.jms.template.priority": 8})
    async with JmsApplication(first, second, first, settings=settings) as app:
        write(engine, unseen, "q", "text")

        assert (await app.async_template.receive("q", timeout=TIMEOUT)).priority == 8
        assert [task.get_name() for task in asyncio.all_tasks()].count("jms-outbox") == 1


@on_sqlite
@pytest.mark.brokers("vm")
def test_one_outbox_is_not_relayed_to_two_brokers(engine, broker_url, name):
    outbox, other = Outbox(engine), BrokerService(f"{name}-other", persistent=False)
    with other, relaying(outbox, broker_url), pytest.raises(ConfigurationError, match="wrong broker"):
        relaying(outbox, f"vm://{other.name}").start()


@pytest.mark.brokers("vm")
def test_the_lag_is_part_of_health_and_metrics(engine, settings, tmp_path):
    outbox, metrics = Outbox(engine, poll_interval=0.01), Metrics()
    empty = Outbox(create_engine(f"sqlite:///{tmp_path}/other.db", poolclass=NullPool))
    write(engine, outbox, "q", "first", "second")
    with engine.begin() as db:  # written 100 s ago, and taken by a relay that hangs
        db.execute(text("UPDATE jms_outbox SET created_ms = created_ms - 100000"))
        db.execute(text("UPDATE jms_outbox SET claimed_by = 'other', claimed_until_ms = created_ms * 2"))

    with JmsApplication(outbox, Outbox(engine), empty, metrics, settings=settings) as app:
        wait_until(lambda: not app.health())
        health = app.health()
        assert "The outbox's oldest message has waited" in health.problem
        assert health.details["outbox"]["pending"] == metrics.registry.get_sample_value("jms_outbox_pending") == 2
        assert (
            100
            <= health.details["outbox"]["lag_seconds"]
            <= metrics.registry.get_sample_value("jms_outbox_lag_seconds")
        )

        with engine.begin() as db:
            db.execute(text("UPDATE jms_outbox SET claimed_until_ms = 0"))
        wait_until(app.health)
        assert app.health().details == {"outbox": {"pending": 0, "lag_seconds": 0}}


@on_sqlite
@pytest.mark.brokers("vm")
def test_a_relay_that_cannot_read_its_table_is_down(engine, settings):
    with JmsApplication(Outbox(engine, create_table=False, max_lag=0.01), settings=settings) as app:
        assert "no such table" in wait_until(lambda: app.health().problem)

        Outbox(engine)
        wait_until(app.health)


@on_sqlite
@pytest.mark.brokers("vm")
def test_an_outbox_is_relayed_only_to_its_template_s_broker(engine, broker_url):
    other = JmsTemplate.from_url("vm://other?create=false")
    with (
        relaying(Outbox(engine, template=JmsTemplate.from_url(broker_url)), broker_url),
        pytest.raises(ConfigurationError, match="template for vm://other"),
    ):
        Outbox(engine, template=other)

    with pytest.raises(ConfigurationError, match="template for vm://other"):
        relaying(Outbox(engine, template=other), broker_url).start()


def test_a_full_queue_holds_up_only_its_own_rows_for_every_relay(engine, activemq, name, monkeypatch):
    monkeypatch.setattr("jmsframework.outbox.batch._PATIENCE_SECONDS", 0.3)
    outbox, full, url = Outbox(engine, poll_interval=0.01), f"small.{name}", f"{activemq.url}?jms.sendTimeout=0"
    # On an engine of its own it hears of no commit, so it relays only what it finds at its start.
    sleepy = Outbox(create_engine(engine.url, poolclass=NullPool), poll_interval=3600)
    with JmsTemplate.from_url(activemq.url) as template:
        template.send(full, bytes(70_000))
        write(engine, outbox, full, "first")
        write(engine, outbox, name, "passes")
        write(engine, outbox, full, "second")
        with relaying(sleepy, url):
            assert template.receive_and_convert(name, str, timeout=TIMEOUT) == "passes"
            with relaying(outbox, url):
                write(engine, outbox, name, "passes too")
                assert template.receive_and_convert(name, str, timeout=TIMEOUT) == "passes too"
                assert outbox.failed() == []

                template.receive(full, timeout=TIMEOUT)
                received = [template.receive_and_convert(full, str, timeout=TIMEOUT) for _ in range(2)]
    assert received == ["first", "second"]


@on_sqlite
def test_a_stop_releases_the_rows_that_wait_for_a_full_queue(engine, activemq, name, monkeypatch):
    monkeypatch.setattr("jmsframework.outbox.batch._PATIENCE_SECONDS", 0.1)
    outbox, full = Outbox(engine, takeover_after=3600), f"small.{name}"
    with relaying(outbox, activemq.url) as app:
        app.template.send(full, bytes(70_000))
        write(engine, outbox, full, "text")
        wait_until(lambda: any(owner.startswith("held") for owner, _ in claims(engine)))

    assert (outbox.pending(), claims(engine)) == (1, set())


@on_sqlite
def test_rows_that_share_a_batch_with_a_full_queue_go_on_in_order(engine, activemq, name):
    outbox, full, sent = Outbox(engine, max_lag=0.01), f"small.{name}", [str(number) for number in range(10)]
    for each in sent:
        write(engine, outbox, full, each)
        write(engine, outbox, name, each)
    with JmsTemplate.from_url(activemq.url) as template:
        template.send(full, bytes(70_000))
        with relaying(outbox, f"{activemq.url}?jms.sendTimeout=0") as app:
            wait_until(lambda: outbox.pending() == 10)
            wait_until(lambda: f"holding back its messages to queue://{full}." in app.health().problem)
            template.receive(full, timeout=TIMEOUT)
            wait_until(lambda: not outbox.pending())

        assert [bodies(template, queue) for queue in (name, full)] == [sent, sent]
