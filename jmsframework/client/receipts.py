"""Learns when the broker has accepted the sends of a transaction.

A full queue holds a message back, and a commit written meanwhile succeeds without it. So each send needs a
receipt. A Response is one, but ActiveMQ syncs its disk for each. A ProducerAck is free, but names only the
producer, and one message may earn several (a virtual topic) or none (a delay). So each open transaction has
its own producer, whose acks are counted only for destinations that are known to give exactly one.
"""

import math
import time
from collections.abc import Callable

from jmsframework.client.channel import Channel
from jmsframework.client.envelope import DELAY_MARK, check_cron
from jmsframework.concurrency.future import Future
from jmsframework.model.destination import Destination, Queue
from jmsframework.model.errors import JmsError
from jmsframework.wire.commands import ProducerAck, ProducerInfo, RemoveInfo, WireMessage
from jmsframework.wire.ids import ProducerId

WINDOW_BYTES = 4 * 1024 * 1024
#: After this long without an ack, a full queue is taken to hold the message.
PATIENCE_SECONDS = 2.0
#: How many destinations a connection remembers anything about.
MOST_DESTINATIONS = 10_000
_DISTRUST_SECONDS = 60.0


class Tally:
    """A producer, and the receipts that its present transaction still lacks."""

    def __init__(self, producer_id: ProducerId) -> None:
        self.producer_id = producer_id
        self.acks_due = 0
        self.responses_due = 0
        self.counted_queues: set[str] = set()
        self.error: BaseException | None = None
        self._waiter: Future[None] | None = None

    def complete(self) -> Future[None]:
        """Settles once nothing is lacking, or something has failed."""
        waiter = self._waiter = self._waiter or Future()
        self.review()
        return waiter

    def fail(self, error: BaseException) -> None:
        self.error = self.error or error
        self.review()

    def review(self) -> None:
        if self._waiter is not None and (self.error or not (self.acks_due or self.responses_due)):
            waiter, self._waiter = self._waiter, None
            waiter.succeed(None)


class Receipts:
    """The tallies of one channel. For the I/O thread."""

    def __init__(self, channel: Channel, new_producer_id: Callable[[], ProducerId]) -> None:
        self.channel = channel
        self._new_producer_id = new_producer_id
        self._tallies: dict[int, Tally] = {}
        self._idle: list[Tally] = []
        # By the queue's name, which hashes much faster than a Destination.
        self._trusted_from: dict[str, float] = {}
        channel.closed.on_done(lambda: self.fail_waiting(channel.loss()))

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

    def open_tally(self) -> Tally:
        if self._idle:
            tally = self._idle.pop()
            tally.counted_queues.clear()
            return tally
        tally = Tally(self._new_producer_id())
        self._tallies[tally.producer_id.value] = tally
        self.channel.tell(ProducerInfo(producer_id=tally.producer_id, window_size=WINDOW_BYTES))
        return tally

    def send(self, tally: Tally, message: WireMessage) -> None:
        message.producer_id = tally.producer_id
        if self.can_count(message):
            self.channel.tell(message)
            tally.acks_due += 1
            tally.counted_queues.add(message.destination.name)
            return

        def note_response() -> None:
            tally.responses_due -= 1
            if response.error is not None:
                tally.fail(response.error)
            else:
                self.note_accepted(message.destination)
                tally.review()

        check_cron(message)
        tally.responses_due += 1
        response = self.channel.ask(message, math.inf)
        response.on_done(note_response)

    def close_tally(self, tally: Tally) -> None:
        if not (tally.error or tally.acks_due or tally.responses_due):
            self._idle.insert(0, tally)
            return
        # A late ack must not count for another transaction, so this producer is not used again.
        del self._tallies[tally.producer_id.value]
        self.channel.tell(RemoveInfo(object_id=tally.producer_id))

    def distrust(self, tally: Tally, seconds: float = _DISTRUST_SECONDS) -> None:
        """The acks did not add up, so sends to these destinations ask for a Response for a while."""
        for name in tally.counted_queues:
            self._trusted_from[name] = max(self._trusted_from.get(name, 0), time.monotonic() + seconds)

    def count(self, ack: ProducerAck) -> None:
        tally = self._tallies.get(ack.producer_id.value)
        if tally is None:
            return
        arrived = 1 + ack.followers
        if arrived > tally.acks_due:
            self.distrust(tally, math.inf)  # the broker forwards one of these queues to several
        tally.acks_due = max(0, tally.acks_due - arrived)
        tally.review()

    def fail_waiting(self, error: JmsError) -> None:
        """An error that names no command may be about any send that lacks its ack."""
        for tally in list(self._tallies.values()):
            if tally.acks_due:
                tally.fail(error)
