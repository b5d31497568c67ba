"""Measures how time and memory grow with the load, and what starting and idling cost.

    python -m benchmarks.scaling

Times are the median of three runs (nine for the start), each in a new process.
A stall and a memory peak are the worst of the three.
"""

import json
import statistics
import tempfile
import uuid
from collections.abc import Callable, Iterator

from benchmarks.arena import Arena
from jmsframework import Queue
from tests.support.processes import Process, python, python_script
from tests.support.waiting import wait_until

MB = 1_000_000
RUNS = 3
WITH_BYTECODE = {"PYTHONDONTWRITEBYTECODE": ""}  # as an installed package has
FIRST_MESSAGE = """
    import threading, time

    started, handled = time.perf_counter(), threading.Event()
    from jmsframework import JmsApplication, jms_listener

    @jms_listener("greetings")
    def greet(body: str) -> None:
        print(time.perf_counter() - started)
        handled.set()

    with JmsApplication(greet) as app:
        app.template.send("greetings", "hello")
        handled.wait()
"""


def start(probe: str, url: str, queue: str, count: int) -> Process:
    return python("-m", "benchmarks.contenders.probes", probe, url, queue, str(count))


def measure(probe: str, url: str, count: int, fill: Callable[[str, str, int], object] | None = None) -> list[dict]:
    results = []
    for _ in range(RUNS):
        queue = uuid.uuid4().hex
        if fill:
            fill(url, queue, count)
        with start(probe, url, queue, count) as process:
            results.append(json.loads(process.expect(r"^RESULT (.*)", timeout=180)[1]))
        Arena.delete(url, Queue(queue))  # ActiveMQ keeps each queue's last message on its heap
    return results


def growth(small: list[dict], large: list[dict]) -> str:
    before, after = (statistics.median(run["seconds"] for run in runs) for runs in (small, large))
    return f"{before:.2f} s to {after:.2f} s, {after / before:.1f} ×"


def worst(key: str, runs: list[dict]) -> float:
    return max(run[key] for run in runs)


def shares(arena: Arena, url: str) -> str:
    queue = uuid.uuid4().hex
    arena.fill(url, queue, 20)
    with start("slow_handler", url, queue, 20) as one, start("slow_handler", url, queue, 20) as other:
        for process in (one, other):
            process.expect("READY")
        for process in (one, other):
            process.write_line("start")
        wait_until(lambda: (one.lines + other.lines).count("HANDLED") == 20, timeout=60)
        return f"{one.lines.count('HANDLED')} and {other.lines.count('HANDLED')}"


def rows(arena: Arena, url: str) -> Iterator[tuple[str, str]]:
    def fill_large(url: str, queue: str, count: int) -> None:
        for _ in range(count):
            arena.template(url).send(queue, bytes(MB))

    measure("drain", url, 20_000, arena.fill)  # warms the JVM
    small, large = (measure("drain", url, count, arena.fill) for count in (20_000, 200_000))
    yield "Drain 20,000 messages, then 200,000", growth(small, large)
    yield "The consumer's memory in those", f"{worst('peak_mb', small):.0f} MB and {worst('peak_mb', large):.0f} MB"
    yield "The longest stall of its event loop", f"{worst('stall_ms', small + large):.0f} ms"
    yield "The most CPU time that the process used in one", f"{worst('work_ms', small + large):.0f} ms"
    peak = worst("peak_mb", measure("drain_large", url, 300, fill_large))
    yield "Its memory with 300 waiting messages of 1 MB", f"{peak:.0f} MB"
    yield "Send and receive 5 MB, then 50 MB", growth(*(measure("size", url, size * MB) for size in (5, 50)))
    yield "Two processes with a 1 s handler share 20 messages", shares(arena, url)
    yield "An idle application with 50 listeners", f"{worst('percent', measure('idle', url, 50)):.2f}% of a core"
    yield "Start, use and stop 50 listeners, then 500", growth(*(measure("listeners", url, n) for n in (50, 500)))


def seconds_to_first_message() -> float:
    with (
        tempfile.TemporaryDirectory() as folder,
        python_script(FIRST_MESSAGE, cwd=folder, env=WITH_BYTECODE) as process,
    ):
        return float(process.read_line())


if __name__ == "__main__":
    first = statistics.median(seconds_to_first_message() for _ in range(3 * RUNS))
    print(f"From `import jmsframework` to the first handled message on `vm://`: {first:.2f} s\n")
    print("| | ActiveMQ | Embedded broker over TCP |\n|---|---|---|")
    with Arena() as arena:
        both = rows(arena, arena.activemq.url), rows(arena, arena.embedded_url)
        for (what, on_activemq), (_, on_embedded) in zip(*both, strict=True):
            print(f"| {what} | {on_activemq} | {on_embedded} |", flush=True)
