"""Waits for SIGINT, SIGTERM, or any other reason to stop."""

import signal
import threading
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Self

from jmsframework.model.errors import JmsError

# A signal that comes just as the wait begins, or goes to another thread, does not end the wait by itself.
_WAKE_SECONDS = 0.25


class StopRequest:
    """On the main thread, it takes both signals for the length of its block. A second one ends the process at once."""

    def __init__(self) -> None:
        # Unlike an Event, this queue may be written by a signal handler.
        self._reasons: SimpleQueue[JmsError | None] = SimpleQueue()
        is_main = threading.current_thread() is threading.main_thread()
        self._signals = (signal.SIGINT, signal.SIGTERM) if is_main else ()

    def make(self, failure: JmsError | None = None) -> None:
        self._reasons.put(failure)

    def wait(self) -> None:
        """Raises the failure, if the first request came with one."""
        while True:
            with suppress(Empty):
                if failure := self._reasons.get(timeout=_WAKE_SECONDS):
                    raise failure
                return

    def __enter__(self) -> Self:
        self._previous = {number: signal.signal(number, self._take_signal) for number in self._signals}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _take_signal(self, *_: object) -> None:
        for number in self._signals:
            signal.signal(number, signal.SIG_DFL)
        self.make()
