"""The pages that only show the broker's state."""

from collections.abc import Iterable

from starlette.responses import PlainTextResponse, Response

from jmsframework.admin.dead_letters import is_dead_letter_queue, is_named_for_dead_letters
from jmsframework.admin.display import as_line
from jmsframework.admin.outages import find_outage
from jmsframework.admin.postponed import is_for_parking, read_delayed, read_parked
from jmsframework.admin.statistics import Figures, read_statistics, read_subscriptions
from jmsframework.broker.names import is_wildcard
from jmsframework.console.tasks import Tasks
from jmsframework.console.visit import Visit


def overview(visit: Visit, _: Tasks) -> Response:
    statistics = read_statistics(visit.template)
    rows = statistics.destinations
    topics = [each for each in rows if each.destination.is_topic]
    names = {each.destination.name for each in rows}
    dead = [
        each
        for each in rows
        if is_named_for_dead_letters(each.destination)
        # This page is refreshed often, so it looks only into the queues that have messages and no consumer.
        or (each.depth and not each.consumers and is_dead_letter_queue(visit.template, each.destination, names))
    ]
    parked = [each for each in rows if is_for_parking(each.destination) and not is_wildcard(each.destination)]
    working = [
        each for each in rows if not (each.destination.is_topic or is_for_parking(each.destination) or each in dead)
    ]
    # What a virtual topic gets is counted on its consumers' queues.
    traffic = working + [each for each in topics if not each.destination.name.startswith("VirtualTopic.")]
    return visit.page(
        "overview",
        notice=statistics.notice,
        queues=working,
        is_complete=statistics.is_complete,
        topics=topics,
        waiting=_total(working, statistics.is_complete),
        dead=_total(dead, statistics.is_complete),
        parked=_total(parked, statistics.is_complete),
        deepest=max((each.depth or 0 for each in working), default=0),
        consumers=sum(each.consumers or 0 for each in working + topics),
        enqueued=sum(each.enqueued or 0 for each in traffic),
        dequeued=sum(each.dequeued or 0 for each in traffic),
    )


def subscriptions(visit: Visit, _: Tasks) -> Response:
    found, notice = read_subscriptions(visit.template)
    return visit.page("subscriptions", subscriptions=found, notice=notice)


def delayed(visit: Visit, _: Tasks) -> Response:
    hours = visit.number("hours") or 24
    template = visit.template
    return visit.page(
        "delayed", parked=read_parked(template), delayed=read_delayed(template, hours * 3600), hours=hours
    )


def outage(visit: Visit, _: Tasks) -> Response:
    """For the script on each page. It is empty while the broker answers."""
    return PlainTextResponse(as_line(find_outage(visit.template) or ""))


def _total(rows: Iterable[Figures], is_complete: bool) -> str:
    """The sum of their depths. What is unknown is never shown as 0."""
    total = 0
    for each in rows:
        total += each.depth or 0
        is_complete = is_complete and each.depth is not None and not each.is_at_least
    return f"{total:,}" if is_complete else f"{total:,}+" if total else "–"
