"""Learns how ActiveMQ treats a message, from empty copies of it that are rolled back. For the I/O thread.

A copy that still waits for room at its rollback may take up the queue's memory for good. So if one may be waiting,
the rollback comes a moment after the broker has had room, or has let too much time pass.
"""

import math
import time
from collections.abc import Callable
from dataclasses import replace

from jmsframework.client.link.channel import Channel
from jmsframework.client.link.connection import WINDOW_BYTES, Connection
from jmsframework.concurrency.future import Future, first_of
from jmsframework.model.errors import JmsTimeoutError
from jmsframework.wire.commands import BodyKind, ProducerAck, ProducerInfo, RemoveInfo, TransactionStep, WireMessage
from jmsframework.wire.ids import LocalTransactionId, MessageId, ProducerId

_ACK_SECONDS, _MOMENT_SECONDS = 2.0, 0.25
# A queue that is deleted never answers the copies that it held.
_ANSWER_SECONDS = 5.0


class Trials:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        # Who gets the acks of a trial's producer, by the number in its id.
        self._routes: dict[int, Callable[[ProducerAck], None]] = {}

    async def wait_for_room(self, channel: Channel, sample: WireMessage, given_up: Future[None]) -> bool:
        """Until all queues that would get it have room. Gives whether they had at once. Raises the broker's refusal."""
        earlier = None
        while not given_up.done:
            transaction = self._begin(channel)
            # Under the message's own id, so that it takes the place of an earlier copy that still waits.
            had_room, answer = await self._ask(channel, sample, transaction, sample.message_id)
            if earlier is not None:
                self._roll_back_soon(channel, earlier)
            await first_of(answer)
            has_waited = isinstance(answer.error, JmsTimeoutError) or channel.dialect.is_dropped_send(answer.error)
            if had_room or (answer.error and not has_waited):
                self._roll_back(channel, transaction)
                await answer
                return earlier is None
            earlier = transaction
        if earlier is not None:
            self._roll_back_soon(channel, earlier)
        return False

    async def count_acks(self, channel: Channel, sample: WireMessage) -> int:
        """How many ProducerAcks it earns, or 0 if a full queue or a refusal leaves that open."""
        connection, acks, last_ack = self._connection, list[ProducerAck](), Future[ProducerAck]()
        # Acks come in order, so the second producer's first ack follows all of the first one's.
        routes = {connection.new_producer_id(): acks.append, connection.new_producer_id(): last_ack.succeed}
        transaction = self._begin(channel)
        for producer, route in routes.items():
            self._routes[producer.value] = route
            channel.tell(ProducerInfo(producer_id=producer, window_size=WINDOW_BYTES))
            channel.tell(_empty_copy(sample, transaction, producer, connection.new_message_id()))
        had_room, answer = await self._ask(channel, sample, transaction, connection.new_message_id())
        answer.on_done(lambda: self._roll_back_soon(channel, transaction))
        is_counted = had_room and await connection.io.within(last_ack, time.monotonic() + _ACK_SECONDS)
        for producer in routes:
            del self._routes[producer.value]
            channel.tell(RemoveInfo(object_id=producer))
        return sum(1 + ack.followers for ack in acks) if is_counted else 0

    def note_ack(self, ack: ProducerAck) -> None:
        if route := self._routes.get(ack.producer_id.value):
            route(ack)

    def _begin(self, channel: Channel) -> LocalTransactionId:
        transaction = self._connection.new_transaction_id()
        channel.tell(self._connection.transaction_step(transaction, TransactionStep.BEGIN))
        return transaction

    async def _ask(
        self, channel: Channel, sample: WireMessage, transaction: LocalTransactionId, message_id: MessageId
    ) -> tuple[bool, Future[None]]:
        """Whether a copy found room, and its answer. If any queue is full, that comes after the next command's."""
        copy = _empty_copy(sample, transaction, self._connection.producer_id, message_id)
        answer = channel.ask(copy, time.monotonic() + _ANSWER_SECONDS)
        await first_of(self._connection.probe(channel, math.inf))
        return answer.done and answer.error is None, answer

    def _roll_back_soon(self, channel: Channel, transaction: LocalTransactionId) -> None:
        self._connection.io.call_later(_MOMENT_SECONDS, self._roll_back, channel, transaction)

    def _roll_back(self, channel: Channel, transaction: LocalTransactionId) -> None:
        channel.ask(self._connection.transaction_step(transaction, TransactionStep.ROLLBACK), math.inf)


def _empty_copy(
    sample: WireMessage, transaction: LocalTransactionId, producer: ProducerId, message_id: MessageId
) -> WireMessage:
    """It keeps the properties, by which the broker may choose where to forward it."""
    emptied = replace(sample, kind=BodyKind.BYTES, content=None, compressed=False, expiration=0)
    return replace(emptied, transaction_id=transaction, producer_id=producer, message_id=message_id)
