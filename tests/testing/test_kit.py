import asyncio
import threading
from dataclasses import dataclass

import pytest
from dependency_injector import containers, providers
from sqlalchemy import create_engine
from sqlalchemy.ext.asyncio import create_async_engine

from jmsframework import (
    ConfigurationError,
    ConversionError,
    IllegalStateError,
    JmsApplication,
    JmsTemplate,
    Provide,
    Queue,
    Retry,
    jms_listener,
)
from jmsframework.sql import Outbox
from jmsframework.testing import JmsTestKit, NotIdleError


@dataclass
class Order:
    id: int


class Declined(Exception):
    pass


@jms_listener("orders")
def decline(order: Order, jms: JmsTemplate):
    jms.send("topic://billed", order)
    raise Declined(f"order {order.id}")


@pytest.mark.parametrize("ack", ["transacted", "auto", "dups_ok"])
def test_idle_means_that_a_chain_of_listeners_has_finished(jms, ack):
    @jms_listener("a", send_to="topic://b", concurrency=3, ack=ack)
    def first(number: int):
        return number

    @jms_listener("topic://b", send_to="topic://VirtualTopic.c", ack=ack)
    async def second(number: int):
        return number

    @jms_listener("Consumer.x.VirtualTopic.c", batch_size=5, batch_wait=0.005, ack=ack)
    def third(numbers: list[int], template: JmsTemplate):
        for number in numbers:
            template.send("topic://d", number)

    @jms_listener("topic://d", subscription="last", ack=ack)
    def fourth(number: int):
        arrived.append(number)

    arrived = []
    jms.start(first, second, third, fourth, settings={"spring.application.name": "chain"})
    for number in range(15):
        jms.send("a", number)
        jms.wait_until_idle()
        assert arrived == list(range(number + 1))


def test_a_time_out_names_what_is_still_busy(jms):
    entered, release = threading.Event(), threading.Event()

    @jms_listener("orders")
    def slow(order: Order):
        entered.set()
        release.wait()

    jms.start(slow)
    jms.also_wait_for("The import", lambda: not release.is_set())
    jms.send("orders", Order(1))
    entered.wait()

    with pytest.raises(NotIdleError, match="The import is busy; Listener 'slow' is handling 1 message"):
        jms.wait_until_idle(timeout=0.01)
    release.set()


def test_messages_that_no_running_listener_wants_are_not_work(jms):
    @jms_listener("orders", selector="urgent")
    def urgent(order: Order): ...

    @jms_listener("parked", auto_startup=False)
    def parked(order: Order): ...

    jms.start(urgent, parked)
    jms.send("orders", Order(1), properties={"urgent": True})
    jms.send("orders", Order(2))
    jms.send("parked", Order(3))
    jms.wait_until_idle()

    assert jms.payloads("orders", Order) == jms.payloads("orders", Order) == [Order(2)]
    assert jms.payloads("parked", Order) == [Order(3)]


@pytest.mark.parametrize("concurrency", [1, 2])
def test_retries_are_stepped_through_or_skipped(jms, concurrency):
    listener = {"max-concurrency": concurrency, "retry.initial-delay": "1h"}
    jms.start(decline, settings={"spring.jms.listener": listener})
    jms.template.send_all("orders", [Order(1), Order(2), Order(3)])
    # With one worker, order is kept, so the others wait behind the first.
    tried = 1 if concurrency == 1 else 3

    jms.wait_until_idle(tolerate=Declined)
    assert len(jms.failures) == tried
    jms.retry_now()
    jms.wait_until_idle(tolerate=Declined)
    assert len(jms.failures) == 2 * tried
    jms.wait_until_idle(skip_delays=True, tolerate=Declined)

    assert len(jms.failures) == 21
    assert sorted((dead.cause, dead.destination) for dead in jms.dead_letters()) == [
        (f"Declined: order {number}", Queue("orders")) for number in (1, 2, 3)
    ]
    assert jms.messages("topic://billed") == [], "those sends were rolled back"


def test_endless_retries_end_in_a_time_out_with_their_cause(jms):
    jms.start(decline, settings={"spring.jms.listener.retry": {"max-redeliveries": -1, "initial-delay": "1h"}})
    jms.send("orders", Order(1))
    jms.wait_until_idle(tolerate=Declined)

    with pytest.raises(NotIdleError, match="Listener 'decline'"):
        jms.wait_until_idle(0.05, skip_delays=True, tolerate=Declined)


def test_delays_are_fast_forwarded(jms):
    for hours in (1, 5, 900):
        jms.send("reminders", hours, delay=hours * 3600)
    jms.wait_until_idle()
    assert jms.messages("reminders") == []

    jms.fast_forward(2 * 3600)
    assert jms.payloads("reminders", int) == [1]
    jms.wait_until_idle(skip_delays=True)
    assert jms.payloads("reminders", int) == [1, 5, 900]


def test_a_failure_is_raised_in_the_test_and_still_reaches_the_error_handler(jms):
    seen = []
    app = JmsApplication(decline, error_handler=lambda error, _: seen.append(type(error)))
    jms.start(app, settings={"spring.jms.listener.retry.initial-delay": "1h"})

    jms.send("orders", "not an order")
    with pytest.raises(ConversionError):
        jms.wait_until_idle(tolerate=Declined)
    jms.send("orders", Order(1))
    with pytest.raises(Declined, match="tolerate=Declined") as raised:
        jms.wait_until_idle()
    jms.wait_until_idle()

    assert raised.traceback[-1].name == "decline"
    assert seen == [ConversionError, Declined]


