"""Decides whether a broker and its listeners have come to rest."""

from collections.abc import Callable, Iterable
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

    broker: BrokerStatistics
    listeners: list[tuple[Listener, ListenerStats]]
    busy: list[str]

    @property
    def held(self) -> list[Listener]:
        """The listeners with a message that awaits its retry."""
        return [listener for listener, stats in self.listeners if stats.held]

    def describe(self) -> str:
        waits = [
            f"Listener {listener.id!r} awaits {stats.held} retry(s), after {stats.last_error}"
            for listener, stats in self.listeners
            if stats.held
        ]
        if self.broker.scheduled:
            waits.append(f"{self.broker.scheduled} message(s) are scheduled")
        return "; ".join(self.busy + waits) or "messages keep moving"


def outboxes_of(app: JmsApplication) -> OtherWork:
    """Asked at each look, since an outbox from the container is known only once the application has started."""
    return "The outbox", lambda: any(relay.count_pending() for relay in relays_run_by(app))


def look(broker: BrokerService, listeners: Iterable[Listener], others: Iterable[OtherWork]) -> Activity:
    busy = [f"{name} is busy" for name, is_busy in others if is_busy()]
    statistics = broker.statistics()
    seen = []
    for listener in listeners:
        is_idle, stats = listener.is_idle, listener.stats()
        seen.append((listener, stats))
        if not is_idle:
            busy.append(f"Listener {listener.id!r} is handling {stats.in_flight} message(s), {stats.buffered} waiting")

    # What the broker has dispatched and no listener holds is on its way there, or its ack is on its way back.
    dispatched = [each for each in (*statistics.queues.values(), *statistics.topics.values()) if each.in_flight]
    arrived = sum(stats.in_flight + stats.buffered + stats.held for _, stats in seen)
    if sum(each.in_flight for each in dispatched) > arrived:
        busy += [f"{each.destination} has {each.in_flight} unacknowledged message(s)" for each in dispatched]
    return Activity(statistics, seen, busy)
