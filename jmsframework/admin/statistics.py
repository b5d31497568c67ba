"""A broker's figures, asked for as ActiveMQ's statistics plugin wants. The embedded broker answers alike."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import groupby, islice
from operator import attrgetter
from typing import Any

from jmsframework.admin.artemis import ArtemisQueue, list_queues
from jmsframework.admin.session import AdminSession, open_session
from jmsframework.broker.names import is_wildcard, matches
from jmsframework.client import DurableSubscriber, read_advisory
from jmsframework.messaging.template import JmsTemplate
from jmsframework.model.destination import DEAD_LETTER_QUEUE, Destination, Queue, Topic, parse_destination
from jmsframework.model.errors import JmsSecurityError

#: Where ActiveMQ ends the browse of a queue that has a policy entry: its `maxBrowsePageSize`.
BROWSE_LIMIT = 400

# Asked first, and on a topic: a broker without the plugin drops it, where a queue would keep every request.
_ABOUT_BROKER = Topic("ActiveMQ.Statistics.Broker")
_ABOUT_DESTINATIONS = Queue("ActiveMQ.Statistics.Destination.>"), Topic("ActiveMQ.Statistics.Destination.>")
_ABOUT_SUBSCRIPTIONS = Topic("ActiveMQ.Statistics.Subscription")
_ADVISORIES = "ActiveMQ.Advisory.Queue,ActiveMQ.Advisory.Topic"
_BROKERS_OWN = ("ActiveMQ.Advisory.", "ActiveMQ.Statistics.")

_COUNTED = "Depths are counted by browsing."
_NO_PLUGIN = f"This broker gives no statistics: add <statisticsBrokerPlugin/> to its plugins. {_COUNTED}"
_NOT_ALLOWED = f"This user may not ask for statistics, on ActiveMQ.Statistics.>. {_COUNTED}"
_MAY_NOT_MANAGE = f"This user lacks Artemis's manage permission, on activemq.management. {_COUNTED}"
_OVER_STOMP = f"STOMP cannot carry statistics, nor list queues: use a tcp:// URL for those. {_COUNTED}"


@dataclass(frozen=True, slots=True)
class Figures:
    """None is unknown. `enqueued` and `dequeued` count from the broker's start."""

    destination: Destination
    depth: int | None = None
    consumers: int | None = None
    enqueued: int | None = None
    dequeued: int | None = None
    #: Whether the true depth may be greater.
    is_at_least: bool = False


@dataclass(frozen=True, slots=True)
class Statistics:
    #: Queues first, by name.
    destinations: list[Figures]
    #: Why figures are missing, if any are.
    notice: str | None = None
    #: Whether all destinations are among them.
    is_complete: bool = True


@dataclass(frozen=True, slots=True)
class Subscription:
    client_id: str
    name: str
    topic: str
    selector: str | None
    active: bool
    pending: int | None = None


def read_statistics(template: JmsTemplate, queues: Iterable[Destination] = ()) -> Statistics:
    """Where the broker gives none, this counts what it can: `queues`, the application's, and those announced."""
    with open_session(template) as session:
        notice = _NO_PLUGIN if session.dialect.carries_every_body else _OVER_STOMP
        try:
            if (figures := _read_figures(session)) is not None:
                return Statistics(figures)
        except JmsSecurityError:
            notice = _MAY_NOT_MANAGE if session.dialect.has_management_address else _NOT_ALLOWED
        announced = _announced(session, _ADVISORIES)
    known = {DEAD_LETTER_QUEUE, *queues, *template.context.pool.options.declared_queues}
    existing = (each for each in announced if isinstance(each, Destination))
    # A wildcard's consumer leaves a queue of that name, and to browse it would count the real ones again.
    known.update(each for each in existing if not is_wildcard(each))
    return Statistics(_in_order(_count(template, each) for each in known), notice, is_complete=bool(announced))


def read_subscriptions(template: JmsTemplate) -> tuple[list[Subscription], str | None]:
    """The durable subscriptions, and why the list is incomplete if it is."""
    with open_session(template) as session:
        if not session.dialect.carries_every_body:
            return [], "STOMP cannot list subscriptions. Use a tcp:// URL, with the broker's OpenWire port."
        if session.dialect.has_management_address:
            return [
                Subscription(*each.subscription, each.destination.name, each.selector, each.consumers > 0, each.depth)
                for each in list_queues(session)
                if each.subscription
            ], None
        if session.dialect.shows_everything:
            answers = _ask(session, _ABOUT_SUBSCRIPTIONS)
            return [_subscription(each) for each in answers if "subscriptionName" in each], None
        connected = [
            Subscription(each.client_id, each.name, each.topic, each.selector, True)
            for each in _announced(session, "ActiveMQ.Advisory.Consumer.Topic.>")
            if isinstance(each, DurableSubscriber)
        ]
    return connected, "ActiveMQ tells a client only of the subscribers that are connected. JMX has the others."


def list_destinations(template: JmsTemplate) -> list[Destination] | None:
    """The queues and topics that exist, or None if the broker does not tell."""
    with open_session(template) as session:
        with suppress(JmsSecurityError):
            if (figures := _read_figures(session)) is not None:
                return [each.destination for each in figures]
        announced = _announced(session, _ADVISORIES)
    return [each for each in announced if isinstance(each, Destination)] or None


