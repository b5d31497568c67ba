"""What a listener has done so far."""

import threading
from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class ListenerStats:
    """Counts of messages since the application started. `failed` counts each failed try."""

    handled: int
    failed: int
    retried: int
    #: Times that a message was stored on the broker to be tried later.
    parked: int
    dead_lettered: int
    #: Given up, and discarded by the broker since this user may not write the dead letter.
    discarded: int
    #: Dropped untried, since their time to live ran out while they waited here.
    expired: int
    #: With a handler now.
    in_flight: int
    #: Prefetched, and not yet with a handler.
    buffered: int
    #: Awaiting a retry, or the end of their delay. Of the parked ones, only the next few count.
    held: int
    #: The time in the handler, summed over all `calls`.
    handler_seconds: float
    calls: int
    last_error: str | None


class Counters:
    """Written by all of a listener's workers."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.handled = 0
        self.failed = 0
        self.handler_seconds = 0.0
        self.calls = 0
        self.last_error: str | None = None

    def note_call(self, seconds: float, handled: int) -> None:
        with self.lock:
            self.calls += 1
            self.handler_seconds += seconds
            self.handled += handled

    def note_failure(self, cause: str) -> None:
        with self.lock:
            self.failed += 1
            self.last_error = cause
