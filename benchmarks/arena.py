"""The brokers and the contenders' processes, and one checked run on them."""

import itertools
import json
import tempfile
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from benchmarks.contenders.common import BATCH, event
from benchmarks.workloads import Entry, Workload
from jmsframework import JmsTemplate, Queue
from jmsframework.client import ConnectionOptions, Session
from tests.support import jvm
from tests.support.activemq import ActiveMQ
from tests.support.processes import Process, python, python_script
from tests.support.waiting import wait_until

EMBEDDED_BROKER = """
    import sys
    from jmsframework import BrokerService

    with BrokerService(data_dir=sys.argv[1]) as broker:
        print(broker.add_connector("tcp://127.0.0.1:0"))
        sys.stdin.read()
"""


class Arena(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self._numbers = itertools.count()
        self.contender = cache(self._start_contender)
        self.template = cache(lambda url: self.enter_context(JmsTemplate.from_url(url)))
        self.activemq = self.enter_context(ActiveMQ(full_speed=True))
        data_dir = self.enter_context(tempfile.TemporaryDirectory())
        self.embedded_url = self.enter_context(python_script(EMBEDDED_BROKER, data_dir)).read_line()

    def run(self, workload: Workload, entry: Entry) -> dict:
        """Time one entry on a new queue, and ask the broker whether the work was really done."""
        own_url = self.embedded_url if entry.on_embedded_broker else self.activemq.url
        url = self.activemq.stomp_url if entry.contender in ("stomp_py", "faststream") else own_url
        queue = f"bench.{next(self._numbers)}"
        if workload.name == "drain":
            self.fill(own_url, queue, entry.count)

        process = self.contender(entry.contender)
        process.write_line(f"{entry.method} {url} {queue} {entry.count}")
        result = json.loads(process.expect(r"^RESULT (.*)", timeout=180)[1])

        left = 0 if workload.name in ("drain", "request") else entry.count
        wait_until(lambda: self.counts(own_url, queue) == (entry.count, left), what=f"{entry.label} to do all its work")
        self.delete(own_url, queue)
        return result

    def fill(self, url: str, queue: str, count: int) -> None:
        for first in range(0, count, BATCH):
            self.template(url).send_all(queue, map(event, range(first, min(count, first + BATCH))))

    def counts(self, url: str, queue: str) -> tuple[int, int]:
        """How many messages a queue has had, and how many it has now."""
        statistics = self.template(url).send_and_receive(f"ActiveMQ.Statistics.Destination.{queue}", "").body
        return statistics["enqueueCount"], statistics["size"]

    @staticmethod
    def delete(url: str, queue: str) -> None:
        """So that every run meets an empty broker."""
        session = Session(ConnectionOptions.parse(url))
        session.delete_destination(Queue(queue)).result()
        session.close().result()

    def _start_contender(self, name: str) -> Process:
        if name != "spring":
            return self.enter_context(python("-m", f"benchmarks.contenders.{name}"))
        jars = [*jvm.activemq_jars(), *jvm.spring_jars()]
        classes = jvm.compile_java(Path(__file__).parent / "contenders" / "spring", jars)
        return self.enter_context(Process("java", "-cp", jvm.class_path([classes, *jars]), "Contender"))
