"""Whether an application can do its work right now."""

from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True, slots=True, kw_only=True)
class Health:
    """True unless it is DOWN, which is what a readiness probe asks."""

    #: DOWN without a broker, or with a listener that cannot consume. DEGRADED with one that is braking or held back.
    status: Literal["UP", "DEGRADED", "DOWN"]
    #: False only for what a restart would cure, which is what a liveness probe asks.
    live: bool = True
    #: The default broker's address, without credentials or options.
    broker: str
    #: The state of each listener, by id.
    listeners: dict[str, str] = field(default_factory=dict)
    #: Why it is not UP.
    problem: str | None = None
    #: More on each listener under `listeners`, on each of several brokers under `brokers`, and on other
    #: parts, such as `{"outbox": {"pending": 3, "lag_seconds": 0.2}}`.
    details: dict[str, Any] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return self.status != "DOWN"
