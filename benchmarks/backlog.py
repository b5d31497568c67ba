"""Measures the embedded broker under a deep backlog: its speed, memory, restart, selectors and reuse of space.

    python -m benchmarks.backlog [MESSAGES]

It needs psutil, and about 1.5 kB of disk for each message in the temporary directory.
"""

import multiprocessing
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from pathlib import Path

import psutil

from jmsframework import BrokerService, JmsApplication, JmsTemplate, Settings, jms_listener

BODY = "x" * 1024
BATCH = 1000
MB = 1_000_000


def serve(data_dir: str, parent: Connection) -> None:
    started = time.perf_counter()
    with BrokerService(data_dir=data_dir) as broker:
        parent.send((broker.add_connector("tcp://127.0.0.1:0"), time.perf_counter() - started))
        parent.recv()


@contextmanager
def running_broker(data_dir: str, *, crash: bool = False) -> Iterator[str]:
    """A broker in a process of its own. Prints its start-up time and its highest memory use."""
    near, far = multiprocessing.Pipe()
    child = multiprocessing.get_context("spawn").Process(target=serve, args=(data_dir, far), daemon=True)
    child.start()
    far.close()
    process, peak, finished = psutil.Process(child.pid), 0, threading.Event()

    def watch() -> None:
        nonlocal peak
        while not finished.wait(0.02):
            peak = max(peak, process.memory_info().rss)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    url, seconds = near.recv()
    print(f"broker started in {seconds:.2f} s")
    yield url
    finished.set()
    watcher.join()
    if crash:
        child.kill()
    else:
        near.send(None)
    child.join()
    size = sum(file.stat().st_size for file in Path(data_dir).rglob("*") if file.is_file())
    print(f"broker {'killed' if crash else 'stopped'}: at most {peak / MB:.0f} MB of RAM, {size / MB:.0f} MB on disk\n")


@contextmanager
def timed(what: str, count: int) -> Iterator[None]:
    started = time.perf_counter()
    yield
    seconds = time.perf_counter() - started
    print(f"  {what}: {seconds:.2f} s" + (f", {count / seconds:,.0f} a second" if count > 1 else ""))


def fill(url: str, count: int) -> None:
    with JmsTemplate.from_url(url) as jms, timed(f"sent {count:,}", count):
        for _ in range(count // BATCH):
            jms.send_all("deep", [BODY] * BATCH)


def select(url: str) -> None:
    with JmsTemplate.from_url(url) as jms:
        for _ in range(201):
            jms.send("deep", BODY, properties={"rare": True})
        for what, count in (("first receive with a selector, from the far end", 1), ("the next 200", 200)):
            with timed(what, count):
                for _ in range(count):
                    if jms.receive("deep", selector="rare = TRUE", timeout=600) is None:
                        sys.exit("A message was not found.")


def drain(url: str, count: int) -> None:
    left, empty = count, threading.Event()

    @jms_listener("deep")
    async def handle(body: str) -> None:
        nonlocal left
        left -= 1
        if not left:
            empty.set()

    settings = Settings.of({"spring.activemq.broker-url": url})
    with timed(f"drained {count:,}", count), JmsApplication(handle, settings=settings):
        if not empty.wait(1200):
            sys.exit(f"{left} messages did not arrive.")


def main() -> None:
    count = max(1, int(sys.argv[1]) // BATCH) * BATCH if len(sys.argv) > 1 else 1_000_000
    with tempfile.TemporaryDirectory() as data_dir:
        tenth = max(1, count // BATCH // 10) * BATCH  # to see how the time of a drain grows, with both read from disk
        with running_broker(data_dir) as url:
            fill(url, tenth)
        with running_broker(data_dir) as url:
            drain(url, tenth)
    with tempfile.TemporaryDirectory() as data_dir:
        with running_broker(data_dir, crash=True) as url:
            fill(url, count)
        with running_broker(data_dir) as url:
            select(url)
        with running_broker(data_dir) as url:
            drain(url, count)
        with running_broker(data_dir) as url:
            fill(url, count)


if __name__ == "__main__":
    main()
