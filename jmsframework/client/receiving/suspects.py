"""Tells a message that kills its process from one that merely came again. For the I/O thread.

The broker counts a delivery whenever a link ends with the message unacknowledged, be it by a crash or a cut cable.
So the links that the process has outlived are taken off, and a clean stop does not raise a count that is high.
"""

import time
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from random import uniform

from jmsframework.client.delivery import Delivery
from jmsframework.client.receiving.dispatch_queue import DispatchQueue
from jmsframework.concurrency.future import Future
from jmsframework.concurrency.io_thread import IoThread

#: After this many deaths a message runs alone.
SUSPECT_AFTER_DEATHS = 3
#: After this many, it has died alone often enough to be parked.
CULPRIT_AFTER_DEATHS = 6
#: It is parked for each of these in turn, and is dead-lettered if it kills again after the last.
CRASH_WAITS_SECONDS = (120, 300, 900)
_MOST_REMEMBERED = 50_000
# The wait for other handlers to end, and then theirs for the suspect, which may itself be waiting for one of them.
_LONGEST_WAIT_SECONDS = 10.0
_LOOK_SECONDS = 0.01


@dataclass(frozen=True, slots=True)
class _Survival:
    failures: int
    cause: str


_survivals: OrderedDict[tuple[str, object], _Survival] = OrderedDict()


def remember(deliveries: Iterable[Delivery], consumer: object) -> None:
    """These go back to the broker, which does not count their failures, and this process lives on."""
    for delivery in deliveries:
        if delivery.failures:
            _survivals[str(delivery.id), consumer] = _Survival(delivery.failures, delivery.cause)
    while len(_survivals) > _MOST_REMEMBERED:
        _survivals.popitem(last=False)


def assess(delivery: Delivery, consumer: object, links_lost: int) -> None:
    """Fill in what is known of a message that has come before."""
    # If this forgives a real death, the next process has lost no links and will not.
    delivery.deaths = max(0, delivery.broker_count - 1 - links_lost)
    if survival := _survivals.pop((str(delivery.id), consumer), None):
        delivery.failures, delivery.cause = survival.failures, survival.cause
    has_killed = delivery.record is not None and delivery.record.crashes > 0
    delivery.is_suspect = has_killed or delivery.deaths >= SUSPECT_AFTER_DEATHS


def is_culprit(first_suspect: Delivery) -> bool:
    """A crash raises the count of all that were prefetched. Suspects run one by one, so the first was running."""
    has_killed = first_suspect.record is not None and first_suspect.record.crashes > 0
    return first_suspect.deaths >= (1 if has_killed else CULPRIT_AFTER_DEATHS)


def wait_after_crash(times_parked: int) -> float | None:
    """How long to park a culprit, or None to give it up. It varies, so that two culprits do not return together."""
    return CRASH_WAITS_SECONDS[times_parked] * uniform(1, 1.25) if times_parked < len(CRASH_WAITS_SECONDS) else None


def may_be_marked(delivery: Delivery) -> bool:
    """Whether a clean stop may have the broker count one more delivery of it."""
    return not delivery.is_suspect and delivery.broker_count < SUSPECT_AFTER_DEATHS


class Isolation:
    """Lets one suspect at a time run, while no other listener in the process starts a message."""

    def __init__(self, io: IoThread) -> None:
        self._queues: weakref.WeakSet[DispatchQueue] = weakref.WeakSet()
        self._io = io
        self._waiting: set[Delivery] = set()
        self._last_turn = Future.of(None)
        self._paused: list[DispatchQueue] = []

    def join(self, queue: DispatchQueue) -> None:
        """Suspects come as a process starts, so a listener may well begin while one is running."""
        self._queues.add(queue)
        if self._paused:
            self._paused.append(queue)
            queue.pause(self)

    async def isolate(self, suspect: Delivery, queue: DispatchQueue, is_alone: Future[None]) -> None:
        """Settle `is_alone` once the suspect may run, and let the others go on when it has ended."""
        previous, turn = self._last_turn, Future[None]()
        self._last_turn = turn
        self._waiting.add(suspect)
        await previous
        paused = self._paused = list(self._queues)
        try:
            for each in paused:
                each.pause(self)
            await self._wait_until(lambda: all(self._waiting.issuperset(each.in_flight()) for each in paused), queue)
            self._waiting.remove(suspect)
            is_alone.succeed(None)
            await self._wait_until(lambda: suspect not in queue.in_flight(), queue)
        finally:
            self._paused = []
            for each in paused:
                each.resume(self)
            turn.succeed(None)

    async def _wait_until(self, condition: Callable[[], bool], queue: DispatchQueue) -> None:
        deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
        while not (condition() or queue.error or time.monotonic() > deadline):
            await self._io.sleep(_LOOK_SECONDS)


@cache
def isolation(io: IoThread) -> Isolation:
    """One for each I/O thread, and so for each process."""
    return Isolation(io)
