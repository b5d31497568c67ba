"""One link to the broker, with the questions that are open on it. A reconnect makes a new one."""

from collections.abc import Callable, Sequence
from itertools import chain, repeat

from jmsframework.concurrency.future import Future
from jmsframework.concurrency.io_thread import IoThread
from jmsframework.model.errors import JmsConnectionError, JmsError, JmsTimeoutError
from jmsframework.transport.link import Link
from jmsframework.transport.url import Endpoint
from jmsframework.wire.commands import Command, ExceptionResponse, Response
from jmsframework.wire.faults import to_error

_COMMAND_IDS = range(1, 2**31)


class Channel:
    """For the I/O thread alone, but that any thread may read `is_open` and call `next_command_id`."""

    def __init__(self, io: IoThread, endpoint: Endpoint, receive: Callable[[Command], None]) -> None:
        self.endpoint = endpoint
        self.link: Link
        self.is_open = True
        #: Settled with the reason once the link is closed, before the open questions fail.
        self.closed: Future[JmsError] = Future()
        self.next_command_id = chain.from_iterable(repeat(_COMMAND_IDS)).__next__
        #: The id of the latest command.
        self.last_told = 0
        self._io = io
        self._receive = receive
        self._questions: dict[int, Future[None]] = {}

    def tell(self, command: Command) -> None:
        """Send a command that gets no answer."""
        command.command_id = self.last_told = self.next_command_id()
        self.link.send(command)

    def ask(self, command: Command, deadline: float) -> Future[None]:
        """Fails with the broker's refusal, JmsTimeoutError, or JmsConnectionError if the link goes first."""
        command.response_required = True
        try:
            if not self.is_open:
                raise self.loss()
            self.tell(command)
        except JmsError as error:
            refusal: Future[None] = Future()
            refusal.fail(error)
            return refusal
        return self.expect(command.command_id, deadline)

    def expect(self, command_id: int, deadline: float) -> Future[None]:
        """The answer to a command that has been written."""
        answer = self._questions[command_id] = Future()
        self._io.unless_done(answer, deadline, lambda: self._give_up(command_id))
        return answer

    def link_received(self, commands: Sequence[Command]) -> None:
        for command in commands:
            if not isinstance(command, Response):
                self._receive(command)
            elif answer := self._questions.pop(command.correlation_id, None):
                if isinstance(command, ExceptionResponse):
                    answer.fail(to_error(command.exception))
                else:
                    answer.succeed(None)

    def link_drained(self) -> None:
        """Producer windows bound what a client buffers, so nothing waits for this."""

    def link_closed(self, error: JmsError | None) -> None:
        self.is_open = False
        self.closed.succeed(error or JmsConnectionError("the connection was closed"))
        questions, self._questions = self._questions, {}
        for answer in questions.values():
            answer.fail(self.loss())

    def loss(self) -> JmsConnectionError:
        """The error for whatever needed this link, once it is closed."""
        return JmsConnectionError(f"The link to {self.endpoint} was lost: {self.closed.result()}.")

    def _give_up(self, command_id: int) -> None:
        if answer := self._questions.pop(command_id, None):
            answer.fail(JmsTimeoutError(f"The broker at {self.endpoint} did not answer in time. It is frozen or full."))
