"""The decorator. It only marks the function; an application finds the marks and runs them."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import tzinfo
from typing import Any, TypeVar

from jmsframework.listener.declaration import add_mark
from jmsframework.model.durations import Duration
from jmsframework.model.errors import ConfigurationError
from jmsframework.model.retry import Retry

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True, slots=True, kw_only=True)
class JobDeclaration:
    cron: str | None
    zone: str | tzinfo | None
    every: Duration | None
    id: str | None
    retry: Retry | None
    timeout: Duration | None
    auto_startup: bool | str | None


def scheduled(
    cron: str | None = None,
    *,
    zone: str | tzinfo | None = None,
    every: Duration | None = None,
    id: str | None = None,
    retry: Retry | None = None,
    timeout: Duration | None = None,
    auto_startup: bool | str | None = None,
) -> Callable[[F], F]:
    """Run a function or method, plain or async, at each tick of a schedule, in one process of the application.

    `cron` has Spring's six fields or Unix's five, read in `zone` or else in the machine's. `every` ticks at each
    multiple of that time since 1970. Strings take `${key:default}`. Processes know a job by its `id`, which is the
    function's name unless it is given. A run that raises is not tried again, unless `retry` says so.
    A run that takes longer than `timeout` fails. The listeners' time-out in the settings does not count for a job.
    """
    if not isinstance(cron, str | None) or (cron is None) == (every is None):
        raise ConfigurationError(
            '@scheduled needs either cron or every, as in @scheduled(cron="0 0 3 * * ?") or @scheduled(every="10m").'
        )
    declaration = JobDeclaration(
        cron=cron, zone=zone, every=every, id=id, retry=retry, timeout=timeout, auto_startup=auto_startup
    )
    return lambda function: add_mark(function, declaration)
