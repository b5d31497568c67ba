"""Recognises a send that is repeated after a reconnect, so that it is not stored twice. I/O thread only."""

from collections import OrderedDict
from functools import lru_cache
from hashlib import blake2b

from jmsframework.wire.ids import ProducerId

#: A log's id, a `producer_digest` and that producer's sequence id.
SendKey = tuple[int, int, int]

_DEPTH = 16_384
_WINDOWS = 8192
_WINDOW_MASK = (1 << _DEPTH) - 1


@lru_cache(maxsize=1024)
def producer_digest(producer: ProducerId) -> int:
    """A producer id as 64 bits, which is how the store keeps it."""
    return int.from_bytes(blake2b(str(producer).encode("utf-8", "surrogatepass"), digest_size=8).digest(), signed=True)


class DuplicateFilter:
    """Remembers a bounded number of ids. An older one counts as new, so at worst a message is stored twice."""

    def __init__(self) -> None:
        #: For each log and producer: the highest sequence id, and bit n set if the id n below it was seen.
        self._windows: OrderedDict[tuple[int, int], tuple[int, int]] = OrderedDict()

    def record(self, send: SendKey) -> bool:
        """False if this send was recorded before."""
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

    def remove(self, send: SendKey) -> None:
        source, sequence = send[:2], send[2]
        highest, seen = self._windows.get(source, (sequence, 0))
        if seen and 0 <= highest - sequence < _DEPTH:
            self._windows[source] = highest, seen & ~(1 << highest - sequence)
