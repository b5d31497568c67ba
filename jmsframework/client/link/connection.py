"""A connection that outlives its links: it restores its state on each new one."""

import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import TypeVar

from jmsframework.client.link.channel import Channel
from jmsframework.client.link.reconnect import Reconnector
from jmsframework.client.options import ConnectionOptions
from jmsframework.concurrency.future import Future, drive
from jmsframework.concurrency.io_thread import io_thread
from jmsframework.concurrency.logs import get_logger
from jmsframework.model.destination import Destination
from jmsframework.model.errors import (
    ClosedError,
    JmsConnectionError,
    JmsError,
    JmsTimeoutError,
    ResourceAllocationError,
)
from jmsframework.wire.commands import (
    Command,
    ConnectionFault,
    ConsumerControl,
    DestinationInfo,
    DestinationOperation,
    ProducerInfo,
    RemoveInfo,
    SessionInfo,
    ShutdownInfo,
    TransactionInfo,
    TransactionStep,
)
from jmsframework.wire.faults import to_error
from jmsframework.wire.ids import ConnectionId, ConsumerId, LocalTransactionId, MessageId, ProducerId, SessionId

D = TypeVar("D", bound=Destination)

#: How far a producer may run ahead of the broker. With no window, a full queue would block the whole link.
WINDOW_BYTES = 4 * 1024 * 1024
# A broker learns nothing from sessions: acks and transactions name their own ids. So one serves for all.
_SESSION = 1

logger = get_logger(__name__)


class LinkObserver:
    """A part of the client that has state on the broker. A subclass overrides what concerns it."""

    def link_opened(self, channel: Channel) -> None:
        """There is a new link, logged in and with its queues declared."""

    def link_lost(self) -> None:
        """Another will follow, unless the connection ends."""

    def consumer_closed(self, consumer_id: ConsumerId) -> None:
        """The broker has closed a consumer, as it may do with one that it finds too slow."""

    def command_refused(self, error: JmsError) -> None:
        """The broker refused a command that asked for no answer. It does not say which."""

    def connection_closing(self, deadline: float) -> Future[None] | None:
        """Finish what is under way. The connection waits for the future, if there is one."""

    def connection_ended(self) -> None:
        """The connection is closed or has failed for good. Its `problem` says which."""


