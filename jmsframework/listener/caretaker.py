"""Where Django's database connections get looked after. A process that has not imported Django never loads that."""

import sys
from collections.abc import Callable
from typing import Protocol


class Caretaker(Protocol):
    def begin_call(self) -> Callable[[], None] | None:
        """In a worker, before it converts a message. Gives what the worker calls once it is done with the message."""

    def end_thread(self) -> None:
        """The last thing that a worker's thread does."""

    def end_listener(self) -> None:
        """After a listener's workers have finished."""


_load: Callable[[], Caretaker]


def register_caretaker(load: Callable[[], Caretaker]) -> None:
    global _load
    _load = load


def find_caretaker() -> Caretaker | None:
    """Asked each time, since a hook or a handler may be the first to import Django."""
    return _load() if "django.db" in sys.modules else None
