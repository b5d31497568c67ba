"""A job as its application shows it: `app.jobs[id]`. For any thread."""

from datetime import UTC, datetime

from jmsframework.client import OutgoingMessage, Session
from jmsframework.concurrency.waiting import block, run_blocking
from jmsframework.listener.listener import Listener
from jmsframework.scheduling.config import JobConfig
from jmsframework.scheduling.tick import tick_message
from jmsframework.scheduling.ticker import Ticker


class Job:
    """A `@scheduled` job of a running application, as found in `app.jobs`."""

    def __init__(self, config: JobConfig, listener: Listener, session: Session) -> None:
        self.id = listener.id
        #: Runs the ticks. It has the job's state and counts, and stops and starts the job in this process.
        self.listener = listener
        self.schedule = str(config.schedule or "off")
        self.ticker: Ticker | None = None
        if config.schedule is not None and not Ticker.are_held:
            self.ticker = Ticker(config, config.schedule, session, lambda: listener.running)
        self._config = config
        self._session = session

    @property
    def next_tick(self) -> datetime | None:
        """In the job's zone. None while this process does not run the job by the clock."""
        if self.ticker is None or not self.listener.running:
            return None
        return self.ticker.next_tick.astimezone(self._config.zone)

    @property
    def skipped(self) -> int:
        """How many ticks this process has skipped as the leader."""
        return self.ticker.leader.skipped if self.ticker else 0

    def fire(self, due: datetime | None = None) -> None:
        """Add a tick, which runs once any earlier one has finished. This blocks until the broker has it.

        `due` is now by default. One with no zone is read in the job's.
        """
        due = due or datetime.now(UTC)
        tick = tick_message(due if due.tzinfo else due.replace(tzinfo=self._config.zone))
        outgoing = OutgoingMessage(self._config.tick_queue, tick)
        run_blocking(self._session.send(outgoing, self._session.options.deadline(), block))

    def __repr__(self) -> str:
        return f"<Job {self.id} at {self.schedule}, {self.listener.state}>"
