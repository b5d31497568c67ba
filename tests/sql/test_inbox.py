from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
from sqlalchemy import create_engine, inspect, text
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import Session

from jmsframework import (
    ConfigurationError,
    IllegalStateError,
    JmsApplication,
    JmsTemplate,
    MapMessage,
    Message,
    MessageFormatError,
    ObjectMessage,
    Retry,
    StreamMessage,
    TextMessage,
    jms_listener,
)
from jmsframework.sql import Inbox, Outbox, metadata
from tests.support.waiting import TIMEOUT, wait_until

on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
on_postgres = pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)


def received(message_id, body="event", **properties):
    message = TextMessage(body, properties=properties)
    message.message_id = message_id
    return message


def firsts(engine, inbox, *messages, consumer="points"):
    with engine.begin() as db:
        return [inbox.first_time(db, consumer, message) for message in messages]


def test_a_message_is_new_once_for_each_consumer(engine):
    inbox = Inbox(engine)

    assert firsts(engine, inbox, received("ID:1"), received("ID:1"), received("ID:2")) == [True, False, True]
    assert firsts(engine, inbox, received("ID:1"), consumer="sms") == [True]


def test_a_message_whose_transaction_rolled_back_is_still_new(engine):
    inbox = Inbox(engine)
    with Session(engine) as db:
        assert inbox.first_time(db, "points", received("ID:1"))
        db.rollback()

    assert firsts(engine, inbox, received("ID:1")) == [True]


@on_sqlite
def test_the_outbox_id_counts_before_the_original_id_and_that_before_the_message_id(engine):
    relayed = [received("ID:1", outboxId="a"), received("ID:2", outboxId="a", originalMessageId="ID:1")]
    plain = [received("ID:3"), received("ID:4", originalMessageId="ID:3")]

    assert firsts(engine, Inbox(engine), *relayed, *plain) == [True, False, True, False]


@on_sqlite
def test_new_messages_that_copied_the_properties_of_one_are_not_taken_for_repeats(engine):
    parts = [received("ID:1", "line 1", outboxId="order"), received("ID:2", "line 2", outboxId="order")]

    assert firsts(engine, Inbox(engine), *parts, *parts) == [True, True, False, False]


@on_sqlite
@pytest.mark.brokers("vm", "activemq-tcp")
@pytest.mark.parametrize(
    "build",
    [lambda n: MapMessage({"a": [bytes([n])]}), lambda n: StreamMessage([n, "a"]), lambda n: ObjectMessage(str(n))],
    ids=["map", "stream", "object"],
)
def test_every_kind_of_body_tells_a_new_message_from_a_repeat(engine, broker_url, template, name, build):
    inbox = Inbox(engine)
    template.send_all(name, map(build, range(3)), properties={"outboxId": "order"})
    parts = [template.receive(name, timeout=TIMEOUT) for _ in range(3)]
    assert firsts(engine, inbox, *parts) == [True] * 3

    with JmsTemplate.from_url(f"{broker_url}?jms.useCompression=true") as compressing:
        compressing.send_all(name, [*parts, *map(build, range(3))], properties={"outboxId": "order"})
    assert firsts(engine, inbox, *(template.receive(name, timeout=TIMEOUT) for _ in range(6))) == [False] * 6


@on_sqlite
@pytest.mark.brokers("vm")
def test_a_repeat_is_known_with_its_map_in_another_order_or_changed_by_the_handler(engine, template):
    template.send_all("q", [MapMessage({"a": 1, "b": 2}), MapMessage({"b": 2, "a": 1})], properties={"outboxId": "a"})
    first, repeat = (template.receive("q", timeout=TIMEOUT) for _ in range(2))
    repeat.body["seen"] = True

    assert firsts(engine, Inbox(engine), first, repeat) == [True, False]


@on_sqlite
def test_bodies_with_the_same_crc_are_told_apart(engine):
    parts = [received("ID:1", "plumless", outboxId="order"), received("ID:2", "buckeroo", outboxId="order")]

    assert firsts(engine, Inbox(engine), *parts) == [True, True]


def test_workers_that_race_on_one_message_take_effect_once(engine):
    inbox, together = Inbox(engine), Barrier(4)

    def work(_):
        together.wait()
        return firsts(engine, inbox, received("ID:1"))[0]

    with ThreadPoolExecutor(4) as workers:
        assert sorted(workers.map(work, range(4))) == [False, False, False, True]


@on_postgres
def test_a_database_without_on_conflict_gives_the_same_answers(engine):
    inbox = Inbox(engine)
    engine.dialect.name = "other"

    assert firsts(engine, inbox, received("ID:1"), received("ID:1"), received("ID:2")) == [True, False, True]


