"""How often, and how soon, a message that failed is tried again."""

import math
from dataclasses import dataclass, field

from jmsframework.model.durations import Duration, to_seconds
from jmsframework.model.errors import ConfigurationError

_USUAL_MAX_DELAY = 30.0
_USUAL_REDELIVERIES = 6


@dataclass(frozen=True, slots=True)
class Retry:
    """The first retry waits `initial_delay`, each later one `multiplier` times longer, up to `max_delay`.

    With no `max_delay`, waits grow to 30 seconds, or to the sixth wait if your own figures make that longer.
    `max_redeliveries=-1` retries for ever. An exception in `never` is dead-lettered at once.
    """

    max_redeliveries: int = _USUAL_REDELIVERIES
    initial_delay: Duration = 1.0
    multiplier: float = 2.0
    max_delay: Duration | None = None
    never: tuple[type[BaseException], ...] = field(default=(), kw_only=True)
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

    def allows(self, failures: int) -> bool:
        """Whether a message that has failed this many times gets another try."""
        return self.max_redeliveries == -1 or failures <= self.max_redeliveries

    def delay_after(self, failures: int) -> float:
        if failures > 1 and self.later_delay is not None:
            return to_seconds(self.later_delay, "later_delay")
        if self.max_delay is not None:
            return min(self._grown(failures), to_seconds(self.max_delay, "max_delay"))
        sixth = self._grown(_USUAL_REDELIVERIES)
        # The default figures give 32 seconds, which is rounded down.
        return min(self._grown(failures), sixth if sixth > 32 else _USUAL_MAX_DELAY)

    def _grown(self, failures: int) -> float:
        growth = math.exp(min(100.0, math.log(self.multiplier) * (failures - 1)))  # bounded: no overflow
        return round(to_seconds(self.initial_delay, "initial_delay") * growth, 6)
