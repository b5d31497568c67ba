"""A reader's place in a backlog, so that it looks at each message once however deep the backlog is."""

from heapq import heappop, heappush
from itertools import islice

from jmsframework.broker.backlog import PAGE_LENGTH, Backlog


class Cursor:
    """Every waiting key up to `_frontier` is either a candidate, or was passed over."""

    def __init__(self, backlog: Backlog) -> None:
        self._backlog = backlog
        self._frontier = -1
        #: A heap. Some of its keys may have been taken by other readers since.
        self._candidates: list[int] = []

    def peek(self) -> int | None:
        """The first key that was not passed over, or None at the end."""
        if not self._candidates:
            self._candidates = self._next_page()
        return self._candidates[0] if self._candidates else None

    def advance(self) -> None:
        heappop(self._candidates)

    def offer(self, key: int) -> None:
        """Hear of a message that began to wait."""
        if key <= self._frontier:
            heappush(self._candidates, key)
            if len(self._candidates) > 2 * len(self._backlog.waiting) + 4 * PAGE_LENGTH:
                self.rewind()  # cheaper than keeping so many keys that are gone

    def rewind(self) -> None:
        self._frontier, self._candidates = -1, []

    def copy(self) -> "Cursor":
        twin = Cursor(self._backlog)
        twin._frontier, twin._candidates = self._frontier, self._candidates.copy()
        return twin

    def _next_page(self) -> list[int]:
        waiting = self._backlog.waiting
        if not waiting or waiting[-1] <= self._frontier:
            return []
        page = list(islice(waiting.irange(self._frontier + 1), PAGE_LENGTH))
        self._frontier = page[-1]
        return page


class SnapshotCursor(Cursor):
    """Goes once through what a backlog holds now, taken messages included."""

    def __init__(self, backlog: Backlog) -> None:
        super().__init__(backlog)
        self._keys = iter(sorted([*backlog.taken, *backlog.waiting]))

    def _next_page(self) -> list[int]:
        return list(islice(self._keys, PAGE_LENGTH))
