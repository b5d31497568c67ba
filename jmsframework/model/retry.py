"""How often, and how soon, a message that failed is tried again."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from jmsframework.model.durations import Duration, to_seconds
from jmsframework.model.errors import ConfigurationError

_USUAL_MAX_DELAY = 30.0
_USUAL_REDELIVERIES = 6
_LONGEST_PARKING_SECONDS = 366 * 24 * 3600


class RetryAfter(Exception):
    """Raise it in a handler to have the message parked for this long. That uses up no try."""

    def __init__(self, time: Duration) -> None:
        super().__init__(time)
        self.seconds = _parking_seconds(time, "The time of RetryAfter")

    def __str__(self) -> str:
        return f"asked to wait {self.seconds:g}s"


@dataclass(frozen=True, slots=True)
class Retry:
    """The first retry waits `initial_delay`, each later one `multiplier` times longer, up to `max_delay`.

    With no `max_delay`, waits grow to 30 seconds, or to the sixth wait if your own figures make that longer.
    `max_redeliveries=-1` retries for ever. An exception in `never` is dead-lettered at once.
    When these quick tries are spent, the message is parked on the broker for each time in `delayed`, and gets
    one more try after each.
    """

    max_redeliveries: int = _USUAL_REDELIVERIES
    initial_delay: Duration = 1.0
    multiplier: float = 2.0
    max_delay: Duration | None = None
    never: tuple[type[BaseException], ...] = field(default=(), kw_only=True)
    delayed: Sequence[Duration] = field(default=(), kw_only=True)
    #: How often one message may raise RetryAfter. After that, each counts as a failure.
    max_postponements: int = field(default=100, kw_only=True)
    #: A fixed wait for every retry but the first, which is ActiveMQ's `redeliveryDelay`.
    later_delay: Duration | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if type(self.max_redeliveries) is not int or self.max_redeliveries < -1:
            raise ConfigurationError(
                f"Retry.max_redeliveries is {self.max_redeliveries!r}. Give a whole number from 0, or -1 for no end."
            )
        if not isinstance(self.multiplier, int | float) or not 1 <= self.multiplier < math.inf:
            raise ConfigurationError(f"Retry.multiplier is {self.multiplier!r}. Give a number, 1 or more.")
        first = to_seconds(self.initial_delay, "Retry.initial_delay")
        if first == math.inf:
            raise ConfigurationError("Retry.initial_delay is infinite, so no retry would come. Give a time.")
        if self.max_delay is not None and (longest := to_seconds(self.max_delay, "Retry.max_delay")) < first:
            raise ConfigurationError(
                f"A retry's initial delay of {first:g}s is above its max delay of {longest:g}s. Change one of them."
            )
        if self.later_delay is not None:
            to_seconds(self.later_delay, "Retry.later_delay")
        never = tuple(self.never) if isinstance(self.never, tuple | list | set | frozenset) else (self.never,)
        for each in never:
            if not (isinstance(each, type) and issubclass(each, BaseException)):
                raise ConfigurationError(f"Retry.never has {each!r}. Give exception classes, as in never=(KeyError,).")
        object.__setattr__(self, "never", never)
        self._check_parking()

    def _check_parking(self) -> None:
        if not isinstance(self.delayed, list | tuple):
            raise ConfigurationError(f'Retry.delayed is {self.delayed!r}. Give a list, such as ["1m", "1h"].')
        object.__setattr__(self, "delayed", tuple(_parking_seconds(each, "Retry.delayed") for each in self.delayed))
        if self.delayed and self.max_redeliveries == -1:
            raise ConfigurationError(
                "With max_redeliveries=-1 the quick tries never end, so delayed would never apply."
            )
        if type(self.max_postponements) is not int or self.max_postponements < 0:
            raise ConfigurationError(f"Retry.max_postponements is {self.max_postponements!r}. Give a whole number.")

    def allows(self, failures: int) -> bool:
        """Whether a message that has failed this many times gets another try."""
        return self.max_redeliveries == -1 or failures <= self.max_redeliveries

    def delay_after(self, failures: int) -> float:
        """The seconds to wait before the next quick try of a message that has failed this many times."""
        if failures > 1 and self.later_delay is not None:
            return to_seconds(self.later_delay, "later_delay")
        if self.max_delay is not None:
            return min(self._grown(failures), to_seconds(self.max_delay, "max_delay"))
        sixth = self._grown(_USUAL_REDELIVERIES)
        # The default figures give 32 seconds, which is rounded down.
        return min(self._grown(failures), sixth if sixth > 32 else _USUAL_MAX_DELAY)

    def parking_after(self, failures: int) -> float | None:
        """How long to park a message whose quick tries are spent. None when it has had all its tries."""
        index = failures - self.max_redeliveries - 1
        return to_seconds(self.delayed[index], "delayed") if index < len(self.delayed) else None

    def _grown(self, failures: int) -> float:
        growth = math.exp(min(100.0, math.log(self.multiplier) * (failures - 1)))  # bounded: no overflow
        return round(to_seconds(self.initial_delay, "initial_delay") * growth, 6)


def _parking_seconds(time: Duration, name: str) -> float:
    if (seconds := to_seconds(time, name)) > _LONGEST_PARKING_SECONDS:
        raise ConfigurationError(f"{name} has {time!r}, and a message can be parked for a year at most.")
    return seconds