class Connection:
    """For the I/O thread. Any thread may read its attributes, make ids, and call `open` and `close`."""

    def __init__(self, options: ConnectionOptions, client_id: str | None) -> None:
        self.io = io_thread()
        self.options = options
        self.id = ConnectionId(f"ID:{uuid.uuid4().hex[:20]}")
        self.client_id = client_id or self.id.value
        self.producer_id = ProducerId(self.id.value, _SESSION, 0)
        self.consumers: dict[LinkObserver, None] = {}
        self.senders: list[LinkObserver] = []
        #: The logged-in link, if there is one.
        self.channel: Channel | None = None
        #: Why there is no link.
        self.problem: JmsError = JmsConnectionError(f"{options.url} has not answered yet.")
        #: Settled after the first try: connected with its queues declared, or still trying, or failed for good.
        self.first_attempt: Future[None] = Future()
        #: Settled, with the reason, once the connection is closed or has failed for good.
        self.ended: Future[JmsError] = Future()
        self.links_made = 0
        self._message_numbers = count(1)
        self._numbers = count(1)
        self._temporaries: set[Destination] = set()
        self._waiting_for_link: set[Future[Channel]] = set()
        self._closed: Future[None] | None = None
        self._reconnector = Reconnector(
            self.io, options, self.id, self.client_id, connected=self._restore, unreachable=self._note_unreachable
        )

    def open(self) -> None:
        self.io.at_exit(self.close)
        self.io.run(self._run)

    def close(self, deadline: float | None = None) -> Future[None]:
        """Finish the sends under way, give back what was not consumed, and leave. Never fails."""
        if self._closed is None:
            self._closed = Future()
            if self.io.inherited:
                self._closed.succeed(None)
            else:
                limit = time.monotonic() + self.options.close_timeout
                self.io.post(drive, self._close(min(limit, deadline or limit)), self._closed)
        return self._closed

    def new_message_id(self) -> MessageId:
        return MessageId(self.producer_id, next(self._message_numbers))

    def new_consumer_id(self) -> ConsumerId:
        return ConsumerId(self.id.value, _SESSION, next(self._numbers))

    def new_producer_id(self) -> ProducerId:
        return ProducerId(self.id.value, _SESSION, next(self._numbers))

    def new_transaction_id(self) -> LocalTransactionId:
        return LocalTransactionId(self.id, next(self._numbers))

    def copy_of_problem(self) -> JmsError:
        # Each caller raises its own, since raising writes the traceback into the error.
        return type(self.problem)(str(self.problem))

    async def connected(self, deadline: float) -> Channel:
        """The current channel, once there is one."""
        if self.ended.done:
            raise self.copy_of_problem()
        if self.channel is not None:
            return self.channel
        waiter: Future[Channel] = Future()
        self._waiting_for_link.add(waiter)
        self.io.unless_done(
            waiter,
            min(deadline, time.monotonic() + self.options.hold_timeout),
            lambda: waiter.fail(JmsTimeoutError(f"There was no connection in time. {self.problem}")),
        )
        try:
            return await waiter
        finally:
            self._waiting_for_link.discard(waiter)

    async def ask(self, make_command: Callable[[], Command], deadline: float) -> None:
        """Have the broker do something that is safe to repeat, on this link or a later one."""
        while True:
            channel = await self.connected(deadline)
            with suppress(JmsConnectionError):
                return await channel.ask(make_command(), deadline)

    async def round_trip(self) -> None:
        """Wait until the broker has read all that was written so far, or until it is clear that it will not."""
        if channel := self.channel:
            with suppress(JmsError):
                await self.probe(channel, self.options.deadline())

    def probe(self, channel: Channel, deadline: float) -> Future[None]:
        """Asks with an empty transaction, since every protocol takes that all the way to the broker."""
        transaction = self.new_transaction_id()
        channel.tell(self.transaction_step(transaction, TransactionStep.BEGIN))
        return channel.ask(self.transaction_step(transaction, TransactionStep.ROLLBACK), deadline)

    def transaction_step(self, transaction: LocalTransactionId, step: TransactionStep) -> TransactionInfo:
        return TransactionInfo(connection_id=self.id, transaction_id=transaction, type=step)

    async def create_temporary(self, kind: type[D], deadline: float) -> D:
        destination = kind(f"{self.id.value}:{next(self._numbers)}")
        await self.ask(lambda: self._about(destination, DestinationOperation.ADD), deadline)
        self._temporaries.add(destination)
        return destination

    async def delete_destination(self, destination: Destination, deadline: float) -> None:
        await self.ask(lambda: self._about(destination, DestinationOperation.REMOVE), deadline)
        self._temporaries.discard(destination)

    def _about(self, destination: Destination, operation: DestinationOperation) -> DestinationInfo:
        # Somebody's wildcard consumer must not keep a queue or topic from being removed.
        timeout = int(operation is DestinationOperation.REMOVE and not destination.is_temporary)
        return DestinationInfo(
            connection_id=self.id, destination=destination, operation_type=operation, timeout=timeout
        )

    def _observers(self) -> list[LinkObserver]:
        # Consumers first, so that a subscriber is back before its own connection publishes again.
        return [*self.consumers, *self.senders]

    async def _run(self) -> None:
        try:
            await self._reconnector.run()
            self.problem = ClosedError("The connection is closed.")
        except JmsError as error:
            self.problem = error
        except Exception as error:
            logger.exception("Internal error in the connection to %s", self.options.url)
            self.problem = JmsConnectionError(f"Cannot connect to {self.options.url}: {error!r}.")
        self.io.cancel_at_exit(self.close)
        self.ended.succeed(self.problem)
        self.first_attempt.fail(self.copy_of_problem())
        for waiter in list(self._waiting_for_link):
            waiter.fail(self.copy_of_problem())
        for observer in self._observers():
            observer.connection_ended()

    def _note_unreachable(self, problem: JmsError) -> None:
        self.problem = problem
        self.first_attempt.succeed(None)

    def _restore(self, channel: Channel) -> None:
        self.links_made += 1
        channel.closed.on_done(lambda: self._forget(channel))
        channel.routes[ConnectionFault] = lambda fault: self._note_refusal(channel, to_error(fault.exception))
        channel.routes[ConsumerControl] = self._note_control
        channel.tell(SessionInfo(session_id=SessionId(self.id.value, _SESSION)))
        channel.tell(ProducerInfo(producer_id=self.producer_id, window_size=WINDOW_BYTES))
        if not channel.is_open:
            return
        self.channel = channel
        drive(self._declare(channel, [*self.options.declared_queues, *self._temporaries]))
        for observer in self._observers():
            observer.link_opened(channel)
        for waiter in list(self._waiting_for_link):
            waiter.succeed(channel)

    async def _declare(self, channel: Channel, destinations: list[Destination]) -> None:
        deadline = self.options.deadline()
        answers = [channel.ask(self._about(each, DestinationOperation.ADD), deadline) for each in destinations]
        for queue in filter(channel.dialect.must_keep_in_use, self.options.declared_queues):
            # Asked, so that the refusal of a login that may only read puts no send in doubt.
            channel.ask(ProducerInfo(producer_id=self.new_producer_id(), destination=queue), deadline)
        for destination, answer in zip(destinations, answers, strict=True):
            try:
                await answer
            except JmsError as error:
                if channel.is_open:
                    logger.warning("Cannot declare %s: %s", destination, error)
        self.first_attempt.succeed(None)

    def _forget(self, channel: Channel) -> None:
        self.problem = channel.loss()
        self.channel = None
        for observer in self._observers():
            observer.link_lost()

    def _note_control(self, control: ConsumerControl) -> None:
        if control.close:
            for consumer in list(self.consumers):
                consumer.consumer_closed(control.consumer_id)

    def _note_refusal(self, channel: Channel, error: JmsError) -> None:
        logger.warning("The broker at %s refused a command: %s", channel.endpoint, error)
        if channel.dialect.is_refused_ack(error):
            # Those messages would stay with their consumer for ever. A new link frees them.
            channel.link.abort(JmsConnectionError("the broker did not accept an acknowledgement"))
        for observer in self._observers():
            observer.command_refused(error)

    async def _close(self, deadline: float) -> None:
        for observer in reversed(self._observers()):
            if finishing := observer.connection_closing(deadline):
                await finishing
        if channel := self.channel:
            # The answer also proves that the broker has read all that came before.
            with suppress(JmsError):
                try:
                    await channel.ask(RemoveInfo(object_id=self.id), max(deadline, time.monotonic() + 1))
                except ResourceAllocationError as loss:
                    logger.error("Unconfirmed messages were lost: %s", loss)
                channel.tell(ShutdownInfo())
                channel.link.close()
        self._reconnector.stop()
        await self.ended
