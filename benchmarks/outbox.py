"""Measures how fast one relay empties an outbox on PostgreSQL into Apache ActiveMQ, both syncing to disk.

    python -m benchmarks.outbox [MESSAGES]

Each figure is the median of three rounds after a warm-up. The clock runs from the application's start until the
table is empty, and no consumer runs meanwhile.
"""

import statistics
import sys
import time

from sqlalchemy import Engine, create_engine

from jmsframework import JmsApplication, JmsTemplate, Settings, jms_listener
from jmsframework.sql import Outbox
from tests.support.activemq import ActiveMQ
from tests.support.postgres import Postgres
from tests.support.waiting import wait_until

BODY = "x" * 1024
ROUNDS = 3


def relay_rate(engine: Engine, broker_url: str, destination: str, queues: list[str], messages: int) -> float:
    settings = Settings.of({"spring.activemq.broker-url": broker_url, "spring.jms.declare-queues": queues})
    outbox = Outbox(engine, template=JmsTemplate.from_settings(settings))
    with engine.begin() as db:
        for _ in range(messages):
            outbox.send(db, destination, BODY)

    started = time.perf_counter()
    with JmsApplication(outbox, settings=settings):
        wait_until(lambda: not outbox.pending(), timeout=600, interval=0.05)
        seconds = time.perf_counter() - started

    for queue in queues:
        consume(settings, queue, messages)
    return messages / seconds


def consume(settings: Settings, queue: str, messages: int) -> None:
    """Proves that they all arrived, and leaves the broker empty for the next round."""
    arrived = []

    @jms_listener(queue, ack="dups_ok")
    def count(body: str) -> None:
        arrived.append(len(body))

    with JmsApplication(count, settings=settings):
        wait_until(lambda: len(arrived) >= messages, timeout=600)
    assert arrived == [len(BODY)] * messages


def measure(messages: int = 10_000) -> dict[str, float]:
    """Outbox rows a second, by case."""
    cases = {
        "to a queue": ("logins", ["logins"]),
        "to a virtual topic with three queues": (
            "topic://VirtualTopic.login",
            [f"Consumer.{name}.VirtualTopic.login" for name in ("points", "sms", "audit")],
        ),
    }
    rates = {}
    with Postgres(durable=True) as postgres, ActiveMQ(full_speed=True) as broker:
        engine = create_engine(postgres.url)
        for case, (destination, queues) in cases.items():
            rounds = [relay_rate(engine, broker.url, destination, queues, messages) for _ in range(1 + ROUNDS)]
            rates[case] = statistics.median(rounds[1:])
        engine.dispose()
    return rates


if __name__ == "__main__":
    for case, rate in measure(*map(int, sys.argv[1:])).items():
        print(f"Relay {case}: {rate:,.0f} messages a second")
