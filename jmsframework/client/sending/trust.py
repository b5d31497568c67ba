"""Knows the destinations whose sends need no Response in a transaction. For the I/O thread, but for `covers`.

The first send to a destination asks for a Response, so that a refusal is blamed on the right sender.

Before a queue's ProducerAcks are counted, a trial must show that a send earns exactly one. ActiveMQ may forward a
queue's messages to several others, and the acks of one that has room would make up for those that a full one owes.
"""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from jmsframework.client.link.channel import Channel
from jmsframework.client.link.connection import WINDOW_BYTES, Connection
from jmsframework.concurrency.future import Future, drive
from jmsframework.model.destination import Destination, Queue
from jmsframework.wire.commands import BodyKind, ProducerAck, ProducerInfo, RemoveInfo, TransactionStep, WireMessage

#: How many destinations a connection remembers anything about.
MOST_DESTINATIONS = 10_000
#: After trouble with a destination, sends to it ask for Responses for this long.
DISTRUST_SECONDS = 60.0
_ACK_SECONDS = 2.0
# A copy keeps its properties, by which the broker may choose where to forward it.
_EMPTIED: dict[str, Any] = {"kind": BodyKind.NONE, "content": None, "compressed": False, "expiration": 0}


class Trust:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._trusted_from: dict[str, float] = {}
        # By queue. One that is done has shown that the queue's acks can be counted.
        self._trials: dict[str, Future[None]] = {}
        # Who gets the acks of a trial's producer, by the number in its id.
        self._routes: dict[int, Callable[[ProducerAck], None]] = {}

    def covers(self, message: WireMessage) -> bool:
        since = self._trusted_from.get(key_of(message.destination), math.inf)
        return since <= time.monotonic() and not message.may_be_scheduled()

    def note_accepted(self, destination: Destination) -> None:
        if (key := key_of(destination)) not in self._trusted_from and not (destination.is_temporary or "," in key):
            if len(self._trusted_from) >= MOST_DESTINATIONS:
                self._trusted_from, self._trials = {}, {}
            self._trusted_from[key] = 0

    def withdraw(self, keys: Iterable[str], seconds: float = DISTRUST_SECONDS) -> None:
        """Have sends to these destinations ask for Responses for a while."""
        for key in keys:
            self._trusted_from[key] = max(self._trusted_from.get(key, 0), time.monotonic() + seconds)

    def reset(self) -> None:
        """The next link may be to another broker. Only the recent troubles still count."""
        self._trials = {}
        self._trusted_from = {key: at for key, at in self._trusted_from.items() if time.monotonic() < at < math.inf}

    def has_passed_trial(self, queue: Destination) -> bool:
        return (trial := self._trials.get(queue.name)) is not None and trial.done

    def trial_for(self, channel: Channel, sample: WireMessage) -> Future[None]:
        """Once this has succeeded, the message's queue has passed, or is no longer covered."""
        if (trial := self._trials.get(queue := sample.destination.name)) is None:
            trial = self._trials[queue] = Future()
            counted = drive(self._count_acks(channel, sample))
            counted.on_done(lambda: self._judge(channel, queue, 0 if counted.error else counted.result()))
            counted.on_done(partial(trial.succeed, None))
        return trial

    def note_ack(self, ack: ProducerAck) -> None:
        if route := self._routes.get(ack.producer_id.value):
            route(ack)

    def _judge(self, channel: Channel, queue: str, acks: int) -> None:
        if acks != 1 and channel.is_open:
            self._trials.pop(queue, None)
            self.withdraw([queue], math.inf if acks else DISTRUST_SECONDS)

    async def _count_acks(self, channel: Channel, sample: WireMessage) -> int:
        """With empty copies that are rolled back. Gives 0 if a full queue or a refusal leaves the number open."""
        connection, acks, is_marked = self._connection, list[ProducerAck](), Future[ProducerAck]()
        transaction = connection.new_transaction_id()
        # Acks come in order, so the second producer's first ack follows all of the first one's.
        routes = {connection.new_producer_id(): acks.append, connection.new_producer_id(): is_marked.succeed}
        empty = partial(replace, sample, transaction_id=transaction, **_EMPTIED)
        answer: Future[None] = Future.of(None)

        def end() -> None:
            for producer in routes:
                self._routes.pop(producer.value, None)
                channel.ask(RemoveInfo(object_id=producer), math.inf)
            channel.ask(connection.transaction_step(transaction, TransactionStep.ROLLBACK), math.inf)

        channel.tell(connection.transaction_step(transaction, TransactionStep.BEGIN))
        try:
            for producer, route in routes.items():
                self._routes[producer.value] = route
                channel.tell(ProducerInfo(producer_id=producer, window_size=WINDOW_BYTES))
                channel.tell(empty(producer_id=producer, message_id=connection.new_message_id()))
            # If any of the queues is full, the Response to a third copy comes after that to the next command.
            third = empty(producer_id=connection.producer_id, message_id=connection.new_message_id())
            answer = channel.ask(third, math.inf)
            await connection.probe(channel, math.inf)
            had_room = answer.done and answer.error is None
            if had_room and await connection.io.within(is_marked, time.monotonic() + _ACK_SECONDS):
                return sum(1 + ack.followers for ack in acks)
            return 0
        finally:
            answer.on_done(end)  # not before, or the broker would keep the copies that wait for room


def key_of(destination: Destination) -> str:
    """It hashes much faster than a Destination."""
    return destination.name if type(destination) is Queue else f"topic://{destination.name}"
