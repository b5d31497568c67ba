"""When a job is due. Every process must get the same answer, so nothing here depends on when one was started."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Protocol

EPOCH = datetime.fromtimestamp(0, UTC)


class Schedule(Protocol):
    @property
    def zone(self) -> tzinfo: ...

    def next_after(self, moment: datetime) -> datetime:
        """The first tick that is later than this. In UTC, since Python compares times of one zone by the wall clock."""


@dataclass(frozen=True, slots=True)
class Interval:
    length: timedelta
    zone: tzinfo = UTC

    def next_after(self, moment: datetime) -> datetime:
        return EPOCH + ((moment - EPOCH) // self.length + 1) * self.length

    def __str__(self) -> str:
        return f"every {self.length.total_seconds():.15g}s"
