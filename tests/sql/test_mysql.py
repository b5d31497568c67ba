"""What MySQL and MariaDB do unlike the others: collations, character sets, storage engines and locks."""

import re

import pytest
from sqlalchemy import NullPool, create_engine, text

from jmsframework import ConfigurationError, JmsApplication, TextMessage
from jmsframework.sql import Inbox, Outbox
from tests.support.processes import PROJECT_ROOT
from tests.support.waiting import TIMEOUT, wait_until

pytestmark = [pytest.mark.brokers("vm"), pytest.mark.parametrize("database_url", ["mariadb"], indirect=True)]

# As release 0.1.0 made them, with the server's own storage engine, character set and collation.
FIRST_TABLES = (
    """CREATE TABLE jms_outbox (
        position BIGINT NOT NULL AUTO_INCREMENT, outbox_id VARCHAR(36) NOT NULL, version SMALLINT NOT NULL,
        created_ms BIGINT NOT NULL, destination TEXT NOT NULL, headers TEXT NOT NULL,
        properties BLOB(4294967295) NOT NULL, body BLOB(4294967295), claimed_by VARCHAR(36),
        claimed_until_ms BIGINT NOT NULL DEFAULT '0', error TEXT, PRIMARY KEY (position))""",
    """CREATE TABLE jms_inbox (
        consumer VARCHAR(255) NOT NULL, message_id VARCHAR(255) NOT NULL, body_hash BIGINT NOT NULL,
        keep_until_ms BIGINT NOT NULL, PRIMARY KEY (consumer, message_id, body_hash), INDEX (keep_until_ms))""",
)


def make_first_tables(engine, options):
    with engine.begin() as db:
        for statement in FIRST_TABLES:
            db.execute(text(f"{statement} {options}"))


def with_id(outbox_id):
    return TextMessage("event", properties={"outboxId": outbox_id})


def firsts(engine, inbox, *ids, consumer="points"):
    with engine.begin() as db:
        return [inbox.first_time(db, consumer, with_id(each)) for each in ids]


@pytest.fixture
def engine_with(database_url):
    """Makes an engine whose sessions have a setting of their own."""
    engines = []

    def make(setting):
        engines.append(create_engine(database_url, connect_args={"init_command": f"SET {setting}"}))
        return engines[-1]

    yield make
    for each in engines:
        each.dispose()


def test_autocommit_that_a_statement_turned_on_is_refused(engine):
    outbox = Outbox(engine)
    with engine.connect() as db:
        db.execute(text("SET autocommit = 1"))
        with pytest.raises(ConfigurationError, match="AUTOCOMMIT"):
            outbox.send(db, "q", "text")


@pytest.mark.parametrize("storage_engine", ["MyISAM", "Aria"])
def test_tables_that_ignore_a_rollback_are_refused_until_they_are_converted(engine, storage_engine):
    make_first_tables(engine, f"ENGINE={storage_engine}")
    outbox, inbox = Outbox(engine), Inbox(engine)
    with engine.connect() as db:
        for call in (lambda: outbox.send(db, "q", "text"), lambda: inbox.first_time(db, "points", with_id("a"))):
            with pytest.raises(ConfigurationError, match=storage_engine) as refusal:
                call()
            db.execute(text(str(refusal.value).partition("Run: ")[2]))
            assert call()
            db.rollback()

    assert (outbox.pending(), firsts(engine, inbox, "a")) == (0, [True])


@pytest.mark.parametrize("tables", ["new", "utf8mb4", "latin1"])
def test_ids_and_consumers_that_a_collation_takes_for_equal_are_told_apart(engine, tables):
    if tables != "new":
        make_first_tables(engine, f"ENGINE=InnoDB CHARSET={tables}")
    inbox, ids = Inbox(engine), ["e", "E", "e ", "é", *([] if tables == "latin1" else ["😀", "😁"])]

    for consumer in ("points", "Points"):
        assert firsts(engine, inbox, *ids, *ids, consumer=consumer) == [True] * len(ids) + [False] * len(ids)


def test_a_row_that_the_first_release_wrote_still_marks_a_repeat(engine):
    make_first_tables(engine, "ENGINE=InnoDB CHARSET=utf8mb4")
    with engine.begin() as db:
        db.execute(text("INSERT INTO jms_inbox VALUES ('积分', 'a', -5124542171234770824, 9000000000000)"))

    assert firsts(engine, Inbox(engine), "a", "A", consumer="积分") == [False, True]


def test_an_id_is_remembered_after_the_time_of_the_one_that_it_collided_with(engine):
    make_first_tables(engine, "ENGINE=InnoDB")
    firsts(engine, Inbox(engine, keep_for=1000), "a")
    firsts(engine, Inbox(engine, keep_for=3000), "A")
    with engine.begin() as db:
        db.execute(text("UPDATE jms_inbox SET keep_until_ms = keep_until_ms - 2000000"))

    assert firsts(engine, Inbox(engine), "prunes", "A") == [True, False]


