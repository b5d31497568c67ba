"""Reads, moves and deletes the messages of one queue, however deep they lie."""

from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice

from jmsframework.admin.browsing import may_hold_more
from jmsframework.admin.holding import holding
from jmsframework.admin.moving import Deleted, Mover, Outcome, Refused, Route
from jmsframework.admin.session import AdminSession, open_session
from jmsframework.admin.statistics import BROWSE_LIMIT, count_unseen, is_unattended, read_depth
from jmsframework.broker.names import is_wildcard
from jmsframework.client import CAUSE_PROPERTY, ORIGINAL_DESTINATION_PROPERTY, Delivery, OutgoingMessage
from jmsframework.messaging.template import JmsTemplate
from jmsframework.model.destination import Destination, Queue
from jmsframework.model.errors import InvalidDestinationError, JmsError
from jmsframework.model.message import Message

Held = list[tuple[Delivery, Message]]

_IDS_IN_SELECTOR = 50
_IN_USE = (
    "There may be more. ActiveMQ shows only the first few hundred messages of a queue that has consumers, "
    "or over STOMP. To reach the rest, pause its listeners and use a tcp:// URL."
)
_PAST_MEMORY = (
    "{} more have just arrived, or are past the queue's memory limit. "
    "ActiveMQ shows those once the others are moved or deleted."
)


@dataclass(frozen=True, slots=True)
class Choice:
    """Which messages to act on: those with these keys, or else the first `count` that the selector matches."""

    count: int
    keys: Sequence[str] | None = None
    selector: str | None = None
    #: Whether the broker did not let us count them all. Then there is no limit.
    is_at_least: bool = False

    @classmethod
    def of(cls, keys: Sequence[str]) -> "Choice":
        return cls(len(keys), keys)


