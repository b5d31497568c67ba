"""Remembers which messages have had their effect."""

import hashlib
import json
import time
from collections.abc import Coroutine
from contextlib import nullcontext
from datetime import timedelta
from typing import Any, overload

from sqlalchemy import Connection, Engine, bindparam, literal_column, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import IntegrityError
from sqlalchemy.ext.asyncio import AsyncEngine

from jmsframework import (
    BytesMessage,
    ConfigurationError,
    MapMessage,
    Message,
    MessageFormatError,
    ObjectMessage,
    StreamMessage,
    TextMessage,
)
from jmsframework.client import ORIGINAL_ID_PROPERTY, body_as_received
from jmsframework.messaging.identity import OUTBOX_ID_PROPERTY
from jmsframework.model.durations import Duration, to_seconds
from jmsframework.sql.atomicity import require_transactional_table
from jmsframework.sql.database import AsyncDb, BlockingDb, Database, join
from jmsframework.sql.dialects import is_mysql
from jmsframework.sql.tables import INBOX, LONGEST_KEY, epoch_ms

_PRUNE_EVERY_SECONDS = 60.0
_PRUNE_ROWS = 200
_INSERT_IF_NEW = {
    "postgresql": postgresql.insert(INBOX).on_conflict_do_nothing(),
    "sqlite": sqlite.insert(INBOX).on_conflict_do_nothing(),
}
_HAS_KEY = [column == bindparam(f"key_{column.name}") for column in INBOX.primary_key]


class Inbox:
    """Keeps the ids of handled messages in the table `jms_inbox`, and forgets each after `keep_for`."""

    def __init__(
        self, engine: Engine | AsyncEngine, *, keep_for: Duration = timedelta(days=30), create_table: bool = True
    ) -> None:
        self._keep_seconds = to_seconds(keep_for, "keep_for")
        if not self._keep_seconds:
            raise ConfigurationError("keep_for must be more than zero, or the inbox would remember nothing.")
        self._prune_at = 0.0
        database = Database(engine)  # even with no table to create, since it prepares the engine's savepoints
        if create_table:
            database.create(INBOX)

    @overload
    def first_time(self, db: BlockingDb, consumer: str, message: Message) -> bool: ...
    @overload
    def first_time(self, db: AsyncDb, consumer: str, message: Message) -> Coroutine[Any, Any, bool]: ...
    def first_time(self, db: BlockingDb | AsyncDb, consumer: str, message: Message) -> bool | Coroutine[Any, Any, bool]:
        """Record, in the transaction of `db`, that `consumer` has handled the message. False if it had already.

        Of two transactions that race on one message, the second waits to learn whether the first commits.
        """
        if not (isinstance(consumer, str) and 0 < len(consumer) <= LONGEST_KEY):
            raise ConfigurationError(
                f"Name the consumer with a str of 1 to {LONGEST_KEY} characters, such as 'points'."
            )
        row = {
            "consumer": consumer,
            "message_id": _stable_id(message),
            "body_hash": _body_hash(message),
            "keep_until_ms": epoch_ms(self._keep_seconds),
        }

        def record(connection: Connection) -> bool:
            require_transactional_table(connection, INBOX)
            is_new = _insert_if_new(connection, row)
            if time.monotonic() >= self._prune_at:
                self._prune(connection)
            return is_new

        return join(db, record, "inbox.first_time")

    def _prune(self, connection: Connection) -> None:
        """A few rows at a time, skipping those that others prune, since a handler's transaction pays for it."""
        self._prune_at = time.monotonic() + min(_PRUNE_EVERY_SECONDS, self._keep_seconds)
        old = select(*INBOX.primary_key).where(INBOX.c.keep_until_ms < epoch_ms())
        if connection.dialect.name == "oracle":  # which allows no FETCH FIRST with FOR UPDATE
            old = old.where(literal_column("ROWNUM") <= _PRUNE_ROWS)
        else:  # in the index's order, so that MySQL scans and locks no other rows
            old = old.order_by(INBOX.c.keep_until_ms).limit(_PRUNE_ROWS)
        if keys := connection.execute(old.with_for_update(skip_locked=True)).all():
            # One by one: SQL Server has no IN for tuples, and MySQL might lock the whole table for it.
            connection.execute(INBOX.delete().where(*_HAS_KEY), [_key_of(key._asdict()) for key in keys])
        if len(keys) == _PRUNE_ROWS:
            self._prune_at = 0.0


def _insert_if_new(connection: Connection, row: dict[str, Any]) -> bool:
    if (insert := _INSERT_IF_NEW.get(connection.dialect.name)) is not None:
        return connection.execute(insert, row, execution_options={"preserve_rowcount": True}).rowcount == 1
    # Elsewhere a column may ignore case, accents or trailing spaces, and may store '?' for a character.
    names = (row["consumer"], row["message_id"])
    is_inserted = _try_insert(connection, row)
    if is_inserted and all(name.isascii() for name in names):
        return True
    # A locking read, since MySQL's snapshot may be older than the row.
    stored = select(INBOX.c.consumer, INBOX.c.message_id).where(*_HAS_KEY).with_for_update(read=True)
    if names in map(tuple, connection.execute(stored, _key_of(row)).all()):
        return is_inserted
    # The row under this key is not this message's, which is therefore kept under a digest that any column holds.
    # That row must not be pruned first, or a repeat would take its place and count as new.
    outlive = INBOX.update().where(*_HAS_KEY, INBOX.c.keep_until_ms < row["keep_until_ms"])
    connection.execute(outlive.values(keep_until_ms=row["keep_until_ms"]), _key_of(row))
    digest = hashlib.sha256(json.dumps(names).encode()).hexdigest()
    return _try_insert(connection, {**row, "consumer": "sha256", "message_id": digest})


def _try_insert(connection: Connection, row: dict[str, Any]) -> bool:
    try:
        # MySQL undoes only the failed statement. After a deadlock it has no savepoint, whose error would hide that.
        with nullcontext() if is_mysql(connection) else connection.begin_nested():
            connection.execute(INBOX.insert(), row)
    except IntegrityError:
        return False
    return True


def _key_of(row: dict[str, Any]) -> dict[str, Any]:
    return {f"key_{column.name}": row[column.name] for column in INBOX.primary_key}


def _stable_id(message: Message) -> str:
    if not isinstance(message, Message):
        raise ConfigurationError(
            f"The inbox takes the Message, not this {type(message).__name__}. "
            "Give the handler a parameter `message: Message`."
        )
    properties = message.properties
    carried = properties.get(OUTBOX_ID_PROPERTY) or properties.get(ORIGINAL_ID_PROPERTY)
    found = str(carried or message.message_id or "")
    if not 0 < len(found) <= LONGEST_KEY:
        raise MessageFormatError(
            f"The inbox needs an id of 1 to {LONGEST_KEY} characters, and this message's has {len(found)}. "
            f"Pass a message that was received, or set its property {OUTBOX_ID_PROPERTY}."
        )
    return found


def _body_hash(message: Message) -> int:
    """Tells a repeat from a new message that merely inherited the id, with properties that a handler copied."""
    has_body = isinstance(message, TextMessage | BytesMessage | MapMessage | StreamMessage | ObjectMessage)
    body = body_as_received(message) if has_body else None
    if isinstance(body, dict | list | tuple):  # sorted, since Java may reorder a map that it replays
        body = json.dumps(body, sort_keys=True, default=repr)
    data = body.encode(errors="surrogatepass") if isinstance(body, str) else body or b""
    return int.from_bytes(hashlib.sha256(data).digest()[:8], signed=True)
