"""The two tables. Users keep their rows across releases, and docs/outbox.md describes each column."""

from typing import Any

from sqlalchemy import (
    NVARCHAR,
    BigInteger,
    Column,
    Integer,
    LargeBinary,
    MetaData,
    Sequence,
    SmallInteger,
    String,
    Table,
    Text,
)
from sqlalchemy.dialects.mysql import LONGTEXT

from jmsframework.outbox.store import LONGEST_KEY

MYSQL = ("mysql", "mariadb")
# MySQL's plain BLOB and TEXT end at 64 KiB, and SQL Server's TEXT is not Unicode.
_BYTES = LargeBinary().with_variant(LargeBinary(2**32 - 1), *MYSQL)
_TEXT = Text().with_variant(LONGTEXT(), *MYSQL).with_variant(NVARCHAR(), "mssql")
# A server's own defaults may be MyISAM, latin1, and a collation that ignores case.
_OPTIONS: dict[str, Any] = {
    f"{dialect}_{option}": value
    for dialect in MYSQL
    for option, value in (("engine", "InnoDB"), ("charset", "utf8mb4"), ("collate", "utf8mb4_bin"))
}
#: For Oracle, which does not number rows by itself. As the column's default, MariaDB would use it too.
POSITIONS = Sequence("jms_outbox_position")

#: For Alembic's `target_metadata`.
metadata = MetaData()

OUTBOX = Table(
    "jms_outbox",
    metadata,
    Column("position", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("outbox_id", String(36), nullable=False),
    Column("version", SmallInteger, nullable=False),
    Column("created_ms", BigInteger, nullable=False),
    Column("destination", _TEXT, nullable=False),
    Column("headers", _TEXT, nullable=False),
    Column("properties", _BYTES, nullable=False),
    Column("body", _BYTES),
    Column("claimed_by", String(36)),
    Column("claimed_until_ms", BigInteger, nullable=False, server_default="0"),
    Column("error", _TEXT),
    # Otherwise SQLite reuses positions, and a slow relay could delete a newer row than the one it sent.
    sqlite_autoincrement=True,
    **_OPTIONS,
)

INBOX = Table(
    "jms_inbox",
    metadata,
    Column("consumer", String(LONGEST_KEY), primary_key=True),
    Column("message_id", String(LONGEST_KEY), primary_key=True),
    Column("body_hash", BigInteger, primary_key=True, autoincrement=False),
    Column("keep_until_ms", BigInteger, nullable=False, index=True),
    **_OPTIONS,
)
