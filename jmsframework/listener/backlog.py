"""Decides which delivered message a worker gets next: in order, by group, and after its wait."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from operator import attrgetter

from jmsframework.client.consumer import Delivery
from jmsframework.concurrency.future import Future
from jmsframework.listener.endpoint import Endpoint

#: A message that the broker has delivered more often may be killing its process. It runs alone, so that it shows.
SUSPECT_AFTER_DELIVERIES = 10


@dataclass(frozen=True, slots=True)
class Load:
    in_flight: int
    buffered: int
    #: Messages that await a retry or their delay.
    held: int


class Backlog:
    """Shared by the I/O thread, which adds, and the workers, which take. Workers start as they are needed."""

    def __init__(self, endpoint: Endpoint, start_worker: Callable[[], object]) -> None:
        self._batch_size = endpoint.batch_size or 1
        self._most_workers = endpoint.concurrency
        self._keeps_order = endpoint.keeps_order
        self._start_worker = start_worker
        self._lock = threading.Lock()
        self._ready: deque[Delivery] = deque()
        # For each group with a message ready, running or held: the messages behind it.
        self._groups: dict[str, deque[Delivery]] = {}
        self._held: set[Delivery] = set()
        # The message that all others wait for: a held one when order is kept, or a running suspect.
        self._blocker: Delivery | None = None
        self._sleepers: list[Future[None]] = []
        self._workers = 0
        self._in_flight: set[Delivery] = set()
        self._stopped = False
        #: Settled after `stop`, once the last worker has left.
        self.drained: Future[None] = Future()

    def add(self, deliveries: Iterable[Delivery]) -> None:
        with self._lock:
            for delivery in deliveries:
                group = None if self._keeps_order else delivery.message.group_id
                if group is None:
                    self._ready.append(delivery)
                elif group in self._groups:
                    self._groups[group].append(delivery)
                else:
                    self._groups[group] = deque()
                    self._ready.append(delivery)
        self._wake()

    def take(self) -> list[Delivery] | Future[None] | None:
        """Messages to handle, or a future to sleep on, or None when the worker is to leave."""
        with self._lock:
            ready = self._ready
            if self._stopped:
                return None
            if not ready or self._blocker is not None:
                sleeper: Future[None] = Future()
                self._sleepers.append(sleeper)
                return sleeper
            batch = [ready.popleft()]
            if batch[0].broker_count > SUSPECT_AFTER_DELIVERIES:
                self._blocker = batch[0]
            while len(batch) < self._batch_size and ready and not (_goes_alone(batch[0]) or _goes_alone(ready[0])):
                batch.append(ready.popleft())
            self._in_flight.update(batch)
            return batch

    def finish(self, delivery: Delivery) -> None:
        """A message that was taken is over with, for better or worse."""
        group = None if self._keeps_order else delivery.message.group_id
        if group is None and self._blocker is not delivery:
            self._in_flight.remove(delivery)  # atomic, so the usual case takes no lock
            return
        with self._lock:
            self._in_flight.remove(delivery)
            self._unblock(delivery)
            if group is not None:
                if self._groups[group]:
                    self._ready.appendleft(self._groups[group].popleft())
                else:
                    del self._groups[group]
        self._wake()

    def put_back(self, deliveries: list[Delivery]) -> None:
        with self._lock:
            self._in_flight.difference_update(deliveries)
            self._ready.extendleft(reversed(deliveries))
        self._wake()

    def hold(self, delivery: Delivery, plan_release: Callable[[], object], *, in_order: bool) -> None:
        """Keep a message that was taken until `release`. Its group waits with it."""
        with self._lock:
            self._in_flight.remove(delivery)
            self._held.add(delivery)
            self._unblock(delivery)
            if in_order and self._keeps_order:
                self._blocker = delivery
            plan_release()  # before anyone can see it held, and ask for an early release
        self._wake()

    def release(self, delivery: Delivery) -> None:
        with self._lock:
            self._held.remove(delivery)
            self._unblock(delivery)
            self._ready.appendleft(delivery)
        self._wake()

    def waiting_aside(self) -> int:
        """How many messages wait without keeping others from a worker, and so need room in the prefetch."""
        with self._lock:
            groups = {each.message.group_id for each in self._held}
            behind = sum(len(self._groups.get(group, ())) for group in groups if group is not None)
            return len(self._held) + behind - (self._blocker in self._held)

    def awaiting_retry(self) -> list[Delivery]:
        with self._lock:
            return sorted((each for each in (*self._held, *self._ready) if each.cause), key=attrgetter("position"))

    def load(self) -> Load:
        with self._lock:
            buffered = len(self._ready) + sum(map(len, self._groups.values()))
            return Load(len(self._in_flight), buffered, len(self._held))

    def is_idle(self) -> bool:
        """Whether every worker sleeps, and no message is due for one."""
        with self._lock:
            has_work = self._ready and self._blocker is None and not self._stopped
            return not has_work and len(self._sleepers) == self._workers

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            sleepers, self._sleepers = self._sleepers, []
            is_drained = not self._workers
        for sleeper in sleepers:
            sleeper.succeed(None)
        if is_drained:
            self.drained.succeed(None)

    def worker_left(self) -> None:
        with self._lock:
            self._workers -= 1
            is_drained = self._stopped and not self._workers
        if is_drained:
            self.drained.succeed(None)

    def _unblock(self, delivery: Delivery) -> None:
        if self._blocker is delivery:
            self._blocker = None

    def _wake(self) -> None:
        with self._lock:
            if self._stopped or self._blocker is not None:
                return
            wanted = len(self._ready)
            sleepers = [self._sleepers.pop() for _ in range(min(wanted, len(self._sleepers)))]
            new = min(wanted - len(sleepers), self._most_workers - self._workers)
            self._workers += new
        for sleeper in sleepers:
            sleeper.succeed(None)
        for _ in range(new):
            self._start_worker()


def _goes_alone(delivery: Delivery) -> bool:
    """One that has been through a failure must not take others with it."""
    return delivery.seen or delivery.broker_count > SUSPECT_AFTER_DELIVERIES
