"""Sees to it that a write in the caller's transaction is undone by the caller's rollback."""

from contextlib import suppress
from typing import Any
from weakref import WeakSet

from sqlalchemy import Connection, Engine, Table, event, text

from jmsframework import ConfigurationError
from jmsframework.sql.dialects import is_mysql

# `Connection.info` outlives a transaction, so the entry names the one that it holds for.
_ENCLOSING = "jmsframework.enclosing_transaction"
_STORAGE_ENGINE = text(
    "SELECT t.engine, e.transactions FROM information_schema.tables t "
    "JOIN information_schema.engines e ON e.engine = t.engine "
    "WHERE t.table_schema = COALESCE(:schema, DATABASE()) AND t.table_name = :name"
)


def enclose_savepoints(engine: Engine) -> None:
    """sqlite3 begins a transaction only at the first write, and releasing a savepoint from before that commits."""
    if engine.dialect.name == "sqlite" and not event.contains(engine, "savepoint", _begin_before_savepoint):
        event.listen(engine, "savepoint", _begin_before_savepoint)


def _begin_before_savepoint(connection: Connection, _name: str | None) -> None:
    if connection.in_nested_transaction():
        return
    driver: Any = connection.connection.driver_connection
    if not (driver.in_transaction or _autocommits(connection)):
        connection.exec_driver_sql("BEGIN")  # deferred, so it takes no lock
    connection.info[_ENCLOSING] = WeakSet([connection.get_transaction()] if driver.in_transaction else [])


def require_transaction(connection: Connection, call: str) -> None:
    if not connection.in_transaction():
        connection.begin()  # as the first statement would, so that a hook which emits BEGIN has run
    if connection.dialect.name == "sqlite" and connection.in_nested_transaction():
        if connection.get_transaction() not in connection.info.get(_ENCLOSING, ()):
            raise ConfigurationError(
                f"{call} is in a savepoint that SQLite may commit by itself, so a rollback might not undo it. "
                "Connect through the engine that you gave to Outbox or Inbox, without AUTOCOMMIT."
            )
    elif _autocommits(connection):
        raise ConfigurationError(
            f"{call} needs a transaction, and this connection is in AUTOCOMMIT, so a rollback would not undo it. "
            "Use a connection with another isolation_level."
        )


def require_transactional_table(connection: Connection, table: Table) -> None:
    """MySQL's MyISAM, Aria and MEMORY tables ignore a rollback. Each connection asks once."""
    if not is_mysql(connection):
        return
    schema = connection.schema_for_object(table)
    checked = f"jmsframework.transactional.{schema}.{table.name}"
    if checked in connection.info:
        return
    for storage_engine, transactions in connection.execute(
        _STORAGE_ENGINE, {"schema": schema, "name": table.name}
    ).all():
        if transactions != "YES":
            raise ConfigurationError(
                f"The table {table.name} is in {storage_engine}, where a rollback undoes nothing. "
                f"Run: ALTER TABLE {table.name} ENGINE=InnoDB"
            )
        connection.info[checked] = True


def _autocommits(connection: Connection) -> bool:
    """Asks the driver, since autocommit can also be set behind SQLAlchemy's back."""
    if connection.dialect.name == "sqlite":
        return _sqlite_autocommits(connection)
    driver: Any = connection.connection.dbapi_connection
    try:
        return connection.dialect.detect_autocommit_setting(driver)
    except NotImplementedError:  # pymssql, whose name for it is the second, and dialects from other projects
        return any(getattr(driver, name, None) is True for name in ("autocommit", "autocommit_state"))


def _sqlite_autocommits(connection: Connection) -> bool:
    driver: Any = connection.connection.driver_connection
    if driver.in_transaction:
        return False
    # Python 3.12's switch. aiosqlite does not pass it on, and in memory only its own thread may read it.
    with suppress(connection.dialect.loaded_dbapi.ProgrammingError):
        if getattr(getattr(driver, "_conn", driver), "autocommit", None) is True:
            return True
    return driver.isolation_level is None
