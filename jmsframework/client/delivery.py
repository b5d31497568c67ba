"""A message as one consumer got it on one link. For any thread."""

import math
import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any, Protocol

from jmsframework.client.link.channel import Channel
from jmsframework.client.messages import decode_message, why_missing
from jmsframework.client.parked import ParkedRecord
from jmsframework.concurrency.waiting import Wait
from jmsframework.model.destination import Destination
from jmsframework.model.errors import MessageFormatError
from jmsframework.model.message import Message
from jmsframework.wire.commands import BodyKind, WireMessage
from jmsframework.wire.ids import MessageId, TransactionId


class DeliveryOwner(Protocol):
    """The subscription that a message came through."""

    #: False on a plain topic, where our copy of a message is the only one.
    broker_redelivers: bool
    is_closed: bool

    @property
    def may_block_link(self) -> bool:
        """For the I/O thread: whether a blocked or lost link would harm nobody else, and lose no message."""

    def acknowledge(self, delivery: "Delivery", /) -> None: ...

    def acknowledge_early(self, delivery: "Delivery", /) -> None: ...

    async def admit(self, delivery: "Delivery", wait: Wait, /) -> bool: ...

    async def fail(
        self, delivery: "Delivery", failure: BaseException | str, wait: Wait, may_retry: bool, /
    ) -> None: ...

    def acknowledge_in(self, transaction: TransactionId, deliveries: list["Delivery"], /) -> None:
        """For the I/O thread."""

    def committed(self, deliveries: list["Delivery"], /) -> None:
        """For the I/O thread."""

    def note_held_back(self, reason: str, /) -> None:
        """For the I/O thread: a transaction with one of its messages waits for the broker."""


@dataclass(slots=True, eq=False)
class Delivery:
    """Whoever takes one ends it with `ack`, `fail` or `reject`, or adds it to a transaction."""

    owner: DeliveryOwner
    channel: Channel
    #: Its place in the broker's dispatch order, which is what a range ack goes by.
    position: int
    wire: WireMessage
    size: int
    #: The id and destination that an ack must name. A parked message has other ones in `wire`.
    id: MessageId
    source: Destination | None
    #: How often the broker has delivered it, this time included.
    broker_count: int
    #: How many of the earlier deliveries may have ended in the death of a process.
    deaths: int = 0
    #: Whether it may be killing its process, and so runs alone.
    is_suspect: bool = False
    #: Whether the broker has delivered it so often that a few more lost links would have it dead-lettered.
    is_worn_out: bool = False
    #: By `time.monotonic()`.
    expires_at: float = math.inf
    #: Our own count of the tries that failed, and of those in a row that the broker held back.
    failures: int = 0
    hold_ups: int = 0
    #: The sum of the waits for its quick retries.
    seconds_waited: float = 0
    #: Whether user code has seen it, so that it goes back marked as redelivered.
    seen: bool = False
    #: Why its latest try failed.
    cause: str = ""
    #: Set if it comes from being parked.
    record: ParkedRecord | None = None
    #: Set if its handler has run already. Whoever takes it next does this instead.
    sequel: Callable[[], Coroutine[Any, Any, None]] | None = None
    #: The group in which it waits its turn, where several take from one dispatch queue.
    group: str | None = None
    #: Whether an earlier message was put back while this one was in flight, where order is kept.
    is_overtaking: bool = False
    #: Whether the broker has closed the consumer that it came to.
    is_revoked: bool = False
    #: Whether it was given up before, and the broker has delivered it again instead of keeping it as a dead letter.
    was_rescheduled: bool = False

    def read(self) -> Message:
        """A new Message each time. Its body and properties are decoded when they are asked for."""
        if (record := self.record) is None:
            return decode_message(self.wire, self.broker_count + self.failures)
        # The broker also counts each time that a parked copy was merely fetched, and that was no try.
        first = 1 if self.was_parked and (record.failures or record.postponements) else self.broker_count
        return decode_message(self.wire, first + self.failures + record.postponements)

    def ack(self) -> None:
        """Consume the message. A second call does nothing."""
        self.owner.acknowledge(self)

    def ack_early(self) -> None:
        """Consume a message that stays in flight until `ack`, so that the next of its group still waits."""
        self.owner.acknowledge_early(self)

    def fail(self, failure: BaseException | str, wait: Wait) -> Coroutine[Any, Any, None]:
        """A try has failed. The redelivery policy has the message taken again later, or dead-letters it."""
        return self.owner.fail(self, failure, wait, True)

    def reject(self, failure: BaseException | str, wait: Wait) -> Coroutine[Any, Any, None]:
        """Dead-letter a message that no further try could help."""
        return self.owner.fail(self, failure, wait, False)

    def check_readable(self) -> None:
        """Raise if the body did not arrive, since acknowledging the message would then lose it."""
        if self.wire.kind is BodyKind.MISSING:
            raise MessageFormatError(f"Message {self.wire.message_id} stays where it is. {why_missing(self.wire)}")

    @property
    def is_ordinary(self) -> bool:
        """Whether it can be tried with no closer look: it cannot be stale, expired, suspect, early or unreadable."""
        wire = self.wire
        return self.channel.is_open and not (
            self.is_suspect
            or self.is_worn_out
            or self.is_revoked
            or self.was_rescheduled
            or self.sequel
            or wire.expiration
            or wire.unreadable
            or (wire.marshalled_properties and wire.may_be_scheduled())
        )

    @property
    def was_parked(self) -> bool:
        return self.wire.message_id is not self.id

    @property
    def is_stale(self) -> bool:
        """Whether the broker has taken it back, to deliver it again."""
        owner = self.owner
        return owner.broker_redelivers and (owner.is_closed or self.is_revoked or not self.channel.is_open)

    @property
    def is_expired(self) -> bool:
        return self.expires_at < time.monotonic()
