"""What a test can look at afterwards: failures and dead letters."""

from dataclasses import dataclass
from typing import Self

from jmsframework import Destination, Message
from jmsframework.admin import dead_letters


@dataclass(frozen=True, slots=True)
class DeadLetter:
    """A message that was given up, with where and why it failed."""

    #: The queue or topic on which it failed.
    destination: Destination | None
    #: The exception's class name and text.
    cause: str
    message: Message

    @classmethod
    def of(cls, message: Message) -> Self:
        """Describe a message from the dead letter queue."""
        return cls(message.original_destination, dead_letters.DeadLetter(message).cause or "", message)


class Failures:
    """The exceptions that listeners caught, which a test would otherwise find only in the log."""

    def __init__(self) -> None:
        self.errors: list[BaseException] = []
        self._checked = 0

    def take_unchecked(self) -> list[BaseException]:
        fresh = self.errors[self._checked :]
        self._checked += len(fresh)
        return fresh


def is_failed_assertion(error: BaseException) -> bool:
    """An `assert`, or pytest's `fail`, which is no Exception."""
    if isinstance(error, BaseExceptionGroup):
        return any(map(is_failed_assertion, error.exceptions))
    return isinstance(error, AssertionError) or type(error).__name__ == "Failed"
