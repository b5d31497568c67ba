"""Decides which message is taken next: in order, one of each group at a time, and only after its wait."""

import heapq
import threading
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain, count
from operator import attrgetter

from jmsframework.client.delivery import Delivery
from jmsframework.concurrency.future import Future
from jmsframework.model.errors import JmsError


@dataclass(frozen=True, slots=True)
class Load:
    in_flight: int = 0
    buffered: int = 0
    #: Messages that await a retry or their delay.
    deferred: int = 0


class DispatchQueue:
    """For any thread. The I/O thread adds, and workers or callers of `receive` take.

    A message that was taken is in flight until `finish`, `put_back` or `defer`.
    """

    def __init__(self, *, keeps_order: bool, has_workers: bool) -> None:
        #: Called, on any thread, when messages are ready and no taker waits for them.
        self.on_backlog: Callable[[], object] = lambda: None
        #: Called under the lock, with how many messages were taken and whether they were new ones.
        self.on_take: Callable[[int, bool], None] | None = None
        #: Called on the I/O thread for a message that its sender put in no group. It may name one.
        self.group_for: Callable[[Delivery], str | None] = lambda _: None
        #: Why nothing more can be taken.
        self.error: JmsError | None = None
        self.keeps_order = keeps_order
        self._has_workers = has_workers
        self._has_many_takers = has_workers and not keeps_order
        self._most_arrivals: int | None = None
        self._lock = threading.RLock()  # a signal handler may close a consumer in the middle of a receive
        self._arrived: deque[Delivery] = deque()
        # A heap by position, of those that go before the arrivals: put back, due again, or next in their group.
        self._returned: list[tuple[int, int, Delivery]] = []
        # For each group with a message that is ready, in flight or deferred: the messages behind that one.
        self._groups: dict[str, deque[Delivery]] = {}
        self._in_flight: set[Delivery] = set()
        self._deferred: dict[int, Delivery] = {}
        self._tickets = count()
        # Nothing is taken while there is one: a pause, a suspect in flight, or a retry that keeps its place.
        self._barriers: set[object] = set()
        self._takers: list[Future[bool]] = []

    @property
    def ready(self) -> int:
        """How many messages could be taken now."""
        if self._most_arrivals == 0:
            return 0 if self._barriers or self._is_next_new() else len(self._returned)
        return 0 if self._barriers else len(self._returned) + len(self._arrived)

    @property
    def is_blocked(self) -> bool:
        return bool(self._barriers)

    def add(self, deliveries: list[Delivery]) -> None:
        with self._lock:
            if not self._has_many_takers:
                self._arrived += deliveries
            else:
                for delivery in deliveries:
                    group = delivery.wire.group_id
                    group = delivery.group = self.group_for(delivery) if group is None else group
                    if group is None:
                        self._arrived.append(delivery)
                    elif group in self._groups:
                        self._groups[group].append(delivery)
                    else:
                        self._groups[group] = deque()
                        self._arrived.append(delivery)
        self._wake()

    def take(self, limit: int = 1) -> list[Delivery]:
        """Up to `limit` messages. It never waits."""
        with self._lock:
            arrived, returned = self._arrived, self._returned
            is_new = not returned or self._is_next_new()
            if self._barriers or not (returned or arrived) or (is_new and self._most_arrivals == 0):
                return []
            first = heapq.heappop(returned)[2] if returned else arrived.popleft()
            batch = [first]
            if first.is_suspect:
                self._barriers.add(first)
            elif limit > 1 and self._most_arrivals is None and not first.seen:
                while len(batch) < limit and (arrived or returned):
                    if _goes_alone(returned[0][2] if returned else arrived[0]):
                        break
                    batch.append(heapq.heappop(returned)[2] if returned else arrived.popleft())
            self._in_flight.update(batch)
            if self.on_take is not None:
                self.on_take(len(batch), is_new)
            return batch

    def allow_arrivals(self, most: int | None) -> None:
        """Let no new message be taken (0), one at a time (1), or any number (None). Retries are not affected."""
        self._most_arrivals = most
        if most != 0:
            self._wake()

    def notify(self, taker: Future[bool]) -> None:
        """Have this succeed with True once `take` is worth another call. Settling it otherwise ends the wait."""
        with self._lock:
            if not (self.ready or self.error):
                while self._takers and self._takers[-1].done:
                    self._takers.pop()
                self._takers.append(taker)
                return
        taker.succeed(True)

    def finish(self, delivery: Delivery) -> None:
        """A message in flight is over with, for better or worse. For any other this does nothing."""
        if not (self._groups or self._barriers):
            self._in_flight.discard(delivery)  # atomic, so the usual case takes no lock
            return
        with self._lock:
            if delivery not in self._in_flight:
                return
            self._in_flight.remove(delivery)
            self._barriers.discard(delivery)
            if (group := delivery.group) is not None and group in self._groups:
                if self._groups[group]:
                    self._return(self._groups[group].popleft())
                else:
                    del self._groups[group]
        self._wake()

    def put_back(self, deliveries: Iterable[Delivery]) -> None:
        """Have messages in flight taken again, before all that arrived after them."""
        with self._lock:
            for delivery in self._in_flight.intersection(deliveries):
                self._in_flight.remove(delivery)
                self._barriers.discard(delivery)
                self._return(delivery)
                if self.keeps_order and delivery.sequel:
                    for later in self.in_flight():
                        later.is_overtaking |= later.position > delivery.position
        self._wake()

    def defer(self, delivery: Delivery, *, keeps_place: bool) -> int:
        """Set a message in flight aside, until `release` with the ticket that this gives. Its group waits with it."""
        ticket = next(self._tickets)
        with self._lock:
            if delivery in self._in_flight:
                self._in_flight.remove(delivery)
                self._deferred[ticket] = delivery
                self._barriers.discard(delivery)
                if keeps_place and self.keeps_order:
                    self._barriers.add(delivery)
        self._wake()
        return ticket

    def release(self, *tickets: int) -> None:
        with self._lock:
            for ticket in tickets:
                if delivery := self._deferred.pop(ticket, None):
                    self._barriers.discard(delivery)
                    self._return(delivery)
        self._wake()

    def release_all(self) -> None:
        self.release(*self._deferred.copy())

    def pause(self, reason: object) -> None:
        """Let nothing be taken until `resume` with the same reason."""
        with self._lock:
            self._barriers.add(reason)
        if self.error or not self._has_workers:  # a caller of `receive` must then stop asking the broker
            self._wake_all()

    def resume(self, reason: object) -> None:
        with self._lock:
            self._barriers.discard(reason)
        if not self._has_workers:
            self._wake_all()
        self._wake()

    def close(self, error: JmsError) -> None:
        """Let nothing more be taken."""
        self.error = self.error or error
        self.pause(self)

    def clear(self) -> None:
        """Let go of the messages that are not in flight."""
        with self._lock:
            self._barriers.difference_update(self._deferred.values())
            self._arrived, self._returned, self._groups, self._deferred = deque(), [], {}, {}

    def load(self, counts: Callable[[Delivery], bool] | None = None) -> Load:
        """Of all its messages, or of those that count."""
        with self._lock:
            buffered = [*self._arrived, *(each for *_, each in self._returned), *chain(*self._groups.values())]
            parts = self.in_flight(), buffered, list(self._deferred.values())
        return Load(*(len(part) if counts is None else sum(map(counts, part)) for part in parts))

    @property
    def count_in_flight(self) -> int:
        return len(self._in_flight)

    def in_flight(self) -> list[Delivery]:
        return list(self._in_flight.copy())

    def awaiting_retry(self) -> list[Delivery]:
        with self._lock:
            waiting = [*(each for *_, each in self._returned), *self._deferred.values()]
        return sorted((each for each in waiting if each.cause), key=attrgetter("position"))

    def count_set_aside(self) -> int:
        """How many messages wait while others may pass them, and so need room in the prefetch."""
        if not self._deferred:
            return 0
        with self._lock:
            aside = [each for each in self._deferred.values() if each not in self._barriers]
            groups = {each.group for each in aside}
            return len(aside) + sum(len(self._groups.get(group, ())) for group in groups if group is not None)

    def _is_next_new(self) -> bool:
        """Whether the next to be taken is no retry. The rest of a failed batch and the next of a group are new."""
        return not any(each.failures or each.sequel for *_, each in self._returned[:1])

    def _return(self, delivery: Delivery) -> None:
        delivery.is_overtaking = False
        heapq.heappush(self._returned, (delivery.position, next(self._tickets), delivery))

    def _wake(self) -> None:
        takers: list[Future[bool]] = []
        with self._lock:
            ready = self.ready
            while self._takers and len(takers) < ready:
                if not (taker := self._takers.pop()).done:
                    takers.append(taker)
        for taker in takers:
            taker.succeed(True)
        if ready > len(takers):
            self.on_backlog()

    def _wake_all(self) -> None:
        with self._lock:
            takers, self._takers = self._takers, []
        for taker in takers:
            taker.succeed(True)


def _goes_alone(delivery: Delivery) -> bool:
    """A message that has failed or may be deadly is kept out of batches, so that it takes no other with it."""
    return delivery.seen or delivery.is_suspect
