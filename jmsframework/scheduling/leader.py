"""Turns the reports of many processes, that a tick is due, into one message on the job's tick queue.

Every process has an exclusive consumer on the job's clock queue, so the broker elects the leader: the one that gets
the reports. The leader leaves the latest report that it has dealt with unacknowledged, as a bookmark. That is then
the oldest message on the queue, so the next leader gets it first, and knows which ticks are over. The bookmark moves
in the transaction that sends the tick, so neither a crash nor a lost link can repeat one.
"""

from contextlib import aclosing
from datetime import UTC, datetime, timedelta

from jmsframework.client import LARGEST_PREFETCH, Delivery, OutgoingMessage, Session, Subscription
from jmsframework.concurrency.logs import get_logger
from jmsframework.concurrency.waiting import block
from jmsframework.model.errors import MessageFormatError
from jmsframework.scheduling.config import JobConfig, exclusively
from jmsframework.scheduling.schedule import EPOCH, Schedule
from jmsframework.scheduling.tick import read_due, tick_message

# One report from a clock that is a year ahead would otherwise silence the job for a year.
_MOST_CLOCK_SKEW = timedelta(minutes=1)

logger = get_logger("jmsframework.scheduling")


class Leader:
    """Every process has one for each job, which is idle until the broker elects it. For the ticker's thread."""

    def __init__(self, config: JobConfig, schedule: Schedule, session: Session) -> None:
        #: Ticks that came while an earlier one was still running, or that were overtaken by the next.
        self.skipped = 0
        self._config = config
        self._schedule = schedule
        self._session = session
        self._bookmark: Delivery | None = None
        self.subscription = self._subscribe()

    @property
    def problem(self) -> str | None:
        """For any thread."""
        bookmark = self._bookmark
        if bookmark is None or bookmark.is_stale or not _is_far_ahead(due := _due_of(bookmark)):
            return None
        return (
            f"Its last tick was at {due.isoformat()}, which is ahead of this machine's clock, and no earlier one will "
            f"run. Set the clocks right. To forget that tick, stop all processes and purge {self._config.clock_queue}."
        )

    async def serve(self, seconds: float) -> None:
        """Deal with one report, if one comes within this time."""
        if self.subscription.ended.done:
            self.subscription = self._subscribe()
            await block(self.subscription.open())
        for report in await self.subscription.receive(seconds, block):
            if self._bookmark is None or self._bookmark.is_stale:
                self._bookmark = report
                continue
            try:
                await self._decide(report, self._bookmark)
            except Exception:
                # Only the broker knows what took effect. It takes all reports back, in order, and elects a leader.
                await block(self.subscription.close())
                raise

    def _subscribe(self) -> Subscription:
        return self._session.pull(exclusively(self._config.clock_queue), prefetch=LARGEST_PREFETCH)

    async def _decide(self, report: Delivery, bookmark: Delivery) -> None:
        due = _due_of(report)
        if _is_far_ahead(due):
            self._warn(due, "was reported by a process whose clock is over a minute ahead of this one's, and must wait")
        if due <= _due_of(bookmark) or _is_far_ahead(due):
            await block(self._session.transaction([report]).commit())
            return
        obstacle = await self._obstacle_to(due)
        transaction = self._session.transaction([bookmark])
        if obstacle is None:
            await transaction.send(OutgoingMessage(self._config.tick_queue, tick_message(due)), block)
        await block(transaction.commit())
        self._bookmark = report
        if obstacle is not None:
            self.skipped += 1
            self._warn(due, f"is skipped: {obstacle}")

    async def _obstacle_to(self, due: datetime) -> str | None:
        if self._schedule.next_after(due) <= datetime.now(UTC):
            return "the next one is due already"
        # A browse also shows a message that a consumer has and has not acknowledged.
        async with aclosing(self._session.browse(self._config.tick_queue, None, block)) as unfinished:
            return "an earlier one has not finished" if await anext(unfinished, None) else None

    def _warn(self, due: datetime, text: str) -> None:
        job_id, when = self._config.listener.id, due.astimezone(self._config.zone).isoformat()
        logger.warning("Job %s: the tick of %s %s", job_id, when, text, extra={"listener_id": job_id})


def _due_of(report: Delivery) -> datetime:
    try:
        return read_due(report.read())
    except MessageFormatError:  # somebody's stray message, which must not stop the job
        return EPOCH


def _is_far_ahead(due: datetime) -> bool:
    return due > datetime.now(UTC) + _MOST_CLOCK_SKEW
