"""Ends the calls that pass their listener's `timeout`, and reports those that take long without one."""

import logging
import time
from collections.abc import Iterable

from jmsframework.client import Conditions, ListenerSubscription
from jmsframework.listener.processor import MessageProcessor
from jmsframework.listener.workers import WorkerPool

#: Without a `timeout`, a call is reported after this long.
SLOW_CALL_SECONDS = 30.0
# Threads cannot be ended. With this many left behind, the listener takes no more, and only a restart helps.
_MOST_ABANDONED = 100
_LOOK_SECONDS = 1.0


class Watchdog:
    """For the container's own thread."""

    def __init__(
        self,
        processors: Iterable[MessageProcessor],
        workers: WorkerPool,
        concurrency: int,
        subscription: ListenerSubscription,
        conditions: Conditions,
    ) -> None:
        #: Whether too many abandoned handlers are still running. For any thread.
        self.is_exhausted = False
        self._processors = list(processors)
        self._workers = workers
        self._concurrency = concurrency
        self._subscription = subscription
        self._conditions = conditions

    def look(self) -> float:
        """Gives the seconds until the next look. A call that starts meanwhile cannot be overdue before that."""
        now, next_look, slow = time.monotonic(), SLOW_CALL_SECONDS, 0
        for processor in self._processors:
            limit = processor.config.timeout or SLOW_CALL_SECONDS
            next_look = min(next_look, limit)
            for call in processor.running.copy():
                if (seconds_left := call.started + limit - now) > 0:
                    next_look = min(next_look, seconds_left)
                elif not processor.config.timeout:
                    slow += 1
                    if not call.was_reported:
                        call.was_reported = True
                        text = f"has been running for {limit:g}s, and has no timeout=. It is at:\n{call.worker.stack()}"
                        processor.log(logging.WARNING, call, text.rstrip())
                elif chore := processor.time_out(call):
                    self._workers.replace(call.worker, chore)
        self._note_slow(slow)
        self._note_abandoned(len(self._workers.abandoned))
        waited = self._workers.waiting_for_loop()
        self._note_blocked_loop(waited >= SLOW_CALL_SECONDS)
        return min(next_look, _LOOK_SECONDS) if slow or waited else next_look

    def _note_slow(self, count: int) -> None:
        if count >= self._concurrency:
            reason = f"each of its {count} worker(s) has been in one call for over {SLOW_CALL_SECONDS:g}s."
            self._conditions.enter("slow calls", "held back", reason)
        else:
            self._conditions.leave("slow calls")

    def _note_blocked_loop(self, is_blocked: bool) -> None:
        """No time-out can end an `async def` that never awaits, and it stalls all other listeners on its loop."""
        if is_blocked:
            reason = f"its event loop has been blocked for over {SLOW_CALL_SECONDS:g}s. Does an async def block?"
            self._conditions.enter("loop", "held back", reason)
        else:
            self._conditions.leave("loop")

    def _note_abandoned(self, count: int) -> None:
        is_exhausted = count >= _MOST_ABANDONED + self._concurrency
        if is_exhausted and not self.is_exhausted:
            self._subscription.pause(self)
            self._conditions.enter("abandoned", "held back", f"{count} calls that ran out of time have not ended.")
        elif self.is_exhausted and not is_exhausted:
            self._subscription.resume(self)
            self._conditions.leave("abandoned")
        self.is_exhausted = is_exhausted
