"""Keeps a broker from closing a consumer again and again. For the I/O thread.

`abortSlowAckConsumerStrategy` closes a consumer that has consumed nothing for 30 s. A handler that takes longer would
then never get done. Only a real ack counts, but one in a transaction that is rolled back does too.
"""

from jmsframework.client.link.connection import Connection
from jmsframework.client.receiving.acks import Acknowledger
from jmsframework.concurrency.io_thread import Timer
from jmsframework.wire.commands import TransactionStep

_LONGEST_PATIENCE_SECONDS, _SHORTEST_PERIOD_SECONDS = 30.0, 0.05


class SignsOfLife:
    """It does nothing until the broker has closed the consumer once, so other brokers never see one."""

    def __init__(self, connection: Connection, acks: Acknowledger) -> None:
        self._connection = connection
        self._acks = acks
        self._period = _LONGEST_PATIENCE_SECONDS
        self._is_due = False
        self._timer: Timer | None = None

    def note_closed_after(self, seconds: float) -> None:
        """The broker's patience is less than the consumer's age, and less than the period so far."""
        self._period = max(_SHORTEST_PERIOD_SECONDS, min(self._period, seconds) / 4)
        self._is_due = True
        self.stop()

    def note_arrival(self) -> None:
        """The first is given at once, since a durable subscription's silence counts on from its last consumer."""
        if self._is_due:
            self._is_due = False
            self._give_one()

    def stop(self) -> None:
        if self._timer is not None:
            self._timer.cancel()

    def _give_one(self) -> None:
        connection = self._connection
        self._timer = connection.io.call_later(self._period, self._give_one)
        for delivery in self._acks.unacknowledged()[:1]:
            transaction = connection.new_transaction_id()
            delivery.channel.tell(connection.transaction_step(transaction, TransactionStep.BEGIN))
            self._acks.acknowledge_in(transaction, [delivery])
            delivery.channel.tell(connection.transaction_step(transaction, TransactionStep.ROLLBACK))
