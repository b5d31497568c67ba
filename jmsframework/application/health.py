"""Whether an application can do its work right now."""

from dataclasses import dataclass, field
from typing import Literal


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

    def __bool__(self) -> bool:
        return self.status == "UP"
