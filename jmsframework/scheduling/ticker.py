"""Watches the clock for one job, and reports each tick to the job's leader, in whichever process that is."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import ClassVar

from jmsframework.client import OutgoingMessage, Session
from jmsframework.concurrency.future import Future
from jmsframework.concurrency.logs import get_logger
from jmsframework.concurrency.waiting import block, run_blocking
from jmsframework.model.causes import describe
from jmsframework.model.errors import JmsConnectionError, JmsError
from jmsframework.scheduling.config import JobConfig
from jmsframework.scheduling.leader import Leader
from jmsframework.scheduling.schedule import EPOCH, Schedule
from jmsframework.scheduling.tick import tick_message

# The wall clock can be set, or the machine suspended, so no wait is trusted for longer than this.
_LONGEST_WAIT_SECONDS = 1.0
_TRY_AGAIN_SECONDS = 0.5
# A stop that takes longer waits for a frozen broker. The listeners must not, and the connection is closed after them.
_STOP_SECONDS = 1.0

logger = get_logger("jmsframework.scheduling")


class Ticker:
    """Its public methods are for any thread, and never wait."""

    are_held: ClassVar[bool] = False

    def __init__(self, config: JobConfig, schedule: Schedule, session: Session, is_wanted: Callable[[], bool]) -> None:
        """It reports a tick only while `is_wanted`, so that none is left waiting when no process runs the job."""
        self.leader = Leader(config, schedule, session)
        self._config = config
        self._schedule = schedule
        self._session = session
        self._is_wanted = is_wanted
        self._looked_at = datetime.now(UTC)
        self.next_tick = schedule.next_after(self._looked_at)
        # A first report, of no tick, shows at once whether this user may write to the queue.
        self._unreported: datetime | None = EPOCH
        self._failure: str | None = None
        self._stopping = threading.Event()
        self._stopped = Future.of(None)

    @property
    def problem(self) -> str | None:
        return self._failure or self.leader.problem

    def start(self) -> Future[None]:
        """Fails if the broker refuses the consumer."""
        opened, stopped = self.leader.subscription.open(), Future[None]()
        name = f"jms-ticker-{self._config.listener.id}"
        threading.Thread(target=self._run, args=(stopped,), name=name, daemon=True).start()
        self._stopped = stopped
        return opened

    def stop(self) -> Future[None]:
        self._stopping.set()
        self.leader.subscription.stop_taking()
        limit = threading.Timer(_STOP_SECONDS, self._stopped.succeed, [None])
        limit.start()
        self._stopped.on_done(limit.cancel)
        return self._stopped

    # What follows runs on the ticker's own thread.

    def _run(self, stopped: Future[None]) -> None:
        try:
            while not self._stopping.is_set():
                try:
                    run_blocking(self._step())
                except Exception as error:
                    self._note_failure(error)
                    self._stopping.wait(_TRY_AGAIN_SECONDS)
        finally:
            self.leader.subscription.close().on_done(lambda: stopped.succeed(None))

    async def _step(self) -> None:
        self._look_at_clock()
        if self._unreported is not None and self._session.problem is None:
            await self._report(self._unreported)
            self._unreported = None
        seconds = (self.next_tick - datetime.now(UTC)).total_seconds()
        await self.leader.serve(max(0, min(seconds, _LONGEST_WAIT_SECONDS)))
        self._failure = None

    def _look_at_clock(self) -> None:
        now = datetime.now(UTC)
        if now >= self.next_tick and self._is_wanted():
            self._unreported = self.next_tick
        if not self._looked_at <= now < self.next_tick:
            self.next_tick = self._schedule.next_after(now)
        self._looked_at = now

    async def _report(self, due: datetime) -> None:
        # The leader takes the oldest message for its bookmark. On an empty queue that must not be the tick itself.
        transaction = self._session.transaction()
        for each in (EPOCH, due):
            await transaction.send(OutgoingMessage(self._config.clock_queue, tick_message(each)), block)
        await block(transaction.commit())

    def _note_failure(self, error: Exception) -> None:
        # A lost link is the connection's to log and to show in health.
        if self._stopping.is_set() or self._session.problem or isinstance(error, JmsConnectionError):
            return
        if self._failure is None:
            job_id, trace = self._config.listener.id, None if isinstance(error, JmsError) else error
            text = "Job %s cannot tick, and keeps trying: %s"
            logger.error(text, job_id, describe(error), exc_info=trace, extra={"listener_id": job_id})
        self._failure = describe(error)


@contextlib.contextmanager
def holding_tickers() -> Iterator[None]:
    """For the test kit: no job of an application that starts in this block is fired by the clock."""
    previous, Ticker.are_held = Ticker.are_held, True
    try:
        yield
    finally:
        Ticker.are_held = previous
