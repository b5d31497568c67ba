"""Finds, lists, replays and deletes dead letters."""

import heapq
import re
from collections import defaultdict
from collections.abc import Collection, Generator, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from itertools import islice
from typing import Any

from jmsframework.admin.display import as_line
from jmsframework.admin.moving import Outcome
from jmsframework.admin.postponed import is_for_parking
from jmsframework.admin.queues import Choice, ManagedQueue, is_plain_queue
from jmsframework.admin.session import AdminSession, open_session
from jmsframework.admin.statistics import list_destinations
from jmsframework.client import (
    CAUSE_PROPERTY,
    ORIGINAL_DESTINATION_PROPERTY,
    ORIGINAL_ID_PROPERTY,
    REPLY_TIMEOUT_PROPERTY,
    SUBSCRIPTION_PROPERTY,
    Cause,
    OutgoingMessage,
    without_schedule,
)
from jmsframework.messaging.template import JmsTemplate
from jmsframework.model.destination import DEAD_LETTER_QUEUE, Destination, parse_destination
from jmsframework.model.errors import InvalidDestinationError, JmsSecurityError, MessageFormatError
from jmsframework.model.message import Message

#: When a message was last replayed, as ISO 8601 text. It is still there if the message dies again.
REPLAYED_PROPERTY = "dlqReplayedAt"

_ADDED_ON_DEATH = {
    CAUSE_PROPERTY,
    ORIGINAL_DESTINATION_PROPERTY,
    SUBSCRIPTION_PROPERTY,
    REPLY_TIMEOUT_PROPERTY,
    "originalDeliveryMode",
    "originalExpiration",
}
_DLQ_IN_NAME = re.compile(r"(^|[._-])DLQ($|[._-])", re.IGNORECASE)
# What differs between two failures of one kind: quoted values, and words with a digit. Not an HTTP status.
_PARTICULARS = re.compile(r"""(?<!\w)(?:'[^']*'|"[^"]*"|(?![1-5]\d\d\b(?![.:-]\w))[\w-]*\d(?:[\w-]|[.:]\w)*)""")
_LONGEST_KIND = 200

#: By dead letter queue.
Choices = dict[Destination, Choice]


@dataclass(frozen=True, slots=True)
class DeadLetter:
    message: Message
    #: The dead letter queue that it is on.
    queue: Destination = DEAD_LETTER_QUEUE

    @property
    def id(self) -> str:
        return str(self.message.message_id)

    @property
    def first_id(self) -> str:
        """The id that its sender got and its listener logged. A copy has another."""
        return str(self._property(ORIGINAL_ID_PROPERTY) or self.id)

    @property
    def key(self) -> str:
        """What tells it from the others: a virtual topic's event can die on several queues under one id."""
        return as_line(f"{self.id} {self.origin}")

    @property
    def origin(self) -> Destination | None:
        """Where it failed. For a consumer of a virtual topic, that is the consumer's own queue."""
        if self.message.original_destination is not None:
            return self.message.original_destination
        return _parse_origin(str(self._property(ORIGINAL_DESTINATION_PROPERTY) or ""))

    @property
    def failure(self) -> Cause | None:
        """With when, where and how often it failed, if one of our consumers gave it up."""
        stored = self._property(CAUSE_PROPERTY)
        return None if stored is None else Cause.parse(str(stored))

    @property
    def cause(self) -> str | None:
        return self.failure.text if self.failure else None

    @property
    def time(self) -> int:
        """When it failed, in epoch milliseconds, or else when it was sent."""
        failure = self.failure
        return int(failure.failed_at.timestamp() * 1000) if failure and failure.failed_at else self.message.timestamp

    @property
    def kind(self) -> str:
        """The first line of its cause without the values in it, so that like failures have the same."""
        first_line = (self.cause or "No cause was recorded").partition("\n")[0]
        return as_line(_PARTICULARS.sub("…", first_line[:_LONGEST_KIND])).strip()

    @property
    def replayed_at(self) -> datetime | None:
        """When it was last replayed, if it has failed again since."""
        with suppress(ValueError):
            return datetime.fromisoformat(str(self._property(REPLAYED_PROPERTY)))
        return None

    @property
    def obstacle(self) -> str | None:
        """Why it cannot go back to where it came from."""
        origin = self.origin
        if origin is None:
            return "It does not say where it failed."
        if origin.is_temporary:
            return "It came from a temporary destination, which ended with its connection."
        if origin.is_topic:
            subscription = self._property(SUBSCRIPTION_PROPERTY)
            failed = f"the subscription {subscription}" if subscription else "the one that failed"
            return f"It came from {origin}, where every subscriber would get it again, not only {failed}."
        return None

    def _property(self, name: str) -> Any:
        try:
            return self.message.properties.get(name)
        except MessageFormatError:  # damaged properties may be why it is here
            return None


class _DeadLetterQueue(ManagedQueue):
    def key(self, message: Message) -> str:
        return DeadLetter(message).key

    def _may_hold(self, session: AdminSession) -> bool:
        return True  # neither the order nor a mark of redelivery means anything here


