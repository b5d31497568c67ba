"""What `outbox.send` stores, and what comes out."""

import time
from contextlib import contextmanager
from contextvars import ContextVar, copy_context

import pytest
from sqlalchemy import create_engine, event, text
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from jmsframework import (
    BytesMessage,
    ConfigurationError,
    IllegalStateError,
    Interceptor,
    InvalidPropertyError,
    JmsApplication,
    JmsError,
    JmsTemplate,
    JsonMessageConverter,
    Long,
    MapMessage,
    Message,
    ObjectMessage,
    Queue,
    Settings,
    Short,
    StreamMessage,
    TextMessage,
)
from jmsframework.sql import Outbox
from tests.support.processes import python_script
from tests.support.waiting import TIMEOUT, wait_until

pytestmark = pytest.mark.brokers("vm")
on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
NEVER = 3600


def slow_down_commits(engine):
    """A relay that woke on the announcement of a commit would look too early, and then sleep."""
    event.listen(engine, "commit", lambda _: time.sleep(0.01))


def test_only_committed_messages_go_out_and_without_waiting_for_a_poll(engine, settings):
    outbox = Outbox(engine, poll_interval=NEVER)
    slow_down_commits(engine)
    with JmsApplication(outbox, settings=settings) as app:
        for db in (engine.connect(), Session(engine)):
            with db:
                wait_until(lambda: not outbox.pending())
                outbox.send(db, "q", "rolled back")
                db.rollback()
                outbox_id = outbox.send(db, "q", "committed")
                db.commit()

                message = app.template.receive("q", timeout=TIMEOUT)
                assert (message.body, message.properties) == ("committed", {"outboxId": outbox_id})


async def test_async_connections_and_sessions_do_the_same(async_engine, settings, patient_stop):
    outbox = Outbox(async_engine, poll_interval=NEVER)
    async with JmsApplication(outbox, settings=settings) as app:
        for db in (async_engine.connect(), AsyncSession(async_engine)):
            async with db:
                await outbox.send(db, "q", "rolled back")
                await db.rollback()
                await outbox.send(db, "q", "committed")
                await db.commit()

                assert await app.async_template.receive_and_convert("q", str, timeout=TIMEOUT) == "committed"
    assert outbox.pending() == 0


@pytest.mark.parametrize("open_db", [lambda engine: engine.connect(), AsyncSession], ids=["connection", "session"])
async def test_a_forgotten_await_fails_the_commit(async_engine, open_db):
    outbox = Outbox(async_engine)
    async with open_db(async_engine) as db:
        await outbox.send(db, "q", "stands for the rest of the transaction")
        outbox.send(db, "q", "forgotten")
        with pytest.raises(IllegalStateError, match=r"await outbox\.send"):
            await db.commit()
    async with async_engine.begin() as db:  # on the same pooled connection
        await outbox.send(db, "q", "later")

    assert outbox.pending() == 1


def test_every_kind_of_body_and_every_option_arrives(engine, settings):
    outbox = Outbox(engine)
    properties = {"long": Long(1), "short": Short(2), "text": "é\0😀", "flag": True}
    messages = [
        TextMessage("你好\0", type="greeting"),
        BytesMessage(bytes(range(256))),
        MapMessage({"a": [1, b"2"]}),
        StreamMessage([1, "2"]),
        ObjectMessage("serialized"),
        Message(),
    ]
    options = {"priority": 7, "persistent": False, "correlation_id": "c", "reply_to": "answers", "group": "g"}
    with engine.begin() as db:
        ids = [outbox.send(db, "q", message, properties=properties, **options) for message in messages]

    with JmsApplication(outbox, settings=settings) as app:
        for sent, outbox_id in zip(messages, ids, strict=True):
            got = app.template.receive("q", timeout=TIMEOUT)
            assert (type(got), got.body, got.type) == (type(sent), sent.body, sent.type)
            assert got.properties.items() >= {**properties, "outboxId": outbox_id}.items()
            assert [type(got.properties[key]) for key in properties] == [Long, Short, str, bool]
            assert {key: getattr(got, key) for key in options} == {**options, "reply_to": Queue("answers")}