def test_a_repeat_is_known_though_the_transaction_s_snapshot_is_older(engine):
    inbox = Inbox(engine)
    with engine.begin() as db:
        db.execute(text("SELECT * FROM jms_inbox")).all()
        assert firsts(engine, inbox, "a") == [True]
        assert not inbox.first_time(db, "points", with_id("a"))


@pytest.mark.parametrize("tables", ["new", "converted as the manual says"])
def test_the_tables_hold_any_destination_long_headers_and_a_large_body(engine_with, settings, tables):
    engine = engine_with("sql_mode = ''")
    if tables != "new":
        make_first_tables(engine, "ENGINE=MyISAM CHARSET=latin1")
        with engine.begin() as db:
            for statement in re.findall("^ALTER TABLE.*", (PROJECT_ROOT / "docs/outbox.md").read_text("utf-8"), re.M):
                db.execute(text(statement))
    outbox, body, correlation_id = Outbox(engine), bytes(range(256)) * 1000, "订" * 10_920
    with engine.begin() as db:
        outbox.send(db, "订单", body, correlation_id=correlation_id)

    with JmsApplication(outbox, settings=settings) as app:
        got = app.template.receive("订单", timeout=TIMEOUT)
    assert (got.body, got.correlation_id) == (body, correlation_id)


def test_the_first_tables_are_relayed_and_refuse_what_they_would_change(engine_with, settings):
    engine = engine_with("sql_mode = ''")
    make_first_tables(engine, "ENGINE=InnoDB CHARSET=latin1")
    outbox = Outbox(engine)
    with engine.begin() as db:
        for destination, options in (("订单", {}), ("q", {"correlation_id": "订" * 10_920})):
            with pytest.raises(ConfigurationError, match=r"cannot hold .* unchanged"):
                outbox.send(db, destination, "text", **options)
        outbox.send(db, "café", "text")
    assert outbox.pending() == 1

    with JmsApplication(outbox, settings=settings) as app:
        assert app.template.receive_and_convert("café", str, timeout=TIMEOUT) == "text"


def test_an_error_that_a_latin1_table_cannot_hold_still_sets_its_row_aside(engine, settings):
    make_first_tables(engine, "ENGINE=InnoDB CHARSET=latin1")
    outbox = Outbox(engine)
    with engine.begin() as db:
        outbox.send(db, "q", "text")
        db.execute(text("UPDATE jms_outbox SET headers = REPLACE(headers, 'text', :kind)"), {"kind": r"\u8ba2"})

    with JmsApplication(outbox, settings=settings):
        assert r"\u8ba2" in wait_until(outbox.failed)[0].error


def test_an_open_transaction_holds_up_neither_the_relay_nor_an_operator(engine_with, settings, caplog):
    engine = engine_with("innodb_lock_wait_timeout = 1")
    outbox = Outbox(engine)
    with engine.connect() as slow:
        with engine.begin() as db:
            ids = [outbox.send(db, "q", "before") for _ in range(15)]
            outbox.send(slow, "q", "slow")
            ids += [outbox.send(db, "q", "after") for _ in range(15)]
            db.execute(text("UPDATE jms_outbox SET error = 'refused' WHERE position = 1"))

        assert (outbox.retry(), outbox.discard(ids[-1])) == (1, True)
        with JmsApplication(outbox, settings=settings):
            wait_until(lambda: not outbox.pending() or caplog.messages)
        assert outbox.pending() == 0
        slow.commit()

    assert outbox.pending() == 1


def test_an_outbox_in_another_schema_is_emptied(engine, settings):
    elsewhere = create_engine(engine.url.set(database="information_schema"), poolclass=NullPool)
    translated = elsewhere.execution_options(schema_translate_map={None: engine.url.database})
    outbox = Outbox(translated)
    with translated.begin() as db:
        outbox.send(db, "q", "text")

    with JmsApplication(outbox, settings=settings) as app:
        assert app.template.receive_and_convert("q", str, timeout=TIMEOUT) == "text"
        wait_until(lambda: not outbox.pending())


def test_a_handler_that_prunes_holds_up_no_other(engine_with):
    engine = engine_with("innodb_lock_wait_timeout = 1")
    firsts(engine, Inbox(engine), *(f"old {number}" for number in range(30)))
    with engine.begin() as db:
        db.execute(text("UPDATE jms_inbox SET keep_until_ms = 1"))
    with engine.begin() as pruning:
        Inbox(engine).first_time(pruning, "points", with_id("a"))

        assert firsts(engine, Inbox(engine, keep_for=10**8), "b", "old 1 and a half", "z") == [True] * 3
        assert pruning.scalar(text("SELECT count(*) FROM jms_inbox WHERE keep_until_ms = 1")) == 0
