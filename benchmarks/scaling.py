"""Measures how time and memory grow with the load, and what starting and idling cost.

Each round is a new process, and the start gets three times as many. A time is their median.
A stall and a memory peak are the worst of them.
"""

import argparse
import json
import statistics
import tempfile
import uuid
from collections.abc import Callable, Iterator

from benchmarks.arena import Arena
from jmsframework import Queue
from tests.support.processes import Process, python, python_script
from tests.support.waiting import wait_until

#: What was measured, and the result.
Rows = Iterator[tuple[str, str]]
Fill = Callable[[str, str, int], object]

MB = 1_000_000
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


def measure(probe: str, url: str, count: int, rounds: int, fill: Fill | None = None) -> list[dict]:
    results = []
    for _ in range(rounds):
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


def backlog(arena: Arena, url: str, rounds: int) -> Rows:
    measure("drain", url, 20_000, rounds, arena.fill)  # warms the JVM
    small, large = (measure("drain", url, count, rounds, arena.fill) for count in (20_000, 200_000))
    yield "Drain 20,000 messages, then 200,000", growth(small, large)
    yield "The consumer's memory in those", f"{worst('peak_mb', small):.0f} MB and {worst('peak_mb', large):.0f} MB"
    yield "The longest stall of its event loop", f"{worst('stall_ms', small + large):.0f} ms"
    yield "The most CPU time that the process used in one", f"{worst('work_ms', small + large):.0f} ms"


def memory(arena: Arena, url: str, rounds: int) -> Rows:
    def fill_large(url: str, queue: str, count: int) -> None:
        for _ in range(count):
            arena.template(url).send(queue, bytes(MB))

    peak = worst("peak_mb", measure("drain_large", url, 300, rounds, fill_large))
    yield "A consumer's memory with 300 waiting messages of 1 MB", f"{peak:.0f} MB"


def size(arena: Arena, url: str, rounds: int) -> Rows:
    yield "Send and receive 5 MB, then 50 MB", growth(*(measure("size", url, n * MB, rounds) for n in (5, 50)))


def sharing(arena: Arena, url: str, rounds: int) -> Rows:
    """Once, since it times nothing."""
    queue = uuid.uuid4().hex
    arena.fill(url, queue, 20)
    with start("slow_handler", url, queue, 20) as one, start("slow_handler", url, queue, 20) as other:
        for process in (one, other):
            process.expect("READY")
        for process in (one, other):
            process.write_line("start")
        wait_until(lambda: (one.lines + other.lines).count("HANDLED") == 20, timeout=60)
        shares = f"{one.lines.count('HANDLED')} and {other.lines.count('HANDLED')}"
    yield "Two processes with a 1 s handler share 20 messages", shares


def idle(arena: Arena, url: str, rounds: int) -> Rows:
    percent = worst("percent", measure("idle", url, 50, rounds))
    yield "An idle application with 50 listeners", f"{percent:.2f}% of a core"


def listeners(arena: Arena, url: str, rounds: int) -> Rows:
    few, many = (measure("listeners", url, count, rounds) for count in (50, 500))
    yield "Start, use and stop 50 listeners, then 500", growth(few, many)


def seconds_to_first_message() -> float:
    with (
        tempfile.TemporaryDirectory() as folder,
        python_script(FIRST_MESSAGE, cwd=folder, env=WITH_BYTECODE) as process,
    ):
        return float(process.read_line())


def main() -> None:
    parts = {part.__name__: part for part in (backlog, memory, size, sharing, idle, listeners)}
    names = ["start", *parts]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("--only", action="append", choices=names, help="a part to run; may be repeated")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    wanted, rounds = arguments.only or names, arguments.rounds

    if "start" in wanted:
        first = statistics.median(seconds_to_first_message() for _ in range(3 * rounds))
        print(f"From `import jmsframework` to the first handled message on `vm://`: {first:.2f} s\n")
    if chosen := [part for name, part in parts.items() if name in wanted]:
        print("| | ActiveMQ | Embedded broker over TCP |\n|---|---|---|")
        with Arena() as arena:
            for part in chosen:
                both = part(arena, arena.activemq.url, rounds), part(arena, arena.embedded_url, rounds)
                for (what, on_activemq), (_, on_embedded) in zip(*both, strict=True):
                    print(f"| {what} | {on_activemq} | {on_embedded} |", flush=True)


if __name__ == "__main__":
    main()
