"""jmsframework in the workloads that have no peer. In a process of its own, so that its imports weigh on no other."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from typing import Any

from opentelemetry.sdk.trace import TracerProvider
from sqlalchemy import create_engine

from benchmarks.contenders.common import Countdown, Event, Run, Stopwatch, serve
from jmsframework import Interceptor, JmsApplication, JmsTemplate, Settings, jms_listener
from jmsframework.observability import Metrics, Tracing
from jmsframework.sql import Outbox
from tests.support.waiting import wait_until


def drain(run: Run, *interceptors: Interceptor, payload: Any = Event) -> Stopwatch:
    countdown = Countdown(run.count)

    @jms_listener(run.source)
    def handle(body: payload) -> None:
        countdown.tick()

    with JmsApplication(handle, *interceptors, settings=Settings.of({"spring.activemq.broker-url": run.url})):
        countdown.done.wait()
    return countdown


drain_maps = partial(drain, payload=dict[str, Any])


def drain_traced(run: Run) -> Stopwatch:
    """Every span is recorded, and none is exported."""
    return drain(run, Tracing(TracerProvider()))


def drain_with_metrics(run: Run) -> Stopwatch:
    return drain(run, Metrics())


def jms(run: Run, *arguments: str) -> Stopwatch:
    """The whole command, from its start to its exit, with its output in a file."""
    command = [sys.executable, "-m", "jmsframework", "--url", run.url, *arguments]
    as_installed = os.environ | {"PYTHONUNBUFFERED": "", "PYTHONDONTWRITEBYTECODE": ""}
    with tempfile.TemporaryFile() as output:
        before = os.times()
        with Stopwatch() as watch:
            subprocess.run(command, stdout=output, env=as_installed, check=True)
        after = os.times()
        output.seek(0)
        assert sum(1 for _ in output) == run.count
    watch.result["cpu"] = after.children_user + after.children_system - before.children_user - before.children_system
    return watch


def receive_all(run: Run) -> Stopwatch:
    return jms(run, "receive", run.source, "--all")


def replay_all(run: Run) -> Stopwatch:
    return jms(run, "dlq", "replay", "--all", "--dlq", run.source)


def relay_outbox(run: Run) -> Stopwatch:
    """From the application's start until the table is empty. The source is the database's URL."""
    settings, engine = Settings.of({"spring.activemq.broker-url": run.url}), create_engine(run.source)
    with JmsTemplate.from_settings(settings) as template, engine.begin() as db:
        outbox = Outbox(engine, template=template)
        for number in range(run.count):
            outbox.send(db, run.target, run.event(number))
    with Stopwatch() as watch, JmsApplication(outbox, settings=settings):
        wait_until(lambda: not outbox.pending(), timeout=120, interval=0.05)
    engine.dispose()
    return watch


if __name__ == "__main__":
    serve(globals())
