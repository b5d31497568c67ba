"""Sends to Artemis, so that a full address that blocks loses nothing. For the I/O thread.

Artemis holds a send to a full address, and later runs it in whichever transaction its session saw last. So each
transaction has a session of its own, and all other sends share one that never sees a transaction.

While it confirms one send, it may also give the Response of another that it holds. So no send asks for a Response.
A ProducerAck is always true, and since it names only its producer, a producer has under way either one confirmed
send, or sends to one destination that stand or fall together.

Artemis keeps silent when it refuses such a send. So if an ack is late, an empty message to the same destination, in
a transaction that is rolled back, tells a refusal from a full address.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count

from jmsframework.client.dialects.artemis.messages import prepare
from jmsframework.client.dialects.artemis.names import to_target, virtual_topic_of
from jmsframework.client.dialects.artemis.own_commands import OwnCommands
from jmsframework.client.dialects.artemis.queue_check import QueueCheck
from jmsframework.concurrency.io_thread import IoThread
from jmsframework.model.destination import Destination
from jmsframework.model.errors import JmsError, MessageTooLargeError
from jmsframework.transport.link import Link
from jmsframework.wire.commands import (
    BodyKind,
    Command,
    ConnectionFault,
    ExceptionResponse,
    ProducerAck,
    ProducerInfo,
    RemoveInfo,
    Response,
    SessionInfo,
    Throwable,
    TransactionInfo,
    TransactionStep,
    WireMessage,
)
from jmsframework.wire.faults import to_throwable
from jmsframework.wire.ids import ConnectionId, LocalTransactionId, MessageId, ProducerId, SessionId, TransactionId

_LATE_SECONDS = 0.1
# Session 1 is the client's own, where its consumers are.
_FIRST_NUMBER = 2
_ENDED = Throwable("javax.jms.TransactionRolledBackException", "The transaction ended before this send was accepted.")


@dataclass(slots=True)
class _Send:
    #: Counts up with each send on the link.
    number: int
    command_id: int
    #: What the client awaits once the send is accepted, if anything.
    answer: Response | ProducerAck | None


@dataclass(slots=True, eq=False)
class _Producer:
    id: ProducerId
    session: "_Session"
    destination: Destination
    key: Destination | int = 0
    sends: deque[_Send] = field(default_factory=deque)
    #: After a refusal it is not used again, since an ack that came after all would confirm the wrong send.
    was_refused: bool = False


@dataclass(slots=True, eq=False)
class _Session:
    id: SessionId
    #: By their destination, or by the command id of their one confirmed send.
    busy: dict[Destination | int, _Producer] = field(default_factory=dict)
    idle: list[_Producer] = field(default_factory=list)


class Sends:
    """`report` gets the answers that Classic would have given. It is called only while answers are being read."""

    def __init__(
        self, link: Link, io: IoThread, commands: OwnCommands, connection_id: str, report: Callable[[Command], None]
    ) -> None:
        self._link = link
        self._io = io
        self._commands = commands
        self._connection_id = connection_id
        self._report = report
        self._queue_check = QueueCheck(commands, connection_id, self._go_on)
        self._numbers = count(_FIRST_NUMBER)
        self._sessions: dict[TransactionId | None, _Session] = {}
        self._idle_sessions: list[_Session] = []
        self._busy: dict[int, _Producer] = {}
        self._last_send = 0
        self._is_watching = False

    def send(self, message: WireMessage) -> None:
        """Raises for a message that Artemis cannot carry."""
        copy = prepare(message)
        if not self._queue_check.holds(message):
            self._write(message, copy)

    def end(self, step: TransactionInfo) -> None:
        """Write a commit or a rollback."""
        assert step.transaction_id is not None
        unanswered = [each.command_id for each in self._queue_check.take_back(step.transaction_id)]
        session = self._sessions.pop(step.transaction_id, None)
        if session is None or not session.busy:
            self._link.send(step)
            self._idle_sessions += [session] if session else []
        else:
            assert step.type is TransactionStep.ROLLBACK, "A commit waits until all of its sends are accepted."
            # Closing the session drops the held sends and then rolls back.
            # A rollback would make room for them first, and they would then fill the address for ever.
            self._link.send(RemoveInfo(command_id=step.command_id, response_required=True, object_id=session.id))
            for producer in session.busy.values():
                del self._busy[producer.id.value]
                unanswered += [send.command_id for send in producer.sends]
        if unanswered:
            answers = [ExceptionResponse(correlation_id=each, exception=_ENDED) for each in unanswered]
            self._io.call_later(0, self._link.handler.link_received, answers)

    def note_ack(self, ack: ProducerAck) -> None:
        if producer := self._busy.get(ack.producer_id.value):
            for _ in range(min(1 + ack.followers, len(producer.sends))):
                if answer := producer.sends.popleft().answer:
                    self._report(answer)
            self._release_if_done(producer)

    def note_refusal(self, refusal: ExceptionResponse) -> bool:
        """Whether it is about one of the sends under way."""
        for producer in self._busy.values():
            for send in producer.sends:
                if send.command_id == refusal.correlation_id:
                    self._refuse(producer, [send], refusal.exception)
                    return True
        return False

    def _go_on(self, message: WireMessage, error: JmsError | None) -> None:
        try:
            if error is None:
                self._write(message, prepare(message))
        except JmsError as refusal:
            error = refusal
        if error is not None:
            self._report(_refusal_of(message, error))

    def _write(self, message: WireMessage, copy: WireMessage) -> None:
        transaction = message.transaction_id
        session = self._sessions.get(transaction) or self._session_for(transaction)
        key = message.command_id if message.response_required and transaction is None else message.destination
        producer = session.busy.get(key) or self._idle_producer(session, message.destination)
        copy.producer_id, copy.response_required = producer.id, False
        if virtual_topic_of(message.destination):
            self._probe(message.destination, self._last_send + 1)  # creates the queue, which this send would not
        self._link.send(copy)
        if not producer.sends:
            session.idle.pop()
            producer.key, producer.destination = key, message.destination
            session.busy[key] = self._busy[producer.id.value] = producer
        self._last_send += 1
        producer.sends.append(_Send(self._last_send, message.command_id, _answer_to(message)))
        if not self._is_watching:
            self._is_watching = True
            self._io.call_later(_LATE_SECONDS, self._look_for_late_ones, 0, self._last_send)

    def _session_for(self, transaction: TransactionId | None) -> _Session:
        reuses = transaction is not None and self._idle_sessions
        session = self._sessions[transaction] = self._idle_sessions.pop() if reuses else _Session(self._open_session())
        return session

    def _open_session(self) -> SessionId:
        session_id = SessionId(self._connection_id, next(self._numbers))
        self._commands.tell(SessionInfo(session_id=session_id))
        return session_id

    def _idle_producer(self, session: _Session, destination: Destination) -> _Producer:
        if not session.idle:
            producer_id = ProducerId(self._connection_id, session.id.value, next(self._numbers))
            # With any window, Artemis holds a send for a full address. With none, it stops reading the whole link.
            self._commands.tell(ProducerInfo(producer_id=producer_id, window_size=1))
            session.idle.append(_Producer(producer_id, session, destination))
        return session.idle[-1]

    def _release_if_done(self, producer: _Producer) -> None:
        if not producer.sends:
            del self._busy[producer.id.value], producer.session.busy[producer.key]
            if producer.was_refused:
                self._commands.tell(RemoveInfo(object_id=producer.id))
            else:
                producer.session.idle.append(producer)

    def _refuse(self, producer: _Producer, sends: list[_Send], cause: Throwable | None) -> None:
        producer.was_refused = True
        for send in sends:
            producer.sends.remove(send)
            if isinstance(send.answer, Response):
                self._report(ExceptionResponse(correlation_id=send.command_id, exception=cause))
        if cause and not all(isinstance(send.answer, Response) for send in sends):
            named = Throwable(cause.class_name, f"{producer.destination}: {cause.message}")
            self._report(ConnectionFault(exception=named))
        self._release_if_done(producer)

    def _look_for_late_ones(self, after: int, up_to: int) -> None:
        """Probe once for each send, in the round after the one in which it was written."""
        late = {
            producer.destination
            for producer in self._busy.values()
            if any(after < send.number <= up_to for send in producer.sends)
        }
        for destination in late:
            self._probe(destination, self._last_send)
        self._is_watching = self._last_send > up_to
        if self._is_watching:
            self._io.call_later(_LATE_SECONDS, self._look_for_late_ones, up_to, self._last_send)

    def _probe(self, destination: Destination, last_send: int) -> None:
        """Its answer comes after the acks of all earlier sends that were accepted."""
        commands = self._commands

        def note_answer(refusal: ExceptionResponse | None) -> None:
            for producer in list(self._busy.values()) if refusal else ():
                earlier = [send for send in producer.sends if send.number <= last_send]
                if refusal and earlier and producer.destination == destination:
                    self._refuse(producer, earlier, refusal.exception)

        session_id = self._open_session()
        named, anonymous = (ProducerId(self._connection_id, session_id.value, next(self._numbers)) for _ in range(2))
        transaction = LocalTransactionId(ConnectionId(self._connection_id), -session_id.value)
        # Only a producer that names its destination hears that the destination cannot be created.
        commands.ask(ProducerInfo(producer_id=named, destination=to_target(destination)), note_answer)
        commands.tell(ProducerInfo(producer_id=anonymous))
        commands.tell(
            TransactionInfo(
                connection_id=transaction.connection_id, transaction_id=transaction, type=TransactionStep.BEGIN
            )
        )
        empty = WireMessage(BodyKind.NONE, anonymous, to_target(destination), MessageId(anonymous, 1), transaction)
        question = commands.ask(empty, note_answer)
        commands.ask(RemoveInfo(object_id=session_id), lambda _: commands.forget(question))  # which rolls back


def _answer_to(message: WireMessage) -> Response | ProducerAck | None:
    if message.response_required:
        return Response(correlation_id=message.command_id)
    return ProducerAck(producer_id=message.producer_id, size=message.size) if message.transaction_id else None


def _refusal_of(message: WireMessage, error: JmsError) -> ExceptionResponse | ConnectionFault:
    is_too_large = isinstance(error, MessageTooLargeError)
    cause = Throwable("MaxFrameSizeExceededException", str(error)) if is_too_large else to_throwable(error)
    if message.response_required:
        return ExceptionResponse(correlation_id=message.command_id, exception=cause)
    return ConnectionFault(exception=cause)
