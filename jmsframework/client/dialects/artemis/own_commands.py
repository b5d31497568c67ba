"""The commands that the link to Artemis adds to the client's. For the I/O thread."""

from collections.abc import Callable
from itertools import chain, repeat

from jmsframework.transport.link import Link
from jmsframework.wire.commands import Command, ExceptionResponse, Response

#: Gets the refusal, or None.
OnAnswer = Callable[[ExceptionResponse | None], None]

# Negative, so that they never meet the client's.
_COMMAND_IDS = range(-1, -(2**31), -1)


class OwnCommands:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._next_id = chain.from_iterable(repeat(_COMMAND_IDS)).__next__
        self._questions: dict[int, OnAnswer] = {}

    def tell(self, command: Command) -> None:
        command.command_id = self._next_id()
        self._link.send(command)

    def ask(self, command: Command, on_answer: OnAnswer) -> int:
        command.response_required = True
        self.tell(command)
        self._questions[command.command_id] = on_answer
        return command.command_id

    def forget(self, command_id: int) -> None:
        self._questions.pop(command_id, None)

    def note_answer(self, response: Response) -> None:
        if on_answer := self._questions.pop(response.correlation_id, None):
            on_answer(response if isinstance(response, ExceptionResponse) else None)
