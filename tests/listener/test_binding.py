"""Parameters and injection. Annotations are strings here, as in many users' files."""

from __future__ import annotations

import asyncio
import functools
import threading
import time
from contextlib import contextmanager
from typing import Annotated

import fastapi
import pytest
from dependency_injector import containers, providers
from dependency_injector.wiring import Closing, inject

from jmsframework import (
    ConfigurationError,
    Header,
    Interceptor,
    JmsApplication,
    JmsTemplate,
    Message,
    Provide,
    Queue,
    Retry,
    jms_listener,
)
from tests.support.dead_letters import dead_letters
from tests.support.waiting import wait_until

pytestmark = pytest.mark.brokers("vm")


class Greeter:
    def __init__(self, word="hello"):
        self.word = word


class Notifier:
    def __init__(self, jms):
        self.jms = jms


async def open_greeter():
    await asyncio.sleep(0)
    yield Greeter("opened")


class Services(containers.DeclarativeContainer):
    config = providers.Configuration(default={"word": "configured"})
    greeter = providers.Singleton(Greeter)
    notifier = providers.Factory(Notifier, providers.Dependency(instance_of=JmsTemplate))
    incomplete = providers.Singleton(Notifier, jms=providers.Factory(Greeter, providers.Dependency(instance_of=str)))


class AsyncServices(containers.DeclarativeContainer):
    greeter = providers.Resource(open_greeter)
    word = providers.Callable(lambda greeter: greeter.word, greeter)


def ask(handler, settings, *, container=None, **options):
    with JmsApplication(handler, settings=settings, container=container) as app:
        return app.template.send_and_receive("q", "x", str, timeout=10, **options)


@pytest.mark.brokers("vm", "activemq-stomp")
def test_headers_bind_by_name_and_convert(settings, name):
    @jms_listener(name)
    def handle(
        tenant_id: Annotated[int, Header()],
        region: Annotated[str, Header("x-region")],
        shard: Annotated[str, Header()],
        priority: Annotated[int, Header()],
        correlation: Annotated[str, Header("JMSCorrelationID")],
        missing: Annotated[str | None, Header()],
        fallback: Annotated[str, Header()] = "default",
    ):
        return [tenant_id, region, shard, priority, correlation, missing, fallback]

    with JmsApplication(handle, settings=settings) as app:
        properties = {"tenantId": "12", "x-region": "eu", "shard": 3}
        reply = app.template.send_and_receive(name, "x", list, properties=properties, priority=6, correlation_id="c")

    assert reply == [12, "eu", "3", 6, "c", None, "default"]


def test_a_header_may_be_the_default_and_any_parameter_may_allow_none(settings):
    @jms_listener("q")
    def handle(
        text: str,
        region: str = Header(),
        shard: Annotated[int, Header()] | None = None,
        jms: JmsTemplate | None = None,
        message: Message | None = None,
    ):
        return f"{text} {region} {shard} {type(jms).__name__} {message.body}"

    assert ask(handle, settings, properties={"region": "eu", "shard": 3}) == "x eu 3 JmsTemplate x"


def test_placeholders_count_in_a_queue_object_and_in_auto_startup(settings):
    listener = jms_listener(Queue("${queue:q}"), id="only", auto_startup="${enabled:false}")(lambda: None)

    with JmsApplication(listener, settings=settings) as app:
        assert (app.listeners["only"].config.destination, app.listeners["only"].running) == (Queue("q"), False)


def test_a_message_that_lacks_a_needed_header_is_dead_lettered(settings, name):
    @jms_listener(name, retry=Retry(initial_delay=600))
    def handle(region: Annotated[str, Header()]):
        pass

    with JmsApplication(handle, settings=settings) as app:
        app.template.send(name, "x")

        assert "no property 'region'" in dead_letters(app.template, name)[0].properties["dlqDeliveryFailureCause"]


@pytest.mark.parametrize(
    "decorate",
    [
        jms_listener("q"),
        lambda function: inject(jms_listener("q")(function)),
        lambda function: jms_listener("q")(inject(function)),
    ],
    ids=["no inject", "inject outside", "inject inside"],
)
def test_services_arrive_without_wiring(settings, decorate, handler_kind):
    def handle(
        text: str,
        annotated: Annotated[Greeter, Provide[Services.greeter]],
        by_default: Greeter = Provide[Services.greeter],
        by_id: Greeter = Provide["greeter"],
        word: str = Provide[Services.config.word],
    ):
        return f"{annotated.word} {word}" if annotated is by_default is by_id else "not one singleton"

    assert ask(decorate(handler_kind(handle)), settings, container=Services()) == "hello configured"


def test_two_applications_keep_their_own_containers(settings):
    @jms_listener("${queue}")
    def handle(greeter: Greeter = Provide[Services.greeter]):
        return greeter.word

    def application(word):
        container = Services(greeter=providers.Object(Greeter(word)))
        return JmsApplication(handle, container=container, settings=settings.with_overrides({"queue": word}))

    with application("one") as first, application("two"):
        assert [first.template.send_and_receive(queue, "x", str) for queue in ("one", "two")] == ["one", "two"]


