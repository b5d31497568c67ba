"""Prometheus metrics. What listeners and pools count anyway is read at the scrape, and costs nothing until then."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from jmsframework import (
    AsyncJmsTemplate,
    ConfigurationError,
    Destination,
    Interceptor,
    JmsApplication,
    JmsError,
    JmsTemplate,
    Job,
    Listener,
    ListenerStats,
    Message,
    on_shutdown,
    on_startup,
)
from jmsframework.observability.prefork import SharedReadings, is_multiprocess

#: Every label value is a time series that stays for good, so further destinations share one.
MOST_DESTINATIONS = 500
_HANDLER_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_STATES = ("consuming", "paused", "braking", "held back", "standing by", "connecting", "stopped", "failed")

# The metric's kind and name, the field that it is read from, and its help text.
_OF_LISTENERS = (
    (CounterMetricFamily, "jms_messages_handled", "handled", "Messages handled and acknowledged."),
    (CounterMetricFamily, "jms_messages_failed", "failed", "Tries that failed."),
    (CounterMetricFamily, "jms_messages_retried", "retried", "Failed tries that were given another."),
    (CounterMetricFamily, "jms_messages_dead_lettered", "dead_lettered", "Messages moved to the dead letter queue."),
    (CounterMetricFamily, "jms_messages_parked", "parked", "Times that a message was stored to be tried later."),
    (CounterMetricFamily, "jms_messages_discarded", "discarded", "Messages given up that the broker did not keep."),
    (CounterMetricFamily, "jms_messages_expired", "expired", "Messages that expired before their turn."),
    (GaugeMetricFamily, "jms_messages_in_flight", "in_flight", "Messages with a handler now."),
    (GaugeMetricFamily, "jms_messages_buffered", "buffered", "Messages prefetched and not yet with a handler."),
    (GaugeMetricFamily, "jms_messages_held", "held", "Messages that await a retry."),
)
_OF_POOLS = (
    (GaugeMetricFamily, "jms_pool_connections", "connections", "Pooled connections."),
    (GaugeMetricFamily, "jms_pool_sessions_in_use", "sessions_in_use", "Sessions that are lent out."),
    (GaugeMetricFamily, "jms_pool_waiting", "waiting", "Callers that wait for a session."),
    (CounterMetricFamily, "jms_pool_exhausted", "times_exhausted", "Calls that got no session in time."),
)
_OF_OUTBOXES = (
    ("jms_outbox_pending", "pending", "Messages that wait in the outbox."),
    ("jms_outbox_lag_seconds", "lag_seconds", "The age of the oldest message that waits in the outbox."),
)


class Metrics(Interceptor):
    """Give it to an application as a source, or to a template as an interceptor.

    It has a registry of its own unless it is given one. Applications that share a Metrics are summed.
    In prometheus-client's multiprocess mode, its own registry has the figures of all workers.
    """

    def __init__(self, registry: CollectorRegistry | None = None) -> None:
        self.registry = CollectorRegistry() if registry is None else registry
        self._destinations: set[str] = set()
        self._readings = _Readings()
        self._shared = SharedReadings(self._readings) if is_multiprocess() else None
        if self._shared and registry is None:
            MultiProcessCollector(self.registry)  # type: ignore[no-untyped-call]
            registry = CollectorRegistry()  # for this worker's own figures, which the files have too
        registry = self.registry if registry is None else registry
        try:
            registry.register(self._readings)
        except ValueError:
            raise ConfigurationError(
                "That registry has a Metrics already. Share that one, or give this one another registry."
            ) from None
        self._sent = Counter("jms_messages_sent", "Sends that returned.", ["destination"], registry=registry)
        self._send_failures = Counter("jms_send_failures", "Sends that raised.", ["destination"], registry=registry)
        self._handler_seconds = Histogram(
            "jms_handler_seconds",
            "The time of one call of a handler.",
            ["listener"],
            buckets=_HANDLER_BUCKETS,
            registry=registry,
        )

    def watch_pool(self, template: JmsTemplate | AsyncJmsTemplate) -> None:
        """Report the pool of a template that belongs to no application."""
        self._readings.templates |= {template}

    @on_startup
    def watch_application(self, app: JmsApplication) -> None:
        """Report this application's listeners and pools. The application calls this as it starts."""
        self._readings.watch_application(app)
        for template in app.templates.values():
            self.watch_pool(template)
        if self._shared:
            self._shared.start()

    @on_shutdown
    def share_last_readings(self) -> None:
        """A server may end its worker with a signal, which runs nothing at exit."""
        if self._shared:
            self._shared.copy()

    @contextmanager
    def sending(self, destination: Destination, message: Message) -> Iterator[None]:
        if self._shared:
            self._shared.start()
        earlier_id = message.message_id
        try:
            yield
        except JmsError:
            self._send_failures.labels(self._label(destination)).inc()
            raise
        # With no new id, it has only been put in an outbox.
        if message.message_id not in (None, earlier_id):
            self._sent.labels(self._label(destination)).inc()

    def handling(self, listener_id: str, messages: Sequence[Message]) -> AbstractContextManager[object]:
        return self._handler_seconds.labels(listener_id).time()

    def _label(self, destination: Destination) -> str:
        if destination.is_temporary:
            return "(temporary)"
        label = str(destination)
        if len(self._destinations) < MOST_DESTINATIONS:
            self._destinations.add(label)
        return label if label in self._destinations else "(other)"


