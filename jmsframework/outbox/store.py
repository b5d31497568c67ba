"""What the outbox and the inbox need from a database. docs/outbox.md describes each column of their two tables."""

import time
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, Protocol, TypeVar

T = TypeVar("T")

#: A named tuple, with the names of the table's columns.
Row = Any
#: By column.
Values = dict[str, Any]

#: In characters, for the inbox's `consumer` and `message_id`.
LONGEST_KEY = 255


class OutboxTable(Protocol):
    """The statements on `jms_outbox`, over one connection. Rows come oldest first.

    A row is waiting while its `error` is null. With `after`, the rows up to that position are passed over.
    """

    @property
    def database(self) -> Hashable:
        """The same for all connections to one database."""

    def insert(self, row: Values) -> None: ...

    def last_position(self) -> int:
        """0 if there is no row."""

    def measure_waiting(self, after: int | None) -> tuple[int, int | None]:
        """The count, and the lowest `created_ms`."""

    def first_waiting(self) -> Row | None:
        """With `outbox_id`, `destination` and `created_ms`."""

    def preview_waiting(
        self, after: int | None, most: int, *, only: str | None, without: Collection[str]
    ) -> Sequence[Row]:
        """With `position`, `destination`, `claimed_by`, `claimed_until_ms`, and the `size` of properties and body.

        `only` and `without` name destinations.
        """

    def claim(self, positions: list[int], owners: Collection[str], values: Values) -> int:
        """Change those waiting rows that one of `owners` has claimed, or whose claim has run out. Gives how many."""

    def update_claimed(self, positions: list[int], owners: Collection[str], values: Values) -> None: ...

    def read(self, positions: list[int]) -> Sequence[Row]:
        """With all columns."""

    def delete(self, rows: Sequence[Row]) -> None: ...

    def failed(self, after: int | None) -> Sequence[Row]:
        """With `outbox_id`, `destination`, `created_ms` and `error`."""

    def clear_error(self, after: int | None, outbox_id: str | None) -> int:
        """Of one failed row, or of all. Gives how many."""

    def discard(self, outbox_id: str) -> int: ...


class OutboxStore(Protocol):
    """Runs work on the outbox's table, and commits it. It uses no connection on which the user has a transaction."""

    async def run(self, work: Callable[[OutboxTable], T]) -> T:
        """For a relay, on the application's event loop."""

    def run_blocking(self, work: Callable[[OutboxTable], T]) -> T: ...

    def run_in_background(self, work: Callable[[OutboxTable], T]) -> T:
        """For a thread of our own, which must neither wait for the user's connections nor leave one open."""

    @property
    def allows_background(self) -> bool: ...

    def prepare_for_relay(self) -> None:
        """Raises ConfigurationError if this database cannot be relayed."""

    async def release(self) -> None:
        """The last relay has stopped, so close whatever `run` keeps open."""


class InboxTable(Protocol):
    """The statements on `jms_inbox`, in the caller's transaction. A key is a row without its `keep_until_ms`."""

    @property
    def compares_exactly(self) -> bool:
        """False where a column may ignore case, accents or trailing spaces, or store '?' for a character."""

    def insert_if_new(self, row: Values) -> bool:
        """Waits for another transaction that has inserted the same key."""

    def stored_names(self, row: Values) -> Collection[tuple[str, str]]:
        """The `consumer` and `message_id` under the row's key. A locking read, since a snapshot may be too old."""

    def keep_as_long(self, row: Values) -> None:
        """Raise `keep_until_ms` under the row's key to this row's."""

    def delete_expired(self, most: int) -> int:
        """Skips rows that others have locked. Gives how many it deleted."""


def epoch_ms(seconds_from_now: float = 0) -> int:
    return int(min((time.time() + seconds_from_now) * 1000, 2**62))