def doubt_about(template: JmsTemplate, target: Destination) -> str | None:
    """A warning, unless the broker is known to have this destination. A send to a mistyped one would create it."""
    known = list_destinations(template)
    if target in (*(known or ()), *template.context.pool.options.declared_queues):
        return None
    if known is None:
        return f"The broker does not tell whether {target} exists. If not, this creates it."
    close = get_close_matches(target.name, [each.name for each in known], 1, cutoff=0.8)
    return f"{target} does not exist, so this creates it.{f' Did you mean {close[0]}?' if close else ''}"


def read_depth(template: JmsTemplate, queue: Destination) -> int | None:
    """None if the broker does not tell."""
    with open_session(template) as session:
        figures = _ask_about(session, queue)
    return None if figures is None else figures.depth


def is_unattended(session: AdminSession, queue: Destination) -> bool:
    """Whether the queue is known to have no consumer."""
    if figures := _ask_about(session, queue):
        return not figures.consumers
    if not session.dialect.can_pull:
        return False
    with session.reader(queue):  # if this one is not announced, the broker announces none
        return len(_announced(session, f"ActiveMQ.Advisory.Consumer.Queue.{queue.name}")) == 1


def count_unseen(template: JmsTemplate, queue: Destination, seen: int) -> int | None:
    """How many messages the broker has kept from a client that saw this many, or None if it does not tell."""
    with open_session(template) as session:
        if session.dialect.shows_everything:
            return 0
    depth = read_depth(template, queue)
    return None if depth is None else max(0, depth - seen)


def count_by_browsing(template: JmsTemplate, queue: Destination) -> int:
    """It stops at BROWSE_LIMIT."""
    return sum(1 for _ in islice(template.browse(queue), BROWSE_LIMIT))


def _read_figures(session: AdminSession, only: Destination | None = None) -> list[Figures] | None:
    """Of all destinations, or at least of that one. None if the broker gives none."""
    if session.dialect.has_management_address:
        return _in_order(_summed(list_queues(session)))
    if not _ask(session, _ABOUT_BROKER):
        return None
    subjects = [Queue(f"ActiveMQ.Statistics.Destination.{only.name}")] if only else _ABOUT_DESTINATIONS
    return _in_order(map(_figures, _ask(session, *subjects)))


def _ask_about(session: AdminSession, queue: Destination) -> Figures | None:
    with suppress(JmsSecurityError):
        if (figures := _read_figures(session, queue)) is not None:
            parts = [each for each in figures if matches(queue, each.destination)]
            return Figures(queue, sum(each.depth or 0 for each in parts), sum(each.consumers or 0 for each in parts))
    return None


def _ask(session: AdminSession, *subjects: Destination) -> list[dict[str, Any]]:
    if not session.dialect.carries_every_body:  # the answers are MapMessages
        return []
    return [answer.body for answer in session.ask(subjects)]


def _announced(session: AdminSession, advisory_topics: str) -> list[Destination | DurableSubscriber | None]:
    """What exists now: ActiveMQ tells each new consumer of an advisory topic."""
    if session.dialect.carries_every_body:
        with suppress(JmsSecurityError), session.reader(Topic(advisory_topics)) as reader:
            return [read_advisory(held) for held in reader.until_silent(0)]
    return []


def _figures(answer: dict[str, Any]) -> Figures:
    destination = parse_destination(answer["destinationName"])
    consumers, enqueued, dequeued = (int(answer[key]) for key in ("consumerCount", "enqueueCount", "dequeueCount"))
    return Figures(destination, None if destination.is_topic else int(answer["size"]), consumers, enqueued, dequeued)


def _summed(queues: list[ArtemisQueue]) -> Iterator[Figures]:
    """Artemis counts for each subscription of a topic. The one that has seen the most stands for the topic."""
    for destination, group in groupby(
        sorted(queues, key=lambda each: str(each.destination)), attrgetter("destination")
    ):
        parts = list(group)
        depth = None if destination.is_topic else sum(each.depth for each in parts)
        consumers, dequeued = sum(each.consumers for each in parts), sum(each.dequeued for each in parts)
        yield Figures(destination, depth, consumers, max(each.enqueued for each in parts), dequeued)


def _count(template: JmsTemplate, destination: Destination) -> Figures:
    if not destination.is_topic:
        with suppress(JmsSecurityError):
            depth = count_by_browsing(template, destination)
            return Figures(destination, depth, is_at_least=depth == BROWSE_LIMIT)
    return Figures(destination)


def _in_order(figures: Iterable[Figures]) -> list[Figures]:
    users_own = (each for each in figures if not each.destination.name.startswith(_BROKERS_OWN))
    lasting = (each for each in users_own if not each.destination.is_temporary)
    return sorted(lasting, key=lambda each: (each.destination.is_topic, each.destination.name.casefold()))


def _subscription(answer: dict[str, Any]) -> Subscription:
    return Subscription(
        answer["clientId"],
        answer["subscriptionName"],
        answer["destinationName"],
        answer.get("selector"),
        answer["active"],
        answer["pendingQueueSize"] + answer["dispatchedQueueSize"],
    )