@on_sqlite
def test_a_row_in_the_documented_first_format_is_relayed(engine, settings):
    outbox = Outbox(engine)
    headers = (
        '{"kind":"text","compressed":false,"persistent":true,"priority":6,"time_to_live_ms":0,"delay_ms":0,'
        '"correlation_id":"c","reply_to":null,"type":null,"group":null,"group_sequence":0}'
    )
    with engine.begin() as db:
        db.exec_driver_sql(
            "INSERT INTO jms_outbox (outbox_id, version, created_ms, destination, headers, properties, body) "
            "VALUES ('a', 1, 0, 'queue://q', ?, ?, ?)",
            (headers, b"\0\0\0\1\0\x08outboxId\x09\0\1a", b"\0\0\0\2hi"),
        )

    with JmsApplication(outbox, settings=settings) as app:
        got = app.template.receive("q", timeout=TIMEOUT)

    assert (got.body, got.properties, got.priority, got.correlation_id) == ("hi", {"outboxId": "a"}, 6, "c")


@on_sqlite
def test_a_bad_message_fails_in_send(engine):
    outbox = Outbox(engine)
    mistakes = [
        ("", "text", {}),
        ("q", object(), {}),
        ("q", TextMessage(1), {}),
        ("q", "text", {"priority": 10}),
        ("q", "text", {"delay": -1}),
        ("q", "text", {"properties": {"a": object()}}),
        ("q", "text", {"properties": {"AMQ_SCHEDULED_DELAY": "soon"}}),
    ]
    with engine.begin() as db:
        for destination, payload, options in mistakes:
            with pytest.raises(JmsError):
                outbox.send(db, destination, payload, **options)

    assert outbox.pending() == 0


@on_sqlite
@pytest.mark.parametrize(
    "schedule",
    [
        {"AMQ_SCHEDULED_PERIOD": 100, "AMQ_SCHEDULED_REPEAT": 2},
        {"AMQ_SCHEDULED_PERIOD": 100, "AMQ_SCHEDULED_REPEAT": "-1"},
        {"AMQ_SCHEDULED_CRON": "0 * * * *"},
    ],
)
def test_a_schedule_that_repeats_is_refused(engine, schedule):
    outbox = Outbox(engine)
    with engine.begin() as db:
        with pytest.raises(InvalidPropertyError, match="each occurrence"):
            outbox.send(db, "q", "text", properties=schedule)
        outbox.send(db, "q", "once", properties={"AMQ_SCHEDULED_PERIOD": 100, "AMQ_SCHEDULED_REPEAT": "0"})

    assert outbox.pending() == 1


@on_sqlite
def test_time_in_the_outbox_counts_towards_delay_and_time_to_live(engine, settings, patient_stop):
    outbox = Outbox(engine)
    with engine.begin() as db:
        outbox.send(db, "q", "expired", time_to_live=500)
        outbox.send(db, "q", "not due", delay=2000, time_to_live=500)
        outbox.send(db, "q", "alive", time_to_live=1500)
        outbox.send(db, "q", "due", delay=900, time_to_live=600)
        db.execute(text("UPDATE jms_outbox SET created_ms = created_ms - 1000000"))

    with JmsApplication(outbox, settings=settings) as app:
        for body in ("alive", "due"):
            got = app.template.receive("q", timeout=TIMEOUT)
            assert got.body == body
            assert 400_000 < got.expiration - got.timestamp <= 500_000
        assert app.template.receive("q", timeout=0) is None
    assert (outbox.pending(), outbox.failed()) == (0, [])


