"""A job in one application."""

import asyncio
import logging
import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from dependency_injector import containers, providers

from jmsframework import (
    ConfigurationError,
    HandlerTimeoutError,
    Interceptor,
    JmsApplication,
    JmsSecurityError,
    JmsTemplate,
    Provide,
    Retry,
    Settings,
    Tick,
    scheduled,
)
from jmsframework.observability import Metrics
from jmsframework.observability.asyncapi import asyncapi_document
from jmsframework.testing import JmsTestKit
from tests.support.activemq import GUEST
from tests.support.brokers import bodies, settings_at
from tests.support.waiting import TIMEOUT, async_wait_until, wait_until

on_one_broker = pytest.mark.brokers("vm")


@pytest.fixture
def kit():
    with JmsTestKit() as kit:
        yield kit


def test_a_job_runs_at_its_ticks_and_its_sends_commit_together(settings, template, name):
    runs, errors = [], []

    @scheduled(every=0.2)
    def poll(tick: Tick, jms: JmsTemplate):
        runs.append(tick.due)
        jms.send(name, f"{len(runs)}a")
        if len(runs) == 2:
            raise KeyError("half done")
        jms.send(name, f"{len(runs)}b")

    with JmsApplication(poll, settings=settings, error_handler=lambda error, _: errors.append(error)) as app:
        wait_until(lambda: app.listeners["poll"].stats().handled >= 2)
        assert app.health()

    assert bodies(template, name)[:4] == ["1a", "1b", "3a", "3b"]
    assert runs == sorted(set(runs))
    assert {due.microsecond % 200_000 for due in runs} == {0}
    assert [type(error) for error in errors] == [KeyError]
    assert app.listeners["poll"].stats().dead_lettered == 1


def test_ticks_that_come_during_a_run_are_skipped_and_counted(settings):
    runs, may_finish, metrics = [], threading.Event(), Metrics()

    @scheduled(every=0.2)
    def slow(tick: Tick):
        runs.append(tick.due)
        may_finish.wait(TIMEOUT)

    def reading(metric):
        return metrics.registry.get_sample_value(metric, {"listener": "slow"})

    with JmsApplication(slow, metrics, settings=settings):
        wait_until(lambda: runs)
        skipped = reading("jms_ticks_skipped_total")
        wait_until(lambda: reading("jms_ticks_skipped_total") >= skipped + 3)
        assert len(runs) == 1
        assert reading("jms_next_tick_timestamp_seconds") > runs[0].timestamp()
        may_finish.set()
        wait_until(lambda: reading("jms_messages_handled_total") >= 2)
        assert reading("jms_handler_seconds_count") >= 2

    assert runs[1] - runs[0] >= timedelta(seconds=0.8)


def test_ticks_that_come_while_all_are_down_are_skipped(settings):
    runs = []

    @scheduled(every=0.2)
    def poll(tick: Tick):
        runs.append(tick.due)

    with JmsApplication(poll, settings=settings):
        wait_until(lambda: runs)
    stopped = datetime.now(UTC)
    wait_until(lambda: datetime.now(UTC) > stopped + timedelta(seconds=0.7))
    restarted = datetime.now(UTC)
    with JmsApplication(poll, settings=settings):
        wait_until(lambda: runs[-1] > restarted)

    assert [due for due in runs if stopped < due < restarted] == []


@pytest.mark.brokers("embedded-tcp")
def test_a_tick_that_comes_while_the_broker_is_away_runs_when_it_is_back(broker_url, proxy):
    runs, link = [], proxy(broker_url)

    @scheduled(cron=f"{(datetime.now(UTC).second + 2) % 60} * * * * ?", zone=UTC)
    def poll(tick: Tick):
        runs.append(tick.due)

    with JmsApplication(poll, settings=settings_at(link.url)) as app:
        link.refuse()
        link.cut()
        due = app.jobs["poll"].next_tick
        wait_until(lambda: app.jobs["poll"].next_tick > due and not app.health(), timeout=90)
        link.accept()
        wait_until(lambda: due in runs and app.health())


@pytest.mark.brokers("embedded-tcp")
def test_the_stop_is_clean_while_the_broker_is_frozen(broker_url, proxy, caplog):
    link = proxy(broker_url)
    settings = settings_at(link.url, **{"close-timeout": "100ms"})

    with JmsApplication(scheduled(every=0.1, id="poll")(lambda: None), settings=settings) as app:
        wait_until(lambda: app.listeners["poll"].stats().handled)
        link.stall()
        wait_until(lambda: datetime.now(UTC) > app.jobs["poll"].next_tick + timedelta(seconds=0.2))

    assert [record.message for record in caplog.records if record.levelno >= logging.ERROR] == []


