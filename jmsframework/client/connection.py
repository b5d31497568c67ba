"""A connection that outlives its links: it restores its state on each new one."""

import logging
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import count
from typing import TYPE_CHECKING, ClassVar, TypeVar

from jmsframework.client.channel import Channel
from jmsframework.client.envelope import Envelope
from jmsframework.client.options import ConnectionOptions
from jmsframework.client.receipts import WINDOW_BYTES, Receipts
from jmsframework.client.reconnect import Reconnector
from jmsframework.client.sender import Sender
from jmsframework.concurrency.future import Future, drive
from jmsframework.concurrency.io_thread import io_thread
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
    MessageDispatch,
    ProducerAck,
    ProducerInfo,
    RemoveInfo,
    SessionInfo,
    ShutdownInfo,
    WireMessage,
)
from jmsframework.wire.faults import to_error
from jmsframework.wire.ids import ConnectionId, ConsumerId, MessageId, ProducerId, SessionId

if TYPE_CHECKING:
    from jmsframework.client.consumer import Consumer

D = TypeVar("D", bound=Destination)

# A broker learns nothing from sessions: acks and transactions name their own ids. So one serves for all.
_SESSION = 1

logger = logging.getLogger(__name__)


class Connection:
    """Starts connecting when it is made.

    Its state belongs to the I/O thread, where its coroutines run under `io.drive`. Any thread may read
    its attributes, make ids, and call `seal` and `close`.
    """

    #: While the test kit sets this, every new connection in the process goes to that broker instead of its own.
    detour: ClassVar[ConnectionOptions | None] = None

    def __init__(self, options: ConnectionOptions, *, client_id: str | None = None) -> None:
        if self.detour is not None:
            options = replace(options, url=self.detour.url, dialers=self.detour.dialers)
        self.io = io_thread()
        self.options = options
        self.id = ConnectionId(f"ID:{uuid.uuid4().hex[:20]}")
        self.client_id = client_id or self.id.value
        self.producer_id = ProducerId(self.id.value, _SESSION, 0)
        self.sender = Sender(self)
        self.consumers: dict[int, Consumer] = {}
        #: The logged-in link, if there is one.
        self.channel: Channel | None = None
        self.receipts: Receipts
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
            self.io,
            options,
            self.id,
            self.client_id,
            receive=self._receive,
            connected=self._restore,
            unreachable=self._note_unreachable,
        )
        self.io.at_exit(self.close)
        self.io.run(self._run)

    def next_number(self) -> int:
        return next(self._numbers)

    def new_message_id(self) -> MessageId:
        return MessageId(self.producer_id, next(self._message_numbers))

    def seal(self, envelope: Envelope) -> WireMessage:
        return envelope.seal(self.new_message_id(), self.options.compress)

    def new_consumer_id(self) -> ConsumerId:
        return ConsumerId(self.id.value, _SESSION, self.next_number())

    def new_producer_id(self) -> ProducerId:
        return ProducerId(self.id.value, _SESSION, self.next_number())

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

    async def create_temporary(self, kind: type[D], deadline: float) -> D:
        destination = kind(f"{self.id.value}:{self.next_number()}")
        await self.ask(lambda: self._about(destination, DestinationOperation.ADD), deadline)
        self._temporaries.add(destination)
        return destination

    async def delete_temporary(self, destination: Destination, deadline: float) -> None:
        await self.ask(lambda: self._about(destination, DestinationOperation.REMOVE), deadline)
        self._temporaries.discard(destination)

    def copy_of_problem(self) -> JmsError:
        # Each caller raises its own, since raising writes the traceback into the error.
        return type(self.problem)(str(self.problem))

    def _about(self, destination: Destination, operation: DestinationOperation) -> DestinationInfo:
        return DestinationInfo(connection_id=self.id, destination=destination, operation_type=operation)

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
        self.sender.fail_all()
        for consumer in list(self.consumers.values()):
            consumer.end(self.copy_of_problem())

    def _note_unreachable(self, problem: JmsError) -> None:
        self.problem = problem
        self.first_attempt.succeed(None)

    def _restore(self, channel: Channel) -> None:
        self.links_made += 1
        self.receipts = Receipts(channel, self.new_producer_id)
        channel.closed.on_done(lambda: self._forget(channel))
        channel.tell(SessionInfo(session_id=SessionId(self.id.value, _SESSION)))
        # With no window, a full destination would stall the whole link, acks included.
        channel.tell(ProducerInfo(producer_id=self.producer_id, window_size=WINDOW_BYTES))
        self.channel = channel
        drive(self._declare(channel, [*self.options.declared_queues, *self._temporaries]))
        for consumer in list(self.consumers.values()):
            consumer.restore(channel)
        self.sender.resend()
        for waiter in list(self._waiting_for_link):
            waiter.succeed(channel)

    async def _declare(self, channel: Channel, destinations: list[Destination]) -> None:
        deadline = self.options.deadline()
        answers = [channel.ask(self._about(each, DestinationOperation.ADD), deadline) for each in destinations]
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
        self.sender.hold()
        for consumer in list(self.consumers.values()):
            consumer.interrupt()

    def _receive(self, command: Command) -> None:
        if self.channel is None:
            return
        if type(command) is MessageDispatch:
            if consumer := self.consumers.get(command.consumer_id.value):
                consumer.receive(command)
        elif type(command) is ProducerAck:
            self.receipts.count(command)
        elif type(command) is ConnectionFault:
            self._note_fault(self.channel, to_error(command.exception))
        elif type(command) is ConsumerControl and command.close:
            self.channel.link.abort(JmsConnectionError("the broker closed one of our consumers"))

    def _note_fault(self, channel: Channel, error: JmsError) -> None:
        logger.warning("The broker at %s refused a command: %s", channel.endpoint, error)
        self.receipts.fail_waiting(error)
        if "Unmatched acknowledge" in str(error):
            # Those messages would stay with this consumer for ever. A new link frees them.
            channel.link.abort(JmsConnectionError("the broker did not accept an acknowledgement"))

    async def _close(self, deadline: float) -> None:
        await self.sender.finish(deadline)
        for consumer in list(self.consumers.values()):
            consumer.leave()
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
