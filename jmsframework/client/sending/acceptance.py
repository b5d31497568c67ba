"""Learns when the broker has accepted the sends of a transaction. For the I/O thread.

A full queue holds a message back, and a commit written meanwhile succeeds without it. So each send needs a sign of
acceptance. A Response is one, but ActiveMQ syncs its disk for each. A ProducerAck is free, but names only the
producer, and one message may earn several (a virtual topic) or none (a delay). So a transaction has a producer of
its own for each queue, and counts acks only for queues that are known to give exactly one.
"""

import math
import time
from dataclasses import dataclass

from jmsframework.client.link.channel import Channel
from jmsframework.client.link.connection import WINDOW_BYTES, Connection, LinkObserver
from jmsframework.client.messages import DELAY_MARK
from jmsframework.concurrency.future import Future
from jmsframework.model.destination import Destination, Queue
from jmsframework.model.errors import JmsError
from jmsframework.wire.commands import ProducerAck, ProducerInfo, RemoveInfo, WireMessage
from jmsframework.wire.ids import ProducerId

#: How many destinations a connection remembers anything about.
MOST_DESTINATIONS = 10_000
# For one transaction. Its sends to further queues ask for Responses.
_MOST_PRODUCERS = 256


@dataclass(slots=True)
class _AckCount:
    producer_id: ProducerId
    queue: str
    acceptance: "Acceptance"
    due: int = 0


class Acceptance:
    """What the broker has yet to accept of one transaction."""

    def __init__(self, channel: Channel, *, counts_acks: bool) -> None:
        self.channel = channel
        self.counts_acks = counts_acks
        self.counts: dict[str, _AckCount] = {}
        self.acks_due = 0
        self.responses_due = 0
        #: Why a send failed.
        self.error: BaseException | None = None
        #: A refusal that named no command, and came while acks were due. It may be another sender's.
        self.doubt: JmsError | None = None
        self._waiter: Future[None] | None = None

    @property
    def is_complete(self) -> bool:
        return not (self.error or self.acks_due or self.responses_due)

    def news(self) -> Future[None]:
        """Settles once nothing is due or a send has failed, or at the next doubt."""
        waiter = self._waiter = self._waiter or Future()
        self.review()
        return waiter

    def review(self, *, has_news: bool = False) -> None:
        if self._waiter is not None and (has_news or self.error or self.is_complete):
            waiter, self._waiter = self._waiter, None
            waiter.succeed(None)


class AcceptanceTracker(LinkObserver):
    """Writes the sends of a connection's transactions, and keeps their counts. Any thread may call `can_count`."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._counts: dict[int, _AckCount] = {}
        self._idle_producers: list[ProducerId] = []
        # From when each queue's acks may be counted. By its name, which hashes much faster than a Destination.
        self._trusted_from: dict[str, float] = {}

    def can_count(self, message: WireMessage) -> bool:
        """Whether this message will earn exactly one ProducerAck."""
        return (
            type(message.destination) is Queue
            and self._trusted_from.get(message.destination.name, math.inf) <= time.monotonic()
            and not (message.marshalled_properties and DELAY_MARK in message.marshalled_properties)
        )

    def note_accepted(self, destination: Destination) -> None:
        """The first send to a queue asks for a Response, so that a refusal is blamed on the right sender."""
        if destination.name not in self._trusted_from and type(destination) is Queue and "," not in destination.name:
            if len(self._trusted_from) >= MOST_DESTINATIONS:
                self._trusted_from.clear()
            self._trusted_from[destination.name] = 0

    def distrust(self, queue: str, seconds: float) -> None:
        """Have sends to this queue ask for Responses for a while."""
        self._trusted_from[queue] = max(self._trusted_from.get(queue, 0), time.monotonic() + seconds)

    def begin(self, channel: Channel, *, counts_acks: bool) -> Acceptance:
        channel.open_transactions += 1
        channel.resume_reading()
        return Acceptance(channel, counts_acks=counts_acks)

    def send(self, acceptance: Acceptance, message: WireMessage) -> None:
        """Raises if the message cannot be written."""
        if acceptance.counts_acks and self.can_count(message):
            queue = message.destination.name
            if count := acceptance.counts.get(queue) or self._start_count(acceptance, queue):
                message.producer_id = count.producer_id
                acceptance.channel.tell(message)
                count.due += 1
                acceptance.acks_due += 1
                return

        def note_response() -> None:
            acceptance.responses_due -= 1
            if response.error is None:
                self.note_accepted(message.destination)
            acceptance.error = acceptance.error or response.error
            acceptance.review()

        acceptance.channel.dialect.check_in_transaction(message)
        message.producer_id = self.connection.producer_id
        acceptance.responses_due += 1
        response = acceptance.channel.ask(message, math.inf)
        response.on_done(note_response)

    def end(self, acceptance: Acceptance) -> None:
        acceptance.channel.open_transactions -= 1
        for count in acceptance.counts.values():
            if self._counts.pop(count.producer_id.value, None) is None:
                continue  # it went with its link
            if count.due:  # a late ack must not count for another transaction
                acceptance.channel.tell(RemoveInfo(object_id=count.producer_id))
            else:
                self._idle_producers.insert(0, count.producer_id)
        acceptance.counts = {}

    def link_opened(self, channel: Channel) -> None:
        channel.routes[ProducerAck] = self._count

    def link_lost(self) -> None:
        counts, self._counts, self._idle_producers, self._trusted_from = self._counts, {}, [], {}
        for count in counts.values():
            if count.due:
                count.acceptance.error = count.acceptance.error or count.acceptance.channel.loss()
                count.acceptance.review()

    def command_refused(self, error: JmsError) -> None:
        for acceptance in {count.acceptance for count in self._counts.values() if count.due}:
            acceptance.doubt = error
            acceptance.review(has_news=True)

    def _start_count(self, acceptance: Acceptance, queue: str) -> _AckCount | None:
        if len(acceptance.counts) >= _MOST_PRODUCERS:
            return None
        if self._idle_producers:
            producer_id = self._idle_producers.pop()
        else:
            producer_id = self.connection.new_producer_id()
            acceptance.channel.tell(ProducerInfo(producer_id=producer_id, window_size=WINDOW_BYTES))
        count = acceptance.counts[queue] = self._counts[producer_id.value] = _AckCount(producer_id, queue, acceptance)
        return count

    def _count(self, ack: ProducerAck) -> None:
        if count := self._counts.get(ack.producer_id.value):
            arrived = 1 + ack.followers
            if arrived > count.due:
                self.distrust(count.queue, math.inf)  # the broker forwards this queue's messages to several
                arrived = count.due
            count.due -= arrived
            count.acceptance.acks_due -= arrived
            count.acceptance.review()
