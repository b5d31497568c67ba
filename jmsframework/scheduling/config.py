"""A job's declaration, completed from the settings and checked."""

from dataclasses import dataclass, replace
from datetime import UTC, timedelta, tzinfo
from urllib.parse import quote
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from jmsframework.config import Settings
from jmsframework.listener.config import ListenerConfig, resolve_config
from jmsframework.listener.declaration import Declaration
from jmsframework.messaging.context import MessagingContext
from jmsframework.model.ack_mode import AckMode
from jmsframework.model.destination import Queue
from jmsframework.model.durations import to_seconds
from jmsframework.model.errors import ConfigurationError
from jmsframework.model.retry import Retry
from jmsframework.scheduling.declaration import JobDeclaration
from jmsframework.scheduling.schedule import Interval, Schedule

#: Spring's way to switch a job off from the settings.
_OFF = "-"
_SHORTEST_INTERVAL, _LONGEST_INTERVAL = timedelta(milliseconds=100), timedelta(days=366)


@dataclass(frozen=True, slots=True, kw_only=True)
class JobConfig:
    #: The listener that runs the job's ticks.
    listener: ListenerConfig
    #: None if the job is switched off.
    schedule: Schedule | None
    #: Holds the tick that is running or about to.
    tick_queue: Queue
    #: Where the processes report that a tick is due.
    clock_queue: Queue

    @property
    def zone(self) -> tzinfo:
        return self.schedule.zone if self.schedule else UTC


def resolve_job(declared: JobDeclaration, job_id: str, context: MessagingContext) -> JobConfig:
    schedule = _schedule_of(declared, context.settings)
    if declared.retry and declared.retry.delayed:
        raise ConfigurationError("A job's next tick is its later try. Remove delayed= from its Retry.")
    # Quoted, since a comma, a star or a question mark has a meaning in a queue's name.
    name = f"{quote(_application_name(context), safe='').replace('.', '%2E')}.{quote(job_id, safe='')}"
    tick_queue = Queue(f"jmsframework.ticks.{name}")
    listener = Declaration(
        destination=exclusively(tick_queue),
        id=job_id,
        selector=None,
        concurrency=1,
        subscription=None,
        ack=AckMode.TRANSACTED.value,
        send_to=None,
        retry=replace(declared.retry or Retry(max_redeliveries=0), max_postponements=0),
        batch_size=None,
        batch_wait=0,
        auto_startup=declared.auto_startup,
        converter=None,
        timeout=declared.timeout or 0,
        rate_limit=None,
    )
    return JobConfig(
        listener=replace(resolve_config(listener, job_id, context), rate_limit=None, brake_after=0),
        schedule=schedule,
        tick_queue=tick_queue,
        clock_queue=Queue(f"jmsframework.clock.{name}"),
    )


def exclusively(queue: Queue) -> Queue:
    """The broker gives all messages to one such consumer, and picks another only when that one is gone."""
    return Queue(f"{queue.name}?consumer.exclusive=true")


def _application_name(context: MessagingContext) -> str:
    if name := context.settings.spring.application.name:
        return name
    if all(endpoint.scheme == "vm" for endpoint in context.options.with_detour().url.endpoints):
        return "application"
    raise ConfigurationError(
        "Set spring.application.name. The processes of one name share each tick, and with no name "
        "another application on this broker could take them."
    )


def _schedule_of(declared: JobDeclaration, settings: Settings) -> Schedule | None:
    zone = settings.resolve(declared.zone) if isinstance(declared.zone, str) else declared.zone
    every = settings.resolve(declared.every) if isinstance(declared.every, str) else declared.every
    if declared.cron is not None:
        from jmsframework.scheduling.cron import Cron  # most applications have no job, and start sooner without it

        expression, known_zone = settings.resolve(declared.cron), _find_zone(zone)
        return None if expression.strip() == _OFF else Cron(expression, known_zone)
    if zone:
        raise ConfigurationError("zone has no effect on every, which counts real time. Remove it, or use cron.")
    if every is None or every == _OFF:
        return None
    seconds = to_seconds(every, "every")
    if not _SHORTEST_INTERVAL.total_seconds() <= seconds <= _LONGEST_INTERVAL.total_seconds():
        raise ConfigurationError(f'every is {every!r}. Give a time from "100ms" to "366d".')
    return Interval(timedelta(seconds=seconds))


def _find_zone(zone: str | tzinfo | None) -> tzinfo:
    from tzlocal import get_localzone

    if isinstance(zone, tzinfo):
        return zone
    try:
        return ZoneInfo(zone.strip()) if zone else get_localzone()
    except (ZoneInfoNotFoundError, ValueError, OSError, AttributeError):
        problem = f"There is no time zone {zone!r}" if zone else "This machine's time zone has no known name"
        raise ConfigurationError(f"{problem}. Give zone an IANA name, such as 'Asia/Shanghai' or 'UTC'.") from None
