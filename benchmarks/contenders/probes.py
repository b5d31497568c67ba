"""One measurement of jmsframework in a new process, so that its memory and its imports are its own."""

import asyncio
import json
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from benchmarks.contenders.common import Countdown, Event, Stopwatch
from benchmarks.contenders.ours import application, connected
from jmsframework import JmsApplication, Settings, jms_listener

MB = 1_000_000


def peak_mb() -> float:
    """Linux's own record, since `getrusage` counts what the parent held at the fork."""
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) * 1024 / MB


def many_listeners(url: str, queue: str, count: int, handler: Callable[[], object]) -> JmsApplication:
    def listener(number: int) -> Callable[[str], None]:
        @jms_listener(f"{queue}.{number}", id=str(number))
        async def handle(body: str) -> None:
            handler()

        return handle

    return JmsApplication(*map(listener, range(count)), settings=Settings.of({"spring.activemq.broker-url": url}))


def drain(url: str, queue: str, count: int) -> dict[str, float]:
    """With a task beside the listener, which notes the longest time that it was kept off the loop.

    The CPU time that the process used in a gap tells its own work from a pause of the whole machine.
    """
    countdown, gaps, work = Countdown(count), [0.0], [0.0]

    async def handle(event: Event) -> None:
        countdown.tick()

    async def main() -> None:
        async with application(url, queue, handle):
            while not countdown.done.is_set():
                with Stopwatch() as watch:
                    await asyncio.sleep(0.001)
                gaps.append(watch.result["seconds"] - 0.001)
                work.append(watch.result["cpu"])

    asyncio.run(main())
    return countdown.result | {"peak_mb": peak_mb(), "stall_ms": 1000 * max(gaps), "work_ms": 1000 * max(work)}


def drain_large(url: str, queue: str, count: int) -> dict[str, float]:
    countdown = Countdown(count)

    def handle(body: bytes) -> None:
        time.sleep(0.005)  # slower than the broker, so that the prefetch fills
        countdown.tick()

    with application(url, queue, handle):
        countdown.done.wait()
    return {"peak_mb": peak_mb()}


def listeners(url: str, queue: str, count: int) -> dict[str, float]:
    """Start, one message for each listener, stop."""
    handled = threading.Semaphore(0)
    with Stopwatch() as watch, many_listeners(url, queue, count, handled.release) as app:
        for number in range(count):
            app.template.send(f"{queue}.{number}", "")
        for _ in range(count):
            handled.acquire()
    return watch.result


def size(url: str, queue: str, count: int) -> dict[str, float]:
    """Send one message of `count` bytes and receive it."""
    body = b"x" * count
    with connected(url) as jms, Stopwatch() as watch:
        jms.send(queue, body)
        received = jms.receive_and_convert(queue, bytes, timeout=60)
    assert received == body
    return watch.result


def idle(url: str, queue: str, count: int) -> dict[str, float]:
    with many_listeners(url, queue, count, lambda: None), Stopwatch() as watch:
        time.sleep(12)  # longer than the time between keep-alives
    return {"percent": 100 * watch.result["cpu"] / watch.result["seconds"]}


def slow_handler(url: str, queue: str, count: int) -> dict[str, Any]:
    """Starts at the first line of input, and prints a line for each message."""

    def handle(event: Event) -> None:
        time.sleep(1)
        print("HANDLED", flush=True)

    app = application(url, queue, handle)
    print("READY", flush=True)
    input()
    with app:
        input()
    return {}


if __name__ == "__main__":
    probe, url, queue, count = sys.argv[1:]
    print("RESULT", json.dumps(globals()[probe](url, queue, int(count))), flush=True)