class ManagedQueue:
    def __init__(self, template: JmsTemplate, queue: Destination) -> None:
        self.queue = _check_plain_queue(queue)
        #: With the broker, since a command that is run in the wrong folder opens an empty embedded one.
        self.place = f"{queue.name} at {template.context.options.url}"
        #: Set at the end of `read` if the broker has kept some messages back.
        self.notice: str | None = None
        self._template = template

    def key(self, message: Message) -> str:
        """What tells a message from the others on its queue."""
        return str(message.message_id)

    def read(self, selector: str | None = None) -> Generator[Message, None, None]:
        """Its messages, oldest first. None of them changes. Close the generator if you leave it early."""
        template, seen = self._template, Counter[str]()
        for message in template.browse(self.queue, selector=selector):
            seen[self.key(message)] += 1
            yield message
        total = seen.total()
        if not may_hold_more(template, self.queue, max(total, BROWSE_LIMIT) if selector else total):
            return
        depth = read_depth(template, self.queue)
        with open_session(template) as session:
            if not self._may_hold(session):
                self.notice = _IN_USE
                return
            for held in self._take(session, Choice(depth or 0, None, selector, not depth or bool(selector))):
                for _, message in held:
                    if seen[key := self.key(message)]:
                        seen[key] -= 1
                    else:
                        total += 1
                        yield message
        if not selector and (unseen := count_unseen(template, self.queue, total)):
            self.notice = _PAST_MEMORY.format(f"{unseen:,}")

    def choose(self, selector: str | None = None) -> Choice:
        """Count now, so that a message that arrives while the user is asked is not among them."""
        depth = None if selector else read_depth(self._template, self.queue)
        if depth is None:
            depth = sum(1 for _ in self.read(selector))
            return Choice(depth, None, selector, is_at_least=self.notice is not None)
        return Choice(depth)

    def move(self, choice: Choice, to: Destination) -> Generator[Outcome, None, None]:
        """In their order, and as they are but for a new id. It raises once `to` takes no more."""
        self.check_target(to)
        with closing(self.reroute(choice, lambda message: _unchanged(message, to))) as outcomes:
            for outcome in outcomes:
                if isinstance(outcome, Refused) and outcome.by_target:
                    raise JmsError(f"{to.name} did not take {outcome.id}, so it and the rest stay. {outcome.reason}")
                yield outcome

    def reroute(self, choice: Choice, route: Route) -> Generator[Outcome, None, None]:
        with open_session(self._template) as session:
            yield from self._apply(session, choice, Mover(session, route).move)

    def delete(self, choice: Choice) -> Generator[Outcome, None, None]:
        def consume(held: Held) -> Iterator[Outcome]:
            session.consume([delivery for delivery, _ in held])
            return (Deleted(str(message.message_id)) for _, message in held)

        with open_session(self._template) as session:
            yield from self._apply(session, choice, consume)

    def check_target(self, to: Destination) -> None:
        if type(to) is not Queue or to == self.queue:
            raise InvalidDestinationError(f"A message can move only to another queue, not to {to}.")
        _check_plain_queue(to)

    def _may_hold(self, session: AdminSession) -> bool:
        """Whether to hold other messages to get at one. A consumer would be given later ones meanwhile, out of order.

        Over STOMP, they would also come back marked as redelivered.
        """
        return is_unattended(session, self.queue)

    def _apply(
        self, session: AdminSession, choice: Choice, action: Callable[[Held], Iterator[Outcome]]
    ) -> Iterator[Outcome]:
        missing = Counter(choice.keys)
        with closing(self._take(session, choice, missing)) as batches:
            for held in batches:
                yield from action(held)
        for key in missing.elements():
            yield Refused(key, f"It is not on {self.queue.name}, or lies too deep, or a consumer holds it.")

    def _take(
        self, session: AdminSession, choice: Choice, missing: Counter[str] | None = None
    ) -> Generator[Held, None, None]:
        """The chosen messages, in batches. Each key that is found is taken out of `missing`."""
        if choice.keys is not None and missing is not None:
            for selector, count in [(None, choice.count)] if self._may_hold(session) else _by_id(session, choice.keys):
                yield from self._take_first(session, selector, count, missing)
            return
        if choice.selector and not session.dialect.shows_everything and self._may_hold(session):
            with holding(session, self.queue) as batches:
                for _ in batches:
                    pass  # ActiveMQ tries a selector on the messages in its memory, and this brings them there
        yield from self._take_first(session, choice.selector, None if choice.is_at_least else choice.count)

    def _take_first(
        self, session: AdminSession, selector: str | None, count: int | None, missing: Counter[str] | None = None
    ) -> Iterator[Held]:
        def is_wanted(message: Message) -> bool:
            if missing is None:
                return True
            if is_found := missing[key := self.key(message)] > 0:
                missing[key] -= 1
            return is_found

        with holding(session, self.queue, selector, expects_more=count is not None) as batches:
            while count != 0 and (batch := next(batches, None)):
                messages = ((each, each.read()) for each in batch)
                if held := list(islice((pair for pair in messages if is_wanted(pair[1])), count)):
                    count = count and count - len(held)
                    yield held


def is_plain_queue(queue: Destination) -> bool:
    return not (queue.is_topic or is_wildcard(queue) or any(mark in queue.name for mark in ",?"))


def _check_plain_queue(queue: Destination) -> Destination:
    """A slip such as `jms purge '>'` must not empty the whole broker."""
    if not is_plain_queue(queue):
        raise InvalidDestinationError(f"{queue} is not one queue. Name a queue, with no wildcard, comma or option.")
    return queue


def _by_id(session: AdminSession, ids: Sequence[str]) -> list[tuple[str | None, int]]:
    """Selectors for these ids, each with how many it names."""
    chunks = (ids[start : start + _IDS_IN_SELECTOR] for start in range(0, len(ids), _IDS_IN_SELECTOR))
    return [(session.dialect.select_ids(chunk), len(chunk)) for chunk in chunks]


def _unchanged(message: Message, to: Destination) -> OutgoingMessage:
    if message.original_destination and CAUSE_PROPERTY in message.properties:
        # A send has no such header, and a dead letter must still say where it failed.
        message.properties[ORIGINAL_DESTINATION_PROPERTY] = str(message.original_destination)
    return OutgoingMessage(
        to, message, message.priority, message.persistent, timestamp=message.timestamp, expiration=message.expiration
    )
