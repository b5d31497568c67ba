"""Keeps prefetched messages from setting off Python's garbage collector.

The collector runs when the number of live objects has risen by its threshold. A prefetch that fills and empties
passes that again and again with no garbage at all, and in the end brings on a full collection, which stops every
thread for tens of milliseconds. So while listeners run, the threshold is higher by the objects that they hold.
"""

import gc

# On vm://, where the broker's are in this process too.
_OBJECTS_PER_MESSAGE = 6
# Real garbage waits for the threshold as well, so it must stay small.
_HIGHEST_THRESHOLD = 10_000


class Headroom:
    """For the I/O thread."""

    def __init__(self) -> None:
        self._most_held: dict[object, int] = {}
        self._own_threshold = self._raised_threshold = 0

    def make_room(self, holder: object, messages: int) -> None:
        if messages > self._most_held.get(holder, 0):
            self._most_held[holder] = messages
            self._set_threshold()

    def release(self, holder: object) -> None:
        if self._most_held.pop(holder, 0):
            self._set_threshold()

    def _set_threshold(self) -> None:
        threshold = gc.get_threshold()[0]
        if not 0 < threshold <= _HIGHEST_THRESHOLD:
            return  # the program has turned the collector off, or has made room itself
        if threshold != self._raised_threshold:
            self._own_threshold = threshold  # the program's choice, which is what we go back to
        room = sum(self._most_held.values()) * _OBJECTS_PER_MESSAGE
        self._raised_threshold = min(self._own_threshold + room, _HIGHEST_THRESHOLD)
        gc.set_threshold(self._raised_threshold)


#: One for the process, as the collector is.
headroom = Headroom()
