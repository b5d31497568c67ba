"""Sends and acknowledgements that take effect together."""

import time
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from jmsframework.client.receipts import PATIENCE_SECONDS, WINDOW_BYTES, Receipts, Tally
from jmsframework.concurrency.future import Future
from jmsframework.model.errors import (
    CommitRefusedError,
    JmsConnectionError,
    JmsError,
    JmsTimeoutError,
    TransactionInDoubtError,
    TransactionRolledBackError,
)
from jmsframework.wire.commands import TransactionInfo, TransactionStep, WireMessage
from jmsframework.wire.ids import LocalTransactionId

if TYPE_CHECKING:
    from jmsframework.client.connection import Connection
    from jmsframework.client.consumer import Delivery

# ActiveMQ holds a transaction's message while its queue is full, and once there is room drops it, with
# this text if it asked for a Response and otherwise in silence.
_DROPPED_WHEN_HELD = "Send transaction completed while waiting for space"


class Transaction:
    """Used once. It begins on the broker at its first send, and belongs to the link that it began on.

    `send` and `deliveries` are for the caller's thread, the rest for the I/O thread.
    """

    def __init__(self, connection: "Connection", deliveries: Iterable["Delivery"] = ()) -> None:
        self.connection = connection
        #: Acknowledged by the commit. A rollback leaves them with their consumer.
        self.deliveries = list(deliveries)
        self._has_sends = False
        self._id = LocalTransactionId(connection.id, connection.next_number())
        self._begun: tuple[Receipts, Tally] | None = None
        self._error: BaseException | None = None
        self._finished = False
        self._unchecked_bytes = 0
        self._written_bytes = 0
        # All that was written, for as long as it fits one window, so that the transaction can start over.
        self._written: list[WireMessage] = []

    def send(self, messages: list[WireMessage], deadline: float, *, leads: bool = False) -> Future[None] | None:
        """Add sends. If this gives a future, wait for it: the link or the broker has to catch up.

        `leads` says that many may follow. Until a queue has accepted one, each would cost a sync of the broker's disk.
        """
        connection = self.connection
        is_first, self._has_sends = not self._has_sends, True
        size = sum([message.size for message in messages])
        self._unchecked_bytes += size
        must_wait = is_first if connection.channel is None else leads and not connection.receipts.can_count(messages[0])
        if must_wait or self._unchecked_bytes > WINDOW_BYTES:
            self._unchecked_bytes = 0
            return connection.io.drive(self._write_and_catch_up(messages, deadline))
        return connection.io.hand_over(size, self.write, messages)

    def write(self, messages: list[WireMessage]) -> None:
        if self._error is None and not self._finished:
            try:
                receipts, tally = self._begin()
                for message in messages:
                    message.transaction_id = self._id
                    receipts.send(tally, message)
                    self._written_bytes += message.size
            except JmsError as error:
                self._error = error
            if self._written_bytes <= WINDOW_BYTES:
                self._written += messages

    async def catch_up(self, deadline: float) -> None:
        """Wait until the broker has accepted every send so far, or else roll back and raise."""
        started = time.monotonic()
        while (begun := self._begun) is not None and self._error is None and not self._finished:
            receipts, tally = begun
            acks_due = tally.acks_due
            complete = await self.connection.io.within(
                tally.complete(), min(deadline, time.monotonic() + PATIENCE_SECONDS)
            )
            if self._begun is not begun or self._finished:
                continue  # another caller has started over, or ended it
            if complete and tally.error is None:
                break
            is_dropped = _DROPPED_WHEN_HELD in str(tally.error) if complete else 0 < acks_due <= tally.acks_due
            if is_dropped:
                receipts.distrust(tally)
            if is_dropped and self._written_bytes <= WINDOW_BYTES and time.monotonic() < deadline:
                self._start_over()
            elif complete and not is_dropped:
                self._error = tally.error
            elif complete or time.monotonic() >= deadline:
                self._error = JmsTimeoutError(
                    f"The broker at {receipts.channel.endpoint} did not accept a message within "
                    f"{time.monotonic() - started:.0f}s. Its destination is full, or it is frozen. A transaction "
                    f"must fit in its queue's memoryLimit, and this one had {self._written_bytes // 1024} KiB so far."
                )
        if self._error is not None:
            raise self._abandon(self._error) from self._error

    async def commit(self, deadline: float) -> None:
        """Raises TransactionRolledBackError, or TransactionInDoubtError if the commit gets no answer."""
        if self._begun is None and self._error is None and not self.deliveries:
            return
        await self.catch_up(deadline)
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
            await channel.closed  # so that the caller finds its deliveries stale
            raise TransactionInDoubtError(
                f"The commit got no answer, so the transaction may have taken effect, all of it or none. {error}"
            ) from error
        except JmsError as error:
            raise CommitRefusedError(f"The broker refused the commit; nothing took effect. {error}") from error
        for delivery in self.deliveries:
            delivery.consumer.forget(delivery)

    def rollback(self) -> None:
        if not self._finished:
            self._undo()
        self._finished = True

    def _undo(self) -> None:
        if self._begun is not None:
            receipts, tally = self._begun
            receipts.close_tally(tally)
            # Asked, because a failure that names no command would fail other transactions.
            receipts.channel.ask(self._step(TransactionStep.ROLLBACK), self.connection.options.deadline())

    def _start_over(self) -> None:
        """Write it all again in a new transaction, since repeating one message would upset the order."""
        self._undo()
        messages, self._written, self._written_bytes, self._begun = self._written, [], 0, None
        self._id = LocalTransactionId(self.connection.id, self.connection.next_number())
        self.write([replace(message, response_required=False) for message in messages])

    def _begin(self) -> tuple[Receipts, Tally]:
        """Begin if need be, and check that the link is still the one that everything came and went on."""
        if self.deliveries and any(delivery.is_stale for delivery in self.deliveries):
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
            raise channel.loss()
        return self._begun

    async def _write_and_catch_up(self, messages: list[WireMessage], deadline: float) -> None:
        if self._begun is None and not any(delivery.is_stale for delivery in self.deliveries):
            try:
                await self.connection.connected(deadline)
            except JmsError as error:
                self._error = error
                raise type(error)(f"{error} The message was not sent.") from None
        self.write(messages)
        await self.catch_up(deadline)

    def _abandon(self, cause: BaseException) -> TransactionRolledBackError:
        self._error = cause
        self.rollback()
        return TransactionRolledBackError(f"The transaction was rolled back; nothing of it took effect. {cause}")

    def _step(self, step: TransactionStep) -> TransactionInfo:
        return TransactionInfo(connection_id=self.connection.id, transaction_id=self._id, type=step)
