import asyncio
import threading

import pytest
from dependency_injector import containers, providers
from fastapi import FastAPI
from fastapi.testclient import TestClient

from jmsframework import (
    BrokerService,
    ClosedError,
    ConfigurationError,
    InvalidSelectorError,
    JmsApplication,
    JmsTemplate,
    Message,
    Provide,
    Settings,
    jms_listener,
    on_shutdown,
    on_startup,
)
from tests.support.waiting import async_wait_until, wait_until

on_vm = pytest.mark.brokers("vm")


@on_vm
@pytest.mark.parametrize("entered_with", ["with", "async with"])
def test_resources_hooks_and_listeners_start_and_stop_in_order(settings, template, entered_with):
    events = []

    def open_database():
        events.append("open")
        yield "database"
        events.append("close")

    class Services(containers.DeclarativeContainer):
        database = providers.Resource(open_database)

    @on_startup(order=2)
    async def second():
        await asyncio.sleep(0)
        events.append("second hook")

    @on_startup(order=1)
    def first(database=Provide[Services.database]):
        events.append(f"first hook with {database}")

    @on_shutdown
    def last(jms: JmsTemplate):
        jms.send("farewell", "bye")
        events.append("shutdown hook")

    @jms_listener("q")
    async def handle(text: str):
        events.append("handler begins")
        await async_wait_until(lambda: not app.listeners["handle"].running)
        events.append("handler ends")

    async def run_async():
        async with app:
            await async_wait_until(lambda: "handler begins" in events)

    template.send("q", "waiting")
    app = JmsApplication(handle, last, second, first, container=Services(), settings=settings)
    if entered_with == "with":
        with app:
            wait_until(lambda: "handler begins" in events)
    else:
        asyncio.run(run_async())

    assert events == [
        "open",
        "first hook with database",
        "second hook",
        "handler begins",
        "handler ends",
        "shutdown hook",
        "close",
    ]
    assert [message.body for message in template.browse("farewell")] == ["bye"]
    assert list(template.browse("q")) == []


def test_a_listeners_queue_exists_before_the_first_send_even_if_it_has_not_started(settings, name):
    seen = []

    @jms_listener(f"Consumer.a.VirtualTopic.{name}", auto_startup=False)
    def handle(text: str):
        seen.append(text)

    app = JmsApplication(handle, settings=settings)
    app.template.send(f"topic://VirtualTopic.{name}", "before the start")
    with app:
        assert not app.listeners["handle"].running
        app.listeners["handle"].start()
        wait_until(lambda: seen)

    assert seen == ["before the start"]


def test_a_publisher_declares_queues_for_consumers_that_have_never_run(settings, name):
    queues = [f"Consumer.{each}.VirtualTopic.{name}" for each in "ab"]
    with JmsTemplate.from_settings(settings.with_overrides({"spring.jms.declare-queues": ",".join(queues)})) as jms:
        jms.send(f"topic://VirtualTopic.{name}", "kept")

        assert [jms.receive(queue, timeout=10).body for queue in queues] == ["kept", "kept"]


@pytest.mark.brokers("openwire")
def test_stopping_acknowledges_the_running_message_and_gives_back_the_rest_unmarked(settings, template, name):
    started = []

    @jms_listener(f"{name}?consumer.prefetchSize=50")
    def handle(number: int):
        started.append(number)
        wait_until(lambda: not app.listeners["handle"].running)

    template.send_all(name, range(10))
    app = JmsApplication(handle, settings=settings)
    with app:
        wait_until(lambda: started and app.listeners["handle"].stats().buffered == 9)

    rest = [template.receive(name, timeout=10) for _ in range(9)]
    assert started == [0]
    assert [(int(message.body), message.redelivered) for message in rest] == [(n, False) for n in range(1, 10)]


@on_vm
async def test_a_listener_is_stopped_and_started_by_id_on_a_loop_and_from_its_own_handler(settings):
    seen = []

    @jms_listener("q", id="orders")
    def handle(text: str, app: JmsApplication):
        seen.append(text)
        if text == "enough":
            app.listeners["orders"].stop()

    async with JmsApplication(handle, settings=settings) as app:
        listener = app.listeners["orders"]
        await listener.stop()
        await app.async_template.send_all("q", ["a", "enough", "b"])
        assert (listener.running, seen, app.health().listeners) == (False, [], {"orders": "stopped"})

        await listener.start()
        await async_wait_until(lambda: not listener.running)
        assert seen == ["a", "enough"]

        listener.start()
        await async_wait_until(lambda: len(seen) == 3)

    assert seen == ["a", "enough", "b"]


def test_durable_listeners_miss_nothing_while_stopped_and_do_not_clash_with_the_pool(settings, template, name):
    seen = []

    @jms_listener(name, subscription="small", selector="size = 'S'", id="small")
    @jms_listener(name, subscription="all", id="all")
    def handle(text: str):
        seen.append(text)

    app = JmsApplication(handle, settings=settings.with_overrides({"spring.activemq.pool.max-connections": 4}))
    with app:
        pass
    template.send(f"topic://{name}", "while away", properties={"size": "S"})
    with app:
        app.template.send(f"topic://{name}", "large", properties={"size": "L"})
        wait_until(lambda: len(seen) == 3)
        assert app.health().status == "UP"
        with JmsApplication(handle, settings=settings) as replica:
            assert set(replica.health().listeners.values()) == {"standing by"}

    assert sorted(seen) == ["large", "while away", "while away"]


