"""Keeps the consumer of a `receive` for a moment, so that a loop need not subscribe anew for each message.

A spare has no prefetch and no open pull, so it holds no message back. Only in a long, tight loop does it read a few
ahead. It gives those back once the loop slows, or anything else in the process wants that queue. For any thread.
"""

import multiprocessing
import threading
import time
from dataclasses import dataclass
from functools import cache

from jmsframework.client.subscription import Subscription
from jmsframework.concurrency.future import Future
from jmsframework.concurrency.io_thread import IoThread
from jmsframework.model.destination import Destination, Queue

# Short, since a broker may make a spare its exclusive consumer.
_KEEP_SECONDS = 0.05
# How many it reads ahead, and the longest that the caller may take on average between two calls.
_AHEAD, _TIGHT_SECONDS = 32, 0.001


@dataclass(slots=True)
class _Loop:
    #: Whatever says who is receiving, and with which selector.
    taker: object
    used_at: float = 0
    seconds_between: float = 0
    spare: Subscription | None = None
    given_back: Future[None] | None = None


class Spares:
    """At most one for each queue."""

    def __init__(self, io: IoThread) -> None:
        self._io = io
        self._lock = threading.RLock()
        self._loops: dict[Destination, _Loop] = {}

    def borrow(self, queue: Destination, taker: object) -> Subscription | None:
        with self._lock:
            loop = self._loops.get(queue)
            if loop is None or loop.taker != taker or not (loop.spare and loop.spare.is_subscribed):
                return None
            loop.seconds_between += (time.monotonic() - loop.used_at - loop.seconds_between) / _AHEAD
            spare, loop.spare = loop.spare, None
            return spare

    def keep(self, subscription: Subscription, queue: Destination, taker: object) -> bool:
        """False if the caller must close it. So it is after a first receive, which may well be the only one."""
        if multiprocessing.parent_process() is not None:
            return False  # such a process may end with no exit handlers, and only a close waits for the last ack
        if type(queue) is not Queue or not subscription.can_lie_idle:
            return False
        with self._lock:
            if (loop := self._loops.get(queue)) is None:
                self._loops[queue] = _Loop(taker, time.monotonic())
                self._io.post(self._close_once_idle, queue)
                return False
            is_tight = loop.seconds_between < _TIGHT_SECONDS
            if loop.spare is not None or (subscription.reads_ahead and not is_tight):
                return False
            loop.taker, loop.used_at, loop.spare = taker, time.monotonic(), subscription
            if is_tight and not subscription.reads_ahead:
                subscription.read_ahead(_AHEAD)
            return True

    def close(self, queue: Destination) -> Future[None] | None:
        """Close the queue's spare. Gives a future while the broker has yet to take back what was read ahead."""
        with self._lock:
            if (loop := self._loops.get(queue)) is None:
                return None
            spare, loop.spare = loop.spare, None
            if spare is not None:
                closed = spare.close()
                loop.given_back = closed if spare.reads_ahead else loop.given_back
            return loop.given_back

    def _close_once_idle(self, queue: Destination) -> None:
        """For the I/O thread."""
        with self._lock:
            if (seconds := self._loops[queue].used_at + _KEEP_SECONDS - time.monotonic()) > 0:
                self._io.call_later(seconds, self._close_once_idle, queue)
            else:
                self.close(queue)
                del self._loops[queue]


@cache
def spares(io: IoThread) -> Spares:
    """One for each I/O thread, and so for each process."""
    return Spares(io)
