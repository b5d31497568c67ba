"""The inbox on SQLAlchemy."""

from collections.abc import Collection, Coroutine
from contextlib import nullcontext
from typing import Any, overload

from sqlalchemy import Connection, Engine, bindparam, literal_column, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import IntegrityError
from sqlalchemy.ext.asyncio import AsyncEngine

from jmsframework import Message
from jmsframework.model.durations import Duration
from jmsframework.outbox.inbox import KEEP_FOR, BaseInbox
from jmsframework.outbox.store import Values, epoch_ms
from jmsframework.sql.atomicity import require_transactional_table
from jmsframework.sql.database import AsyncDb, BlockingDb, Database, join
from jmsframework.sql.dialects import is_mysql, may_change_text
from jmsframework.sql.tables import INBOX

_INSERT_IF_NEW = {
    "postgresql": postgresql.insert(INBOX).on_conflict_do_nothing(),
    "sqlite": sqlite.insert(INBOX).on_conflict_do_nothing(),
}
_HAS_KEY = [column == bindparam(f"key_{column.name}") for column in INBOX.primary_key]


class Inbox(BaseInbox):
    """Keeps the ids of handled messages in the table `jms_inbox`, and forgets each after `keep_for`."""

    def __init__(
        self, engine: Engine | AsyncEngine, *, keep_for: Duration = KEEP_FOR, create_table: bool = True
    ) -> None:
        super().__init__(keep_for)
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
        record = self._prepare(consumer, message)
        return join(db, lambda connection: record(_InboxTable(connection)), "inbox.first_time")


class _InboxTable:
    def __init__(self, connection: Connection) -> None:
        require_transactional_table(connection, INBOX)
        self.compares_exactly = not may_change_text(connection)
        self._connection = connection

    def insert_if_new(self, row: Values) -> bool:
        connection = self._connection
        if (insert := _INSERT_IF_NEW.get(connection.dialect.name)) is not None:
            return connection.execute(insert, row, execution_options={"preserve_rowcount": True}).rowcount == 1
        try:
            # MySQL undoes only the failed statement. After a deadlock it has no savepoint, whose error would hide that.
            with nullcontext() if is_mysql(connection) else connection.begin_nested():
                connection.execute(INBOX.insert(), row)
        except IntegrityError:
            return False
        return True

    def stored_names(self, row: Values) -> Collection[tuple[str, str]]:
        stored = select(INBOX.c.consumer, INBOX.c.message_id).where(*_HAS_KEY).with_for_update(read=True)
        return [(each.consumer, each.message_id) for each in self._connection.execute(stored, _key_of(row))]

    def keep_as_long(self, row: Values) -> None:
        sooner = INBOX.update().where(*_HAS_KEY, INBOX.c.keep_until_ms < row["keep_until_ms"])
        self._connection.execute(sooner.values(keep_until_ms=row["keep_until_ms"]), _key_of(row))

    def delete_expired(self, most: int) -> int:
        old = select(*INBOX.primary_key).where(INBOX.c.keep_until_ms < epoch_ms())
        if self._connection.dialect.name == "oracle":  # which allows no FETCH FIRST with FOR UPDATE
            old = old.where(literal_column("ROWNUM") <= most)
        else:  # in the index's order, so that MySQL scans and locks no other rows
            old = old.order_by(INBOX.c.keep_until_ms).limit(most)
        if keys := self._connection.execute(old.with_for_update(skip_locked=True)).all():
            # One by one: SQL Server has no IN for tuples, and MySQL might lock the whole table for it.
            self._connection.execute(INBOX.delete().where(*_HAS_KEY), [_key_of(key._asdict()) for key in keys])
        return len(keys)


def _key_of(row: Values) -> Values:
    return {f"key_{column.name}": row[column.name] for column in INBOX.primary_key}
