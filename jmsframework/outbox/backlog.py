"""What waits in the outbox, as its relay last saw it. Health and metrics read this, and so never wait."""

import math
import time

from jmsframework.outbox.reach import last_before_test
from jmsframework.outbox.store import OutboxTable, epoch_ms

_MEASURE_EVERY_SECONDS = 1.0


class Backlog:
    """The relay measures it, and any thread may read it."""

    def __init__(self) -> None:
        self.pending = 0
        self._oldest_ms: int | None = None
        self._measured_at = -math.inf

    @property
    def lag_seconds(self) -> float:
        """The age of the oldest waiting row. It goes on growing while the relay is stuck."""
        oldest_ms = self._oldest_ms
        return 0.0 if oldest_ms is None else max(0, epoch_ms() - oldest_ms) / 1000

    @property
    def is_stale(self) -> bool:
        return time.monotonic() - self._measured_at >= _MEASURE_EVERY_SECONDS

    def measure(self, table: OutboxTable) -> None:
        self.pending, self._oldest_ms = table.measure_waiting(last_before_test(table))
        self._measured_at = time.monotonic()


def count_waiting(table: OutboxTable) -> int:
    return table.measure_waiting(last_before_test(table))[0]
