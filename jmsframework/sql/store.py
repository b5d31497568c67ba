"""The outbox's statements in SQLAlchemy."""

from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, Connection, func, select, true

from jmsframework import ConfigurationError
from jmsframework.outbox.store import OutboxTable, Row, Values, epoch_ms
from jmsframework.sql.atomicity import require_transactional_table
from jmsframework.sql.database import Database
from jmsframework.sql.dialects import (
    byte_length,
    change_outbox_rows,
    comparable,
    is_mysql,
    may_change_text,
    qualified_name,
)
from jmsframework.sql.tables import MYSQL, OUTBOX, POSITIONS

T = TypeVar("T")

_SAFE_LENGTH = 65_535  # of MySQL's TEXT
_INSERT = OUTBOX.insert()
_INSERT_NUMBERED = _INSERT.values(position=POSITIONS.next_value())
_IS_WAITING, _HAS_FAILED = OUTBOX.c.error.is_(None), OUTBOX.c.error.is_not(None)
_SUMMARY = select(*OUTBOX.c["outbox_id", "destination", "created_ms", "error"]).order_by(OUTBOX.c.position)

# MySQL scans a small table, and then waits for each row that an open transaction has added, unless told otherwise.
_UPDATE, _DELETE = OUTBOX.update(), OUTBOX.delete()
for _dialect in MYSQL:
    _UPDATE = _UPDATE.with_hint("FORCE INDEX (PRIMARY)", dialect_name=_dialect)
    _DELETE = _DELETE.with_hint("FORCE INDEX (PRIMARY)", dialect_name=_dialect)


class SqlOutboxStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def run(self, work: Callable[[OutboxTable], T]) -> T:
        return await self._database.run(lambda connection: work(SqlOutboxTable(connection)))

    def run_blocking(self, work: Callable[[OutboxTable], T]) -> T:
        return self._database.run_blocking(lambda connection: work(SqlOutboxTable(connection)))

    def run_in_background(self, work: Callable[[OutboxTable], T]) -> T:
        return self._database.run_outside_pool(lambda connection: work(SqlOutboxTable(connection)))

    @property
    def allows_background(self) -> bool:
        return not self._database.has_one_connection

    def prepare_for_relay(self) -> None:
        if self._database.has_one_connection:
            raise ConfigurationError(
                "The outbox's relay needs a connection of its own, which SQLite in memory and a StaticPool cannot "
                "give. Use a file, such as sqlite:///app.db."
            )

    async def release(self) -> None:
        """The connections are those of the user's pool."""


class SqlOutboxTable:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    @property
    def database(self) -> Hashable:
        url = self._connection.engine.url
        return url.set(drivername=url.get_backend_name())

    def insert(self, row: Values) -> None:
        connection = self._connection
        require_transactional_table(connection, OUTBOX)
        insert = _INSERT_NUMBERED if connection.dialect.name == "oracle" else _INSERT
        texts = (row["destination"], row["headers"])
        if not may_change_text(connection) or all(text.isascii() and len(text) <= _SAFE_LENGTH for text in texts):
            connection.execute(insert.inline(), row)
            return
        with connection.begin_nested():
            key: Any = connection.execute(insert, row).inserted_primary_key
            stored = select(OUTBOX.c.destination, OUTBOX.c.headers).where(OUTBOX.c.position == key.position)
            if tuple(connection.execute(stored.with_for_update()).one()) != texts:
                raise ConfigurationError(
                    f"The table {OUTBOX.name} cannot hold this message's destination or headers unchanged. Make its "
                    "text columns long and Unicode, as the manual's page on the outbox shows, and connect in Unicode."
                )

    def last_position(self) -> int:
        return self._connection.scalar(select(func.max(OUTBOX.c.position))) or 0

    def measure_waiting(self, after: int | None) -> tuple[int, int | None]:
        query = select(func.count(), func.min(OUTBOX.c.created_ms)).where(_IS_WAITING, _is_after(after))
        count, oldest_ms = self._connection.execute(query).one()
        return count, oldest_ms

    def first_waiting(self) -> Row | None:
        return self._connection.execute(_SUMMARY.where(_IS_WAITING).limit(1)).first()

    def preview_waiting(
        self, after: int | None, most: int, *, only: str | None, without: Collection[str]
    ) -> Sequence[Row]:
        connection = self._connection
        destination = comparable(connection, OUTBOX.c.destination)
        size = byte_length(connection, OUTBOX.c.properties) + func.coalesce(byte_length(connection, OUTBOX.c.body), 0)
        oldest = select(size.label("size"), *OUTBOX.c["position", "destination", "claimed_by", "claimed_until_ms"])
        oldest = oldest.where(_IS_WAITING, _is_after(after)).order_by(OUTBOX.c.position).limit(most)
        if only is not None:
            oldest = oldest.where(destination == only)
        elif without:
            oldest = oldest.where(destination.not_in(without))
        return connection.execute(oldest).all()

    def claim(self, positions: list[int], owners: Collection[str], values: Values) -> int:
        is_free = OUTBOX.c.claimed_by.in_(owners) | (OUTBOX.c.claimed_until_ms <= epoch_ms())
        free = _UPDATE.where(OUTBOX.c.position.in_(positions), is_free, _IS_WAITING)
        return self._connection.execute(free.values(values)).rowcount

    def update_claimed(self, positions: list[int], owners: Collection[str], values: Values) -> None:
        if "error" in values and is_mysql(self._connection):  # a latin1 table would refuse it, and so hold up all rows
            values = {**values, "error": values["error"].encode("ascii", "backslashreplace").decode()}
        own = _UPDATE.where(OUTBOX.c.position.in_(positions), OUTBOX.c.claimed_by.in_(owners))
        self._connection.execute(own.values(values))

    def read(self, positions: list[int]) -> Sequence[Row]:
        chosen = OUTBOX.select().where(OUTBOX.c.position.in_(positions))
        return self._connection.execute(chosen.order_by(OUTBOX.c.position)).all()

    def delete(self, rows: Sequence[Row]) -> None:
        connection = self._connection
        delete = _DELETE.where(OUTBOX.c.position.in_([row.position for row in rows]))
        if is_mysql(connection):
            # It takes the hint only in the form `DELETE table FROM table`. And it may reuse a position, but not an id.
            delete = delete.prefix_with(qualified_name(connection, OUTBOX))
            delete = delete.where(OUTBOX.c.outbox_id.in_([row.outbox_id for row in rows]))
        connection.execute(delete)

    def failed(self, after: int | None) -> Sequence[Row]:
        return self._connection.execute(_SUMMARY.where(_HAS_FAILED, _is_after(after))).all()

    def clear_error(self, after: int | None, outbox_id: str | None) -> int:
        chosen = true() if outbox_id is None else OUTBOX.c.outbox_id == outbox_id
        revive = OUTBOX.update().values(error=None)
        return change_outbox_rows(self._connection, revive, chosen & _HAS_FAILED & _is_after(after))

    def discard(self, outbox_id: str) -> int:
        return change_outbox_rows(self._connection, OUTBOX.delete(), OUTBOX.c.outbox_id == outbox_id)


def _is_after(position: int | None) -> ColumnElement[bool]:
    return true() if position is None else OUTBOX.c.position > position
