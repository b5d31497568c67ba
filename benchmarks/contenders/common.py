"""The event, the stopwatch and the command loop that the Python contenders share."""

import json
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

CALLERS = 64


class Event(BaseModel):
    id: int
    user: str
    amount: float
    tags: list[str]
    note: str


class Events:
    """Makes events of about `size` bytes as JSON."""

    def __init__(self, size: int, filler: str = "x") -> None:
        self.size = size
        self._note = filler * (max(0, size - 89) // len(filler.encode()))

    def __call__(self, number: int) -> Event:
        return Event(id=number, user="user-12345", amount=19.99, tags=["web", "eu", "returning"], note=self._note)

    def scale(self, count: int) -> int:
        """A run has fewer large messages, so that it takes about as long."""
        return count if self.size < 10_000 else max(4, count // 16 // CALLERS) * CALLERS

    def batches(self, count: int) -> Iterator[Iterator[Event]]:
        step = 1000 if self.size < 10_000 else CALLERS
        return (map(self, range(first, min(count, first + step))) for first in range(0, count, step))


@dataclass(frozen=True)
class Run:
    url: str
    #: The queue to consume, or the database of an outbox.
    source: str
    #: One for each caller, or one for all.
    targets: list[str]
    count: int
    event: Events

    @property
    def target(self) -> str:
        return self.targets[0]

    def target_of(self, caller: int) -> str:
        return self.targets[caller % len(self.targets)]


class Stopwatch:
    def __init__(self) -> None:
        self.result: dict[str, Any] = {}

    def __enter__(self) -> "Stopwatch":
        self._wall, self._cpu = time.perf_counter(), time.process_time()
        return self

    def __exit__(self, *_: object) -> None:
        self.result |= {"seconds": time.perf_counter() - self._wall, "cpu": time.process_time() - self._cpu}


class Countdown(Stopwatch):
    """Runs from the first `tick` to the last."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.done = threading.Event()
        self._count = count
        self._seen = 0

    def tick(self) -> None:
        self._seen += 1
        if self._seen == 1:
            self.__enter__()
        elif self._seen == self._count:
            self.__exit__()
            self.done.set()


def time_each(count: int, call: Callable[[int], object]) -> Stopwatch:
    with Stopwatch() as watch:
        for number in range(count):
            call(number)
    return watch


def time_threads(count: int, call: Callable[[int, int], object]) -> Stopwatch:
    """`call` gets the caller's number and the message's."""

    def caller(index: int) -> None:
        for number in range(index, count, CALLERS):
            call(index, number)

    with Stopwatch() as watch, ThreadPoolExecutor(CALLERS) as threads:
        list(threads.map(caller, range(CALLERS)))
    return watch


def serve(workloads: Mapping[str, Callable[..., Stopwatch]]) -> None:
    for line in sys.stdin:
        method, url, source, targets, count, size = line.split()
        run = Run(url, source, targets.split(","), int(count), Events(int(size)))
        print("RESULT", json.dumps(workloads[method](run).result), flush=True)
