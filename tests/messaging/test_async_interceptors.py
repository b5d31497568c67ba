"""Interceptors whose hooks await."""

import asyncio
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar

import pytest
from sqlalchemy.ext.asyncio import create_async_engine

from jmsframework import (
    AsyncJmsTemplate,
    ConfigurationError,
    IllegalStateError,
    Interceptor,
    InvalidPropertyError,
    JmsApplication,
    JmsTemplate,
    Retry,
    jms_listener,
)
from jmsframework.sql import Outbox
from tests.support.waiting import TIMEOUT

pytestmark = pytest.mark.brokers("vm")

tenant = ContextVar("tenant", default="none")


class Tenants(Interceptor):
    def __init__(self):
        self.sent, self.errors, self.loops = [], [], set()

    @asynccontextmanager
    async def sending(self, destination, message):
        await asyncio.sleep(0)
        self.loops.add(asyncio.get_running_loop())
        message.properties.setdefault("tenant", "north")
        token = tenant.set("sending")
        yield
        tenant.reset(token)
        self.sent.append(message.message_id)

    @asynccontextmanager
    async def handling(self, listener_id, messages):
        await asyncio.sleep(0)
        self.loops.add(asyncio.get_running_loop())
        token = tenant.set(messages[0].properties["tenant"])
        try:
            yield
        except ValueError as error:
            self.errors.append(error)
        tenant.reset(token)


@jms_listener("q", retry=Retry(max_redeliveries=0))
def plain_handler(text: str):
    return f"{int(text)} for {tenant.get()}"


@jms_listener("q", retry=Retry(max_redeliveries=0))
async def async_handler(text: str):
    return f"{int(text)} for {tenant.get()}"


@pytest.mark.parametrize("handler", [plain_handler, async_handler])
async def test_they_surround_plain_and_async_handlers_on_the_applications_loop(settings, handler):
    tenants = Tenants()
    async with JmsApplication(handler, tenants, settings=settings) as app:
        assert await app.async_template.send_and_receive("q", "1", str) == "1 for north"
        await app.async_template.send("q", "one")
        dead = await app.async_template.receive("ActiveMQ.DLQ", timeout=TIMEOUT)

    assert "ValueError" in dead.properties["dlqDeliveryFailureCause"]
    assert len(tenants.errors) == 1
    assert tenants.loops == {asyncio.get_running_loop()}


def test_they_surround_a_blocking_send_and_leave_its_context_as_it_was(broker_url):
    tenants = Tenants()
    with JmsTemplate.from_url(broker_url, interceptors=[tenants]) as template:
        message_id = template.send("q", "text")

        assert template.receive("q").properties == {"tenant": "north"}
    assert tenants.sent == [message_id]
    assert tenant.get() == "none"


def test_one_that_raises_stops_a_blocking_send(broker_url):
    class Refusing(Interceptor):
        @asynccontextmanager
        async def sending(self, destination, message):
            raise PermissionError
            yield

    with JmsTemplate.from_url(broker_url, interceptors=[Refusing()]) as template:
        with pytest.raises(PermissionError):
            template.send("q", "text")
        assert list(template.browse("q")) == []


async def test_one_cannot_swallow_a_failed_send(broker_url):
    class Careless(Interceptor):
        @asynccontextmanager
        async def sending(self, destination, message):
            with suppress(Exception):
                yield

    async with AsyncJmsTemplate.from_url(broker_url, interceptors=[Careless()]) as template:
        with pytest.raises(InvalidPropertyError):
            await template.send("q", "text", properties={"key": object()})


async def test_a_blocking_send_on_the_loop_that_they_need_raises_and_does_not_hang(settings):
    async with JmsApplication(Tenants(), settings=settings) as app:
        with pytest.raises(IllegalStateError, match="Use AsyncJmsTemplate"):
            app.template.send("q", "text")


async def test_they_surround_an_outboxs_write_and_its_relays_send(settings, tmp_path):
    engine, tenants = create_async_engine(f"sqlite+aiosqlite:///{tmp_path}/app.db"), Tenants()
    outbox = Outbox(engine)
    async with JmsApplication(outbox, tenants, settings=settings) as app:
        async with engine.begin() as db:
            await outbox.send(db, "q", "text")
        got = await app.async_template.receive("q", timeout=TIMEOUT)
    await engine.dispose()

    assert got.properties["tenant"] == "north"
    assert tenants.sent == [None, got.message_id]


class Undecorated(Interceptor):
    async def handling(self, listener_id, messages):
        yield


class WithoutYield(Interceptor):
    async def sending(self, destination, message): ...


@pytest.mark.parametrize("kind", [Undecorated, WithoutYield])
def test_a_hook_that_is_no_context_manager_is_refused(settings, kind):
    with pytest.raises(ConfigurationError, match="@asynccontextmanager on it"):
        JmsApplication(kind(), settings=settings).start()
