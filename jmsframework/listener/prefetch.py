"""Sizes a listener's prefetch by its handler's speed.

A large fixed prefetch starves other processes, and a small one leaves a fast handler waiting for the network.
"""

from jmsframework.client.consumer import Delivery

_MOST_MESSAGES = 1000
_MOST_BYTES = 16 * 1024 * 1024
_MOST_WAITING_ASIDE = 10_000
# The work that a listener keeps in hand.
_BUFFER_SECONDS = 0.1


class AdaptivePrefetch:
    """For the I/O thread."""

    def __init__(self, least: int, concurrency: int) -> None:
        self._least = least
        self._concurrency = concurrency
        self._window = least
        self._proven = least
        self._finished = 0
        self._busy_seconds = 0.0
        self._seconds_each: float | None = None
        self._bytes_each = 0.0

    def note_arrivals(self, deliveries: list[Delivery]) -> None:
        # It follows larger messages at once and smaller ones slowly, so that a mix is judged by its large ones.
        arrived = sum([delivery.message.size for delivery in deliveries]) / len(deliveries)
        self._bytes_each = max(arrived, self._bytes_each * 0.9)

    def size(self, finished: int, busy_seconds: float, waiting_aside: int) -> int:
        """Takes the totals so far of messages finished and of time spent on them."""
        newly_finished = finished - self._finished
        if newly_finished:
            latest = (busy_seconds - self._busy_seconds) / newly_finished
            self._seconds_each = latest if self._seconds_each is None else (self._seconds_each + latest) / 2
            self._finished, self._busy_seconds = finished, busy_seconds
            # It grows only by what was really handled, so one quick message does not open it wide.
            by_speed = self._concurrency * _BUFFER_SECONDS / max(self._seconds_each, 1e-6)
            self._proven = int(min(by_speed, self._proven + 2 * newly_finished, _MOST_MESSAGES))
        room = _MOST_BYTES / max(self._bytes_each, 1)
        wanted = max(self._least, min(self._proven, int(room)))
        # A small change is not worth a command.
        if wanted in (self._least, _MOST_MESSAGES) or abs(wanted - self._window) > self._window / 4:
            self._window = wanted
        return self._window + min(waiting_aside, _MOST_WAITING_ASIDE, max(self._least, int(4 * room)))
