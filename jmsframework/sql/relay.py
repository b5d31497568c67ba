"""Moves the outbox's rows to the broker."""

import asyncio
import contextvars
import logging
import math
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from sqlalchemy import Row, Transaction

from jmsframework import (
    AsyncJmsTemplate,
    BrokerError,
    CommitRefusedError,
    InvalidDestinationError,
    JmsConnectionError,
    JmsError,
    JmsSecurityError,
    JmsTimeoutError,
    MessageFormatError,
    TransactionRolledBackError,
    UnsupportedError,
)
from jmsframework.sql.backlog import Backlog
from jmsframework.sql.claims import Claims
from jmsframework.sql.database import Database
from jmsframework.sql.rows import to_message

_BATCH_ROWS = 500
_SMALL_BATCHES_SECONDS = 60.0
_SENDS_PER_TURN = 25  # then the application's other tasks get the loop
_PAUSE_SECONDS = 1.0
_REFUSALS_TO_SET_ASIDE = 3
# A stop starts new batches for the first time, and abandons the last one after the second.
_DRAIN_SECONDS, _STOP_SECONDS = 0.5, 1.5

logger = logging.getLogger("jmsframework.sql")


class _BatchSize:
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


class Relay:
    """A task on the application's event loop, from construction until `stop`."""

    def __init__(self, database: Database, template: AsyncJmsTemplate, claims: Claims, poll_seconds: float) -> None:
        self.backlog = Backlog()
        self._database = database
        self._template = template
        self._claims = claims
        self._poll_seconds = poll_seconds
        self._batch_size = _BatchSize()
        self._wake = asyncio.Event()
        self._stop_at = self._failing_since = math.inf
        self._last_problem: str | None = None
        self._pid = os.getpid()
        self._loop = asyncio.get_running_loop()
        # An empty context, so that it joins no transaction and no trace of whoever started the application.
        self._task = asyncio.create_task(self._run(), name="jms-outbox", context=contextvars.Context())

    def problem(self, max_lag_seconds: float) -> str | None:
        """Safe from any thread."""
        cause = self._last_problem or ""
        if (lag := self.backlog.lag_seconds) > max_lag_seconds:
            return f"The outbox's oldest message has waited for {lag:.0f} s, which is past its max_lag. {cause}".strip()
        if (seconds := time.monotonic() - self._failing_since) > max_lag_seconds:  # the backlog may be unreadable
            return f"The outbox's relay has been failing for {seconds:.0f} s. {cause}"
        return None

    def note_commit(self, transaction: Transaction) -> None:
        """Safe from any thread."""
        if os.getpid() == self._pid:  # a forked child has no relay
            with suppress(RuntimeError):  # the loop has just closed
                self._loop.call_soon_threadsafe(self._wake_after, transaction)

    async def stop(self) -> None:
        self._stop_at = time.monotonic() + _DRAIN_SECONDS
        self._wake.set()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._task, _STOP_SECONDS)

    def _wake_after(self, transaction: Transaction) -> None:
        # SQLAlchemy announces a commit before it happens, and has no event for afterwards.
        if transaction.is_active:
            self._loop.call_later(0.001, self._wake_after, transaction)
        else:
            self._wake.set()

    async def _run(self) -> None:
        while True:
            is_last_round = self._stop_at < math.inf
            self._wake.clear()
            try:
                while await self._relay_batch() and time.monotonic() < self._stop_at:
                    pass
                if self.backlog.pending:
                    await self._database.run(self.backlog.measure)
            except Exception as error:
                problem = " ".join([str(error) or repr(error), *getattr(error, "__notes__", [])])
                if problem != self._last_problem:
                    logger.warning("The outbox keeps its messages, and will try again. %s", problem)
                self._last_problem, self._failing_since = problem, min(self._failing_since, time.monotonic())
                if self._stop_at < math.inf:
                    return
                await asyncio.sleep(_PAUSE_SECONDS)
                continue
            if is_last_round:
                return
            with suppress(TimeoutError):
                async with asyncio.timeout(self._poll_seconds):
                    await self._wake.wait()

    async def _relay_batch(self) -> bool:
        """False if there is nothing to take."""
        database, claims = self._database, self._claims
        await self._measure_if_stale()
        positions = await database.run(lambda db: claims.next_batch(db, self._batch_size.rows))
        if not positions or not (rows := await self._claim(positions)):
            self._last_problem, self._failing_since = None, math.inf
            return False
        delivery = asyncio.create_task(self._deliver(rows))
        try:
            while not (await asyncio.wait([delivery], timeout=claims.seconds / 3))[0]:
                await database.run(lambda db: claims.extend(db, positions))
                await self._measure_if_stale()
            delivery.result()
        except BaseException:
            delivery.cancel()
            await asyncio.wait([delivery])
            await database.run(lambda db: claims.release(db, positions))  # another relay may have better luck
            raise
        self._batch_size.note_sent()
        self._last_problem, self._failing_since = None, math.inf
        return True

    async def _measure_if_stale(self) -> None:
        if self.backlog.is_stale:
            await self._database.run(self.backlog.measure)

    async def _claim(self, positions: list[int]) -> Sequence[Row[Any]]:
        claiming = asyncio.create_task(self._database.run(lambda db: self._claims.claim(db, positions)))
        try:
            return await asyncio.shield(claiming)
        except asyncio.CancelledError:
            # The claim may yet commit, so the release must follow it. If that fails, the claim runs out.
            with suppress(Exception):
                async with asyncio.timeout(self._claims.seconds):
                    await claiming
                    await self._database.run(lambda db: self._claims.release(db, positions))
            raise

    async def _deliver(self, rows: Sequence[Row[Any]], tries: int = _REFUSALS_TO_SET_ASIDE) -> None:
        """Send the rows and delete them, but for those that the broker refuses."""
        positions = [row.position for row in rows]
        try:
            await self._send(rows)
        except JmsError as error:
            if isinstance(error.__cause__, JmsTimeoutError):
                self._batch_size.note_held_up(len(rows))
            elif isinstance(error.__cause__, JmsConnectionError):
                self._batch_size.rows = 1  # if a message ends the link, those before it go, and the log names it
            if (refusal := _refusal_in(error)) is None:
                error.add_note(f"The next in line is {rows[0].outbox_id}, to {rows[0].destination}.")
                raise
            if half := len(rows) // 2:  # a refusal does not name its message
                await self._deliver(rows[:half])
                await self._deliver(rows[half:])
            elif tries > 1:  # it may have been meant for another sender on the same connection
                await self._deliver(rows, tries - 1)
            else:
                await self._database.run(lambda db: self._claims.set_aside(db, positions, str(refusal)))
                logger.error(
                    "Outbox message %s to %s is set aside until outbox.retry(). %s",
                    rows[0].outbox_id,
                    rows[0].destination,
                    refusal,
                )
        else:
            await self._database.run(lambda db: self._claims.delete(db, rows))

    async def _send(self, rows: Sequence[Row[Any]]) -> None:
        async with self._template.transaction():
            for count, row in enumerate(rows, 1):
                if due := to_message(row):
                    await self._template.send(row.destination, due[0], **due[1])
                else:
                    logger.warning("Outbox message %s to %s expired unsent.", row.outbox_id, row.destination)
                if count % _SENDS_PER_TURN == 0:
                    await asyncio.sleep(0)


def _refusal_in(error: JmsError) -> BaseException | None:
    """The cause, if it lies with a message: not with an outage, a full queue, the login or the broker's disk."""
    is_rollback = isinstance(error, TransactionRolledBackError)
    cause = error.__cause__ if is_rollback else error
    if isinstance(cause, MessageFormatError | InvalidDestinationError | UnsupportedError):
        return cause
    if not is_rollback or type(cause) not in (JmsSecurityError, BrokerError):  # a refused login is no rollback
        return None
    return None if isinstance(error, CommitRefusedError) else cause  # a refused commit speaks of the broker's store
