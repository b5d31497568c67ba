"""Sends and acknowledgements that take effect together."""

import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

from jmsframework.client.receipts import WINDOW_BYTES, Receipts, Tally
from jmsframework.model.errors import (
    JmsConnectionError,
    JmsError,
    JmsTimeoutError,
    TransactionInDoubtError,
    TransactionRolledBackError,
)
from jmsframework.transport.future import Future
from jmsframework.wire.commands import TransactionInfo, TransactionStep, WireMessage
from jmsframework.wire.ids import LocalTransactionId

if TYPE_CHECKING:
    from jmsframework.client.connection import Connection
    from jmsframework.client.consumer import Delivery


class Transaction:
    """Used once. It begins on the broker at its first send, and belongs to the link that it began on.

    `send` and `deliveries` are for the caller's thread, the rest for the I/O thread.
    """

    def __init__(self, connection: "Connection", deliveries: Iterable["Delivery"] = ()) -> None:
        self.connection = connection
        #: Acknowledged by the commit. A rollback leaves them with their consumer.
        self.deliveries = list(deliveries)
        self.has_sends = False
        self._id = LocalTransactionId(connection.id, connection.next_number())
        self._begun: tuple[Receipts, Tally] | None = None
        self._error: BaseException | None = None
        self._finished = False
        self._unchecked_bytes = 0

    def send(self, message: WireMessage, deadline: float) -> Future[None] | None:
        """Add a send. If this gives a future, wait for it: there is no link yet, or the window is full."""
        io = self.connection.io
        is_first, self.has_sends = not self.has_sends, True
        self._unchecked_bytes += message.size
        if self._unchecked_bytes > WINDOW_BYTES or (is_first and self.connection.channel is None):
            self._unchecked_bytes = 0
            return io.drive(self._write_and_catch_up(message, deadline))
        io.post(self.write, message)
        return None

    def write(self, message: WireMessage) -> None:
        if self._error is None and not self._finished:
            try:
                receipts, tally = self._begin()
                message.transaction_id = self._id
                receipts.send(tally, message)
            except JmsError as error:
                self._error = error

    async def commit(self, deadline: float, *, receipts_deadline: float | None = None) -> None:
        """Raises TransactionRolledBackError, or TransactionInDoubtError if the commit gets no answer."""
        if self._begun is None and self._error is None and not self.deliveries:
            return
        await self._catch_up(receipts_deadline or deadline)
        try:
            receipts, tally = self._begin()
        except JmsError as error:
            raise self._abandon(error) from error
        channel = receipts.channel
        self._finished = True
        receipts.close_tally(tally)
        for delivery in self.deliveries:
            delivery.consumer.acknowledge_in(self._id, delivery)
        try:
            await channel.ask(self._step(TransactionStep.COMMIT), deadline)
        except (JmsConnectionError, JmsTimeoutError) as error:
            # Ending the link makes the broker settle it, and deliver again whatever was not consumed.
            channel.link.abort(JmsConnectionError("a commit got no answer"))
            raise TransactionInDoubtError(
                f"The commit got no answer, so the transaction may have taken effect, all of it or none. {error}"
            ) from error
        except JmsError as error:
            raise TransactionRolledBackError(f"The broker refused the commit; nothing took effect. {error}") from error
        for delivery in self.deliveries:
            delivery.consumer.forget(delivery)

    def rollback(self) -> None:
        if self._begun is not None and not self._finished:
            receipts, tally = self._begun
            receipts.close_tally(tally)
            # Asked, because a failure that names no command would fail other transactions.
            receipts.channel.ask(self._step(TransactionStep.ROLLBACK), self.connection.options.deadline())
        self._finished = True

    def _begin(self) -> tuple[Receipts, Tally]:
        """Begin if need be, and check that the link is still the one that everything came and went on."""
        if any(delivery.is_stale for delivery in self.deliveries):
            # The broker would ignore the ack and commit the sends, which would then happen twice.
            raise JmsConnectionError("The link that the message came on was lost, so it will be delivered again.")
        if self._begun is None:
            if self.connection.channel is None:
                raise self.connection.copy_of_problem()
            receipts = self.connection.receipts
            self._begun = receipts, receipts.open_tally()
            receipts.channel.tell(self._step(TransactionStep.BEGIN))
        channel = self._begun[0].channel
        if not channel.is_open:
            raise JmsConnectionError(f"The link to {channel.endpoint} was lost: {channel.closed.result()}.")
        return self._begun

    async def _write_and_catch_up(self, message: WireMessage, deadline: float) -> None:
        if self._begun is None and not any(delivery.is_stale for delivery in self.deliveries):
            try:
                await self.connection.connected(deadline)
            except JmsError as error:
                self._error = error
                raise
        self.write(message)
        await self._catch_up(deadline)

    async def _catch_up(self, deadline: float) -> None:
        """Wait until the broker has accepted every send so far, or else roll back and raise."""
        if self._begun is not None and self._error is None and not self._finished:
            receipts, tally = self._begun
            started, complete = time.monotonic(), tally.complete()

            def give_up() -> None:
                receipts.distrust(tally)
                tally.fail(
                    JmsTimeoutError(
                        f"The broker at {receipts.channel.endpoint} did not accept a message within "
                        f"{time.monotonic() - started:.0f}s. Its destination is full, or it is frozen."
                    )
                )

            self.connection.io.unless_done(complete, deadline, give_up)
            await complete
            self._error = tally.error
        if self._error is not None:
            raise self._abandon(self._error) from self._error

    def _abandon(self, cause: BaseException) -> TransactionRolledBackError:
        self._error = cause
        self.rollback()
        return TransactionRolledBackError(f"The transaction was rolled back; nothing of it took effect. {cause}")

    def _step(self, step: TransactionStep) -> TransactionInfo:
        return TransactionInfo(connection_id=self.connection.id, transaction_id=self._id, type=step)
