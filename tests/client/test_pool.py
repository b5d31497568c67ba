"""The templates' pool: its limits, its waiting, and the coming and going of its connections."""

import asyncio
import contextvars
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from jmsframework import AsyncJmsTemplate, ClosedError, JmsConnectionError, PoolExhaustedError
from tests.support.brokers import application_at, bodies, collector, settings_at, template_at
from tests.support.waiting import async_wait_until, wait_until

pytestmark = pytest.mark.brokers("embedded-tcp")


def elsewhere(function, *arguments):
    """Call it outside the caller's transaction."""
    return contextvars.Context().run(function, *arguments)


@pytest.mark.parametrize(
    ("pool", "least_wait"), [({"block-if-full-timeout": "200ms"}, 0.2), ({"block-if-full": False}, 0)]
)
def test_a_full_pool_raises_and_names_the_limit(broker_url, name, pool, least_wait):
    with template_at(broker_url, pool={"max-sessions-per-connection": 1, **pool}) as template:
        started = time.monotonic()
        with template.transaction(), pytest.raises(PoolExhaustedError, match=r"all 1 .*max-sessions-per-connection"):
            elsewhere(template.send, name, "turned away")
        assert least_wait <= time.monotonic() - started < 10
        template.send(name, "later")

        stats = template.pool_stats()
        assert (stats.times_exhausted, stats.sessions_in_use, stats.waiting) == (1, 0, 0)
        assert bodies(template, name) == ["later"]


async def test_waiters_are_served_in_turn_and_a_cancelled_one_takes_nothing_along(broker_url, template, name):
    async with AsyncJmsTemplate.from_settings(settings_at(broker_url, pool={"max-sessions-per-connection": 1})) as jms:
        async with jms.transaction():
            sends = [elsewhere(asyncio.create_task, jms.send(name, text)) for text in "abc"]
            await async_wait_until(lambda: jms.pool_stats().waiting == 3)
            sends.pop(1).cancel()
        await asyncio.gather(*sends)
        assert (jms.pool_stats().sessions_in_use, jms.pool_stats().waiting) == (0, 0)

    assert bodies(template, name) == ["a", "c"]


def test_closing_ends_the_wait(broker_url, name):
    template = template_at(broker_url, pool={"max-sessions-per-connection": 1})
    with ThreadPoolExecutor() as threads, template.transaction():
        waiter = threads.submit(elsewhere, template.send, name, "never sent")
        wait_until(lambda: template.pool_stats().waiting)
        template.close()
        assert isinstance(waiter.exception(), ClosedError)


def test_connections_are_opened_only_as_they_are_needed_up_to_the_limit(link, name, stack):
    template = stack.enter_context(template_at(link.url, pool={"max-connections": 3}))
    for _ in range(5):
        template.send(name, "one at a time")
    assert link.connections == 1

    with ThreadPoolExecutor(6) as threads:
        receives = [threads.submit(template.receive, f"{name}.other") for _ in range(6)]
        wait_until(lambda: template.pool_stats().sessions_in_use == 6)
        template.send_all(f"{name}.other", list("123456"))
    assert sorted(receive.result().body for receive in receives) == list("123456")
    assert link.connections == template.pool_stats().connections_opened == 1 + 3  # for sends, and for receives


@pytest.mark.brokers("network")
def test_an_idle_connection_is_evicted_but_never_one_in_use(link, name):
    with template_at(link.url, pool={"idle-timeout": "40ms"}) as template:
        with template.transaction():
            template.send(name, "early")
            time.sleep(0.2)
            template.send(name, "late")
            assert template.pool_stats().connections_evicted == 0
        wait_until(lambda: link.open_connections == 0)
        assert (template.pool_stats().connections, template.pool_stats().connections_evicted) == (0, 1)
        assert bodies(template, name) == ["early", "late"]


def test_a_connection_that_awaits_a_reply_is_not_evicted(broker_url, template, name):
    with template_at(broker_url, pool={"idle-timeout": "40ms"}) as asker, ThreadPoolExecutor() as threads:
        with asker.transaction():  # keeps the connection in use until the request is out
            answer = threads.submit(elsewhere, asker.send_and_receive, name, "question", str)
            request = template.receive(name)
        time.sleep(0.2)
        template.send(request.reply_to, "answer", correlation_id=request.correlation_id)
        assert answer.result() == "answer"


def test_an_outage_holds_a_send_even_if_the_connection_was_evicted_before(link, name):
    with template_at(link.url, pool={"idle-timeout": "40ms"}) as template, ThreadPoolExecutor() as threads:
        template.send(name, "before")
        wait_until(lambda: template.pool_stats().connections_evicted)
        link.refuse()
        held = threads.submit(template.send, name, "held")
        time.sleep(0.1)
        link.accept()
        held.result()
        assert bodies(template, name) == ["before", "held"]


def test_a_connection_that_failed_is_replaced_and_one_that_was_cut_is_kept(link, name):
    link.refuse()
    with template_at(link.url) as template:
        with pytest.raises(JmsConnectionError):
            template.send(name, "never sent")
        link.accept()
        template.send(name, "on a new connection")
        link.cut()
        template.send(name, "on a new link")

        stats = template.pool_stats()
        assert (stats.connections, stats.connections_opened) == (1, 2)
        assert (stats.connections_replaced, stats.reconnects) == (1, 1)


@pytest.mark.brokers("default")
def test_one_client_id_serves_two_durables_beside_a_pool_of_four(broker_url, name):
    topic = f"topic://{name}"
    (audit, audited), (billing, billed) = (collector(topic, subscription=each) for each in ("audit", "billing"))
    app = application_at(broker_url, audit, billing, client_id=name, pool={"max-connections": 4})
    with app, ThreadPoolExecutor() as threads:
        receives = [threads.submit(app.template.receive, name) for _ in range(4)]
        wait_until(lambda: app.template.pool_stats().connections == 4)
        app.template.send_all(name, list("1234"))
        assert all(receive.result() for receive in receives)
        app.template.send(topic, "event")
        wait_until(lambda: audited == billed == ["event"])
        assert app.health()
