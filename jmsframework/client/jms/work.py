"""A session's unsettled work, and what each ack mode does with it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from jmsframework.client.connection import Connection
from jmsframework.client.consumer import Delivery
from jmsframework.client.envelope import unseal
from jmsframework.client.jms.inbox import Inbox
from jmsframework.client.transaction import Transaction
from jmsframework.concurrency.future import Future, drive
from jmsframework.model.ack_mode import AckMode
from jmsframework.model.errors import ClosedError, JmsConnectionError, JmsError
from jmsframework.model.message import Message
from jmsframework.wire.commands import WireMessage


class Work:
    """The public methods are for the application's threads. The inboxes belong to the I/O thread."""

    def __init__(self, connection: Connection, mode: AckMode) -> None:
        self.connection = connection
        self.io = connection.io
        self.mode = mode
        self.acknowledges_itself = mode in (AckMode.AUTO, AckMode.DUPS_OK)
        self.is_started = False
        #: Held while a message is handed to the application, so that a stop or a close can wait for that.
        self.delivering = threading.RLock()
        self._transaction = Transaction(connection)
        self._inboxes: dict[Inbox, None] = {}

    @contextmanager
    def between_deliveries(self) -> Iterator[bool]:
        """Wait for a running listener, and tell whether it ended within the close time-out."""
        is_idle = self.delivering.acquire(timeout=min(self.connection.options.close_timeout, threading.TIMEOUT_MAX))
        try:
            yield is_idle
        finally:
            if is_idle:
                self.delivering.release()

    def set_started(self, started: bool) -> None:
        self.is_started = started
        self.io.post(self._follow_start)

    def send(self, message: WireMessage) -> str:
        deadline = self.connection.options.deadline()
        if self.mode is not AckMode.TRANSACTED:
            sent = self.connection.sender.send(message, deadline, may_block=True)
            return str(sent.result() if sent else message.message_id)
        if room := self._transaction.send([message], deadline):
            room.result()
        return str(message.message_id)

    def open(self, inbox: Inbox) -> None:
        try:
            self.io.drive(self._open(inbox)).result()
        except BaseException:
            self.io.drive(self._leave(inbox))
            raise

    def hand_out(self, inbox: Inbox, delivery: Delivery) -> Message:
        message = unseal(delivery.message, delivery.count)
        if self.mode in (AckMode.CLIENT, AckMode.INDIVIDUAL):
            message.on_acknowledge = partial(self._acknowledge_and_wait, inbox, delivery)
        self.io.post(partial(inbox.hold, delivery, make_room=not self.acknowledges_itself))
        return message

    def handled(self, inbox: Inbox, delivery: Delivery) -> None:
        """`receive` is about to return this message, or its listener has returned."""
        if self.acknowledges_itself:
            self.io.post(self._acknowledge_if_held, inbox, delivery)

    def failed(self, inbox: Inbox, delivery: Delivery, cause: str) -> None:
        """Its listener raised. JMS leaves that to the application in the client and transacted modes."""
        if self.mode not in (AckMode.CLIENT, AckMode.TRANSACTED):
            self.io.drive(self._redeliver_if_held(inbox, delivery, cause))

    def commit(self) -> None:
        self.io.drive(self._commit(self._end_transaction())).result()

    def roll_back(self, cause: str) -> None:
        self.io.post(self._end_transaction().rollback)
        self.io.drive(self._redeliver_all(cause)).result()

    def close_inbox(self, inbox: Inbox) -> None:
        self.io.drive(self._close_inbox(inbox)).result()

    def close(self) -> Future[None]:
        self.io.post(self._end_transaction().rollback)
        return self.io.drive(self._leave(*self._inboxes.copy()))

    def _end_transaction(self) -> Transaction:
        ended, self._transaction = self._transaction, Transaction(self.connection)
        return ended

    def _acknowledge_and_wait(self, inbox: Inbox, delivery: Delivery) -> None:
        self.io.call(self._acknowledge, inbox, delivery).result()

    # What follows runs on the I/O thread.

    async def _open(self, inbox: Inbox) -> None:
        self._inboxes[inbox] = None
        inbox.set_started(self.is_started)
        await inbox.consumer.open_by(self.connection.options.deadline())

    def _follow_start(self) -> None:
        for inbox in self._inboxes:
            inbox.set_started(self.is_started)

    def _acknowledge(self, inbox: Inbox, delivery: Delivery) -> None:
        if inbox not in self._inboxes:
            raise ClosedError(
                "The message's consumer is closed, which gave back what was not acknowledged. Acknowledge first."
            )
        if self.mode is AckMode.CLIENT:
            covered = self._release_all()
        else:
            covered = {inbox: [delivery] if delivery in inbox.held else []}
        lost = 0
        for owner, deliveries in covered.items():
            owner.acknowledge(deliveries)
            lost += _count_lost(deliveries)
        if lost:
            raise JmsConnectionError(
                f"{lost} message(s) could not be acknowledged, because the link that they came on was lost. "
                "The broker delivers them again."
            )

    @staticmethod
    def _acknowledge_if_held(inbox: Inbox, delivery: Delivery) -> None:
        if delivery in inbox.held:  # a listener may have called `recover`
            inbox.acknowledge([delivery])

    @staticmethod
    async def _redeliver_if_held(inbox: Inbox, delivery: Delivery, cause: str) -> None:
        if delivery in inbox.held:
            del inbox.held[delivery]
            await inbox.redeliver([delivery], cause)

    async def _commit(self, transaction: Transaction) -> None:
        received = self._release_all()
        transaction.deliveries = [delivery for deliveries in received.values() for delivery in deliveries]
        try:
            await transaction.commit(self.connection.options.deadline())
        except JmsError as error:
            await self._redeliver(received, str(error))
            raise
        await self._leave_retired()

    async def _redeliver_all(self, cause: str) -> None:
        await self._redeliver(self._release_all(), cause)

    def _release_all(self) -> dict[Inbox, list[Delivery]]:
        return {inbox: inbox.release() for inbox in self._inboxes}

    async def _redeliver(self, received: dict[Inbox, list[Delivery]], cause: str) -> None:
        for redelivered in [drive(inbox.redeliver(deliveries, cause)) for inbox, deliveries in received.items()]:
            await redelivered
        await self._leave_retired()

    async def _close_inbox(self, inbox: Inbox) -> None:
        if self.mode is AckMode.TRANSACTED and inbox.held:
            inbox.retire()
        else:
            await self._leave(inbox)

    async def _leave_retired(self) -> None:
        await self._leave(*(inbox for inbox in self._inboxes if inbox.is_retired))

    async def _leave(self, *inboxes: Inbox) -> None:
        for inbox in inboxes:
            self._inboxes.pop(inbox, None)
        for left in [inbox.consumer.leave() for inbox in inboxes]:
            await left


def _count_lost(deliveries: list[Delivery]) -> int:
    """How many came on a lost link, and have not been received again since."""
    lost = {str(each.message.message_id) for each in deliveries if each.is_stale}
    return len(lost and lost - {str(each.message.message_id) for each in deliveries if not each.is_stale})
