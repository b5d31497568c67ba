"""The metrics of all workers, from the files that each keeps in prometheus-client's multiprocess mode."""

from collections.abc import Callable, Iterator

from prometheus_client import CollectorRegistry
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector, mark_process_dead
from prometheus_client.registry import Collector

from jmsframework.application.health import Health


def joint_registry(folder: str, health: Callable[[], Health]) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(_JointMetrics(folder, health))
    return registry


def forget_gauges(pid: int, folder: str) -> None:
    """Of a worker that has ended. Its counts stay."""
    mark_process_dead(pid, folder)  # type: ignore[no-untyped-call]


class _JointMetrics(Collector):
    def __init__(self, folder: str, health: Callable[[], Health]) -> None:
        self._files: Collector = MultiProcessCollector(None, folder)  # type: ignore[no-untyped-call]
        self._health = health

    def collect(self) -> Iterator[Metric]:
        health = self._health()
        workers = health.details["workers"].values()
        # The files' jms_up knows nothing of a worker that has died or hangs.
        yield from (family for family in self._files.collect() if family.name != "jms_up")
        yield GaugeMetricFamily("jms_up", "1 unless health is DOWN.", bool(health))
        working = sum(worker["status"] != "DOWN" for worker in workers)
        yield GaugeMetricFamily("jms_workers_up", "Worker processes whose health is not DOWN.", working)
        restarts = sum(worker["restarts"] for worker in workers)
        yield CounterMetricFamily("jms_worker_restarts", "Worker processes that ended, to be replaced.", restarts)
