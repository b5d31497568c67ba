"""Moves held messages to other queues. A message leaves its queue and joins the next in one transaction."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from jmsframework.admin.session import AdminSession
from jmsframework.client import ORIGINAL_ID_PROPERTY, Delivery, OutgoingMessage, id_before_parking
from jmsframework.model.destination import Destination
from jmsframework.model.errors import (
    InvalidDestinationError,
    JmsConnectionError,
    MessageFormatError,
    TransactionRolledBackError,
    UnsupportedError,
)
from jmsframework.model.message import Message

#: Says where a message goes and as what. It raises InvalidDestinationError for one that can go nowhere.
Route = Callable[[Message], OutgoingMessage]

# A transaction must fit in its queue's memory limit.
_TRANSACTION_BYTES = 1024 * 1024
# How Java writes a number or a boolean, which is all that STOMP shows of one.
_MAY_BE_TYPED = re.compile(r"true|false|NaN|-?(Infinity|0|[1-9]\d{0,18}|\d+\.\d+(E-?\d+)?)", re.ASCII)


@dataclass(frozen=True, slots=True)
class Moved:
    id: str
    queue: Destination
    new_id: str


@dataclass(frozen=True, slots=True)
class Deleted:
    id: str


@dataclass(frozen=True, slots=True)
class Refused:
    """The message is where it was."""

    id: str
    reason: str
    #: Whether the queue that it was to join takes no message at all.
    by_target: bool = False


Outcome = Moved | Deleted | Refused


@dataclass(frozen=True, slots=True)
class _Parcel:
    id: str
    delivery: Delivery
    outgoing: OutgoingMessage


class Mover:
    """Messages for one queue share a commit, and so one sync of the broker's disk."""

    def __init__(self, session: AdminSession, route: Route) -> None:
        self._session = session
        self._route = route
        # Queues that could not take a whole batch, and those that could not take one message, with the reason.
        self._one_at_a_time: set[Destination] = set()
        self._refusals: dict[Destination, str] = {}

    def move(self, held: list[tuple[Delivery, Message]]) -> Iterator[Outcome]:
        parcels = defaultdict[Destination, list[_Parcel]](list)
        for delivery, message in held:
            try:
                delivery.check_readable()
                outgoing = self._pack(message)
                parcels[outgoing.destination].append(_Parcel(str(message.message_id), delivery, outgoing))
            except (InvalidDestinationError, MessageFormatError, UnsupportedError) as error:
                yield Refused(str(message.message_id), str(error))
        for queue, for_queue in parcels.items():
            for batch in _in_batches(for_queue):
                yield from self._move_batch(batch, queue)

    def _pack(self, message: Message) -> OutgoingMessage:
        # A copy that was made over STOMP has only strings on the broker too.
        has_only_strings = message.original_destination is None and ORIGINAL_ID_PROPERTY in message.properties
        outgoing = self._route(message)
        message.properties.setdefault(ORIGINAL_ID_PROPERTY, id_before_parking(message))  # by which an inbox knows it
        if not (self._session.dialect.carries_every_body or has_only_strings):
            _refuse_to_lose_types(message)
        return outgoing

    def _move_batch(self, batch: list[_Parcel], queue: Destination) -> list[Outcome] | Iterator[Outcome]:
        if queue in self._refusals:  # a later message must not overtake the one that was refused
            return [Refused(each.id, self._refusals[queue], by_target=True) for each in batch]
        if len(batch) == 1 or queue not in self._one_at_a_time:
            try:
                new_ids = self._session.move([each.delivery for each in batch], [each.outgoing for each in batch])
                return [Moved(each.id, queue, new_id) for each, new_id in zip(batch, new_ids, strict=True)]
            except (MessageFormatError, UnsupportedError, TransactionRolledBackError) as error:
                cause = error.__cause__ if isinstance(error, TransactionRolledBackError) else error
                if isinstance(cause, JmsConnectionError):
                    raise
                is_about_message = isinstance(cause, MessageFormatError | UnsupportedError)
                if not is_about_message:
                    self._one_at_a_time.add(queue)
                if len(batch) == 1:
                    if not is_about_message:
                        self._refusals[queue] = str(error)
                    return [Refused(batch[0].id, str(error), by_target=not is_about_message)]
        return (outcome for each in batch for outcome in self._move_batch([each], queue))


def _in_batches(parcels: list[_Parcel]) -> Iterator[list[_Parcel]]:
    batch, size = list[_Parcel](), 0
    for parcel in parcels:
        if batch and size + parcel.delivery.size > _TRANSACTION_BYTES:
            yield batch
            batch, size = [], 0
        batch.append(parcel)
        size += parcel.delivery.size
    yield batch


def _refuse_to_lose_types(message: Message) -> None:
    """For STOMP, which shows and sends each property as a string. A selector such as `total > 5` would then miss it."""
    for name, value in message.properties.items():
        if _MAY_BE_TYPED.fullmatch(str(value)):
            raise UnsupportedError(
                f"Its property {name!r:.80} may be a number or a boolean, which STOMP would turn into a string. "
                "Use a tcp:// URL, with the broker's OpenWire port."
            )