@on_sqlite
def test_it_uses_the_converter_and_defaults_of_its_application(engine, broker_url):
    outbox = Outbox(engine)
    defaults = {"spring.jms.template.priority": 8, "spring.jms.template.default-destination": "q"}
    settings = Settings.of({"spring.activemq.broker-url": broker_url, **defaults})
    with JmsApplication(outbox, settings=settings, converter=JsonMessageConverter("_type")) as app:
        with engine.begin() as db:
            outbox.send(db, None, {"a": 1})
        got = app.template.receive("q", timeout=TIMEOUT)

    assert (got.body, got.properties["_type"], got.priority) == ('{"a":1}', "java.util.LinkedHashMap", 8)


@on_sqlite
def test_without_an_application_it_follows_its_template_or_else_application_yaml(engine, tmp_path, monkeypatch):
    (tmp_path / "application.yaml").write_text("spring.jms.pub-sub-domain: true")
    monkeypatch.chdir(tmp_path)
    outboxes = Outbox(engine), Outbox(engine, template=JmsTemplate.from_url("vm://unused"))
    with engine.begin() as db:
        for outbox in outboxes:
            outbox.send(db, "news", "text")

        stored = db.scalars(text("SELECT destination FROM jms_outbox ORDER BY position")).all()
    assert stored == ["topic://news", "queue://news"]


@on_sqlite
def test_sending_hooks_surround_the_write_and_then_the_relay_s_send(engine, settings):
    outbox, seen = Outbox(engine), []

    class Tracing(Interceptor):
        @contextmanager
        def sending(self, destination, message):
            message.properties.setdefault("traceparent", f"call {len(seen)}")
            yield
            seen.append(message.message_id)

    with JmsApplication(outbox, Tracing(), settings=settings) as app:
        with engine.begin() as db:
            outbox.send(db, "q", "text")
        got = app.template.receive("q", timeout=TIMEOUT)

    assert got.properties["traceparent"] == "call 0"
    assert seen == [None, got.message_id]


@on_sqlite
def test_a_forwarded_message_gets_an_id_of_its_own(engine, settings):
    outbox = Outbox(engine)
    with JmsApplication(outbox, settings=settings) as app:
        app.template.send("in", "text", properties={"outboxId": "old", "originalMessageId": "ID:1", "user": 7})
        with engine.begin() as db:
            outbox_id = outbox.send(db, "out", app.template.receive("in", timeout=TIMEOUT))
        got = app.template.receive("out", timeout=TIMEOUT)

    assert (got.body, got.properties) == ("text", {"outboxId": outbox_id, "user": 7})


async def test_sqlite_in_memory_takes_messages_but_cannot_be_relayed(settings):
    engine = create_async_engine("sqlite+aiosqlite://")
    outbox = Outbox(engine)
    async with engine.begin() as db:
        await outbox.send(db, "q", "text")
    assert outbox.pending() == 1
    await engine.dispose()

    with pytest.raises(ConfigurationError, match="Use a file"):
        JmsApplication(Outbox(create_engine("sqlite://"), create_table=False), settings=settings).start()


def test_without_sqlalchemy_the_import_says_what_to_install():
    with python_script("import sys; sys.modules['sqlalchemy'] = None; import jmsframework.sql") as process:
        process.expect(r'pip install "\.\[sql\]"')


@on_sqlite
def test_what_was_stored_wins_over_an_interceptor_at_the_relay(engine, settings):
    outbox, tenant = Outbox(engine), ContextVar("tenant", default="none")

    class Tenants(Interceptor):
        @contextmanager
        def sending(self, destination, message):
            message.properties["tenant"] = message.group = tenant.get()
            message.properties[f"seen_by_{tenant.get()}"] = True
            yield

    def write():
        tenant.set("north")
        with engine.begin() as db:
            return outbox.send(db, "q", "text")

    with JmsApplication(outbox, Tenants(), settings=settings) as app:
        outbox_id = copy_context().run(write)
        got = app.template.receive("q", timeout=TIMEOUT)

    assert got.group == "north"
    assert got.properties == {"outboxId": outbox_id, "tenant": "north", "seen_by_north": True, "seen_by_none": True}
