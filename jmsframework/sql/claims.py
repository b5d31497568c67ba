"""How relays take turns, with no database lock held while one of them talks to the broker.

A relay always takes the oldest rows, all of them or none, and deletes them only once the broker has them. That
alone keeps order and loses nothing. A claim only spares the duplicates, so it may safely run out.
"""

import uuid
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Row, func, select

from jmsframework.sql.tables import OUTBOX, epoch_ms

_BATCH_BYTES = 1024 * 1024
_UNCLAIMED = {"claimed_by": None, "claimed_until_ms": 0}


class Claims:
    """One relay's statements. Each method is a short transaction of its own."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._owner = str(uuid.uuid4())

    def next_batch(self, connection: Connection, most: int) -> list[int]:
        """The positions of the oldest rows, or none while another relay has any of them."""
        size = func.length(OUTBOX.c.properties) + func.coalesce(func.length(OUTBOX.c.body), 0)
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
            OUTBOX.update()
            .where(chosen, is_free, OUTBOX.c.error.is_(None))
            .values(claimed_by=self._owner, claimed_until_ms=epoch_ms(self.seconds))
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
        self._update_own(connection, positions, error=error, **_UNCLAIMED)

    def delete(self, connection: Connection, positions: list[int]) -> None:
        connection.execute(OUTBOX.delete().where(OUTBOX.c.position.in_(positions)))

    def _update_own(self, connection: Connection, positions: list[int], **values: object) -> None:
        own = OUTBOX.update().where(OUTBOX.c.position.in_(positions), OUTBOX.c.claimed_by == self._owner)
        connection.execute(own.values(values))
