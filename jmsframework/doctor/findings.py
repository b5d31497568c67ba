"""What a check reports."""

from dataclasses import dataclass
from enum import StrEnum


class Status(StrEnum):
    OK = "ok"
    #: A feature is missing or slow, and every guarantee holds.
    WARNING = "warning"
    #: A guarantee would not hold, or the application would not start.
    FAILED = "failed"
    #: It cannot be found out safely with this login and protocol.
    UNKNOWN = "unknown"


@dataclass(frozen=True, slots=True)
class Finding:
    check: str
    status: Status
    detail: str
    #: A line of settings or of the broker's XML.
    cure: str | None = None
    #: What was measured, for programs. Its unit is in the manual.
    value: object = None
