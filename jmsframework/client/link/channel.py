"""One link to the broker, with the questions that are open on it. A reconnect makes a new one."""

from collections.abc import Callable, Sequence
from itertools import chain, repeat
from typing import Any

from jmsframework.client.dialects import Dialect
from jmsframework.client.link.clock import BrokerClock
from jmsframework.concurrency.affinity import IO_THREAD_ONLY, this_thread
from jmsframework.concurrency.future import Future
from jmsframework.concurrency.io_thread import IoThread
from jmsframework.model.errors import JmsConnectionError, JmsError, JmsTimeoutError
from jmsframework.transport.link import Link
from jmsframework.transport.url import BrokerAddress
from jmsframework.wire.commands import BrokerInfo, Command, ExceptionResponse, MessageDispatch, Response
from jmsframework.wire.faults import to_error

_COMMAND_IDS = range(1, 2**31)


class Channel:
    """For the I/O thread. Any thread may read its attributes and call `next_command_id`."""

    def __init__(self, io: IoThread, endpoint: BrokerAddress) -> None:
        self.endpoint = endpoint
        self.link: Link
        self.greeting: Future[BrokerInfo] = Future()
        #: Set at the login.
        self.dialect: Dialect
        self.clock = BrokerClock()
        self.is_open = True
        #: Settled with the reason once the link is closed, before the open questions fail.
        self.closed: Future[JmsError] = Future()
        #: Who gets the messages of each consumer, by the number in its id.
        self.consumers: dict[int, Callable[[MessageDispatch], None]] = {}
        #: Who gets the broker's other commands, by their class.
        self.routes: dict[type[Command], Callable[[Any], None]] = {BrokerInfo: self.greeting.succeed}
        self.next_command_id = chain.from_iterable(repeat(_COMMAND_IDS)).__next__
        #: The ids of the latest command, of the latest that `round_trip` must cover, and of the latest answered.
        self.last_told = self.last_unsettled = self.last_answered = 0
        self.open_transactions = 0
        self._io = io
        self._questions: dict[int, Future[None]] = {}
        self._is_paused = False

    def tell(self, command: Command) -> None:
        """Send a command that gets no answer."""
        assert this_thread.is_io, IO_THREAD_ONLY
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
        if self._is_paused:
            self.resume_reading()
        answer = self._questions[command_id] = Future()
        self._io.unless_done(answer, deadline, lambda: self._give_up(command_id))
        return answer

    def pause_reading(self) -> None:
        """Leave further messages with the broker, unless an answer is awaited."""
        if not (self._questions or self.open_transactions or self._is_paused):
            self._is_paused = True
            self.link.pause_reading()

    def resume_reading(self) -> None:
        if self._is_paused:
            self._is_paused = False
            self.link.resume_reading()

    def loss(self) -> JmsConnectionError:
        """The error for whatever needed this link, once it is closed."""
        return JmsConnectionError(f"The link to {self.endpoint} was lost: {self.closed.result()}.")

    def link_received(self, commands: Sequence[Command]) -> None:
        for command in commands:
            if type(command) is MessageDispatch:
                if consumer := self.consumers.get(command.consumer_id.value):
                    consumer(command)
            elif isinstance(command, Response):
                self._note_answer(command)
            elif route := self.routes.get(type(command)):
                route(command)

    def link_drained(self) -> None:
        """Producer windows bound what a client buffers, so nothing waits for this."""

    def link_closed(self, error: JmsError | None) -> None:
        self.is_open = False
        self.closed.succeed(error or JmsConnectionError("the connection was closed"))
        questions, self._questions = self._questions, {}
        for answer in questions.values():
            answer.fail(self.loss())
        self.greeting.fail(self.loss())

    def _note_answer(self, response: Response) -> None:
        if answer := self._questions.pop(response.correlation_id, None):
            self.last_answered = max(self.last_answered, response.correlation_id)
            if isinstance(response, ExceptionResponse):
                answer.fail(to_error(response.exception))
            else:
                answer.succeed(None)

    def _give_up(self, command_id: int) -> None:
        if answer := self._questions.pop(command_id, None):
            answer.fail(JmsTimeoutError(f"The broker at {self.endpoint} did not answer in time. It is frozen or full."))
