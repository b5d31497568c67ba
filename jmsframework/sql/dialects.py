"""What differs between databases, where SQLAlchemy does not hide it."""

from typing import Any

from sqlalchemy import ColumnElement, Connection, Delete, Table, Update, func, select

from jmsframework.sql.tables import MYSQL, OUTBOX


def is_mysql(connection: Connection) -> bool:
    return connection.dialect.name in MYSQL


def may_change_text(connection: Connection) -> bool:
    """Whether a column may cut text short, or store '?' for a character, and raise no error."""
    return connection.dialect.name not in ("postgresql", "sqlite")


def byte_length(connection: Connection, column: ColumnElement[Any]) -> ColumnElement[int]:
    return func.datalength(column) if connection.dialect.name == "mssql" else func.length(column)


def comparable(connection: Connection, text: ColumnElement[str]) -> ColumnElement[str]:
    """Oracle cannot compare a CLOB."""
    return func.to_char(text) if connection.dialect.name == "oracle" else text


def qualified_name(connection: Connection, table: Table) -> str:
    """With the schema that the connection's `schema_translate_map` gives it."""
    names = filter(None, (connection.schema_for_object(table), table.name))
    return ".".join(map(connection.dialect.identifier_preparer.quote, names))


def change_outbox_rows(connection: Connection, change: Update | Delete, condition: ColumnElement[bool]) -> int:
    """Apply `change` to the rows that meet `condition`, and count them.

    MySQL locks each row that a change scans, and so would wait for every open transaction that has sent a message.
    There, the rows are found without locks and changed by their keys.
    """
    change = change.where(condition)
    if not is_mysql(connection):
        return connection.execute(change).rowcount
    positions = connection.scalars(select(OUTBOX.c.position).where(condition)).all()
    return sum(connection.execute(change.where(OUTBOX.c.position == each)).rowcount for each in positions)
