"""Stands between the client and a link to Artemis, and makes that broker behave as Classic does. For the I/O thread."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from jmsframework.client.dialects.artemis import names
from jmsframework.client.dialects.artemis.credit import Credit
from jmsframework.client.dialects.artemis.messages import restore
from jmsframework.client.dialects.artemis.own_commands import OwnCommands
from jmsframework.client.dialects.artemis.sends import Sends
from jmsframework.concurrency.io_thread import IoThread
from jmsframework.model.destination import Destination
from jmsframework.model.errors import JmsConnectionError, JmsError, UnsupportedError
from jmsframework.transport.link import Link
from jmsframework.wire.commands import (
    PULL_FOREVER,
    AckType,
    Command,
    ConsumerControl,
    ConsumerInfo,
    DestinationInfo,
    DestinationOperation,
    ExceptionResponse,
    MessageAck,
    MessageDispatch,
    MessagePull,
    ProducerAck,
    ProducerInfo,
    RemoveInfo,
    Response,
    TransactionInfo,
    TransactionStep,
    WireMessage,
)
from jmsframework.wire.ids import ConsumerId, ProducerId, TransactionId

# Artemis cannot pull for ever, nor take a pull back. The client pulls again for as long as its caller waits.
_LONGEST_PULL_MS = 500


@dataclass(slots=True)
class _Consumer:
    #: As Artemis has it.
    source: Destination
    #: None for one that pulls.
    credit: Credit | None
    is_pulling: bool = False


class ArtemisLink(Link):
    def __init__(self, link: Link, io: IoThread, connection_id: str, client_id: str) -> None:
        self.handler, link.handler = link.handler, self
        self.peer = link.peer
        self._link = link
        self._io = io
        self._client_id = client_id
        self._received: list[Command] = []
        self._commands = OwnCommands(link)
        self._sends = Sends(link, io, self._commands, connection_id, self._received.append)
        self._consumers: dict[int, _Consumer] = {}
        self._acks_in: dict[TransactionId | None, list[MessageAck]] = {}
        self._commits_with_acks: set[int] = set()

    @property
    def max_frame_size(self) -> int:
        return self._link.max_frame_size

    def send(self, command: Command) -> None:
        match command:
            case WireMessage():
                self._sends.send(command)
            case MessageAck():
                self._acknowledge(command)
            case TransactionInfo():
                self._step(command)
            case ConsumerInfo():
                self._subscribe(command)
            case MessagePull():
                self._pull(command)
            case ConsumerControl():
                if (consumer := self._consumers.get(command.consumer_id.value)) and consumer.credit:
                    consumer.credit.resize(command.prefetch)
            case DestinationInfo(operation_type=operation):
                rename = names.to_target if operation is DestinationOperation.ADD else names.to_artemis
                self._link.send(replace(command, destination=rename(command.destination)))
            case RemoveInfo(object_id=ConsumerId(value=number)):
                if (consumer := self._consumers.pop(number, None)) and consumer.credit:
                    consumer.credit.is_closed = True
                self._link.send(command)
            case ProducerInfo() | RemoveInfo(object_id=ProducerId()):
                pass  # `Sends` has producers of its own
            case _:
                self._link.send(command)

    def close(self) -> None:
        self._link.close()

    def abort(self, error: JmsError) -> None:
        self._link.abort(error)

    def pause_reading(self) -> None:
        self._link.pause_reading()

    def resume_reading(self) -> None:
        self._link.resume_reading()

    def link_received(self, commands: Sequence[Command]) -> None:
        for command in commands:
            match command:
                case MessageDispatch():
                    self._deliver(command)
                case ProducerAck():
                    self._sends.note_ack(command)
                case Response():
                    self._note_answer(command)
                case _:
                    self._received.append(command)
        received = self._received.copy()
        self._received.clear()
        self.handler.link_received(received)

    def link_drained(self) -> None:
        self.handler.link_drained()

    def link_closed(self, error: JmsError | None) -> None:
        self.handler.link_closed(error)

    def _subscribe(self, info: ConsumerInfo) -> None:
        source = info.destination
        name = names.to_source(source)
        if info.exclusive and not names.belongs_to_scheduler(source):
            raise UnsupportedError(
                "Artemis ignores consumer.exclusive, and would share the messages among consumers. Leave it out, and "
                f'make {source.name} exclusive in broker.xml, with exclusive="true" or default-exclusive-queue.'
            )
        if names.virtual_topic_of(source):
            declared = names.to_target(source)
            self._commands.tell(
                DestinationInfo(connection_id=None, destination=declared, operation_type=DestinationOperation.ADD)
            )
        # Artemis tells a connection's own messages by its client id.
        client_id = info.client_id or (self._client_id if info.no_local else None)
        self._link.send(replace(info, destination=name, client_id=client_id))
        size = info.prefetch_size
        credit = Credit(info, self._commands, self._io.after_batch, size, granted=size) if size else None
        self._consumers[info.consumer_id.value] = _Consumer(name, credit)

    def _pull(self, pull: MessagePull) -> None:
        # A second pull would earn a second message, which nobody has asked for.
        if (consumer := self._consumers.get(pull.consumer_id.value)) and not consumer.is_pulling:
            consumer.is_pulling = True
            wait_ms = _LONGEST_PULL_MS if pull.timeout_ms == PULL_FOREVER else min(pull.timeout_ms, _LONGEST_PULL_MS)
            self._link.send(replace(pull, timeout_ms=wait_ms))

    def _deliver(self, dispatch: MessageDispatch) -> None:
        if consumer := self._consumers.get(dispatch.consumer_id.value):
            consumer.is_pulling = False
            if dispatch.message is not None:
                restore(dispatch.message, consumer.source)
                dispatch.destination = dispatch.message.destination
                if consumer.credit:
                    consumer.credit.note_dispatch()
            self._received.append(dispatch)

    def _acknowledge(self, ack: MessageAck) -> None:
        if ack.transaction_id is not None:
            self._acks_in.setdefault(ack.transaction_id, []).append(ack)
        elif ack.ack_type is AckType.DELIVERED:
            if credit := self._credit_for(ack):
                credit.note_kept(ack.message_count)
        elif ack.ack_type is not AckType.REDELIVERED:
            self._link.send(ack)
            self._note_acknowledged([ack])

    def _step(self, info: TransactionInfo) -> None:
        acks = self._acks_in.pop(info.transaction_id, None)
        if info.type is TransactionStep.BEGIN:
            self._link.send(info)
        elif acks and info.type is TransactionStep.COMMIT:
            self._commit_with(acks, info)
        else:
            self._sends.end(info)

    def _commit_with(self, acks: list[MessageAck], commit: TransactionInfo) -> None:
        """When a link ends, Artemis may discard an ack that it has read and still run the commit behind it."""

        def write_commit(_: object) -> None:  # a refused ack makes the commit fail too
            self._sends.end(commit)
            self._note_acknowledged(acks)

        self._commits_with_acks.add(commit.command_id)
        for ack in acks[:-1]:
            self._link.send(ack)
        self._commands.ask(acks[-1], write_commit)

    def _note_acknowledged(self, acks: list[MessageAck]) -> None:
        for ack in acks:
            if credit := self._credit_for(ack):
                credit.note_acknowledged(ack.message_count)

    def _credit_for(self, ack: MessageAck) -> Credit | None:
        consumer = self._consumers.get(ack.consumer_id.value)
        return consumer.credit if consumer else None

    def _note_answer(self, response: Response) -> None:
        refusal = response if isinstance(response, ExceptionResponse) else None
        if response.correlation_id < 0:
            self._commands.note_answer(response)
        elif not (refusal and self._sends.note_refusal(refusal)):
            self._received.append(response)
        if response.correlation_id in self._commits_with_acks:
            self._commits_with_acks.remove(response.correlation_id)
            if refusal:
                # Classic leaves those messages with their consumer. Artemis takes them back, and keeps their credit.
                lost = JmsConnectionError("the broker refused a commit, and took its messages back")
                self._io.call_later(0, self.abort, lost)
