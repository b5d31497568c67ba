"""Measures what a second process gives a handler that is bound by CPU, under `jms run --workers`.

    python -m benchmarks.workers [BROKER_URL]

It uses the embedded broker unless it is given another. It needs two idle cores, and takes about ten seconds.
The clock runs from the send of a backlog to the last handler's end, once all workers are up and warm.
"""

import statistics
import sys
import tempfile
import time
import uuid
from pathlib import Path

from jmsframework import JmsTemplate, Settings
from tests.support.processes import python

MESSAGES = 60
ROUNDS = 3
LISTENER = """
import os
from jmsframework import jms_listener

@jms_listener("${queue}")
def crunch(count: int) -> None:
    sum(number * number for number in range(count))
    os.write(1, b"DONE\\n")
"""
# About 20 ms of Python code, which holds the GIL.
WORK = 400_000


def messages_a_second(workers: int, url: str) -> float:
    queue = uuid.uuid4().hex
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "crunching.py").write_text(LISTENER)
        command = "-m", "jmsframework", "run", "crunching", "--workers", workers, "--url", url
        with python(*command, cwd=folder, env={"QUEUE": queue}) as service:
            for _ in range(workers):
                service.expect("Started")
            settings = Settings.load(folder, overrides={"spring.activemq.broker-url": url})
            with JmsTemplate.from_settings(settings) as template:

                def rate(messages: int) -> float:
                    started = time.perf_counter()
                    template.send_all(queue, [WORK] * messages)
                    for _ in range(messages):
                        service.expect("DONE")
                    return messages / (time.perf_counter() - started)

                rate(10)  # each worker's prefetch adapts to its handler
                rates = [rate(MESSAGES) for _ in range(ROUNDS)]
            service.terminate()
    return statistics.median(rates)


if __name__ == "__main__":
    broker_url = sys.argv[1] if sys.argv[1:] else "vm://localhost"
    one, two = (messages_a_second(workers, broker_url) for workers in (1, 2))
    print(f"One worker: {one:.1f} messages a second. Two workers: {two:.1f}, which is {two / one:.2f} ×.")
