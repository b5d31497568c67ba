"""Whether an application can do its work right now."""

from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True, slots=True, kw_only=True)
class Health:
    """UP when the broker is connected and every started listener is consuming. True when UP."""

    status: Literal["UP", "DOWN"]
    #: The broker's address, without credentials or options.
    broker: str
    #: The state of each listener, by id.
    listeners: dict[str, str] = field(default_factory=dict)
    #: Why it is DOWN.
    problem: str | None = None
    #: Figures from the application's other parts, such as `{"outbox": {"pending": 3, "lag_seconds": 0.2}}`.
    details: dict[str, Any] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return self.status == "UP"
