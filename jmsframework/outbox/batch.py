"""Rows that a relay has claimed, on their way to the broker."""

import asyncio
import copy
import time
from collections.abc import Sequence

from jmsframework.client import OutgoingMessage, Purpose, Session, Transaction
from jmsframework.concurrency.logs import get_logger
from jmsframework.concurrency.waiting import suspend
from jmsframework.messaging.context import MessagingContext
from jmsframework.messaging.operations import BULK_MESSAGES, Operations
from jmsframework.messaging.outgoing import intercept
from jmsframework.model.destination import Destination
from jmsframework.model.errors import (
    BrokerError,
    CommitRefusedError,
    InvalidDestinationError,
    JmsConnectionError,
    JmsError,
    JmsSecurityError,
    JmsTimeoutError,
    MessageFormatError,
    ResourceAllocationError,
    TransactionRolledBackError,
    UnsupportedError,
)
from jmsframework.outbox.claims import Claims
from jmsframework.outbox.rows import to_outgoing
from jmsframework.outbox.store import OutboxStore, Row

_BATCH_ROWS = 500
_SMALL_BATCHES_SECONDS = 60.0
_SENDS_PER_TURN = 25  # then the application's other tasks get the loop
_REFUSALS_TO_SET_ASIDE = 3
# A batch that takes this long on a link that is up is taken to wait for a full queue.
_PATIENCE_SECONDS = 2.0

logger = get_logger("jmsframework.sql")


class BatchSize:
    """A transaction that outgrows its queue's memory never commits, however fast the consumers are."""

    def __init__(self) -> None:
        self.rows = self._ceiling = _BATCH_ROWS
        self._ceiling_until = 0.0

    def note_held_up(self, rows: int) -> None:
        self.rows = 1
        if rows > 1:
            self._ceiling, self._ceiling_until = rows // 2, time.monotonic() + _SMALL_BATCHES_SECONDS

    def note_sent(self) -> None:
        self.rows = min(2 * self.rows, self._ceiling if time.monotonic() < self._ceiling_until else _BATCH_ROWS)


class Batch:
    def __init__(
        self, rows: Sequence[Row], store: OutboxStore, claims: Claims, context: MessagingContext, size: BatchSize
    ) -> None:
        self.rows = rows
        #: Set when the batch has ended, or has begun to wait for a full queue.
        self.is_done_or_held_back = asyncio.Event()
        self.is_held_back = False
        self._store = store
        self._claims = claims
        self._context = context
        self._size = size
        self._session: Session | None = None
        self._sending_since: float | None = None

    async def relay(self) -> None:
        """Deliver the rows, and keep them claimed meanwhile. If this raises, those that are left are free again."""
        store, claims, positions = self._store, self._claims, [row.position for row in self.rows]
        delivery = asyncio.create_task(self._deliver(self.rows))
        try:
            while not (await asyncio.wait([delivery], timeout=min(claims.seconds, _PATIENCE_SECONDS) / 3))[0]:
                self._review()
                await store.run(lambda table: claims.extend(table, positions, self.is_held_back))
            delivery.result()
            self._size.note_sent()
        except BaseException:
            delivery.cancel()
            await asyncio.wait([delivery])
            await store.run(lambda table: claims.release(table, positions))  # another relay may have better luck
            raise
        finally:
            self.is_done_or_held_back.set()

    def _review(self) -> None:
        if self._session is None or self._sending_since is None:
            return
        if self._session.problem is not None:
            self._sending_since = time.monotonic()  # in an outage all rows wait, in order
        elif time.monotonic() - self._sending_since >= _PATIENCE_SECONDS:
            self.is_held_back = True
            self.is_done_or_held_back.set()

    async def _deliver(self, rows: Sequence[Row], tries: int = _REFUSALS_TO_SET_ASIDE) -> None:
        """Send the rows and delete them, but for those that the broker refuses."""
        positions = [row.position for row in rows]
        try:
            await self._send(rows)
        except JmsError as error:
            if isinstance(error.__cause__, JmsTimeoutError | ResourceAllocationError):
                self.is_held_back = True
                self._size.note_held_up(len(rows))
            elif isinstance(error.__cause__, JmsConnectionError):
                self._size.rows = 1  # if a message ends the link, those before it go, and the log names it
            if (refusal := _refusal_in(error)) is None:
                error.add_note(f"The next in line is {rows[0].outbox_id}, to {rows[0].destination}.")
                raise
            if half := len(rows) // 2:  # a refusal does not name its message
                await self._deliver(rows[:half])
                await self._deliver(rows[half:])
            elif tries > 1:  # it may have been meant for another sender on the same connection
                await self._deliver(rows, tries - 1)
            else:
                await self._store.run(lambda table: self._claims.set_aside(table, positions, str(refusal)))
                logger.error(
                    "Outbox message %s to %s is set aside until outbox.retry(). %s",
                    rows[0].outbox_id,
                    rows[0].destination,
                    refusal,
                )
        else:
            await self._store.run(lambda table: table.delete(rows))

    async def _send(self, rows: Sequence[Row]) -> None:
        try:
            async with Operations(self._context, suspend).transaction(self._bulk_destination(rows)) as scope:
                self._session, self._sending_since = scope.session(Purpose.SEND), time.monotonic()
                if len({row.destination for row in rows}) > 1:  # a rollback frees the rows to the other destinations
                    scope.transaction().limit_wait_for_room(_PATIENCE_SECONDS)
                for count, row in enumerate(rows, 1):
                    if outgoing := to_outgoing(row, self._context.destination(row.destination)):
                        await self._send_one(outgoing, scope.transaction())
                    else:
                        logger.warning("Outbox message %s to %s expired unsent.", row.outbox_id, row.destination)
                    if count % _SENDS_PER_TURN == 0:
                        await asyncio.sleep(0)
        finally:
            self._sending_since = None

    def _bulk_destination(self, rows: Sequence[Row]) -> Destination | None:
        is_bulk = len(rows) >= BULK_MESSAGES and len({row.destination for row in rows}) == 1
        return self._context.destination(rows[0].destination) if is_bulk else None

    async def _send_one(self, outgoing: OutgoingMessage, transaction: Transaction) -> None:
        """Interceptors get a copy. They run outside the writer's context, so they may only add properties."""
        if not self._context.interceptors:
            await transaction.send(outgoing, suspend)
            return
        stored, shown = outgoing.message, copy.copy(outgoing)
        shown.message = copy.copy(stored)
        shown.message.properties = stored.properties

        async def send() -> None:
            stored.properties = shown.message.properties = shown.message.properties | stored.properties
            shown.message.message_id = await transaction.send(outgoing, suspend)

        await intercept(self._context, shown, send, suspend)


def _refusal_in(error: JmsError) -> BaseException | None:
    """The cause, if it lies with a message: not with an outage, a full queue, the login or the broker's disk."""
    is_rollback = isinstance(error, TransactionRolledBackError)
    cause = error.__cause__ if is_rollback else error
    if isinstance(cause, MessageFormatError | InvalidDestinationError | UnsupportedError):
        return cause
    if not is_rollback or type(cause) not in (JmsSecurityError, BrokerError):  # a refused login is no rollback
        return None
    return None if isinstance(error, CommitRefusedError) else cause  # a refused commit speaks of the broker's store
