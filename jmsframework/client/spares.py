"""Keeps the consumer of a `receive` for a moment, so that a loop need not subscribe anew for each message.

A spare has no prefetch and no open pull, so it holds no message back. Only in a long, tight loop does it read a few
ahead. It gives those back once the loop slows, or the process opens another consumer of that queue. For any thread.
"""

import multiprocessing
import re
import threading
import time
import weakref
from dataclasses import dataclass

from jmsframework.client.link.connection import Connection
from jmsframework.client.options import ConnectionOptions
from jmsframework.client.receiving.prefetch import MESSAGES_AHEAD
from jmsframework.client.subscription import Subscription
from jmsframework.concurrency.future import Future
from jmsframework.model.destination import Destination, Queue

# Short, since a broker may make a spare its exclusive consumer.
_KEEP_SECONDS = 0.05
# How many it reads ahead, and the longest that the caller may take on average between two calls.
_AHEAD, _TIGHT_SECONDS = 32, 0.001
_NAMES_SEVERAL = re.compile(r"[*>,]")


@dataclass(slots=True)
class _Usage:
    latest: float
    seconds_between: float = 0
    spare: Subscription | None = None


class Spares:
    """Those of one connection. A source is whatever says what a consumer was opened for."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._io = connection.io
        self._lock = threading.RLock()
        self._usages: dict[object, _Usage] = {}
        # The queues on which it has read ahead, each with its latest giving back.
        self._read_ahead: dict[Destination, Future[None]] = {}

    def borrow(self, source: object) -> Subscription | None:
        with self._lock:
            if (usage := self._usages.get(source)) is None:
                return None
            usage.seconds_between += (time.monotonic() - usage.latest - usage.seconds_between) / _AHEAD
            if usage.spare and not usage.spare.is_subscribed:
                self._close(usage)
            spare, usage.spare = usage.spare, None
            return spare

    def keep(self, subscription: Subscription, source: object) -> bool:
        """False if the caller must close it. So it is after a first receive, which may well be the only one."""
        if multiprocessing.parent_process() is not None:
            return False  # such a process may end with no exit handlers, and only a close waits for the last ack
        if type(subscription.destination) is not Queue or not subscription.can_lie_idle:
            return False
        with self._lock:
            if (usage := self._usages.get(source)) is None:
                self._usages[source] = _Usage(time.monotonic())
                self._io.post(self._close_once_idle, source)
                return False
            is_tight, usage.latest = usage.seconds_between < _TIGHT_SECONDS, time.monotonic()
            if usage.spare is not None or (subscription.reads_ahead and not is_tight):
                return False
            usage.spare = subscription
            if is_tight and not subscription.reads_ahead and _can_give_back_in_order(subscription):
                self._read_ahead[subscription.destination] = Future.of(None)
                _have_read_ahead.add(weakref.ref(self, _have_read_ahead.discard))
                subscription.read_ahead(_AHEAD)
            return True

    def make_way_for(self, subscription: Subscription, options: ConnectionOptions) -> None:
        """Have a consumer that is about to open, on any connection, begin with what was read ahead here."""
        if self._io.inherited or not options.has_same_login(self._connection.options):
            return
        wanted, consumer = subscription.destination, subscription.consumer
        with self._lock:
            for queue in [each for each in self._read_ahead if each == wanted or _NAMES_SEVERAL.search(wanted.name)]:
                for usage in self._usages.values():
                    if usage.spare and usage.spare.reads_ahead and usage.spare.destination == queue:
                        self._close(usage)
                consumer.opens_after.append(self._read_ahead[queue])
                if queue == wanted:
                    consumer.most_returned = max(consumer.most_returned, _AHEAD)

    def _close(self, usage: _Usage) -> None:
        spare, usage.spare = usage.spare, None
        if spare is not None:
            closed = spare.close()
            if spare.reads_ahead:
                self._read_ahead[spare.destination] = closed

    def _close_once_idle(self, source: object) -> None:
        """For the I/O thread."""
        with self._lock:
            if (seconds := self._usages[source].latest + _KEEP_SECONDS - time.monotonic()) > 0:
                self._io.call_later(seconds, self._close_once_idle, source)
            else:
                self._close(self._usages.pop(source))


# Not a WeakSet, which one thread cannot go through while another adds to it.
_have_read_ahead: set[weakref.ref[Spares]] = set()


def make_way_for(subscription: Subscription, options: ConnectionOptions) -> None:
    """Have it begin with what any connection of the process has read ahead."""
    for reference in _have_read_ahead.copy():
        if spares := reference():
            spares.make_way_for(subscription, options)


def _can_give_back_in_order(subscription: Subscription) -> bool:
    """What goes back lands ahead of what a selector has skipped, and behind what an earlier consumer gave back."""
    channel = subscription.consumer.channel
    return (
        subscription.consumer.count_arrived >= MESSAGES_AHEAD  # the most that an earlier one gave back
        and channel is not None
        and channel.dialect.takes_back_unmarked
        and subscription.selector is None
        and not _NAMES_SEVERAL.search(subscription.destination.name)
    )
