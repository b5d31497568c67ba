"""Rows that nobody relays are reported."""

import threading

import pytest
from sqlalchemy import text

from jmsframework import JmsApplication, JmsTemplate
from jmsframework.sql import Outbox
from tests.support.processes import python_script
from tests.support.waiting import async_wait_until, wait_until

pytestmark = pytest.mark.brokers("vm")
on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


@pytest.fixture
def short_minute(monkeypatch):
    monkeypatch.setattr("jmsframework.outbox.watchdog._OVERDUE_SECONDS", 0.05)


def reports(caplog, outbox_id):
    return [line for line in caplog.messages if f"Nobody has relayed outbox message {outbox_id} to queue://q" in line]


def test_a_writer_keeps_reporting_until_the_table_is_empty(engine, short_minute, caplog):
    outbox, before = Outbox(engine), set(threading.enumerate())
    with engine.begin() as db:
        outbox_id = outbox.send(db, "q", "text")
        outbox.send(db, "other", "text")
    wait_until(lambda: len(reports(caplog, outbox_id)) >= 2)

    with engine.begin() as db:
        db.execute(text("DELETE FROM jms_outbox"))
    wait_until(lambda: set(threading.enumerate()) <= before)


async def test_an_async_writer_reports_too(async_engine, short_minute, caplog):
    outbox = Outbox(async_engine)
    async with async_engine.begin() as db:
        outbox_id = await outbox.send(db, "q", "text")

    await async_wait_until(lambda: reports(caplog, outbox_id))
    outbox.discard(outbox_id)


@on_sqlite
def test_a_relay_that_gets_no_turn_reports_the_rows_of_other_processes(engine, settings, short_minute, caplog):
    outbox = Outbox(engine)
    with engine.begin() as db:
        db.execute(
            text(
                "INSERT INTO jms_outbox (outbox_id, version, created_ms, destination, headers, properties, claimed_by, "
                "claimed_until_ms) VALUES ('a', 1, 0, 'queue://q', '', x'', 'stuck', 9000000000000)"
            )
        )

    with JmsApplication(outbox, settings=settings):
        wait_until(lambda: reports(caplog, "a"))


@on_sqlite
@pytest.mark.parametrize(("age_ms", "is_reported"), [(0, False), (61_000, True)])
def test_a_short_script_reports_overdue_rows_of_its_earlier_runs(engine, database_url, age_ms, is_reported):
    outbox = Outbox(engine, template=JmsTemplate.from_url("vm://unused"))
    with engine.begin() as db:
        outbox_id = outbox.send(db, "q", "text")
        db.execute(text("UPDATE jms_outbox SET created_ms = created_ms - :age"), {"age": age_ms})
    script = """
        from sqlalchemy import create_engine
        from jmsframework.outbox import watchdog
        from jmsframework.sql import Outbox

        watchdog._EXIT_WAIT_SECONDS = 30  # however slow the machine is
        engine = create_engine(sys.argv[1])
        outbox = Outbox(engine)
        with engine.begin() as db:
            outbox.send(db, "q", "text")
    """
    with python_script(script, database_url) as process:
        assert process.wait() == 0, process.output

    assert (f"Nobody has relayed outbox message {outbox_id}" in process.output) is is_reported
    outbox.discard(outbox_id)
