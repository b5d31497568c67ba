"""What a client has sent and acknowledged, and not yet committed. I/O thread only."""

from jmsframework.broker.consumer import Consumer, Delivery
from jmsframework.broker.router import Router
from jmsframework.broker.store.store import OnOutcome
from jmsframework.model.errors import IllegalStateError, JmsError, TransactionRolledBackError
from jmsframework.wire.commands import AckType, MessageAck, WireMessage


class ClientTransaction:
    """Nothing is written before the commit, so a crash leaves no trace of an open transaction."""

    def __init__(self) -> None:
        self.sent: list[WireMessage] = []
        self.size = 0
        #: The error of a send or ack that failed. The commit fails too, since the client may not have seen it.
        self.failure: JmsError | None = None
        self._acknowledged: list[Delivery] = []

    def acknowledge(self, consumer: Consumer, ack: MessageAck) -> None:
        try:
            if ack.ack_type is AckType.POISON:
                raise IllegalStateError("A poison ack cannot be part of a transaction. SendKey it after the rollback.")
            deliveries = consumer.covered_by(ack)
        except JmsError as error:
            self.failure = error
            raise
        for delivery in deliveries:
            delivery.in_transaction = True
        self._acknowledged += deliveries
        if ack.ack_type is AckType.INDIVIDUAL:
            consumer.extend_window(len(deliveries))

    def commit(self, router: Router, done: OnOutcome) -> None:
        def finish(error: JmsError | None) -> None:
            if error is not None:
                self.roll_back()
                done(TransactionRolledBackError(f"The transaction was rolled back. {error}"))
                return
            for delivery in self._acknowledged:
                delivery.consumer.settle(delivery)
                delivery.consumer.wake()
            done(None)

        if self.failure is not None:
            finish(self.failure)
        else:
            router.commit(self.sent, finish, [(each.queue, each.entry) for each in self._acknowledged if each.entry])

    def roll_back(self) -> None:
        for delivery in self._acknowledged:
            delivery.consumer.roll_back(delivery)
