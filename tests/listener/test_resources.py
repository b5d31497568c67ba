"""A resource for each message."""

import asyncio
import itertools
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Annotated

import anyio
import pytest
from dependency_injector import containers, providers
from sqlalchemy import create_engine, event, text
from sqlalchemy.ext.asyncio import AsyncSession, async_sessionmaker, create_async_engine

from jmsframework import (
    Closing,
    ConfigurationError,
    Interceptor,
    JmsApplication,
    JmsTemplate,
    Message,
    Provide,
    Retry,
    jms_listener,
    on_startup,
    scheduled,
)
from tests.support.waiting import TIMEOUT, wait_until

pytestmark = pytest.mark.brokers("vm")
ONCE = Retry(max_redeliveries=0)


@dataclass
class Ledger:
    """What became of each unit of work."""

    opened: int = 0
    outcomes: list = field(default_factory=list)
    before_commit: object = lambda: None
    numbers: object = field(default_factory=itertools.count)


def unit_of_work(ledger):
    ledger.opened += 1
    try:
        yield next(ledger.numbers)
        ledger.before_commit()
    except BaseException as error:
        ledger.outcomes.append(type(error).__name__)
        raise
    ledger.outcomes.append("committed")


async def async_unit_of_work(ledger):
    with anyio.CancelScope(), contextmanager(unit_of_work)(ledger) as number:  # a scope must end in its own task
        try:
            yield number
        finally:
            await asyncio.sleep(0)


@dataclass
class Repository:
    unit: int


class Services(containers.DeclarativeContainer):
    ledger = providers.Singleton(Ledger)
    unit = providers.Resource(unit_of_work, ledger)
    repository = providers.Factory(Repository, unit=unit)
    cache = providers.Singleton(Repository, unit)
    careless = providers.Resource(suppress, ValueError)


@pytest.fixture(params=[unit_of_work, async_unit_of_work])
def services(request):
    services = Services()
    services.unit.set_provides(request.param)
    return services


@pytest.fixture
def ledger(services):
    return services.ledger()


def cause_of_dead_letter(app):
    return app.template.receive("ActiveMQ.DLQ", timeout=TIMEOUT).properties["dlqDeliveryFailureCause"]


def test_each_message_gets_its_own_and_none_is_opened_at_the_start(settings, services, ledger, handler_kind):
    @jms_listener("q", send_to="done")
    @handler_kind
    def handle(text: str, unit: Annotated[int, Closing[Provide[Services.unit]]]):
        return unit

    with JmsApplication(handle, container=services, settings=settings) as app:
        assert ledger.opened == 0
        app.template.send_all("q", ["a", "b", "c"])

        assert [app.template.receive_and_convert("done", int) for _ in range(3)] == [0, 1, 2]
    assert ledger.outcomes == ["committed"] * 3


def test_concurrent_messages_share_none(settings, services):
    together = threading.Barrier(4, timeout=TIMEOUT)

    @jms_listener("q", concurrency=4, send_to="done")
    def handle(text: str, unit=Closing[Provide[Services.unit]]):
        together.wait()
        return unit

    with JmsApplication(handle, container=services, settings=settings) as app:
        app.template.send_all("q", ["a", "b", "c", "d"])

        assert {app.template.receive_and_convert("done", int) for _ in range(4)} == {0, 1, 2, 3}


@pytest.mark.parametrize("ack", ["transacted", "auto"])
def test_a_commit_that_fails_is_the_failure_of_its_message(settings, services, ledger, handler_kind, ack):
    ledger.before_commit = lambda: 1 / 0

    @jms_listener("q", retry=ONCE, send_to="done", ack=ack)
    @handler_kind
    def handle(text: str, unit=Closing[Provide[Services.unit]]):
        return "saved"

    with JmsApplication(handle, container=services, settings=settings) as app:
        app.template.send("q", "a")

        assert "ZeroDivisionError" in cause_of_dead_letter(app)
        assert list(app.template.browse("done")) == []


def test_it_sees_the_handlers_exception_even_if_another_resource_swallows_that(
    settings, services, ledger, handler_kind
):
    @jms_listener("q", retry=ONCE)
    @handler_kind
    def handle(text: str, unit=Closing[Provide["unit"]], other=Closing[Provide["careless"]]):
        raise ValueError("no")

    with JmsApplication(handle, container=services, settings=settings) as app:
        app.template.send("q", "a")

        assert "ValueError: no" in cause_of_dead_letter(app)
    assert ledger.outcomes == ["ValueError"]