@pytest.mark.parametrize("fail", [AssertionError, pytest.fail.Exception])
def test_an_assertion_that_failed_in_a_handler_fails_a_test_that_never_waits(fail):
    @jms_listener("orders", retry=Retry(0))
    def check(order: Order):
        raise fail("wrong order")

    with pytest.raises(fail, match="wrong order"), JmsTestKit() as jms:
        jms.start(check)
        jms.send("orders", Order(1))
        jms.template.receive("ActiveMQ.DLQ")


class Services(containers.DeclarativeContainer):
    rate = providers.Object(1)
    prices = providers.Singleton(dict, rate=rate)


@jms_listener("quotes")
def quote(_: str, prices=Provide[Services.prices]):
    return prices["rate"]


@pytest.mark.parametrize("key", [lambda _: "rate", lambda _: Services.rate, lambda services: services.rate])
def test_an_override_reaches_singletons_that_were_made_already_and_ends_with_the_test(key):
    services = Services()
    services.prices()

    with JmsTestKit() as jms:
        jms.start(quote, container=services, overrides={key(services): 5})
        assert jms.template.send_and_receive("quotes", "", int) == 5

    assert services.prices() == {"rate": 1}


def test_an_overridden_resource_is_never_opened(jms):
    class WithResource(containers.DeclarativeContainer):
        prices = providers.Resource(pytest.fail)

    @jms_listener("quotes")
    def look_up(_: str, prices=Provide["prices"]):
        return prices["rate"]

    jms.start(look_up, container=WithResource, overrides={"prices": {"rate": 3}})

    assert jms.template.send_and_receive("quotes", "", int) == 3


@pytest.mark.parametrize(("container", "advice"), [(Services, "It has: rate, prices"), (None, "Pass container=")])
def test_an_override_of_nothing_is_refused(jms, container, advice):
    with pytest.raises(ConfigurationError, match=advice):
        jms.start(quote, container=container, overrides={"raet": 5})


async def test_async_handlers_run_on_the_loop_of_the_test(jms):
    loops = []

    @jms_listener("orders", send_to="done")
    async def bill(order: Order):
        await asyncio.sleep(0.01)
        loops.append(asyncio.get_running_loop())
        return order

    async with jms.prepare(bill):
        jms.send("orders", Order(1))
        with pytest.raises(IllegalStateError, match="async_wait_until_idle"):
            jms.wait_until_idle()
        await jms.async_wait_until_idle()

    assert loops == [asyncio.get_running_loop()]
    assert jms.payloads("done", Order) == [Order(1)]


def test_idle_waits_for_the_outbox(jms, tmp_path):
    engine = create_engine(f"sqlite:///{tmp_path}/shop.db")
    outbox = Outbox(engine)

    @jms_listener("orders")
    def bill(order: Order):
        with engine.begin() as db:
            outbox.send(db, "orders" if order.id else "done", Order(order.id - 1))

    jms.start(bill, outbox)
    jms.send("orders", Order(4))
    jms.wait_until_idle()

    assert jms.payloads("done", Order) == [Order(-1)]


async def test_idle_waits_for_an_outbox_on_an_async_engine(jms, tmp_path):
    engine = create_async_engine(f"sqlite+aiosqlite:///{tmp_path}/shop.db")
    outbox = Outbox(engine)

    async with jms.prepare(outbox):
        async with engine.begin() as db:
            await outbox.send(db, "topic://billed", Order(1))
        await jms.async_wait_until_idle()
        assert jms.payloads("topic://billed", Order) == [Order(1)]
    await engine.dispose()


def test_idle_waits_for_an_outbox_from_the_container(jms, tmp_path):
    engine = create_engine(f"sqlite:///{tmp_path}/shop.db")
    container = containers.DynamicContainer()
    container.outbox = providers.Singleton(Outbox, engine)
    jms.start(container=container)
    with engine.begin() as db:
        container.outbox().send(db, "orders", Order(1))
        db.exec_driver_sql("UPDATE jms_outbox SET claimed_by = 'other', claimed_until_ms = created_ms * 2")

    with pytest.raises(NotIdleError, match="The outbox is busy"):
        jms.wait_until_idle(0.05)


@pytest.mark.parametrize("writes_first", [True, False])
def test_an_outbox_s_rows_from_before_the_test_are_left_alone(tmp_path, writes_first):
    engine = create_engine(f"sqlite:///{tmp_path}/shop.db")
    outbox = Outbox(engine, template=JmsTemplate.from_url("vm://real"))

    def write(number):
        with engine.begin() as db:
            outbox.send(db, "orders", Order(number))

    write(1)
    with JmsTestKit() as kit:
        steps = [lambda: write(2), lambda: kit.start(outbox)]
        for step in steps if writes_first else reversed(steps):
            step()
        kit.wait_until_idle()
        assert (kit.payloads("orders", Order), outbox.pending()) == ([Order(2)], 0)

    assert outbox.pending() == 1
