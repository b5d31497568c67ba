"""SQL Server and Oracle are not run. What would be said to them is compiled, and searched for what they refuse."""

import re

import pytest
from sqlalchemy import Insert, create_mock_engine, event, text

from jmsframework import JmsApplication, TextMessage
from jmsframework.sql import Inbox, Outbox, metadata
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.brokers("vm"), pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)]


def ddl(name):
    statements = []
    engine = create_mock_engine(f"{name}://", lambda each, *_: statements.append(each.compile(dialect=engine.dialect)))
    metadata.create_all(engine, checkfirst=False)
    return "\n".join(map(str, statements))


def statements_for(name, engine, settings):
    """Take every path on PostgreSQL under the other database's name, and compile each statement for that one."""
    metadata.create_all(engine)
    statements = set()
    dialect = create_mock_engine(f"{name}://", None).dialect
    message = TextMessage("event", properties={"outboxId": "订单"})
    with engine.begin() as db:
        db.execute(text("INSERT INTO jms_inbox VALUES ('old', 'old', 0, 0)"))
        # Stand-ins for SQL Server's DATALENGTH and NVARCHAR, Oracle's ROWNUM, and a column that ignores case.
        db.execute(text("CREATE FUNCTION datalength(bytea) RETURNS int RETURN length($1)"))
        db.execute(text("CREATE DOMAIN nvarchar AS text"))
        db.execute(text("ALTER TABLE jms_inbox ADD rownum int DEFAULT 1"))
        db.execute(text("CREATE UNIQUE INDEX ON jms_inbox (lower(consumer), message_id)"))

    @event.listens_for(engine, "before_execute")
    def compile_too(_db, statement, _many, one, _options):
        if "pg_catalog" in str(statement):  # the check whether a table exists
            return
        options = {"column_keys": list(one)} if isinstance(statement, Insert) else {}
        statements.add(" ".join(str(statement.compile(dialect=dialect, **options)).split()))

    engine.dialect.name = name
    outbox, inbox = Outbox(engine), Inbox(engine)
    with engine.begin() as db:
        answers = [inbox.first_time(db, consumer, message) for consumer in ("points", "points", "Points", "Points")]
        outbox.send(db, "订单", "text")
        refused = outbox.send(db, "q", "too late", properties={"AMQ_SCHEDULED_DELAY": 10**17})
    with JmsApplication(outbox, settings=settings):
        wait_until(lambda: not outbox.pending())

    assert answers == [True, False, True, False]
    assert (len(outbox.failed()), outbox.retry(refused), outbox.discard(refused)) == (1, 1, True)
    assert any(each.startswith("DELETE FROM jms_inbox") for each in statements)
    return "\n".join(statements)


def test_sql_server_gets_unicode_columns_and_only_its_own_functions(engine, settings):
    tables, statements = ddl("mssql"), statements_for("mssql", engine, settings)

    assert "position BIGINT NOT NULL IDENTITY" in tables
    assert "destination NVARCHAR(max)" in tables
    assert "datalength(jms_outbox.body)" in statements
    assert not re.search(r"\) IN \(|\bLEN\(|\bLIMIT\b|FOR UPDATE|SEQUENCE", statements)


def test_oracle_numbers_its_rows_and_limits_no_locking_query(engine, settings):
    statements = statements_for("oracle", engine, settings)

    assert "CREATE SEQUENCE jms_outbox_position" in statements
    assert "position NUMBER(19) NOT NULL" in ddl("oracle")
    assert all("jms_outbox_position.nextval" in each for each in statements.splitlines() if "INTO jms_outbox" in each)
    assert re.search("ROWNUM <= .* FOR UPDATE SKIP LOCKED", statements)
    assert not re.search(r"FETCH FIRST.*FOR UPDATE|\bLIMIT\b", statements)