def test_it_rolls_back_when_the_result_does_not_convert(settings, services, ledger):
    @jms_listener("q", retry=ONCE, send_to="done")
    def handle(text: str, unit=Closing[Provide[Services.unit]]):
        return object()

    with JmsApplication(handle, container=services, settings=settings) as app:
        app.template.send("q", "a")
        cause_of_dead_letter(app)

    assert ledger.outcomes == ["ConversionError"]


def test_it_rolls_back_when_the_handlers_sends_cannot_commit(settings, services, ledger):
    @jms_listener("q", retry=ONCE)
    def handle(text: str, jms: JmsTemplate, unit=Closing[Provide[Services.unit]]):
        with pytest.raises(KeyError), jms.transaction():
            raise KeyError

    with JmsApplication(handle, container=services, settings=settings) as app:
        app.template.send("q", "a")
        cause_of_dead_letter(app)

    assert ledger.outcomes == ["TransactionRolledBackError"]


def test_a_plain_handler_that_returns_after_its_timeout_commits_nothing(settings, services, ledger):
    go_on = threading.Event()

    @jms_listener("q", retry=ONCE, timeout=0.2)
    def handle(text: str, unit=Closing[Provide[Services.unit]]):
        go_on.wait(TIMEOUT)

    with JmsApplication(handle, container=services, settings=settings) as app:
        app.template.send("q", "a")
        assert "HandlerTimeoutError" in cause_of_dead_letter(app)
        go_on.set()

        assert wait_until(lambda: ledger.outcomes) == ["HandlerTimeoutError"]


@pytest.mark.parametrize("ignores_cancellation", [False, True])
def test_an_async_handler_that_runs_out_of_time_commits_nothing(settings, services, ledger, ignores_cancellation):
    @jms_listener("q", retry=ONCE, timeout=0.2)
    async def handle(text: str, unit=Closing[Provide[Services.unit]]):
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            if not ignores_cancellation:
                raise

    with JmsApplication(handle, container=services, settings=settings) as app:
        app.template.send("q", "a")
        assert "HandlerTimeoutError" in cause_of_dead_letter(app)

        assert wait_until(lambda: ledger.outcomes) in (["CancelledError"], ["HandlerTimeoutError"])


def test_all_that_need_it_in_one_call_get_the_same(settings, services, ledger):
    @jms_listener("q")
    def handle(text: str, unit=Closing[Provide[Services.unit]], repository=Provide[Services.repository]):
        return [unit, repository.unit]

    @jms_listener("other")
    def handle_other(text: str, repository=Closing[Provide[Services.repository]]):
        return [repository.unit]

    with JmsApplication(handle, handle_other, container=services, settings=settings) as app:
        replies = [app.template.send_and_receive(queue, "a", list) for queue in ("q", "other", "q")]

    assert replies == [[0, 0], [1], [2, 2]]
    assert ledger.outcomes == ["committed"] * 3


def test_a_hook_and_a_job_get_their_own(jms, services, ledger, handler_kind):
    @on_startup
    @handler_kind
    def migrate(unit=Closing[Provide[Services.unit]]):
        pass

    @scheduled(every="1h")
    @handler_kind
    def tidy(unit=Closing[Provide[Services.unit]]):
        raise KeyError

    jms.start(migrate, tidy, container=services, overrides={Services.ledger: ledger})
    jms.fire("tidy")
    jms.wait_until_idle(tolerate=KeyError)

    assert ledger.outcomes == ["committed", "KeyError"]


@pytest.mark.parametrize("fake", [7, providers.Resource(lambda: 7)])
def test_a_test_can_put_a_fake_in_its_place(jms, fake):
    @jms_listener("q", send_to="done")
    def handle(text: str, repository=Closing[Provide[Services.repository]]):
        return repository.unit

    jms.start(handle, container=Services, overrides={Services.unit: fake})
    jms.send("q", "a")
    jms.wait_until_idle()

    assert jms.payloads("done", int) == [7]


def test_a_context_local_resource_stays_closed_in_a_process_that_has_no_listener_for_it(settings):
    class Shared(containers.DeclarativeContainer):
        ledger = providers.Singleton(Ledger)
        unit = providers.ContextLocalResource(unit_of_work, ledger)

    with JmsApplication(container=(services := Shared()), settings=settings):
        assert services.ledger().opened == 0