@on_vm
def test_a_durable_listener_without_a_lasting_client_id_is_refused(broker_url):
    @jms_listener("news", subscription="s")
    def handle():
        pass

    with pytest.raises(ConfigurationError, match=r"spring\.application\.name"):
        JmsApplication(handle, settings=Settings.of({"spring.activemq.broker-url": broker_url})).start()


def test_a_selector_that_the_broker_refuses_stops_the_start(settings, name):
    @jms_listener(name, selector="total >")
    def handle():
        pass

    app = JmsApplication(handle, settings=settings)
    with pytest.raises(InvalidSelectorError, match=r"Listener 'handle'.* selector"):
        app.start()
    assert not app.health()


@on_vm
def test_listener_defaults_come_from_the_settings(settings):
    @jms_listener("news")
    def handle():
        pass

    listener = {"auto-startup": False, "max-concurrency": 7, "session.acknowledge-mode": "client"}
    retry = {"max-redeliveries": 2, "initial-delay": "3s", "multiplier": 10}
    jms = {"subscription-durable": True, "listener": {**listener, "retry": retry}}
    with JmsApplication(handle, settings=settings.with_overrides({"spring.jms": jms})) as app:
        config = app.listeners["handle"].config

        assert not app.listeners["handle"].running
    assert (str(config.destination), config.subscription) == ("topic://news", "handle")
    assert (config.concurrency, config.ack) == (7, "client")
    assert [config.retry.delay_after(n) for n in (1, 2, 3) if config.retry.allows(n)] == [3, 30]


@on_vm
def test_keys_and_options_without_effect_are_reported_once(settings, broker_url, caplog):
    url = f"{broker_url}?jms.useAsyncSnd=true"
    settings = settings.with_overrides({"spring.activemq.broker-url": url, "spring.jms.pub-sub-domian": True})
    with JmsApplication(settings=settings) as app:
        app.template.send("q", "x")

    assert caplog.text.count("Did you mean jms.useAsyncSend?") == 1
    assert caplog.text.count("spring.jms.pub-sub-domain") == 1


def test_two_applications_in_one_process_talk_to_two_brokers(name):
    @jms_listener("q")
    def relay(message: Message, app: JmsApplication):
        if app is first:
            second.template.send("q", message.body)
        else:
            arrived.set()

    def application(broker_name):
        return JmsApplication(relay, settings=Settings.of({"spring.activemq.broker-url": f"vm://{broker_name}"}))

    arrived = threading.Event()
    with BrokerService(f"{name}1", persistent=False), BrokerService(f"{name}2", persistent=False):
        with application(f"{name}1") as first, application(f"{name}2") as second:
            first.template.send("q", "across")

            assert arrived.wait(30)
        assert [each.listeners["relay"].stats().handled for each in (first, second)] == [1, 1]


@on_vm
def test_the_lifespan_runs_listeners_on_the_web_servers_loop_and_can_run_again(settings):
    @jms_listener("loop")
    async def which_loop() -> int:
        return id(asyncio.get_running_loop())

    app = JmsApplication(which_loop, settings=settings)
    api = FastAPI(lifespan=app.lifespan)

    @api.get("/")
    async def same_loop():
        return await app.async_template.send_and_receive("loop", "?", int) == id(asyncio.get_running_loop())

    for _ in range(2):
        with TestClient(api) as client:
            assert client.get("/").json() is True
        with pytest.raises(ClosedError):
            app.template.send("q", "x")


@on_vm
async def test_an_application_can_be_stopped_by_another_task_than_started_it(settings):
    @jms_listener("q")
    async def echo(text: str):
        return text

    app = JmsApplication(echo, settings=settings)
    await asyncio.create_task(app.__aenter__())
    assert await app.async_template.send_and_receive("q", "x", str) == "x"
    await asyncio.create_task(app.__aexit__(None, None, None))

    assert app.health().status == "DOWN"


@on_vm
def test_a_handler_can_stop_its_application_which_ends_run(settings, template):
    @jms_listener("q", send_to="done")
    def handle(text: str, app: JmsApplication):
        app.stop()
        return text

    template.send_all("q", ["first", "second"])
    running = threading.Thread(target=JmsApplication(handle, settings=settings).run, daemon=True)
    running.start()
    wait_until(lambda: not running.is_alive())

    assert [[each.body for each in template.browse(queue)] for queue in ("done", "q")] == [["first"], ["second"]]


def test_a_mapping_in_place_of_settings_is_refused():
    with pytest.raises(ConfigurationError, match=r"Settings\.of"):
        JmsApplication(settings={"spring.application.name": "shop"})
