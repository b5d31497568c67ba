"""The two tables. Users keep their rows across releases, and docs/outbox.md describes each column."""

import time

from sqlalchemy import BigInteger, Column, Integer, LargeBinary, MetaData, SmallInteger, String, Table, Text

LONGEST_KEY = 255
# MySQL's plain BLOB ends at 64 KiB.
_BYTES = LargeBinary().with_variant(LargeBinary(2**32 - 1), "mysql", "mariadb")

#: For Alembic's `target_metadata`.
metadata = MetaData()

OUTBOX = Table(
    "jms_outbox",
    metadata,
    Column("position", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("outbox_id", String(36), nullable=False),
    Column("version", SmallInteger, nullable=False),
    Column("created_ms", BigInteger, nullable=False),
    Column("destination", Text, nullable=False),
    Column("headers", Text, nullable=False),
    Column("properties", _BYTES, nullable=False),
    Column("body", _BYTES),
    Column("claimed_by", String(36)),
    Column("claimed_until_ms", BigInteger, nullable=False, server_default="0"),
    Column("error", Text),
    # Otherwise SQLite reuses positions, and a slow relay could delete a newer row than the one it sent.
    sqlite_autoincrement=True,
)

INBOX = Table(
    "jms_inbox",
    metadata,
    Column("consumer", String(LONGEST_KEY), primary_key=True),
    Column("message_id", String(LONGEST_KEY), primary_key=True),
    Column("body_hash", BigInteger, primary_key=True, autoincrement=False),
    Column("keep_until_ms", BigInteger, nullable=False, index=True),
)


def epoch_ms(seconds_from_now: float = 0) -> int:
    return int(min((time.time() + seconds_from_now) * 1000, 2**62))
