"""Decides whether the brokers and their listeners have come to rest."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from jmsframework import BrokerService, JmsApplication, JmsError, Listener, ListenerStats
from jmsframework.broker.statistics import BrokerStatistics
from jmsframework.outbox.relays import relays_run_by

#: A name, and a call that is true while there is work under that name.
OtherWork = tuple[str, Callable[[], object]]


class NotIdleError(JmsError, AssertionError):
    """The application was still working when the test's patience ran out."""


@dataclass(frozen=True, slots=True)
class Activity:
    """One look at all that can move.

    Its parts are read one after another, so a message can slip between them. But it changes a counter
    in passing: two equal looks in a row with nothing `busy` are proof of rest.
    """

    brokers: dict[str, BrokerStatistics]
    listeners: list[tuple[Listener, ListenerStats]]
    busy: list[str]

    @property
    def held(self) -> list[Listener]:
        """The listeners with a message that awaits its retry."""
        return [listener for listener, stats in self.listeners if stats.held]

    @property
    def scheduled(self) -> int:
        return sum(each.scheduled for each in self.brokers.values())

    def describe(self) -> str:
        waits = [
            f"Listener {listener.id!r} awaits {stats.held} retry(s), after {stats.last_error}"
            for listener, stats in self.listeners
            if stats.held
        ]
        if self.scheduled:
            waits.append(f"{self.scheduled} message(s) are scheduled")
        return "; ".join(self.busy + waits) or "messages keep moving"


def outboxes_of(app: JmsApplication) -> OtherWork:
    """Asked at each look, since an outbox from the container is known only once the application has started."""
    return "The outbox", lambda: any(relay.count_pending() for relay in relays_run_by(app))


def look(brokers: Mapping[str, BrokerService], listeners: Iterable[Listener], others: Iterable[OtherWork]) -> Activity:
    busy = [f"{name} is busy" for name, is_busy in others if is_busy()]
    statistics = {name: broker.statistics() for name, broker in brokers.items()}
    seen = []
    for listener in listeners:
        is_idle, stats = listener.is_idle, listener.stats()
        seen.append((listener, stats))
        if not is_idle:
            busy.append(f"Listener {listener.id!r} is handling {stats.in_flight} message(s), {stats.buffered} waiting")

    # What the broker has dispatched and no listener holds is on its way there, or its ack is on its way back.
    for name, figures in statistics.items():
        dispatched = [each for each in (*figures.queues.values(), *figures.topics.values()) if each.in_flight]
        its_stats = [stats for listener, stats in seen if listener.config.broker == name]
        arrived = sum(stats.in_flight + stats.buffered + stats.held for stats in its_stats)
        if sum(each.in_flight for each in dispatched) > arrived:
            busy += [f"{each.destination} has {each.in_flight} unacknowledged message(s)" for each in dispatched]
    return Activity(statistics, seen, busy)
