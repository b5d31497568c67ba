"""How relays take turns, with no database lock held while one of them talks to the broker.

A relay always takes the oldest rows, all of them or none, and deletes them only once the broker has them. That
alone keeps order and loses nothing. A claim only spares the duplicates, so it may safely run out.
"""

import uuid
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Row, bindparam, func, select

from jmsframework.sql.dialects import byte_length, is_mysql
from jmsframework.sql.tables import MYSQL, OUTBOX, epoch_ms

_BATCH_BYTES = 1024 * 1024
_UNCLAIMED = {"claimed_by": None, "claimed_until_ms": 0}
_LONGEST_ERROR = 4000

# MySQL scans a small table, and then waits for each row that an open transaction has added. An UPDATE can be told
# to use the key. A DELETE cannot, so it names one row at a time. The id is there since MySQL may reuse a position.
_UPDATE = OUTBOX.update()
for _dialect in MYSQL:
    _UPDATE = _UPDATE.with_hint("FORCE INDEX (PRIMARY)", dialect_name=_dialect)
_DELETE_ONE = OUTBOX.delete().where(OUTBOX.c.position == bindparam("at"), OUTBOX.c.outbox_id == bindparam("id"))


class Claims:
    """One relay's statements. Each method is a short transaction of its own."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._owner = str(uuid.uuid4())

    def next_batch(self, connection: Connection, most: int) -> list[int]:
        """The positions of the oldest rows, or none while another relay has any of them."""
        size = byte_length(connection, OUTBOX.c.properties) + func.coalesce(byte_length(connection, OUTBOX.c.body), 0)
        oldest = select(OUTBOX.c.position, size, OUTBOX.c.claimed_by, OUTBOX.c.claimed_until_ms)
        oldest = oldest.where(OUTBOX.c.error.is_(None)).order_by(OUTBOX.c.position).limit(most)
        positions, total, now = list[int](), 0, epoch_ms()
        for position, length, owner, until_ms in connection.execute(oldest).all():
            if owner != self._owner and until_ms > now:
                return []
            total += length
            if positions and total > _BATCH_BYTES:
                break
            positions.append(position)
        return positions

    def claim(self, connection: Connection, positions: list[int]) -> Sequence[Row[Any]]:
        """The rows, or none if another relay was quicker."""
        chosen = OUTBOX.c.position.in_(positions)
        is_free = (OUTBOX.c.claimed_by == self._owner) | (OUTBOX.c.claimed_until_ms <= epoch_ms())
        claimed = connection.execute(
            _UPDATE.where(chosen, is_free, OUTBOX.c.error.is_(None)).values(
                claimed_by=self._owner, claimed_until_ms=epoch_ms(self.seconds)
            )
        )
        if claimed.rowcount < len(positions):
            self.release(connection, positions)
            return []
        return connection.execute(OUTBOX.select().where(chosen).order_by(OUTBOX.c.position)).all()

    def extend(self, connection: Connection, positions: list[int]) -> None:
        self._update_own(connection, positions, claimed_until_ms=epoch_ms(self.seconds))

    def release(self, connection: Connection, positions: list[int]) -> None:
        self._update_own(connection, positions, **_UNCLAIMED)

    def set_aside(self, connection: Connection, positions: list[int], error: str) -> None:
        # If the column refused the text, this row would hold up all the others.
        if is_mysql(connection):  # whose table may be in latin1
            error = error.encode("ascii", "backslashreplace").decode()
        self._update_own(connection, positions, error=error[:_LONGEST_ERROR], **_UNCLAIMED)

    def delete(self, connection: Connection, rows: Sequence[Row[Any]]) -> None:
        if is_mysql(connection):
            connection.execute(_DELETE_ONE, [{"at": row.position, "id": row.outbox_id} for row in rows])
        else:
            connection.execute(OUTBOX.delete().where(OUTBOX.c.position.in_([row.position for row in rows])))

    def _update_own(self, connection: Connection, positions: list[int], **values: object) -> None:
        own = _UPDATE.where(OUTBOX.c.position.in_(positions), OUTBOX.c.claimed_by == self._owner)
        connection.execute(own.values(values))
