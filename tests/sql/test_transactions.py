"""Both calls take effect with the caller's transaction, or refuse."""

import pytest
from sqlalchemy import create_engine, event, text
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import Session

from jmsframework import ConfigurationError, TextMessage
from jmsframework.sql import Inbox, Outbox

on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
MESSAGE = TextMessage("event", properties={"outboxId": "a"})


@pytest.mark.parametrize("open_db", [lambda engine: engine.connect(), Session], ids=["connection", "session"])
def test_a_send_in_a_savepoint_follows_the_outer_transaction(engine, open_db):
    outbox = Outbox(engine)
    with open_db(engine) as db:
        for end, pending in ((db.rollback, 0), (db.commit, 1)):
            with db.begin_nested(), db.begin_nested():
                outbox.send(db, "q", "text")
            end()
            assert outbox.pending() == pending


def test_a_message_recorded_in_a_savepoint_is_still_new_after_a_rollback(engine):
    inbox = Inbox(engine)
    with engine.connect() as db:
        for end, is_new in ((db.rollback, True), (db.commit, True), (db.commit, False)):
            with db.begin_nested():
                assert inbox.first_time(db, "points", MESSAGE) is is_new
            end()


async def test_async_savepoints_follow_the_outer_transaction(async_engine):
    outbox, inbox = Outbox(async_engine), Inbox(async_engine)
    async with AsyncSession(async_engine) as db:
        for end, pending in ((db.rollback, 0), (db.commit, 1)):
            async with db.begin_nested():
                await outbox.send(db, "q", "text")
                assert await inbox.first_time(db, "points", MESSAGE)
            await end()
            assert outbox.pending() == pending


@on_sqlite
def test_a_plain_read_and_an_empty_savepoint_still_lock_nothing(engine):
    outbox = Outbox(engine)
    with engine.connect() as reader:
        reader.execute(text("SELECT * FROM jms_outbox")).all()
        with reader.begin_nested(), engine.begin() as writer:
            outbox.send(writer, "q", "text")

    assert outbox.pending() == 1


@on_sqlite
def test_an_engine_that_emits_its_own_begin_works_too(engine):
    """The recipe in SQLAlchemy's manual."""
    event.listen(engine, "connect", lambda driver, _: setattr(driver, "isolation_level", None))
    event.listen(engine, "begin", lambda db: db.exec_driver_sql("BEGIN"))
    outbox = Outbox(engine)
    with engine.connect() as db:
        outbox.send(db, "q", "committed")
        db.commit()
        with db.begin_nested():
            outbox.send(db, "q", "rolled back")
        db.rollback()

    assert outbox.pending() == 1


def test_autocommit_is_refused(engine, database_url):
    outbox, inbox = Outbox(engine), Inbox(engine)
    whole_engine = create_engine(database_url, isolation_level="AUTOCOMMIT")
    for source in (whole_engine, engine.execution_options(isolation_level="AUTOCOMMIT")):
        with source.begin() as db:
            with pytest.raises(ConfigurationError, match=r"outbox\.send.*AUTOCOMMIT"):
                outbox.send(db, "q", "text")
            with pytest.raises(ConfigurationError, match=r"inbox\.first_time.*AUTOCOMMIT"):
                inbox.first_time(db, "points", MESSAGE)
    whole_engine.dispose()

    assert outbox.pending() == 0


async def test_async_autocommit_is_refused(async_engine):
    outbox = Outbox(async_engine)
    async with async_engine.execution_options(isolation_level="AUTOCOMMIT").begin() as db:
        with pytest.raises(ConfigurationError, match="AUTOCOMMIT"):
            await outbox.send(db, "q", "text")


@on_sqlite
def test_a_savepoint_under_autocommit_is_refused_and_still_commits_other_statements(engine):
    outbox = Outbox(engine)
    with engine.execution_options(isolation_level="AUTOCOMMIT").connect() as db, db.begin_nested(), db.begin_nested():
        db.execute(text("CREATE TABLE own AS SELECT 1"))
        with pytest.raises(ConfigurationError, match="AUTOCOMMIT"):
            outbox.send(db, "q", "text")

    with engine.connect() as db:
        assert db.scalar(text("SELECT * FROM own")) == 1


@on_sqlite
def test_a_savepoint_on_another_engine_is_refused(engine, database_url):
    outbox, other = Outbox(engine), create_engine(database_url)
    with other.begin() as db, db.begin_nested(), pytest.raises(ConfigurationError, match="the engine that you gave"):
        outbox.send(db, "q", "text")
    other.dispose()


@on_sqlite
def test_an_earlier_savepoint_on_the_pooled_connection_does_not_vouch_for_a_later_one(engine):
    derived = engine.execution_options(logging_token="outbox")
    outbox = Outbox(derived)
    with derived.begin() as db, db.begin_nested():
        outbox.send(db, "q", "text")

    with engine.begin() as db, db.begin_nested(), pytest.raises(ConfigurationError, match="the engine that you gave"):
        outbox.send(db, "q", "text")
