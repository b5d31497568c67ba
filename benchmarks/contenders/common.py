"""The event, the stopwatch and the command loop that the Python contenders share."""

import json
import sys
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from pydantic import BaseModel

CALLERS = 64
BATCH = 1000


class Event(BaseModel):
    id: int
    user: str
    amount: float
    tags: list[str]
    note: str


def event(number: int) -> Event:
    """About 1 KiB as JSON."""
    return Event(id=number, user="user-12345", amount=19.99, tags=["web", "eu", "returning"], note="x" * 935)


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
    latencies = []
    with Stopwatch() as watch:
        for number in range(count):
            started = time.perf_counter()
            call(number)
            latencies.append(time.perf_counter() - started)
    watch.result["latencies"] = latencies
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
        method, url, queue, count = line.split()
        print("RESULT", json.dumps(workloads[method](url, queue, int(count)).result), flush=True)
