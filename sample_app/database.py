"""The service's tables, in SQLite."""

from pathlib import Path

from filelock import FileLock
from sqlalchemy import URL, Column, Engine, Integer, MetaData, String, Table, create_engine

metadata = MetaData()

users = Table(
    "users",
    metadata,
    Column("username", String, primary_key=True),
    Column("password_hash", String, nullable=False),
    Column("phone", String, nullable=False),
)
logins = Table(
    "logins",
    metadata,
    Column("token_hash", String, primary_key=True),
    Column("event", String, nullable=False),
)


def _journal(name: str, detail: Column[int] | Column[str]) -> Table:
    """A table with one row for each thing that a listener did about a login."""
    return Table(
        name,
        metadata,
        Column("id", Integer, primary_key=True),
        Column("username", String, nullable=False, index=True),
        Column("login_id", String, nullable=False),
        detail,
    )


points = _journal("points", Column("amount", Integer, nullable=False))
sent_sms = _journal("sent_sms", Column("text", String, nullable=False))
failed_sms = _journal("failed_sms", Column("text", String, nullable=False))
audit_log = _journal("audit_log", Column("text", String, nullable=False))


def open_database(file: Path) -> Engine:
    file.parent.mkdir(parents=True, exist_ok=True)
    engine = create_engine(URL.create("sqlite", database=str(file)))
    # The web part and the listeners may start at the same moment.
    with FileLock(f"{file}.lock"), engine.begin() as db:
        db.exec_driver_sql("PRAGMA journal_mode=WAL")  # so that a listener's write never holds up a read
        metadata.create_all(db)
    return engine
