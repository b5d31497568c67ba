"""How many messages the broker may send a consumer ahead. For the I/O thread.

A large prefetch starves other processes, and a small one leaves a fast handler waiting for the network. So a
listener's follows its handler's speed. Any prefetch that the user has not fixed shrinks for large messages.
"""

from jmsframework.client.dialects import Dialect
from jmsframework.client.receiving.config import LARGEST_PREFETCH, ConsumerConfig, Workers

# For a listener, beyond one message or batch for each worker: this much work, in so many messages and bytes.
SECONDS_AHEAD, MESSAGES_AHEAD, _BYTES_AHEAD = 0.1, 1000, 16 * 1024 * 1024
_MOST_SET_ASIDE = 10_000
# A prefetch that cannot move has this much room for messages that await a retry.
_SPARE = 8


class Prefetch:
    def __init__(self, config: ConsumerConfig, fixed: int | None) -> None:
        #: The size of recent messages. It follows larger ones at once, so that a mix is judged by its large ones.
        self.bytes_each = 1.0
        self._workers = workers = config.workers if config.broker_redelivers and fixed is None else None
        self._most_bytes = config.most_bytes
        self._is_fixed = fixed is not None
        least = config.workers.concurrency * config.workers.batch_size if config.workers else int(config.browser)
        self._least = min(least, LARGEST_PREFETCH)
        if fixed is not None:
            self._size = max(fixed, self._least)  # Java's prefetch is for each worker, so it never limits them
        elif not config.broker_redelivers:
            self._size = LARGEST_PREFETCH
        else:
            self._size = self._least if workers else config.prefetch
        self._wanted = self._size
        #: Whether the consumer is to hold only the message that a caller has asked for.
        self.is_zero = self._size == 0
        self._tries, self._busy_seconds = workers.progress() if workers else (0, 0.0)
        self._seconds_each: float | None = None

    def at_start(self, dialect: Dialect, most: float) -> int:
        if self._workers and not dialect.can_move_prefetch:
            return 2 * self._least + _SPARE
        if self._workers:
            self._size = int(min(self._size, most))
        return self._size if dialect.can_pull else max(1, self._size)

    def note_arrivals(self, count: int, size: int) -> None:
        self.bytes_each = max(size / count, self.bytes_each * 0.9)

    def room_ahead(self) -> int:
        """How many messages of the recent size may be fetched ahead."""
        return int(_BYTES_AHEAD / self.bytes_each)

    def note_lack_of_memory(self) -> None:
        """Take one message at a time, until smaller ones have come."""
        if not self._is_fixed:
            self.bytes_each, self._size = self._most_bytes, 1

    def size(self, set_aside: int, most: float) -> int:
        """What it should be now, with this many messages waiting aside, and a throttle that allows `most`."""
        if self._is_fixed or self.is_zero:
            return self._size
        wanted, extra = self._wanted, 0
        if self._workers:
            self._follow_speed(self._workers)
            room = self.room_ahead()
            wanted = int(min(max(self._least, min(self._wanted, room)), most))
            extra = min(set_aside, _MOST_SET_ASIDE, max(self._least, 4 * room))
        wanted = min(wanted, max(1, int(self._most_bytes / self.bytes_each)))
        # A small change is not worth a command.
        if wanted in (most, self._least, MESSAGES_AHEAD, LARGEST_PREFETCH) or abs(wanted - self._size) > self._size / 4:
            self._size = wanted
        return self._size + extra

    def _follow_speed(self, workers: Workers) -> None:
        tries, busy_seconds = workers.progress()
        if new_tries := tries - self._tries:
            latest = (busy_seconds - self._busy_seconds) / new_tries
            self._seconds_each = latest if self._seconds_each is None else (self._seconds_each + latest) / 2
            self._tries, self._busy_seconds = tries, busy_seconds
            # It grows only by what was really handled, so one quick message does not open it wide.
            by_speed = workers.concurrency * SECONDS_AHEAD / max(self._seconds_each, 1e-6)
            self._wanted = max(1, int(min(by_speed, self._wanted + 2 * new_tries, MESSAGES_AHEAD)))