class _Readings(Collector):
    def __init__(self) -> None:
        # Replaced and never changed, since a scrape reads them from another thread.
        self._started = frozenset[tuple[int, JmsApplication]]()
        self.templates = frozenset[JmsTemplate | AsyncJmsTemplate]()

    @property
    def applications(self) -> list[JmsApplication]:
        """Those of this process. A forked child's copy of its parent's would count twice."""
        return [app for pid, app in self._started if pid == os.getpid()]

    def watch_application(self, app: JmsApplication) -> None:
        self._started |= {(os.getpid(), app)}

    def describe(self) -> Iterator[Metric]:
        return self.collect()

    def collect(self) -> Iterator[Metric]:
        listeners = defaultdict[str, list[ListenerStats]](list)
        for app in self.applications:
            for listener in app.listeners.values():
                listeners[listener.id].append(listener.stats())
        for kind, name, field, text in _OF_LISTENERS:
            family = kind(name, text, labels=["listener"])
            for listener_id, stats in listeners.items():
                family.add_metric([listener_id], sum(getattr(each, field) for each in stats))
            yield family

        yield from _state_metrics([listener for app in self.applications for listener in app.listeners.values()])
        yield from _job_metrics([job for app in self.applications for job in app.jobs.values()])

        pools = [template.pool_stats() for template in self.templates]
        for kind, name, field, text in _OF_POOLS:
            yield kind(name, text, sum(getattr(pool, field) for pool in pools))

        reconnects = CounterMetricFamily("jms_reconnects", "Lost connections that came back.", labels=["connection"])
        reconnects.add_metric(["listeners"], sum(app.reconnects for app in self.applications))
        reconnects.add_metric(["pool"], sum(pool.reconnects for pool in pools))
        yield reconnects
        if healths := [app.health() for app in self.applications]:
            yield GaugeMetricFamily("jms_up", "1 unless health is DOWN.", all(healths))
        yield from _broker_metrics([health.details["brokers"] for health in healths if "brokers" in health.details])
        if outboxes := [health.details["outbox"] for health in healths if "outbox" in health.details]:
            # The largest and not the sum, since several applications may relay one table.
            for name, field, text in _OF_OUTBOXES:
                yield GaugeMetricFamily(name, text, max(outbox[field] for outbox in outboxes))


def _broker_metrics(reports: Sequence[Mapping[str, Mapping[str, Any]]]) -> Iterator[Metric]:
    """Of the applications that have several brokers."""
    up = GaugeMetricFamily("jms_broker_up", "1 while the application is connected to it.", labels=["broker"])
    reconnects = CounterMetricFamily("jms_broker_reconnects", "Lost connections that came back.", labels=["broker"])
    for name in dict.fromkeys(name for report in reports for name in report):
        namesakes = [report[name] for report in reports if name in report]
        up.add_metric([name], all(each["status"] == "UP" for each in namesakes))
        reconnects.add_metric([name], sum(each["reconnects"] for each in namesakes))
    yield from (up, reconnects)


def _state_metrics(listeners: Sequence[Listener]) -> Iterator[Metric]:
    states = GaugeMetricFamily("jms_listener_state", "1 for the state it is in.", labels=["listener", "state"])
    oldest = GaugeMetricFamily("jms_oldest_call_seconds", "The age of its longest running call.", labels=["listener"])
    for listener_id in dict.fromkeys(listener.id for listener in listeners):
        namesakes = [listener for listener in listeners if listener.id == listener_id]
        current = [listener.state for listener in namesakes]
        for state in _STATES:
            states.add_metric([listener_id, state], current.count(state))
        oldest.add_metric([listener_id], max(listener.oldest_call_seconds for listener in namesakes))
    yield from (states, oldest)


def _job_metrics(jobs: Sequence[Job]) -> Iterator[Metric]:
    """A job's runs are counted as its listener's messages."""
    skipped = CounterMetricFamily("jms_ticks_skipped", "Ticks that the leader did not run.", labels=["listener"])
    upcoming = GaugeMetricFamily("jms_next_tick_timestamp_seconds", "When a job is due next.", labels=["listener"])
    for job_id in dict.fromkeys(job.id for job in jobs):
        namesakes = [job for job in jobs if job.id == job_id]
        skipped.add_metric([job_id], sum(job.skipped for job in namesakes))
        if ticks := [tick for job in namesakes if (tick := job.next_tick)]:
            upcoming.add_metric([job_id], min(ticks).timestamp())
    yield from (skipped, upcoming)
