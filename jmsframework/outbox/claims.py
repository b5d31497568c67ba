"""How relays take turns, with no database lock held while one of them talks to the broker.

A relay always takes a destination's oldest rows, all of them or none, and deletes them only once the broker has them.
That alone keeps order and loses nothing. A claim only spares the duplicates, so it may safely run out.
"""

import uuid
from collections.abc import Collection, Sequence
from itertools import groupby
from operator import attrgetter

from jmsframework.outbox.reach import last_before_test
from jmsframework.outbox.store import OutboxTable, Row, epoch_ms

_BATCH_BYTES = 1024 * 1024
_FEW_RUNS = 8
#: Starts the `claimed_by` of rows that wait for a full destination. Other relays go on with the other destinations.
_HELD_BACK = "held"
_UNCLAIMED = {"claimed_by": None, "claimed_until_ms": 0}
_LONGEST_ERROR = 4000  # if the column refused the text, its row would hold up all the others


class Claims:
    """One lane's claims. Each method is a short piece of work for the store.

    With a `destination`, it takes only that one's rows, and marks its claims as held back.
    """

    def __init__(self, seconds: float, destination: str | None = None) -> None:
        self.seconds = seconds
        self._destination = destination
        own = str(uuid.uuid4())
        self._held_back_owner = _HELD_BACK + own[len(_HELD_BACK) :]
        self._owner = own if destination is None else self._held_back_owner
        self._owners = self._owner, self._held_back_owner

    def next_batch(self, table: OutboxTable, most: int, without: Collection[str] = ()) -> list[int]:
        """The positions of the oldest rows, or none while another lane has any of them.

        The destinations in `without` are passed over, and so are those that another lane is held back on.
        """
        rows, total, now = list[Row](), 0, epoch_ms()
        for row in table.preview_waiting(last_before_test(table), most, only=self._destination, without=without):
            if row.claimed_until_ms > now and row.claimed_by not in self._owners:
                if self._destination is None and str(row.claimed_by).startswith(_HELD_BACK):
                    return self.next_batch(table, most, [*without, row.destination])
                return []
            total += row.size
            if rows and total > _BATCH_BYTES:
                break
            rows.append(row)
        # A full queue holds up its whole transaction. So destinations share one only where that saves many commits.
        runs = [list(run) for _, run in groupby(rows, attrgetter("destination"))]
        return [row.position for row in (runs[0] if 0 < len(runs) <= _FEW_RUNS else rows)]

    def claim(self, table: OutboxTable, positions: list[int]) -> Sequence[Row]:
        """The rows, or none if another relay was quicker."""
        claim = {"claimed_by": self._owner, "claimed_until_ms": epoch_ms(self.seconds)}
        if table.claim(positions, self._owners, claim) < len(positions):
            self.release(table, positions)
            return []
        return table.read(positions)

    def extend(self, table: OutboxTable, positions: list[int], is_held_back: bool) -> None:
        owner = self._held_back_owner if is_held_back else self._owner
        table.update_claimed(positions, self._owners, {"claimed_by": owner, "claimed_until_ms": epoch_ms(self.seconds)})

    def release(self, table: OutboxTable, positions: list[int]) -> None:
        table.update_claimed(positions, self._owners, _UNCLAIMED)

    def set_aside(self, table: OutboxTable, positions: list[int], error: str) -> None:
        table.update_claimed(positions, self._owners, {"error": error[:_LONGEST_ERROR], **_UNCLAIMED})
