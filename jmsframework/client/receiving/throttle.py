"""Slows the taking of a listener's messages: to its rate limit, and to a crawl while all of them fail."""

import math
import threading
import time
from collections.abc import Callable

from jmsframework.client.conditions import Conditions
from jmsframework.client.delivery import Delivery
from jmsframework.client.receiving.dispatch_queue import DispatchQueue
from jmsframework.concurrency.io_thread import IoThread, Timer

_BRAKING_SECONDS_EACH = 1.0
# Timers fire a little late, and this much of that is made up for.
_SLACK_SECONDS = 0.005


class Throttle:
    """For any thread. `on_change` is called on the I/O thread when the prefetch should be looked at again."""

    def __init__(
        self,
        io: IoThread,
        queue: DispatchQueue,
        conditions: Conditions,
        *,
        rate: float | None,
        brake_after: int,
        on_change: Callable[[], None],
    ) -> None:
        #: The ids of the messages that have failed since the last success.
        self.failing: set[str] = set()
        self._io = io
        self._queue = queue
        self._conditions = conditions
        self._rate = rate
        self._brake_after = brake_after
        self._on_change = on_change
        self._is_braking = False
        self._next_take = 0.0
        self._lock = threading.Lock()
        self._arrivals_timer: Timer | None = None
        self._rate_timer: Timer | None = None
        if rate is not None:
            queue.on_take = self._note_taken

    @property
    def is_holding(self) -> bool:
        return self._is_braking or self._next_take > time.monotonic() - _SLACK_SECONDS

    def most_ahead(self, seconds: float) -> float:
        """How many messages can be started within this time, and at least one."""
        rate = 1 / _BRAKING_SECONDS_EACH if self._is_braking else self._rate
        return math.inf if rate is None else math.ceil(rate * seconds)

    def note_failure(self, delivery: Delivery) -> None:
        with self._lock:
            if len(self.failing) < self._brake_after:
                self.failing.add(str(delivery.wire.message_id))
            if not self._brake_after or len(self.failing) < self._brake_after:
                return
            self._conditions.enter(
                "brake",
                "braking",
                f"{self._brake_after} different messages failed in a row, so it takes one new message a second "
                f"until one succeeds. The latest failed with {delivery.cause}",
            )
            if not self._is_braking:
                self._is_braking, self._queue.on_take = True, self._note_taken
                self._hold_arrivals()

    def note_success(self) -> None:
        with self._lock:
            self.failing.clear()
            if self._is_braking:
                self._is_braking, self._queue.on_take = False, None if self._rate is None else self._note_taken
                self._conditions.leave("brake")
                self._io.post(self._release_arrivals)

    def refund(self) -> None:
        """A message that was taken will not be tried, and must not use up a turn."""
        if self._is_braking:
            self._io.post(self._release_arrivals)
        if self._rate is not None:
            self._next_take -= 1 / self._rate
            self._io.post(self._resume_if_due)

    def _note_taken(self, count: int, has_arrivals: bool) -> None:
        """Called under the queue's lock, so that no other worker takes one in between."""
        if self._is_braking and has_arrivals:
            self._hold_arrivals()
        if self._rate is not None:
            now = time.monotonic()
            self._next_take = max(self._next_take, now - _SLACK_SECONDS) + count / self._rate
            if self._next_take > now:
                self._queue.pause(self)
                self._io.post(self._resume_if_due)

    def _hold_arrivals(self) -> None:
        self._queue.allow_arrivals(0)
        self._io.post(self._time_arrivals)

    # What follows runs on the I/O thread.

    def _time_arrivals(self) -> None:
        if self._arrivals_timer is not None:
            self._arrivals_timer.cancel()
        self._arrivals_timer = self._io.call_later(_BRAKING_SECONDS_EACH, self._release_arrivals)
        self._on_change()

    def _release_arrivals(self) -> None:
        self._queue.allow_arrivals(1 if self._is_braking else None)
        self._on_change()

    def _resume_if_due(self) -> None:
        if self._rate_timer is not None:
            self._rate_timer.cancel()
        if (seconds := self._next_take - time.monotonic()) > 0:
            self._rate_timer = self._io.call_later(seconds, self._resume_if_due)
        else:
            self._queue.resume(self)
        self._on_change()