def test_a_database_session_commits_or_rolls_back_and_its_engine_stays_open(settings, tmp_path):
    engines, connections = [], []

    async def open_engine():
        engines.append(engine := create_async_engine(f"sqlite+aiosqlite:///{tmp_path}/app.db"))
        event.listen(engine.sync_engine, "checkout", lambda *_: connections.append(1))
        event.listen(engine.sync_engine, "checkin", lambda *_: connections.pop())
        async with engine.begin() as db:
            await db.execute(text("CREATE TABLE names (name TEXT)"))
        yield engine
        await engine.dispose()

    class Database(containers.DeclarativeContainer):
        engine = providers.Resource(open_engine)
        session = providers.Resource(async_sessionmaker.begin, providers.Singleton(async_sessionmaker, engine))

    @jms_listener("names", retry=ONCE, timeout=1, send_to="done")
    async def save(name: str, db: AsyncSession = Closing[Provide[Database.session]]):
        await db.execute(text("INSERT INTO names VALUES (:name)"), {"name": name})
        if name == "hangs":
            await asyncio.Event().wait()
        assert name != "fails"
        return name

    with JmsApplication(save, container=Database, settings=settings) as app:
        app.template.send_all("names", ["first", "fails", "hangs", "last"])
        assert [app.template.receive_and_convert("done", str) for _ in range(2)] == ["first", "last"]
        wait_until(lambda: not connections)

    reader = create_engine(f"sqlite:///{tmp_path}/app.db")
    with reader.connect() as db:
        assert db.scalars(text("SELECT name FROM names")).all() == ["first", "last"]
    reader.dispose()
    assert len(engines) == 1


def test_an_interceptor_sees_a_commit_that_fails(settings, services, ledger):
    ledger.before_commit, seen = lambda: 1 / 0, []

    class Watch(Interceptor):
        @contextmanager
        def handling(self, listener_id, messages):
            try:
                yield
            except ZeroDivisionError as error:
                seen.append(error)

    @jms_listener("q", retry=ONCE)
    def handle(text: str, unit=Closing[Provide[Services.unit]]):
        pass

    with JmsApplication(handle, Watch(), container=services, settings=settings) as app:
        app.template.send("q", "a")

        assert "ZeroDivisionError" in cause_of_dead_letter(app)
    assert len(seen) == 1


@jms_listener("q")
def keeps_in_a_singleton(text: str, unit=Closing[Provide[Services.unit]], cache=Provide[Services.cache]): ...


@jms_listener("q", ack="client")
def acknowledges_early(message: Message, unit=Closing[Provide[Services.unit]]): ...


class KeepsInItsConstructor:
    def __init__(self, repository=Provide[Services.repository]): ...

    @jms_listener("q")
    def handle(self, text: str, unit=Closing[Provide[Services.unit]]): ...


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (keeps_in_a_singleton, "'cache' .* Singleton of Repository needs the Resource of unit_of_work"),
        (acknowledges_early, "would acknowledge before its resource 'unit' commits"),
        (KeepsInItsConstructor, "constructor would keep 'repository'"),
    ],
)
def test_what_would_share_one_or_lose_a_message_stops_the_start(settings, source, cause):
    with pytest.raises(ConfigurationError, match=cause):
        JmsApplication(source, container=Services, settings=settings).start()


@dataclass
class Hanging:
    pass


@pytest.mark.parametrize("takes_resource", [False, True])
def test_an_async_handler_that_shares_its_queue_with_a_plain_one_is_cancelled_too(
    settings, services, ledger, takes_resource
):
    cancelled = threading.Event()

    async def hang(job: Hanging):
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    async def hang_with_resource(job: Hanging, unit=Closing[Provide[Services.unit]]):
        await hang(job)

    def plain(job: Repository, unit=Closing[Provide[Services.unit]]): ...

    listen = jms_listener("q", retry=ONCE, timeout=0.3)
    sources = listen(plain), listen(hang_with_resource if takes_resource else hang)
    settings = settings.with_overrides({"spring.jms.converter.type-id-property": "_type"})
    with JmsApplication(*sources, container=services, settings=settings) as app:
        app.template.send("q", Hanging())

        assert "HandlerTimeoutError" in cause_of_dead_letter(app)
        assert cancelled.wait(TIMEOUT)
        wait_until(lambda: ledger.outcomes == ["CancelledError"] * takes_resource)
