"""How relays take turns, with no database lock held while one of them talks to the broker.

A relay always takes a destination's oldest rows, all of them or none, and deletes them only once the broker has them.
That alone keeps order and loses nothing. A claim only spares the duplicates, so it may safely run out.
"""

import uuid
from collections.abc import Collection, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any

from sqlalchemy import Connection, Row, bindparam, func, select

from jmsframework.sql.dialects import byte_length, comparable, is_mysql
from jmsframework.sql.reach import is_waiting
from jmsframework.sql.tables import MYSQL, OUTBOX, epoch_ms

_BATCH_BYTES = 1024 * 1024
_FEW_RUNS = 8
#: Starts the `claimed_by` of rows that wait for a full destination. Other relays go on with the other destinations.
_HELD_BACK = "held"
_UNCLAIMED = {"claimed_by": None, "claimed_until_ms": 0}
_LONGEST_ERROR = 4000

# MySQL scans a small table, and then waits for each row that an open transaction has added. An UPDATE can be told
# to use the key. A DELETE cannot, so it names one row at a time. The id is there since MySQL may reuse a position.
_UPDATE = OUTBOX.update()
for _dialect in MYSQL:
    _UPDATE = _UPDATE.with_hint("FORCE INDEX (PRIMARY)", dialect_name=_dialect)
_DELETE_ONE = OUTBOX.delete().where(OUTBOX.c.position == bindparam("at"), OUTBOX.c.outbox_id == bindparam("id"))


class Claims:
    """One lane's statements. Each method is a short transaction of its own.

    With a `destination`, it takes only that one's rows, and marks its claims as held back.
    """

    def __init__(self, seconds: float, destination: str | None = None) -> None:
        self.seconds = seconds
        self._destination = destination
        own = str(uuid.uuid4())
        self._held_back_owner = _HELD_BACK + own[len(_HELD_BACK) :]
        self._owner = own if destination is None else self._held_back_owner
        self._owners = self._owner, self._held_back_owner

    def next_batch(self, connection: Connection, most: int, without: Collection[str] = ()) -> list[int]:
        """The positions of the oldest rows, or none while another lane has any of them.

        The destinations in `without` are passed over, and so are those that another lane is held back on.
        """
        destination = comparable(connection, OUTBOX.c.destination)
        size = byte_length(connection, OUTBOX.c.properties) + func.coalesce(byte_length(connection, OUTBOX.c.body), 0)
        oldest = select(size.label("size"), *OUTBOX.c["position", "destination", "claimed_by", "claimed_until_ms"])
        oldest = oldest.where(is_waiting(connection)).order_by(OUTBOX.c.position).limit(most)
        if self._destination is not None:
            oldest = oldest.where(destination == self._destination)
        elif without:
            oldest = oldest.where(destination.not_in(without))
        rows, total, now = list[Row[Any]](), 0, epoch_ms()
        for row in connection.execute(oldest).all():
            if row.claimed_until_ms > now and row.claimed_by not in self._owners:
                if self._destination is None and str(row.claimed_by).startswith(_HELD_BACK):
                    return self.next_batch(connection, most, [*without, row.destination])
                return []
            total += row.size
            if rows and total > _BATCH_BYTES:
                break
            rows.append(row)
        # A full queue holds up its whole transaction. So destinations share one only where that saves many commits.
        runs = [list(run) for _, run in groupby(rows, attrgetter("destination"))]
        return [row.position for row in (runs[0] if 0 < len(runs) <= _FEW_RUNS else rows)]

    def claim(self, connection: Connection, positions: list[int]) -> Sequence[Row[Any]]:
        """The rows, or none if another relay was quicker."""
        chosen = OUTBOX.c.position.in_(positions)
        is_free = OUTBOX.c.claimed_by.in_(self._owners) | (OUTBOX.c.claimed_until_ms <= epoch_ms())
        claimed = connection.execute(
            _UPDATE.where(chosen, is_free, OUTBOX.c.error.is_(None)).values(
                claimed_by=self._owner, claimed_until_ms=epoch_ms(self.seconds)
            )
        )
        if claimed.rowcount < len(positions):
            self.release(connection, positions)
            return []
        return connection.execute(OUTBOX.select().where(chosen).order_by(OUTBOX.c.position)).all()

    def extend(self, connection: Connection, positions: list[int], is_held_back: bool) -> None:
        owner = self._held_back_owner if is_held_back else self._owner
        self._update_own(connection, positions, claimed_by=owner, claimed_until_ms=epoch_ms(self.seconds))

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
        own = _UPDATE.where(OUTBOX.c.position.in_(positions), OUTBOX.c.claimed_by.in_(self._owners))
        connection.execute(own.values(values))