class DeadLetters:
    """Those on one queue, or else on all of the broker's dead letter queues."""

    def __init__(self, template: JmsTemplate, queue: Destination | None = None) -> None:
        queues = find_dead_letter_queues(template) if queue is None else [queue]
        self._queues = {each: _DeadLetterQueue(template, each) for each in queues}
        self._main = queues[0]
        self.template = template
        names = ", ".join(each.name for each in queues[:3]) + (f" and {len(queues) - 3} more" if queues[3:] else "")
        #: With the broker, since a command that is run in the wrong folder opens an empty embedded one.
        self.place = f"{names} at {template.context.options.url}"

    @property
    def notice(self) -> str | None:
        """Set by `read` if the broker has kept some back."""
        return " ".join(f"{each.name}: {held.notice}" for each, held in self._queues.items() if held.notice) or None

    def read(self) -> list[DeadLetter]:
        """All of them, in the order in which they died."""
        return list(heapq.merge(*map(self._read_queue, self._queues), key=lambda letter: letter.time))

    def choose(self, letters: Iterable[DeadLetter]) -> Choices:
        keys = defaultdict[Destination, list[str]](list)
        for letter in letters:
            keys[letter.queue].append(letter.key)
        return {queue: Choice.of(chosen) for queue, chosen in keys.items()}

    def choose_all(self) -> Choices:
        """All on the main queue are dead letters, so those need only be counted, which is far quicker than to read."""
        on_main = self._queues[self._main].choose()
        others = (letter for queue in self._queues if queue != self._main for letter in self._read_queue(queue))
        return ({self._main: on_main} if on_main.count else {}) | self.choose(others)

    def replay(self, letters: Iterable[DeadLetter], to: Destination | None = None) -> Generator[Outcome, None, None]:
        """Move each to the queue where it failed, or else `to`."""
        return self.replay_chosen(self.choose(letters), to)

    def replay_chosen(self, choices: Choices, to: Destination | None) -> Generator[Outcome, None, None]:
        now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
        for queue in choices if to else ():
            self._queues[queue].check_target(to or queue)
        for queue, choice in choices.items():
            yield from self._queues[queue].reroute(choice, lambda message: _revived(DeadLetter(message), to, now))

    def delete(self, letters: Iterable[DeadLetter]) -> Generator[Outcome, None, None]:
        for queue, choice in self.choose(letters).items():
            yield from self._queues[queue].delete(choice)

    def _read_queue(self, queue: Destination) -> list[DeadLetter]:
        letters = (DeadLetter(each, queue) for each in self._queues[queue].read())
        if queue == self._main:
            return list(letters)
        with suppress(JmsSecurityError):  # another team's
            # Nobody has named this queue, so a message that does not say where it failed is not ours to touch.
            # A virtual topic's event names an origin too, but has no cause.
            return [each for each in letters if each.origin and (each.cause or not each.origin.is_topic)]
        return []


def is_named_for_dead_letters(destination: Destination) -> bool:
    """As in `ActiveMQ.DLQ`, `DLQ.orders` and `orders_dlq`."""
    return is_plain_queue(destination) and _DLQ_IN_NAME.search(destination.name) is not None


def find_dead_letter_queues(template: JmsTemplate) -> list[Destination]:
    """The broker's shared one, and then those that an `individualDeadLetterStrategy` has made."""
    with open_session(template) as session:
        shared = session.dialect.dead_letter_queue
    destinations = list_destinations(template) or []
    names = {each.name for each in destinations}
    return [shared, *(each for each in destinations if each != shared and is_dead_letter_queue(template, each, names))]


def is_dead_letter_queue(template: JmsTemplate, destination: Destination, names: Collection[str]) -> bool:
    """`names` are those of all the broker's destinations. It may have to look at the queue's first message."""
    if not is_plain_queue(destination) or is_for_parking(destination):
        return False
    return is_named_for_dead_letters(destination) or (
        _extends_one_of(destination.name, names) and _has_letters(template, destination)
    )


@lru_cache(maxsize=256)
def _parse_origin(text: str) -> Destination | None:
    with suppress(InvalidDestinationError):
        return parse_destination(text)
    return None


def _extends_one_of(name: str, names: Collection[str]) -> bool:
    """The strategy puts a prefix or a suffix of the operator's choice on the name of the queue that failed."""
    return any(name[:cut] in names or name[cut:] in names for cut in range(1, len(name)))


def _has_letters(template: JmsTemplate, queue: Destination) -> bool:
    with suppress(JmsSecurityError):
        for message in islice(template.browse(queue), 1):
            letter = DeadLetter(message, queue)
            return bool(letter.cause and letter.origin and letter.origin != queue and letter.origin.name in queue.name)
    return False


def _revived(letter: DeadLetter, to: Destination | None, now: str) -> OutgoingMessage:
    queue = to or (None if letter.obstacle else letter.origin)
    if queue is None:
        raise InvalidDestinationError(f"{letter.obstacle} Name a queue to replay it to.")
    message = letter.message
    own = {name: value for name, value in without_schedule(message.properties).items() if name not in _ADDED_ON_DEATH}
    message.properties = own | {REPLAYED_PROPERTY: now}
    return OutgoingMessage(queue, message, message.priority, timestamp=message.timestamp)
