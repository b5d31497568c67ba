"""Keeps the consumer of a `receive` for a moment, so that a loop need not subscribe anew for each message.

A spare has no prefetch and no open pull, so it holds no message back from other consumers. For any thread.
"""

import multiprocessing
import threading
import time

from jmsframework.client.receiving.dispatch_queue import Load
from jmsframework.client.subscription import Subscription
from jmsframework.concurrency.io_thread import IoThread
from jmsframework.model.destination import Queue

# Short, since a broker may make a spare its exclusive consumer.
_KEEP_SECONDS = 0.05


class Spares:
    """A source is whatever says what a consumer was opened for."""

    def __init__(self, io: IoThread) -> None:
        self._io = io
        self._lock = threading.RLock()
        self._idle: dict[object, Subscription] = {}
        self._used_at: dict[object, float] = {}

    def borrow(self, source: object) -> Subscription | None:
        subscription = self._idle.pop(source, None)
        if subscription is not None and not subscription.is_subscribed:
            subscription.close()
            return None
        return subscription

    def keep(self, subscription: Subscription, source: object) -> bool:
        """False if the caller must close it. So it is after a first receive, which may well be the only one."""
        if multiprocessing.parent_process() is not None:
            return False  # such a process may end with no exit handlers, and only a close waits for the last ack
        can_only_pull = type(subscription.destination) is Queue and subscription.prefetch == 0
        with self._lock:
            is_first, self._used_at[source] = source not in self._used_at, time.monotonic()
            if is_first:
                self._io.post(self._close_once_idle, source)
            elif can_only_pull and subscription.queue.load() == Load():
                return self._idle.setdefault(source, subscription) is subscription
            return False

    def _close_once_idle(self, source: object) -> None:
        """For the I/O thread."""
        with self._lock:
            if (seconds := self._used_at[source] + _KEEP_SECONDS - time.monotonic()) > 0:
                self._io.call_later(seconds, self._close_once_idle, source)
                return
            del self._used_at[source]
            if subscription := self._idle.pop(source, None):
                subscription.close()