@on_one_broker
async def test_an_async_method_is_injected_intercepted_and_read_from_the_settings(settings, caplog):
    seen, intercepted = [], []

    class Services(containers.DeclarativeContainer):
        table = providers.Object("stock")

    class Poller:
        @scheduled(cron="${poll.cron}", zone="${poll.zone:Asia/Shanghai}")
        async def poll(self, tick: Tick, table: str = Provide[Services.table], limit: int = 5):
            seen.append((tick.due.tzinfo, table, limit, asyncio.get_running_loop()))

    class Watcher(Interceptor):
        @contextmanager
        def handling(self, listener_id, messages):
            intercepted.append(listener_id)
            yield

    caplog.set_level(logging.INFO)
    settings = settings.with_overrides({"poll.cron": "* * * * * ?"})
    async with JmsApplication(Poller, Watcher(), container=Services, settings=settings) as app:
        await async_wait_until(lambda: seen)
        assert app.health().listeners == {"Poller.poll": "consuming"}

    assert seen[0] == (ZoneInfo("Asia/Shanghai"), "stock", 5, asyncio.get_running_loop())
    assert intercepted[0] == "Poller.poll"
    assert "Poller.poll  * * * * * ? (Asia/Shanghai)" in caplog.text


@on_one_broker
def test_a_job_that_is_off_or_not_started_leaves_no_tick_behind(settings, template, name):
    beats = []
    off = scheduled(cron="${poll.cron:-}", id="off")(lambda: None)
    idle = scheduled(every=0.1, id="idle", auto_startup=False)(lambda: None)
    beat = scheduled(every=0.1, id="beat")(lambda: beats.append(1))

    with JmsApplication(off, idle, beat, settings=settings) as app:
        wait_until(lambda: len(beats) >= 3)
        assert [app.jobs[each].next_tick for each in ("off", "idle")] == [None, None]
        assert app.listeners["off"].stats().calls == 0
        assert bodies(template, f"jmsframework.ticks.{name}.idle") == []
        app.listeners["idle"].start()
        wait_until(lambda: app.listeners["idle"].stats().handled)


@pytest.mark.brokers("vm", "activemq-tcp", "activemq-stomp")
def test_applications_of_other_names_each_get_the_tick_whatever_is_in_those_names(settings, name):
    first, second = set(), set()

    def application(suffix, job_id, ticks):
        @scheduled(every=0.2, id=job_id)
        def poll(tick: Tick):
            ticks.add(tick.due)

        return JmsApplication(poll, settings=settings.with_overrides({"spring.application.name": name + suffix}))

    with application(".a", "b,* 库存?", first), application("", "a.b,* 库存?", second):
        wait_until(lambda: first & second)


@on_one_broker
def test_a_stray_message_and_a_clock_that_is_far_ahead_do_not_stop_a_job(settings, template, name, caplog):
    with JmsApplication(scheduled(every=0.1, id="poll")(lambda: None), settings=settings) as app:
        stats = app.listeners["poll"].stats
        wait_until(lambda: stats().handled)
        for report in (b"\xff", "soon", "2999-01-01T00:00Z"):
            template.send(f"jmsframework.clock.{name}.poll", report)
        wait_until(lambda: "over a minute ahead" in caplog.text)
        handled = stats().handled
        wait_until(lambda: stats().handled > handled + 1)
        assert app.health()


@on_one_broker
def test_health_tells_of_a_last_tick_that_lies_in_the_future(settings, template, name):
    template.send(f"jmsframework.clock.{name}.poll", "2999-01-01T00:00Z")

    with JmsApplication(scheduled(every=0.1, id="poll")(lambda: None), settings=settings) as app:
        assert "Set the clocks right" in wait_until(lambda: app.health().problem)


