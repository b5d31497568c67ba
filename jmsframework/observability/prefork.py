"""Metrics under a pre-fork server, where one worker answers the scrape for all.

In prometheus-client's multiprocess mode each worker keeps its values in files. A collector's readings never reach
those, so a thread copies them into metrics that do.
"""

import atexit
import os
import threading
import time
from typing import Literal

from prometheus_client import Counter, Gauge
from prometheus_client.core import Metric
from prometheus_client.multiprocess import mark_process_dead
from prometheus_client.registry import Collector
from prometheus_client.samples import Sample

from jmsframework.concurrency.logs import get_logger

_COPY_EVERY_SECONDS = 1.0
_UP = "jms_up"
# Other gauges are summed. Each worker's relay sees the same outbox.
_GAUGE_MODES: dict[str, Literal["livemin", "livemax"]] = {
    _UP: "livemin",
    "jms_broker_up": "livemin",
    "jms_next_tick_timestamp_seconds": "livemax",
    "jms_oldest_call_seconds": "livemax",
    "jms_outbox_pending": "livemax",
    "jms_outbox_lag_seconds": "livemax",
}

logger = get_logger(__name__)


def is_multiprocess() -> bool:
    return "PROMETHEUS_MULTIPROC_DIR" in os.environ


class SharedReadings:
    def __init__(self, readings: Collector) -> None:
        self._readings = readings
        self._counters: dict[str, Counter] = {}
        self._gauges: dict[str, Gauge] = {}
        self._totals: dict[tuple[str, ...], float] = {}
        #: By process id, since neither a thread nor a lock's owner survives a fork.
        self._locks: dict[int, threading.Lock] = {}

    def start(self) -> None:
        """Once in each process that does the work, and so never in a master that only imports it. Cheap to repeat."""
        pid = os.getpid()
        if pid in self._locks or self._locks.setdefault(pid, lock := threading.Lock()) is not lock:
            return
        if up := self._gauges.get(_UP):
            up.set(1)  # a forked child's starts at 0, though it may have no application that could be down
        try:
            threading.Thread(target=self._keep_copying, name="jms-metrics", daemon=True).start()
        except RuntimeError:  # a lack of threads must not fail a send
            del self._locks[pid]
            return
        atexit.register(self._leave)

    def copy(self) -> None:
        if (lock := self._locks.get(os.getpid())) is None:
            return
        try:
            with lock:
                for family in self._readings.collect():
                    for sample in family.samples:
                        (self._add if family.type == "counter" else self._set)(family, sample)
        except Exception:
            logger.exception("This worker's metrics could not be written to PROMETHEUS_MULTIPROC_DIR")

    def _leave(self) -> None:
        self.copy()
        mark_process_dead(os.getpid())  # type: ignore[no-untyped-call]

    def _keep_copying(self) -> None:
        while True:
            self.copy()
            time.sleep(_COPY_EVERY_SECONDS)

    def _add(self, family: Metric, sample: Sample) -> None:
        if family.name not in self._counters:
            self._counters[family.name] = Counter(family.name, family.documentation, list(sample.labels), registry=None)
        counter, key = self._counters[family.name], (family.name, *sample.labels.values())
        before, self._totals[key] = self._totals.get(key, 0), sample.value
        # A total that fell has started again from zero, after a restart or a fork.
        growth = sample.value - before if sample.value >= before else sample.value
        (counter.labels(**sample.labels) if sample.labels else counter).inc(growth)

    def _set(self, family: Metric, sample: Sample) -> None:
        if family.name not in self._gauges:
            self._gauges[family.name] = Gauge(
                family.name,
                family.documentation,
                list(sample.labels),
                registry=None,
                multiprocess_mode=_GAUGE_MODES.get(family.name, "livesum"),
            )
        gauge = self._gauges[family.name]
        (gauge.labels(**sample.labels) if sample.labels else gauge).set(sample.value)
