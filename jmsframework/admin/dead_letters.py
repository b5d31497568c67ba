"""Lists, replays and deletes dead letters."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from jmsframework.admin.browsing import may_hold_more
from jmsframework.admin.display import as_line
from jmsframework.admin.session import AdminSession, open_session
from jmsframework.admin.statistics import count_unseen
from jmsframework.client import (
    CAUSE_PROPERTY,
    ORIGINAL_DESTINATION_PROPERTY,
    ORIGINAL_ID_PROPERTY,
    REPLY_TIMEOUT_PROPERTY,
    SUBSCRIPTION_PROPERTY,
    Cause,
    Delivery,
    without_schedule,
)
from jmsframework.messaging.template import JmsTemplate
from jmsframework.model.destination import DEAD_LETTER_QUEUE, Destination, Queue, parse_destination
from jmsframework.model.errors import (
    InvalidDestinationError,
    JmsError,
    MessageFormatError,
    TransactionRolledBackError,
    UnsupportedError,
)
from jmsframework.model.message import Message

_ADDED_ON_DEATH = {
    CAUSE_PROPERTY,
    ORIGINAL_DESTINATION_PROPERTY,
    SUBSCRIPTION_PROPERTY,
    REPLY_TIMEOUT_PROPERTY,
    "originalDeliveryMode",
    "originalExpiration",
}
# How Java writes a number or a boolean, which is all that STOMP shows of one.
_MAY_BE_TYPED = re.compile(r"true|false|NaN|-?(Infinity|0|[1-9]\d{0,18}|\d+\.\d+(E-?\d+)?)", re.ASCII)


@dataclass(frozen=True, slots=True)
class DeadLetter:
    message: Message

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
        with suppress(InvalidDestinationError):
            return parse_destination(self._property(ORIGINAL_DESTINATION_PROPERTY))
        return None

    @property
    def failure(self) -> Cause | None:
        """With when, where and how often it failed, if one of our consumers gave it up."""
        stored = self._property(CAUSE_PROPERTY)
        return None if stored is None else Cause.parse(str(stored))

    @property
    def cause(self) -> str | None:
        return self.failure.text if self.failure else None

    @property
    def obstacle(self) -> str | None:
        """Why it cannot go back to where it came from."""
        if self.origin is None:
            return "It does not say where it failed."
        if self.origin.is_temporary:
            return "It came from a temporary destination, which ended with its connection."
        if self.origin.is_topic:
            subscription = self._property(SUBSCRIPTION_PROPERTY)
            failed = f"the subscription {subscription}" if subscription else "the one that failed"
            return f"It came from {self.origin}, where every subscriber would get it again, not only {failed}."
        return None

    def _property(self, name: str) -> Any:
        with suppress(MessageFormatError):  # damaged properties may be why it is here
            return self.message.properties.get(name)
        return None


@dataclass(frozen=True, slots=True)
class Replayed:
    id: str
    queue: Destination
    new_id: str


@dataclass(frozen=True, slots=True)
class Refused:
    """The letter is where it was."""

    id: str
    reason: str


class DeadLetters:
    def __init__(self, template: JmsTemplate, queue: Destination = DEAD_LETTER_QUEUE) -> None:
        self.queue = queue
        #: With the broker, since a command that is run in the wrong folder opens an empty embedded one.
        self.place = f"{queue.name} at {template.context.options.url}"
        #: Set by `read` if the broker has kept some back.
        self.notice: str | None = None
        self._template = template

    def read(self) -> list[DeadLetter]:
        """All of them, oldest first."""
        letters = list(map(DeadLetter, self._template.browse(self.queue)))
        if may_hold_more(self._template, self.queue, len(letters)):
            with self._holding(None) as (_, held):
                behind = [DeadLetter(each.read()) for each in held]
            # One that another consumer holds just now shows in the browse alone.
            letters = list({each.key: each for each in letters + behind}.values())
            if unseen := count_unseen(self._template, self.queue, len(letters)):
                self.notice = (
                    f"{unseen} more have just arrived, or are past the queue's memory limit. "
                    "ActiveMQ shows those once the others are replayed or deleted."
                )
        return letters

    def replay(self, letters: Collection[DeadLetter], to: Destination | None = None) -> Iterator[Replayed | Refused]:
        """Move each to the queue where it failed, or else `to`, in a transaction of its own."""
        if to is not None and (type(to) is not Queue or to == self.queue):
            raise InvalidDestinationError(f"A dead letter can be replayed only to another queue, not to {to}.")
        missing = {each.key: each.id for each in letters}
        with self._holding(letters) as (session, held):
            for each in held:
                missing.pop(DeadLetter(each.read()).key, None)
                yield _replay(session, each, to)
        for letter_id in missing.values():
            yield Refused(letter_id, f"It is not on {self.queue.name}, or another consumer holds it.")

    def purge(self, letters: Collection[DeadLetter]) -> int:
        """Delete these in one transaction, and tell how many of them were there."""
        with self._holding(letters) as (session, held):
            session.consume(held)
        return len(held)

    @contextmanager
    def _holding(self, letters: Collection[DeadLetter] | None) -> Iterator[tuple[AdminSession, list[Delivery]]]:
        """These letters, or all. Those ahead of them are held too, so the broker pages on."""
        with (
            open_session(self._template) as session,
            session.holding(self.queue, expects_more=letters is not None) as waiting,
        ):
            if letters is None:
                yield session, list(waiting)
                return
            wanted, found = Counter(each.key for each in letters), list[Delivery]()
            while len(found) < len(letters) and (held := next(waiting, None)):
                if wanted[key := DeadLetter(held.read()).key]:
                    wanted[key] -= 1
                    found.append(held)
            yield session, found


def _replay(session: AdminSession, held: Delivery, to: Destination | None) -> Replayed | Refused:
    letter = DeadLetter(held.read())
    queue = to or (None if letter.obstacle else letter.origin)
    if queue is None:
        return Refused(letter.id, f"{letter.obstacle} Name a queue to replay it to.")
    try:
        held.check_readable()
        if not session.dialect.carries_every_body:
            _refuse_to_lose_types(letter.message)
        return Replayed(letter.id, queue, session.move(held, _revived(letter), queue))
    except (MessageFormatError, UnsupportedError, TransactionRolledBackError) as error:
        return Refused(letter.id, str(error))
    except JmsError as error:
        raise type(error)(f"Replaying {letter.id} failed. {error}") from error


def _refuse_to_lose_types(message: Message) -> None:
    """For STOMP, which shows and sends each property as a string. A selector such as `total > 5` would then miss it."""
    if message.original_destination is None and ORIGINAL_ID_PROPERTY in message.properties:
        return  # a copy that was made over STOMP, so the broker has only strings too
    for name, value in _own_properties(message).items():
        if _MAY_BE_TYPED.fullmatch(str(value)):
            raise UnsupportedError(
                f"Its property {name!r:.80} may be a number or a boolean, which a replay over STOMP would turn into "
                "a string. Use a tcp:// URL, with the broker's OpenWire port."
            )


def _revived(letter: DeadLetter) -> Message:
    message = letter.message
    message.properties = {ORIGINAL_ID_PROPERTY: letter.id} | _own_properties(message)
    return message


def _own_properties(message: Message) -> dict[str, Any]:
    return {name: value for name, value in without_schedule(message.properties).items() if name not in _ADDED_ON_DEATH}