def test_a_user_who_may_not_use_the_jobs_queues_is_told_at_the_start(secured_activemq):
    settings = settings_at(secured_activemq.url, user=GUEST.name, password=GUEST.password)

    with pytest.raises(JmsSecurityError, match=r"not authorized.*jmsframework\.ticks\.test\.poll"):
        JmsApplication(scheduled(every=60, id="poll")(lambda: None), settings=settings).start()


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"cron": ""}, "0 field"),
        ({"cron": "0 0 0 * * ? 2030"}, "7 field"),
        ({"cron": "@reboot"}, "1 field"),
        ({"cron": "0 61 * * * ?"}, "Bad minute"),
        ({"cron": "? * * * * *"}, "Bad second"),
        ({"cron": "0 0 0 *,32 * ?"}, "Bad day-of-month"),
        ({"cron": "0 0 0 L-31 * ?"}, "Bad day-of-month"),
        ({"cron": "0 0 0 ? * FRY"}, "Bad day-of-week"),
        ({"cron": "0 0 0 30 2 ?"}, "never comes"),
        ({"cron": "0 0 0 1 * MON#2"}, "never comes"),
        ({"cron": "${no.such.key}"}, "no.such.key"),
        ({"cron": "@daily", "zone": "Asia/Peking"}, "no time zone 'Asia/Peking'"),
        ({"cron": "@daily", "zone": "Asia"}, "no time zone"),
        ({"cron": "@daily", "zone": 8}, "no time zone"),
        ({"every": 0}, "every is 0"),
        ({"every": float("inf")}, "every is inf"),
        ({"every": "often"}, "often"),
        ({"every": "${poll.every:50ms}"}, "every is '50ms'"),
        ({"every": 5, "zone": "UTC"}, "zone has no effect"),
    ],
)
def test_a_bad_schedule_stops_the_start(kit, options, problem):
    with pytest.raises(ConfigurationError, match=f"Job 'poll' cannot start.*{problem}"):
        kit.start(scheduled(id="poll", **options)(lambda: None))


def test_other_mistakes_say_what_to_do(kit):
    for arguments, options in [((), {}), ((print,), {}), (("@daily",), {"every": 5})]:
        with pytest.raises(ConfigurationError, match="either cron or every"):
            scheduled(*arguments, **options)
    with pytest.raises(ConfigurationError, match=r"'order' cannot be bound: nothing provides it"):
        kit.start(scheduled(every=5)(lambda order: None))


def test_a_job_on_a_shared_broker_needs_the_applications_name():
    settings = Settings.of({"spring.activemq.broker-url": "tcp://127.0.0.1:61616"})

    with pytest.raises(ConfigurationError, match=r"Set spring\.application\.name"):
        JmsApplication(scheduled(every=5)(lambda: None), settings=settings).scan()


def test_the_kit_fires_a_job_and_the_clock_does_not(kit):
    class Poller:
        @scheduled(cron="* * * * * ?", zone="Asia/Shanghai")
        def poll(self, tick: Tick, jms: JmsTemplate):
            jms.send("polled", tick.due.isoformat())

    app = kit.start(Poller)
    started = datetime.now(UTC)
    wait_until(lambda: datetime.now(UTC) > started + timedelta(seconds=1.2))
    kit.fire(Poller.poll, datetime(2030, 1, 31, 3))
    kit.fire("Poller.poll", datetime(2030, 1, 31, 3, tzinfo=UTC))
    kit.wait_until_idle()

    assert kit.payloads("polled", str) == ["2030-01-31T03:00:00+08:00", "2030-01-31T11:00:00+08:00"]
    assert asyncapi_document(app)["channels"] == {}
    with pytest.raises(ConfigurationError, match=r"The jobs are: Poller\.poll"):
        kit.fire("pol")


def test_a_job_with_retry_gets_the_same_tick_again(kit):
    ticks = []

    @scheduled(every=3600, retry=Retry(max_redeliveries=1))
    def poll(tick: Tick):
        ticks.append(tick)
        raise KeyError

    kit.start(poll)
    kit.fire(poll)
    kit.wait_until_idle(skip_delays=True, tolerate=KeyError)

    assert ticks == [Tick(ticks[0].due, redelivered=False), Tick(ticks[0].due, redelivered=True)]
    assert len(kit.dead_letters()) == 1


def test_a_run_that_passes_its_timeout_fails_and_the_next_tick_runs(jms):
    runs = []

    @scheduled(every="1h", timeout="${poll.timeout}")
    async def poll():
        runs.append("begun")
        if len(runs) == 1:
            await asyncio.Event().wait()

    @scheduled(every="1h")
    def patient(): ...

    app = jms.start(poll, patient, settings={"poll.timeout": "300ms", "spring.jms.listener.timeout": "1s"})
    jms.fire(poll)
    jms.fire(poll)
    jms.wait_until_idle(tolerate=HandlerTimeoutError)

    assert [type(error) for error in jms.failures] == [HandlerTimeoutError]
    assert len(runs) == 2
    assert app.listeners["patient"].config.timeout is None
