"""Lists the messages that wait for their time: parked ones on their queues, and delayed ones in the scheduler."""

import time
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

from jmsframework.admin.session import open_session
from jmsframework.admin.statistics import BROWSE_LIMIT, read_statistics
from jmsframework.broker.names import is_wildcard
from jmsframework.client import read_postponement
from jmsframework.messaging.template import JmsTemplate
from jmsframework.model.destination import Destination, Topic
from jmsframework.model.errors import JmsSecurityError
from jmsframework.model.message import Message

_SCHEDULER = Topic("ActiveMQ.Scheduler.Management")
_REPEATS = {"AMQ_SCHEDULED_CRON", "AMQ_SCHEDULED_REPEAT"}
_MOST_DELAYED = 2000
_MORE_PARKED = (
    f"More are parked. This shows up to {BROWSE_LIMIT} of each Parked queue, "
    "and Artemis hides those that a running listener has fetched."
)


@dataclass(frozen=True, slots=True)
class Postponed:
    message: Message
    destination: Destination | None
    #: In epoch milliseconds, or 0 for a message that repeats, whose next time the broker does not tell.
    due: int
    failures: int = 0
    cause: str = ""


@dataclass(slots=True)
class Listing:
    #: The one that is due first comes first.
    entries: list[Postponed] = field(default_factory=list)
    #: Why there may be more.
    notice: str | None = None


def is_for_parking(destination: Destination) -> bool:
    return not destination.is_topic and destination.name.startswith("Parked.")


def read_parked(template: JmsTemplate) -> Listing:
    listing, statistics = Listing(), read_statistics(template)
    if not statistics.is_complete:
        listing.notice = "This broker does not list its queues, so parked messages cannot be found."
    for figures in statistics.destinations:
        if figures.depth and is_for_parking(queue := figures.destination) and not is_wildcard(queue):
            with suppress(JmsSecurityError):  # another team's
                messages = list(islice(template.browse(queue), BROWSE_LIMIT))
                listing.entries += map(_postponed, messages)
                if len(messages) < figures.depth or figures.is_at_least:
                    listing.notice = _MORE_PARKED
    listing.entries.sort(key=lambda each: each.due)
    return listing


def read_delayed(template: JmsTemplate, seconds: int) -> Listing:
    """Those that are due within this time. ActiveMQ loads them all into its memory for this."""
    with open_session(template) as session:
        if not session.dialect.lists_delayed:
            return Listing(notice="Only ActiveMQ Classic lists its delayed messages, and only over OpenWire.")
        properties = {
            "AMQ_SCHEDULER_ACTION": "BROWSE",
            "ACTION_START_TIME": "0",
            "ACTION_END_TIME": str(int(time.time() + seconds) * 1000),
        }
        try:
            messages = session.ask([_SCHEDULER], properties, _MOST_DELAYED)
        except JmsSecurityError:
            return Listing(notice=f"This user may not ask for delayed messages, on {_SCHEDULER.name}.")
    notice = f"There may be more: these are the first {_MOST_DELAYED:,}." if len(messages) == _MOST_DELAYED else None
    return Listing(sorted(map(_postponed, messages), key=lambda each: each.due), notice)


def _postponed(message: Message) -> Postponed:
    wait = read_postponement(message)
    if wait is None or _REPEATS & message.properties.keys():
        return Postponed(message, message.original_destination or message.destination, 0)
    return Postponed(message, wait.destination, wait.due, wait.failures, wait.cause)
