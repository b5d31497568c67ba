"""What a client has sent and acknowledged, and not yet committed."""

from jmsframework.broker.consumer import Consumer, Delivery
from jmsframework.broker.router import Router
from jmsframework.broker.store.store import Done
from jmsframework.model.errors import IllegalStateError, JmsError, TransactionRolledBackError
from jmsframework.wire.commands import AckType, MessageAck, WireMessage


class Transaction:
    """It lives in memory alone until it commits, so a crash leaves no trace of it."""

    def __init__(self) -> None:
        self.sent: list[WireMessage] = []
        self.size = 0
        #: Why it cannot commit: a command in it failed, and the client may not have waited to hear that.
        self.failure: JmsError | None = None
        self._acknowledged: list[Delivery] = []

    def acknowledge(self, consumer: Consumer, ack: MessageAck) -> None:
        try:
            if ack.ack_type is AckType.POISON:
                raise IllegalStateError("A poison ack cannot be part of a transaction. Send it after the rollback.")
            deliveries = consumer.covered_by(ack)
        except JmsError as error:
            self.failure = error
            raise
        for delivery in deliveries:
            delivery.in_transaction = True
        self._acknowledged += deliveries
        if ack.ack_type is AckType.INDIVIDUAL:
            consumer.extend_window(len(deliveries))

    def commit(self, router: Router, done: Done) -> None:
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
