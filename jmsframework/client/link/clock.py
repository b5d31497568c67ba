"""The broker's time, as far as a client can tell it. Expiry and due times go by it, since a worker's may be off."""

import math
import time

# A reading is always a little behind, by the message's time on the way. So the highest recent one is the best.
_READING_LASTS_SECONDS = 60.0


class BrokerClock:
    """`note` is for the I/O thread, `now_ms` for any. Until a broker has told its time, this has our own."""

    def __init__(self) -> None:
        self._offset_ms: float | None = None
        self._read_at = -math.inf

    @property
    def is_known(self) -> bool:
        return self._offset_ms is not None

    def now_ms(self) -> float:
        return time.time() * 1000 if self._offset_ms is None else time.monotonic() * 1000 + self._offset_ms

    def note(self, broker_ms: int) -> None:
        now = time.monotonic()
        offset_ms = broker_ms - now * 1000
        if self._offset_ms is None or offset_ms > self._offset_ms or now > self._read_at + _READING_LASTS_SECONDS:
            self._offset_ms, self._read_at = offset_ms, now
