"""Goes through a queue as a consumer that need not consume. Its calls block.

A JMS transaction consumes all that it has received. Here each message is looked at first, and then consumed,
moved or left. That is how to get at a message behind the few hundred that ActiveMQ lets a browse or a selector see.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from jmsframework.admin.session import AdminSession, Reader
from jmsframework.client import LARGEST_PREFETCH, Delivery
from jmsframework.model.destination import Destination
from jmsframework.model.errors import JmsConnectionError

_PREFETCH = 500
_MATCHES_NOTHING = "1 = 0"
_GAP_SECONDS, _PULL_SECONDS = 0.05, 0.1
# Without pulls, silence is all there is to go by.
_SILENCE_SECONDS, _PATIENT_SILENCE_SECONDS = 1.0, 5.0
# A sender that keeps adding messages must not keep us here for ever.
_MOST_GAPS = 50
_HALF_A_PAGE = 100


@contextmanager
def holding(
    session: AdminSession, queue: Destination, selector: str | None = None, *, expects_more: bool = False
) -> Iterator[Iterator[list[Delivery]]]:
    """A queue's messages from first to last, in batches. What is not consumed goes back at the end.

    With `expects_more`, the caller stops by itself once it has what it knows to be there.
    """
    if session.dialect.can_pull:
        with (
            session.reader(queue, selector=selector, prefetch=_PREFETCH) as reader,
            session.reader(queue, selector=_MATCHES_NOTHING) as idler,
        ):
            yield _on_one_link(_with_pulls(session, reader, idler, math.inf if expects_more else _MOST_GAPS))
    else:
        with session.reader(queue, selector=selector, prefetch=LARGEST_PREFETCH) as reader:
            silence = _PATIENT_SILENCE_SECONDS if expects_more else _SILENCE_SECONDS
            yield _on_one_link(_without_pulls(session, reader, queue, silence))


def _with_pulls(session: AdminSession, reader: Reader, idler: Reader, gaps_left: float) -> Iterator[list[Delivery]]:
    def take_after_pull(seconds: float) -> list[Delivery]:
        # A pull makes ActiveMQ read its next page. The answer comes behind all that the broker has for the reader.
        idler.receive(seconds)
        return reader.take()

    while gaps_left:
        batch = reader.take()
        if not (batch or session.dialect.shows_everything):
            batch = take_after_pull(0)
        if not batch:
            gaps_left -= 1
            reader.make_room()
            batch = reader.take(_GAP_SECONDS) or take_after_pull(_PULL_SECONDS)
        if not batch:
            return
        yield batch


def _without_pulls(
    session: AdminSession, reader: Reader, queue: Destination, silence: float
) -> Iterator[list[Delivery]]:
    unstirred = 0
    while batch := reader.take(silence):
        yield batch
        if (unstirred := unstirred + len(batch)) >= _HALF_A_PAGE:
            unstirred = 0
            # ActiveMQ reads its next page only when stirred: by a pull, an ack, or a new consumer.
            with session.reader(queue, selector=_MATCHES_NOTHING):
                pass


def _on_one_link(batches: Iterator[list[Delivery]]) -> Iterator[list[Delivery]]:
    """On a new link the broker starts again from the first message, which would then be counted twice."""
    first = None
    for batch in batches:
        first = first or batch[0]
        if first.is_stale:
            break
        yield batch
    if first is not None and first.is_stale:
        raise JmsConnectionError("The link to the broker was lost midway. No message was lost with it. Try again.")
