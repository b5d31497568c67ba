"""Remembers which messages a backlog has had, so that a send repeated after a reconnect is not stored twice."""

from collections import OrderedDict
from functools import lru_cache
from hashlib import blake2b

from jmsframework.wire.ids import ProducerId

#: A backlog's id, a `producer_digest` and that producer's sequence id.
Send = tuple[int, int, int]

_DEPTH = 16_384
_WINDOWS = 8192
_WINDOW_MASK = (1 << _DEPTH) - 1


@lru_cache(maxsize=1024)
def producer_digest(producer: ProducerId) -> int:
    """A producer id as 64 bits, which is how the store keeps it."""
    return int.from_bytes(blake2b(str(producer).encode("utf-8", "surrogatepass"), digest_size=8).digest(), signed=True)


class Audit:
    """Bounded. What it has forgotten counts as new, so the worst outcome is a duplicate."""

    def __init__(self) -> None:
        #: For each backlog and producer: the highest sequence id, and bit n set if the id n below it was seen.
        self._windows: OrderedDict[tuple[int, int], tuple[int, int]] = OrderedDict()

    def record(self, send: Send) -> bool:
        """False if it was recorded before."""
        source, sequence = send[:2], send[2]
        highest, seen = self._windows.pop(source, (sequence, 0))
        age = highest - sequence
        is_new = age < 0 or not seen >> age & 1
        if age < 0:
            highest, seen = sequence, (seen << min(-age, _DEPTH) | 1) & _WINDOW_MASK
        elif age < _DEPTH:
            seen |= 1 << age
        self._windows[source] = highest, seen
        if len(self._windows) > _WINDOWS:
            self._windows.popitem(last=False)
        return is_new

    def forget(self, send: Send) -> None:
        source, sequence = send[:2], send[2]
        highest, seen = self._windows.get(source, (sequence, 0))
        if seen and 0 <= highest - sequence < _DEPTH:
            self._windows[source] = highest, seen & ~(1 << highest - sequence)
