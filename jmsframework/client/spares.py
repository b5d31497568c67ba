"""Keeps the consumer of a `receive` for a moment, so that a loop need not subscribe anew for each message.

A spare has no prefetch and no open pull, so it holds no message back. Only in a tight loop does it read a few ahead.
It gives those back as soon as the loop pauses, or anything else in the process wants that queue. For any thread.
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
# A loop is tight while each call comes this soon after the last.
_TIGHT_SECONDS = 0.005
# It reads this many ahead, after as many calls. ActiveMQ keeps what it gets back in order only if the messages
# that it got back before are gone, and those calls have taken them.
_AHEAD = 16


@dataclass(slots=True)
class _Loop:
    #: Whatever says who is receiving, and with which selector.
    taker: object
    used_at: float = 0
    tight_calls: int = 0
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
            loop.tight_calls = loop.tight_calls + 1 if time.monotonic() - loop.used_at < _TIGHT_SECONDS else 0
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
            if loop.spare is not None:
                return False
            loop.taker, loop.used_at, loop.spare = taker, time.monotonic(), subscription
            if loop.tight_calls == _AHEAD:
                subscription.read_ahead(_AHEAD)
            return True

    def close(self, queue: Destination) -> Future[None] | None:
        """Close the queue's spare. Gives a future while the broker has yet to take back what was read ahead."""
        with self._lock:
            if (loop := self._loops.get(queue)) is None:
                return None
            spare, loop.spare, loop.tight_calls = loop.spare, None, 0
            if spare is not None:
                closed = spare.close()
                loop.given_back = closed if spare.reads_ahead else loop.given_back
            return loop.given_back

    def _close_once_idle(self, queue: Destination) -> None:
        """For the I/O thread."""
        with self._lock:
            loop = self._loops[queue]
            idle = time.monotonic() - loop.used_at
            if idle > (_TIGHT_SECONDS if loop.spare and loop.spare.reads_ahead else _KEEP_SECONDS):
                self.close(queue)
            if idle > _KEEP_SECONDS:
                del self._loops[queue]
            else:
                self._io.call_later(_TIGHT_SECONDS, self._close_once_idle, queue)


@cache
def spares(io: IoThread) -> Spares:
    """One for each I/O thread, and so for each process."""
    return Spares(io)
