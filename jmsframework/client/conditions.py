"""Why a listener is not at full speed, and since when. Each change is logged. For any thread."""

import logging
import math
import time
from dataclasses import dataclass
from typing import Literal

from jmsframework.concurrency.logs import get_logger

#: The first that applies is the one that shows.
SlowState = Literal["paused", "held back", "braking"]
_RANKS = {"paused": 0, "held back": 1, "braking": 2}
# A cause that comes and goes must not flood the log.
_LOG_AGAIN_SECONDS = 60.0

logger = get_logger("jmsframework.listener")


@dataclass(frozen=True, slots=True)
class Condition:
    state: str
    reason: str | None
    #: In epoch seconds.
    since: float


class Conditions:
    def __init__(self, listener_id: str) -> None:
        #: When the last one ended, in epoch seconds.
        self.cleared_at = 0.0
        #: By cause.
        self.active: dict[str, Condition] = {}
        self._listener_id = listener_id
        self._logged_at: dict[str, float] = {}
        self._logged: set[str] = set()

    def current(self) -> Condition | None:
        return min(self.active.copy().values(), key=lambda each: _RANKS[each.state], default=None)

    def enter(self, cause: str, state: SlowState, reason: str) -> None:
        earlier = self.active.get(cause)
        self.active[cause] = Condition(state, reason, earlier.since if earlier else time.time())
        is_due = time.monotonic() > self._logged_at.get(cause, -math.inf) + _LOG_AGAIN_SECONDS
        if earlier is None and (is_due or state == "paused"):
            self._logged_at[cause] = time.monotonic()
            self._logged.add(cause)
            self._log(logging.INFO if state == "paused" else logging.WARNING, f"is {state}: {reason}")

    def leave(self, cause: str) -> None:
        if ended := self.active.pop(cause, None):
            self.cleared_at = time.time()
            if cause in self._logged:
                self._logged.discard(cause)
                self._log(logging.INFO, f"is no longer {ended.state}, after {self.cleared_at - ended.since:.0f}s.")

    def _log(self, level: int, text: str) -> None:
        logger.log(level, "Listener %s %s", self._listener_id, text, extra={"listener_id": self._listener_id})
