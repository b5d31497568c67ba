"""The transaction that a template's calls join, found through a context variable."""

import threading
from collections.abc import Sequence
from contextvars import ContextVar

from jmsframework.client.connection import Connection
from jmsframework.client.consumer import Delivery
from jmsframework.client.receiver import Receiver
from jmsframework.client.transaction import Transaction
from jmsframework.concurrency.future import Future
from jmsframework.model.errors import IllegalStateError, TransactionRolledBackError
from jmsframework.wire.commands import WireMessage


class Scope:
    """One handler call or `transaction()` block. Tasks and threads that copy its context share it."""

    __slots__ = (
        "_deliveries",
        "_lock",
        "_receivers",
        "_transaction",
        "connection",
        "doomed",
        "is_open",
        "outer",
        "owner",
    )

    def __init__(
        self, owner: object, connection: Connection, deliveries: Sequence[Delivery] = (), outer: "Scope | None" = None
    ) -> None:
        #: Only templates of this owner join.
        self.owner = owner
        self.outer = outer
        self.connection = connection
        self.is_open = True
        #: Set when a joined block failed, so that its caller cannot commit half of it.
        self.doomed: BaseException | None = None
        self._deliveries = deliveries
        #: Each with what it was opened for, while it is free to be used again.
        self._receivers: dict[Receiver, object] = {}
        self._transaction: Transaction | None = None
        self._lock = threading.Lock()

    def send(self, messages: list[WireMessage], deadline: float, *, leads: bool = False) -> Future[None] | None:
        with self._lock:
            return self._join().send(messages, deadline, leads=leads)

    def consume(self, delivery: Delivery, receiver: Receiver) -> None:
        """Acknowledge a message with the commit, and close its receiver at the end."""
        with self._lock:
            self._join().deliveries.append(delivery)
            self._receivers[receiver] = None

    def borrow_receiver(self, source: object) -> Receiver | None:
        """One that this transaction has open. A new one would get nothing of the message groups that it owns."""
        with self._lock:
            receiver = next((each for each, its in self._receivers.items() if its == source), None)
            if receiver is not None:
                self._receivers[receiver] = None
            return receiver

    def free_receiver(self, receiver: Receiver, source: object) -> None:
        with self._lock:
            # Over STOMP it holds all that its fixed prefetch allows.
            if self.is_open and receiver in self._receivers and not self.connection.options.uses_stomp:
                self._receivers[receiver] = source

    def commit(self) -> Future[None] | None:
        """Gives None if nothing joined, so that a plain ack will do."""
        if self.doomed is not None:
            self.rollback()
            raise TransactionRolledBackError(
                "The transaction was rolled back, because a block inside it failed. Nothing of it took effect."
            ) from self.doomed
        transaction = self._close()
        return None if transaction is None else self.connection.io.drive(self._end(transaction, commit=True))

    def rollback(self) -> None:
        if transaction := self._close():
            self.connection.io.drive(self._end(transaction, commit=False))

    def check_open(self) -> None:
        if not self.is_open:
            raise IllegalStateError(
                "This task has outlived the handler or transaction block that started it, so its transaction is "
                "over and nothing was sent. Await the task inside, or start it with context=contextvars.Context()."
            )

    def _join(self) -> Transaction:
        self.check_open()
        if self._transaction is None:
            self._transaction = Transaction(self.connection, self._deliveries)
        return self._transaction

    def _close(self) -> Transaction | None:
        with self._lock:
            self.is_open = False
            transaction, self._transaction = self._transaction, None
            return transaction

    async def _end(self, transaction: Transaction, *, commit: bool) -> None:
        try:
            if commit:
                await transaction.commit(self.connection.options.deadline())
            else:
                transaction.rollback()
        finally:
            for receiver in self._receivers:
                receiver.consumer.leave()


current_scope: ContextVar[Scope | None] = ContextVar("jms_scope", default=None)


def scope_of(owner: object) -> Scope | None:
    scope = current_scope.get()
    while scope is not None and scope.owner is not owner:
        scope = scope.outer
    if scope is not None:
        scope.check_open()
    return scope
