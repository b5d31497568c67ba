"""The brokers and the contenders' processes, and one checked run on them."""

import itertools
import json
import tempfile
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from benchmarks.contenders.common import CALLERS, Events
from benchmarks.workloads import Backlog, Entry, Target, Workload
from jmsframework import ConnectionFactory, Destination, JmsTemplate, Queue, Topic
from jmsframework.client import CAUSE_PROPERTY, ORIGINAL_DESTINATION_PROPERTY, ConnectionOptions, Session
from tests.support import jvm
from tests.support.activemq import ActiveMQ
from tests.support.postgres import Postgres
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
    def __init__(self, size: int = 1024) -> None:
        super().__init__()
        self.events = Events(size)
        self._numbers = itertools.count()
        self.contender = cache(self._start_contender)
        self.template = cache(lambda url: self.enter_context(JmsTemplate.from_url(url)))
        self.postgres = cache(lambda: self.enter_context(Postgres(durable=True)))
        self.activemq = self.enter_context(ActiveMQ(full_speed=True))
        data_dir = self.enter_context(tempfile.TemporaryDirectory())
        self.embedded_url = self.enter_context(python_script(EMBEDDED_BROKER, data_dir)).read_line()

    def run(self, workload: Workload, entry: Entry) -> dict:
        """Time one entry on new destinations, and ask the broker whether the work was really done."""
        own_url = self.embedded_url if entry.on_embedded_broker else self.activemq.url
        url, name = self.activemq.stomp_url if entry.over_stomp else own_url, f"bench{next(self._numbers)}"
        count, source = self.events.scale(entry.count), Queue(f"{name}.in")
        if workload.backlog:
            self.fill(own_url, source.name, count, workload.backlog, failed_on=f"{name}.0")
        target, stores = self._prepare(own_url, workload.target, name)

        origin = self.postgres().url if workload.has_database else source.name
        result = self._ask(entry.contender, entry.method, url, origin, target, count)

        each = count // CALLERS if workload.target == "64 queues" else count
        wait_until(lambda: all(self.counts(own_url, store.name)[0] == each for store in stores), what="all to arrive")
        if workload.backlog or not stores:
            wait_until(lambda: self.counts(own_url, source.name) == (count, 0), what=f"{entry.label} to consume all")
            stores.append(source)
        self.delete(own_url, *stores)
        return result | {"count": count}

    def fill(self, url: str, queue: str, count: int, backlog: Backlog = "events", failed_on: str = "") -> None:
        if backlog == "Java maps":
            self._ask("spring", "send_maps", url, "-", queue, count)
            return
        events = Events(self.events.size, "ok 😀 好 🎉👍 ") if backlog == "emoji" else self.events
        properties = {
            "traced events": {"traceparent": f"00-{'1' * 32}-{'2' * 16}-01"},
            "dead letters": {ORIGINAL_DESTINATION_PROPERTY: f"queue://{failed_on}", CAUSE_PROPERTY: "KeyError: 'user'"},
        }
        for batch in events.batches(count):
            self.template(url).send_all(queue, batch, properties=properties.get(backlog))

    def counts(self, url: str, name: str) -> tuple[int, int]:
        """How many messages a destination has had, and how many it has now."""
        kind = "topic" if name.endswith(".durable") else "queue"
        query = f"{kind}://ActiveMQ.Statistics.Destination.{name}"
        statistics = self.template(url).send_and_receive(query, "", persistent=False).body
        return statistics["enqueueCount"], statistics["size"]

    @staticmethod
    def delete(url: str, *destinations: Destination) -> None:
        """So that every run meets an empty broker."""
        for topic in (each for each in destinations if each.is_topic):
            with ConnectionFactory(url).create_connection(client_id=topic.name) as connection:
                connection.create_session().unsubscribe("away")
        session = Session(ConnectionOptions.parse(url))
        for destination in destinations:
            session.delete_destination(destination).result()
        session.close().result()

    def _ask(self, contender: str, method: str, url: str, source: str, target: str, count: int) -> dict:
        process = self.contender(contender)
        process.write_line(f"{method} {url} {source} {target} {count} {self.events.size}")
        return json.loads(process.expect(r"^RESULT (.*)", timeout=180)[1])

    def _prepare(self, url: str, target: Target | None, name: str) -> tuple[str, list[Destination]]:
        """What a contender sends to, and where the broker stores that."""
        if target == "virtual topic":
            queues = [Queue(f"Consumer.{each}.VirtualTopic.{name}") for each in "abc"]
            for queue in queues:
                self.template(url).receive(queue, timeout=0)
            return f"topic://VirtualTopic.{name}", [*queues]
        if target == "durable topic":
            topic = Topic(f"{name}.durable")
            with ConnectionFactory(url).create_connection(client_id=topic.name) as connection:
                connection.create_session().create_durable_subscriber(topic, "away")
            return str(topic), [topic]
        queues = [Queue(f"{name}.{each}") for each in range({None: 0, "queue": 1, "64 queues": CALLERS}[target])]
        return ",".join(queue.name for queue in queues) or "-", [*queues]

    def _start_contender(self, name: str) -> Process:
        if name != "spring":
            return self.enter_context(python("-m", f"benchmarks.contenders.{name}"))
        jars = [*jvm.activemq_jars(), *jvm.spring_jars()]
        classes = jvm.compile_java(Path(__file__).parent / "contenders" / "spring", jars)
        return self.enter_context(Process("java", "-cp", jvm.class_path([classes, *jars]), "Contender"))