def test_old_ids_are_pruned_by_use_and_others_are_kept(engine):
    firsts(engine, Inbox(engine), received("ID:kept"))
    firsts(engine, Inbox(engine, keep_for=1000), *(received(f"ID:{n}") for n in range(210)))
    with engine.begin() as db:
        db.execute(text("UPDATE jms_inbox SET keep_until_ms = keep_until_ms - 1001000"))

    firsts(engine, Inbox(engine), received("ID:a"), received("ID:b"))

    with engine.connect() as db:
        assert set(db.scalars(text("SELECT message_id FROM jms_inbox"))) == {"ID:kept", "ID:a", "ID:b"}


async def test_async_connections_and_sessions_are_awaited(async_engine):
    inbox = Inbox(async_engine)
    async with async_engine.begin() as db:
        assert await inbox.first_time(db, "points", received("ID:1")) is True
    async with AsyncSession(async_engine) as db, db.begin():
        assert await inbox.first_time(db, "points", received("ID:1")) is False


@on_sqlite
async def test_a_forgotten_await_raises_rather_than_counting_as_true(async_engine):
    inbox = Inbox(async_engine)
    async with async_engine.connect() as db:
        with pytest.raises(IllegalStateError, match=r"await inbox\.first_time"):
            bool(inbox.first_time(db, "points", received("ID:1")))


@on_sqlite
def test_wrong_arguments_are_named(engine):
    inbox = Inbox(engine)
    with pytest.raises(ConfigurationError, match="not this Engine"):
        inbox.first_time(engine, "points", received("ID:1"))
    with pytest.raises(ConfigurationError, match="message: Message"):
        firsts(engine, inbox, {"user": 1})
    with pytest.raises(MessageFormatError, match="needs an id"):
        firsts(engine, inbox, TextMessage("never sent"))


def test_many_may_create_the_tables_at_once(database_url, engine):
    together = Barrier(4)

    def start(_):
        own = create_engine(database_url)
        own.connect().close()
        together.wait()
        Outbox(own), Inbox(own)
        own.dispose()

    with ThreadPoolExecutor(4) as processes:
        list(processes.map(start, range(4)))

    assert set(inspect(engine).get_table_names()) == {"jms_inbox", "jms_outbox"}


@on_sqlite
def test_the_tables_can_be_left_to_migrations(engine):
    Outbox(engine, create_table=False), Inbox(engine, create_table=False)
    assert inspect(engine).get_table_names() == []

    metadata.create_all(engine)
    assert firsts(engine, Inbox(engine, create_table=False), received("ID:1")) == [True]


@on_sqlite
@pytest.mark.brokers("vm", "activemq-tcp", "activemq-stomp")
def test_the_id_survives_a_virtual_topic_and_a_replay_from_the_dead_letter_queue(engine, settings, name):
    outbox, inbox, answers = Outbox(engine), Inbox(engine), []
    queue = f"Consumer.points.VirtualTopic.{name}"

    @jms_listener(queue, retry=Retry(max_redeliveries=0))
    def credit(message: Message):
        answers.extend(firsts(engine, inbox, message))
        if len(answers) == 1:
            raise RuntimeError("after the commit")

    with JmsApplication(credit, outbox, settings=settings) as app:
        with engine.begin() as db:
            outbox_id = outbox.send(db, f"topic://VirtualTopic.{name}", "登录")
        app.template.send(queue, app.template.receive("ActiveMQ.DLQ", selector=f"outboxId = '{outbox_id}'", timeout=30))
        wait_until(lambda: len(answers) == 2)

    assert answers == [True, False]


@on_sqlite
@pytest.mark.brokers("vm")
@pytest.mark.parametrize("carried", ["outboxId", "originalMessageId"])
def test_each_forward_is_a_new_message_unless_it_is_given_an_id(engine, template, carried):
    template.send("in", "text", properties={carried: "a"})
    message = template.receive("in", timeout=30)
    for user in ("ann", "bob"):
        template.send("out", message, properties={"user": user})
    for _ in range(2):
        template.send("out", message, properties={carried: message.properties[carried]})

    assert firsts(engine, Inbox(engine), *template.browse("out")) == [True, True, True, False]


@on_sqlite
@pytest.mark.brokers("vm", "activemq-tcp", "activemq-stomp")
def test_a_dead_letter_that_is_sent_back_is_the_same_message_and_its_forward_is_not(engine, settings, template, name):
    seen = []

    @jms_listener(name, retry=Retry(max_redeliveries=0))
    def fail(message: Message):
        seen.append(message)
        raise RuntimeError("after the commit")

    with JmsApplication(fail, settings=settings):
        template.send(name, "text", properties={"test": name})
        letter = template.receive("ActiveMQ.DLQ", selector=f"test = '{name}'", timeout=30)
    template.send(name, letter)
    replayed = template.receive(name, timeout=30)
    template.send(name, replayed)

    assert firsts(engine, Inbox(engine), *seen, replayed, template.receive(name, timeout=30)) == [True, False, True]
