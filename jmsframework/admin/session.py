"""A connection borrowed from a template, for the one thing that JMS has no call for.

A JMS transaction consumes all that it has received. Here each message is looked at first, and then consumed,
moved or left. That is how to get at a message behind the few hundred that ActiveMQ lets a selector see.
"""

from collections.abc import Coroutine, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from jmsframework.client.connection import Connection
from jmsframework.client.consumer import TOPIC_PREFETCH, Delivery, describe_consumer
from jmsframework.client.envelope import Envelope, unseal
from jmsframework.client.receiver import Receiver
from jmsframework.client.transaction import Transaction
from jmsframework.concurrency.future import block, run_blocking
from jmsframework.messaging.template import JmsTemplate
from jmsframework.model.destination import Destination, TemporaryQueue
from jmsframework.model.errors import UnsupportedError
from jmsframework.model.message import Message, TextMessage

T = TypeVar("T")

# A pull is timed by the broker. STOMP has none, so there silence is all there is to go by.
_PULL_SECONDS, _STOMP_SILENCE_SECONDS = 0.1, 1.0
_STOMP_PATIENCE_SECONDS = 5.0
_HALF_A_PAGE = 100


@dataclass(frozen=True, slots=True)
class Held:
    """A message that no other consumer gets until its reader is closed."""

    delivery: Delivery

    def read(self) -> Message:
        """A new Message each time, so one whose body is not read is sent on as the bytes that came."""
        return unseal(self.delivery.message, self.delivery.count)

    def check_body_arrived(self) -> None:
        message = self.read()
        if self.delivery.consumer.connection.options.uses_stomp and type(message) is TextMessage and not message.body:
            raise UnsupportedError(
                f"Message {message.message_id} shows no body, but STOMP hides that of a Map, Stream or Object "
                "message, so it stays where it is. Use a tcp:// URL, with the broker's OpenWire port."
            )

    def acknowledge(self) -> None:
        self.delivery.consumer.acknowledge(self.delivery)


class Reader:
    def __init__(self, receiver: Receiver) -> None:
        self._receiver = receiver

    def until_silent(self, seconds: float) -> Iterator[Held]:
        """Messages, until none has come for this long."""
        while taken := _run(self._receiver.consumer.connection, self._receiver.take(seconds)):
            yield Held(taken[0])


class Session:
    """Its calls block."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.uses_stomp = connection.options.uses_stomp
        #: How long a broker may take over an answer that is certain to come.
        self.patience = connection.options.send_timeout

    @contextmanager
    def reader(self, source: Destination, *, selector: str | None = None, prefetch: int = 0) -> Iterator[Reader]:
        """What is not consumed by the end goes back, in order and unmarked."""
        connection = self._connection
        info, _ = describe_consumer(connection, source, selector=selector)
        info.prefetch_size = TOPIC_PREFETCH if source.is_topic else prefetch
        # Then ActiveMQ tells what exists before it confirms the consumer, and no time-out has to mark the end.
        info.dispatch_async = not source.name.startswith("ActiveMQ.Advisory.")
        receiver = Receiver(connection, info)
        try:
            _run(connection, receiver.consumer.open_by(connection.options.deadline()))
            yield Reader(receiver)
        finally:
            _run(connection, receiver.close())

    @contextmanager
    def holding(self, queue: Destination, *, expects_more: bool) -> Iterator[Iterator[Held]]:
        """A queue's messages from first to last, with no need to consume one to get the next.

        With `expects_more`, the caller stops by itself once it has what it knows to be there.
        """
        silence = _STOMP_PATIENCE_SECONDS if expects_more else _STOMP_SILENCE_SECONDS
        with self.reader(queue, prefetch=TOPIC_PREFETCH if self.uses_stomp else 0) as reader:
            yield self._without_pulls(reader, queue, silence) if self.uses_stomp else reader.until_silent(_PULL_SECONDS)

    def _without_pulls(self, reader: Reader, queue: Destination, silence: float) -> Iterator[Held]:
        for number, held in enumerate(reader.until_silent(silence), 1):
            yield held
            if number % _HALF_A_PAGE == 0:
                # ActiveMQ reads its next page only when stirred: by a pull, an ack, or a new consumer.
                with self.reader(queue, selector="1 = 0"):
                    pass

    @contextmanager
    def temporary_queue(self) -> Iterator[TemporaryQueue]:
        connection, deadline = self._connection, self._connection.options.deadline
        queue = _run(connection, connection.create_temporary(TemporaryQueue, deadline()))
        try:
            yield queue
        finally:
            _run(connection, connection.delete_temporary(queue, deadline()))

    def send(self, destination: Destination, message: Message) -> None:
        """Returns once the broker has dealt with the message. No interceptor sees it."""
        connection = self._connection
        command = Envelope(destination, message, persistent=False).seal(connection.new_message_id())
        _run(connection, connection.ask(lambda: replace(command), connection.options.deadline()))

    def consume(self, held: Sequence[Held]) -> None:
        """All of them or none."""
        transaction = Transaction(self._connection, [each.delivery for each in held])
        _run(self._connection, transaction.commit(self._connection.options.deadline()))

    def move(self, held: Held, message: Message, destination: Destination) -> str:
        """Consume one message and send another in its place, in one transaction. Gives the new id."""
        connection = self._connection
        command = Envelope(destination, message, message.priority).seal(connection.new_message_id())
        command.timestamp = message.timestamp
        transaction = Transaction(connection, [held.delivery])
        connection.io.post(transaction.write, [command])
        _run(connection, transaction.commit(connection.options.deadline()))
        return str(command.message_id)


@contextmanager
def open_session(template: JmsTemplate) -> Iterator[Session]:
    context = template.context
    pool = context.pool
    member = run_blocking(pool.borrow(block, context.options.deadline()))
    try:
        yield Session(member.connection)
    finally:
        pool.give_back(member)


def _run(connection: Connection, work: Coroutine[Any, Any, T]) -> T:
    return connection.io.drive(work).result()