def test_an_overridden_service_does_not_need_what_the_original_needed(settings):
    @jms_listener("q")
    def handle(greeter: Greeter = Provide[Services.incomplete]):
        return greeter.word

    assert ask(handle, settings, container=Services(incomplete=providers.Factory(Greeter, "fake"))) == "fake"


def test_an_async_resource_reaches_a_worker_thread_too(settings, handler_kind):
    @jms_listener("q")
    @handler_kind
    def handle(greeter: Greeter = Provide[AsyncServices.greeter], word: str = Provide[AsyncServices.word]):
        return f"{greeter.word} {word}"

    assert ask(handle, settings, container=AsyncServices()) == "opened opened"


def test_workers_that_start_together_get_one_singleton(settings):
    seen, together = [], threading.Barrier(4)

    def make_slowly():
        time.sleep(0.05)  # wide enough for every worker to arrive meanwhile
        return Greeter()

    @jms_listener("q", concurrency=4)
    def handle(greeter: Greeter = Provide[Services.greeter]):
        together.wait(30)
        seen.append(greeter)

    with JmsApplication(handle, settings=settings, container=Services(greeter=providers.Singleton(make_slowly))) as app:
        app.template.send_all("q", ["x"] * 4)
        wait_until(lambda: len(seen) == 4)

    assert len(set(seen)) == 1


def test_a_service_that_depends_on_the_template_joins_the_transaction(settings, name):
    @jms_listener(name, retry=Retry(1, 0.01))
    def handle(message: Message, notifier: Notifier = Provide[Services.notifier]):
        notifier.jms.send("out", message.delivery_count)
        assert message.redelivered

    with JmsApplication(handle, settings=settings, container=Services()) as app:
        app.template.send(name, "x")

        assert app.template.receive_and_convert("out", int) == 2


def test_an_async_function_behind_a_plain_decorator_is_still_awaited(settings):
    def logged(function):
        return functools.wraps(function)(lambda **arguments: function(**arguments))

    @jms_listener("q")
    @logged
    async def handle(text: str):
        await asyncio.sleep(0)
        return "awaited"

    assert ask(handle, settings) == "awaited"


def test_an_interceptor_surrounds_each_call(settings, handler_kind):
    events = []

    class Recorder(Interceptor):
        @contextmanager
        def handling(self, listener_id, messages):
            events.append(f"before {listener_id} {messages[0].body}")
            try:
                yield
            finally:
                events.append("after")

    @jms_listener("q", id="only")
    @handler_kind
    def handle(text: str):
        events.append("handler")
        return "done"

    with JmsApplication(handle, Recorder(), settings=settings) as app:
        app.template.send_and_receive("q", "x")

    assert events == ["before only x", "handler", "after"]


def unprovided(text: str, greeter: Greeter): ...
def unconvertible(greeter: Greeter): ...
def mistyped(greeter: Greeter = Provide["greter"]): ...
def foreign(greeter: Greeter = Provide[AsyncServices.greeter]): ...
def incomplete(greeter: Notifier = Provide[Services.incomplete]): ...
def closing(greeter: Greeter = Closing[Provide[Services.greeter]]): ...
def bare_provider(text: str, greeter: Greeter = Services.greeter): ...
def from_fastapi(text: str, greeter: Annotated[str, fastapi.Header()] = ""): ...
def undefined(greeter: Nowhere): ...  # noqa: F821


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (unprovided, "'text' is the payload already"),
        (unconvertible, "does not convert to Greeter"),
        (mistyped, "not in the application's container, which has: config, greeter"),
        (foreign, "not in the application's container"),
        (incomplete, "needs .*Dependency.*str.*nothing provides"),
        (closing, "nothing to close"),
        (bare_provider, "Singleton gives it no value"),
        (from_fastapi, "fastapi.params.Header gives it no value"),
        (undefined, "Nowhere"),
    ],
)
def test_a_parameter_that_cannot_be_bound_stops_the_start_and_is_named(settings, function, cause):
    app = JmsApplication(jms_listener("q")(function), settings=settings, container=Services())

    with pytest.raises(ConfigurationError, match=f"Listener '{function.__name__}' .* 'greeter' .*{cause}"):
        app.start()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"concurrency": "10-3"}, "concurrency is '10-3'"),
        ({"concurrency": 0}, "concurrency is '0'"),
        ({"ack": "manual"}, "ack is 'manual'"),
        ({"auto_startup": "later"}, "auto_startup is 'later'"),
        ({"subscription": "s"}, "needs a topic"),
        ({"batch_size": 5}, "must be a list"),
        ({"selector": "${unset}"}, "unset"),
    ],
)
def test_a_wrong_declaration_stops_the_start_and_is_named(settings, options, cause):
    @jms_listener("queue://q", **options)
    def handle(text: str):
        pass

    with pytest.raises(ConfigurationError, match=f"Listener 'handle' cannot start.*{cause}"):
        JmsApplication(handle, settings=settings).start()
