"""How often, and how soon, a message that failed is tried again."""

import math
from dataclasses import dataclass, field

from jmsframework.model.durations import Duration, to_seconds
from jmsframework.model.errors import ConfigurationError
from jmsframework.transport.url import UrlOptions


@dataclass(frozen=True, slots=True)
class Retry:
    """The first retry waits `initial_delay`, each later one `multiplier` times longer, up to `max_delay`.

    `max_redeliveries=-1` retries for ever. An exception in `never` is dead-lettered at once.
    """

    max_redeliveries: int = 6
    initial_delay: Duration = 1.0
    multiplier: float = 2.0
    max_delay: Duration = 30.0
    never: tuple[type[BaseException], ...] = field(default=(), kw_only=True)
    #: A fixed wait for every retry but the first, which is ActiveMQ's `redeliveryDelay`.
    later_delay: Duration | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        to_seconds(self.initial_delay, "Retry.initial_delay")
        to_seconds(self.max_delay, "Retry.max_delay")
        if self.max_redeliveries < -1 or not self.multiplier >= 1:
            raise ConfigurationError(
                "Retry needs max_redeliveries of 0 or more (-1 is for ever) and a multiplier of 1 or more, "
                f"not {self.max_redeliveries} and {self.multiplier}."
            )
        never = self.never
        object.__setattr__(self, "never", (never,) if isinstance(never, type) else tuple(never))

    def allows(self, failures: int) -> bool:
        """Whether a message that has failed this many times gets another try."""
        return self.max_redeliveries == -1 or failures <= self.max_redeliveries

    def delay_after(self, failures: int) -> float:
        if failures > 1 and self.later_delay is not None:
            return to_seconds(self.later_delay, "later_delay")
        initial = to_seconds(self.initial_delay, "initial_delay")
        ceiling = max(initial, to_seconds(self.max_delay, "max_delay"))
        growth = math.exp(min(100.0, math.log(self.multiplier) * (failures - 1)))  # bounded: no overflow
        return min(ceiling, round(initial * growth, 6))


def retry_from_url(options: UrlOptions) -> Retry:
    """Read `jms.redeliveryPolicy.*`. What the URL leaves out keeps our default, not ActiveMQ's."""
    prefix, defaults = "jms.redeliveryPolicy.", Retry()
    later = options.seconds(prefix + "redeliveryDelay", None, least=0)
    backs_off = options.flag(prefix + "useExponentialBackOff", later is None)
    initial = defaults.initial_delay if later is None else later
    initial = options.seconds(prefix + "initialRedeliveryDelay", initial, least=0)
    return Retry(
        options.integer(prefix + "maximumRedeliveries", defaults.max_redeliveries),
        # A back-off cannot grow from zero, so ActiveMQ goes on from `redeliveryDelay`.
        initial or (later or 0 if backs_off else 0),
        options.number(prefix + "backOffMultiplier", defaults.multiplier, least=1) if backs_off else 1,
        options.seconds(prefix + "maximumRedeliveryDelay", defaults.max_delay),
        later_delay=None if backs_off else later,
    )
