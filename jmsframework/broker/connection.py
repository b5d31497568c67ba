"""Carries out the commands of one client. I/O thread only."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from jmsframework.broker import names
from jmsframework.broker.consumer import Consumer
from jmsframework.broker.flow_control import ProducerFlowControl
from jmsframework.broker.logins import Logins
from jmsframework.broker.router import Router
from jmsframework.broker.statistics_queries import answer_query, is_query
from jmsframework.broker.temporary_destinations import TemporaryDestinations, is_advisory_consumer
from jmsframework.broker.topic import DurableName
from jmsframework.concurrency.affinity import IO_THREAD_ONLY, this_thread
from jmsframework.concurrency.io_thread import Timer
from jmsframework.concurrency.logs import get_logger
from jmsframework.model.errors import (
    IllegalStateError,
    JmsConnectionError,
    JmsError,
    JmsSecurityError,
    ProtocolError,
    ResourceAllocationError,
    UnsupportedError,
)
from jmsframework.transport.link import Link
from jmsframework.wire import commands as wire
from jmsframework.wire.commands import AckType, Command
from jmsframework.wire.faults import to_throwable
from jmsframework.wire.ids import BrokerId, ConnectionId, ConsumerId, ProducerId, SessionId

_LONGEST_FAULT_TEXT = 4000

logger = get_logger(__name__)


class Connection:
    """Each command has a method that answers it, at once or after the store has written it, or raises a JmsError."""

    def __init__(
        self, link: Link, router: Router, temporaries: TemporaryDestinations, logins: Logins, *, trusted: bool
    ) -> None:
        #: Whether the client is in this process or on the local socket. It could read the store, so needs no password.
        self.trusted = trusted
        self.consumers: dict[ConsumerId, Consumer] = {}
        self._link = link
        self._router = router
        self._context = router.context
        self._destinations = router.destinations
        self._temporaries = temporaries
        self._logins = logins
        self._flow_control = ProducerFlowControl(router, link, self._answer)
        self._id: ConnectionId | None = None
        self._client_id = ""
        self._advisory_consumers: set[ConsumerId] = set()
        self._closed = False
        self._login_timer: Timer | None = None
        self._await_login()

    @property
    def is_busy(self) -> bool:
        """Whether closing it now would cut a login, a transaction or the handling of a message short."""
        holds_messages = any(each.unacknowledged for each in self.consumers.values() if not each.info.browser)
        return self._id is None or holds_messages or self._flow_control.has_transactions

    def link_received(self, commands: Sequence[Command]) -> None:
        assert this_thread.is_io, IO_THREAD_ONLY
        for command in commands:
            if self._closed or not self._context.running:
                return
            try:
                if self._id is None and not isinstance(command, _BEFORE_LOGIN):
                    raise JmsSecurityError("The connection has not logged in.")
                _HANDLERS.get(type(command), Connection._answer)(self, command)
            except JmsError as error:
                self._answer(command, error)
                if self._id is None:
                    logger.warning("Refused %s: %s", self._link.peer, error)
                    self.close()

    def link_drained(self) -> None:
        assert this_thread.is_io, IO_THREAD_ONLY
        for consumer in self.consumers.values():
            consumer.wake()

    def link_closed(self, error: JmsError | None) -> None:
        assert this_thread.is_io, IO_THREAD_ONLY
        if error is not None and not self._closed:
            level = logging.WARNING if isinstance(error, ProtocolError) else logging.INFO if self._id else logging.DEBUG
            logger.log(level, "The connection from %s has ended: %s", self._link.peer, error)
        self._end()

    def close(self) -> None:
        self._end()
        self._link.close()

    def abort(self, error: JmsError) -> None:
        self.link_closed(error)
        self._link.abort(error)

    def _end(self) -> None:
        self._closed = True
        self._stop_login_timer()
        self._log_out(wire.ALL_DELIVERED)
        self._logins.leave(self)

    def _answer(self, command: Command, error: JmsError | None = None) -> None:
        if error is not None:
            # The text may quote a name or a selector that is as long as a frame's field can be.
            fault = replace(to_throwable(error), message=str(error)[:_LONGEST_FAULT_TEXT])
            if command.response_required:
                self._link.send(wire.ExceptionResponse(correlation_id=command.command_id, exception=fault))
            else:
                self._link.send(wire.ConnectionFault(exception=fault, connection_id=self._id))
        elif command.response_required:
            self._link.send(wire.Response(correlation_id=command.command_id))

    def _answer_once_written(self, command: Command, error: JmsError | None = None) -> None:
        """Answer after the next write, even a failed one: the command is done, and at worst a message repeats."""
        if command.response_required:
            self._context.store.flush(lambda _: self._answer(command, error))

    def _answer_once_defined(self, command: Command) -> None:
        if self._context.store.has_unwritten_definitions:
            self._context.store.flush(partial(self._answer, command))
        else:
            self._answer(command)

    # Logging in and out

    def _await_login(self) -> None:
        if not self.trusted and self._login_timer is None:
            seconds = self._context.limits.login_seconds
            late = JmsConnectionError(f"it did not log in within {seconds:g}s")
            self._login_timer = self._context.io.call_later(seconds, self.abort, late)

    def _stop_login_timer(self) -> None:
        if self._login_timer is not None:
            self._login_timer.cancel()
            self._login_timer = None

    def _log_in(self, login: wire.ConnectionInfo) -> None:
        if self._id is None:
            self._logins.log_in(self, login)
            self._id, self._client_id = login.connection_id, login.client_id or ""
            self._stop_login_timer()
            name = self._context.name
            identity = BrokerId(self._context.broker_id)
            self._link.send(wire.BrokerInfo(broker_id=identity, broker_name=name, broker_url=f"vm://{name}"))
        elif self._id != login.connection_id:
            raise IllegalStateError("This link has a connection already. Open another link.")
        self._answer(login)

    def _log_out(self, last_delivered: int) -> JmsError | None:
        if self._id is None:
            return None
        loss = self._flow_control.close()
        self._remove_consumers([*self.consumers, *self._advisory_consumers], last_delivered)
        self._temporaries.delete_all(self._id)
        self._logins.log_out(self)
        self._id = None
        return loss

    def _shut_down(self, _: wire.ShutdownInfo) -> None:
        # Close only after the answers that wait for the disk have gone out.
        self._log_out(wire.ALL_DELIVERED)
        self._closed = True
        self._context.store.flush(lambda _: self.close())

    def _refuse_bridge(self, _: wire.BrokerInfo) -> None:
        raise UnsupportedError("The embedded broker cannot join a network of brokers. Use ActiveMQ for that.")

    def _remove(self, command: wire.RemoveInfo) -> None:
        last_delivered = command.last_delivered_sequence_id
        producers = self._flow_control.windowed_producers
        match command.object_id:
            case ConsumerId() as consumer_id:
                self._remove_consumers([consumer_id], last_delivered)
            case ProducerId() as producer_id:
                producers.discard(producer_id)
            case SessionId(value=session):
                ids = [*self.consumers, *self._advisory_consumers]
                self._remove_consumers([each for each in ids if each.session_id == session], last_delivered)
                producers -= {each for each in producers if each.session_id == session}
            case ConnectionId():
                loss = self._log_out(last_delivered)
                self._await_login()
                self._answer_once_written(command, loss)
                return
        self._answer(command)

    # Destinations

    def _change_destination(self, command: wire.DestinationInfo) -> None:
        assert self._id is not None
        adding, temporaries = command.operation_type is wire.DestinationOperation.ADD, self._temporaries
        for part in names.split(command.destination):
            if part.is_temporary:
                (temporaries.create if adding else temporaries.delete)(part, self._id)
            elif not adding:
                self._destinations.delete(part)
            elif not names.is_wildcard(part):
                self._destinations.resolve(part)
        self._answer_once_defined(command)

    def _remove_subscription(self, command: wire.RemoveSubscriptionInfo) -> None:
        name = DurableName(command.client_id or self._client_id, command.subscription_name or "")
        self._destinations.delete_durable(name)
        self._answer_once_defined(command)

    # Sending

    def _add_producer(self, info: wire.ProducerInfo) -> None:
        if info.window_size > 0:
            self._flow_control.windowed_producers.add(info.producer_id)
        self._answer(info)

    def _send(self, message: wire.WireMessage) -> None:
        if message.reply_to is not None and is_query(message):
            answer_query(message, self._router, self._logins)
            self._flow_control.confirm(message)
        else:
            self._flow_control.send(message)

    def _control_transaction(self, command: wire.TransactionInfo) -> None:
        self._flow_control.begin_or_end(command)

    # Consuming

    def _add_consumer(self, info: wire.ConsumerInfo) -> None:
        limit = self._context.limits.consumers_per_connection
        if len(self.consumers) + len(self._advisory_consumers) >= limit:
            raise ResourceAllocationError(
                f"The connection has its limit of {limit} consumers. "
                "Close some, or raise the broker's limit `consumers_per_connection`."
            )
        if info.retroactive:
            logger.warning("A consumer of %s is retroactive, but this broker keeps no past messages.", info.destination)
        if is_advisory_consumer(info):
            self._advisory_consumers.add(info.consumer_id)
            self._temporaries.watch(self._link, info)
        elif info.consumer_id not in self.consumers:
            consumer = Consumer(self._context, self._link, info, self._client_id)
            self._destinations.subscribe(consumer)
            self.consumers[info.consumer_id] = consumer
            if not consumer.readers:
                self._context.io.after_batch(consumer.end_search)
        if self._context.store.has_unwritten_definitions:
            # Accept the consumer even if its new queue cannot be written: on a full disk, only consumers make room.
            self._answer_once_written(info)
        else:
            self._answer(info)

    def _remove_consumers(self, consumer_ids: list[ConsumerId], last_delivered: int) -> None:
        for consumer_id in consumer_ids:
            self._advisory_consumers.discard(consumer_id)
            self._temporaries.unwatch(self._link, consumer_id)
            if consumer := self.consumers.pop(consumer_id, None):
                self._destinations.unsubscribe(consumer, last_delivered)

    def _control_consumer(self, command: wire.ConsumerControl) -> None:
        if consumer := self.consumers.get(command.consumer_id):
            consumer.prefetch = command.prefetch
            consumer.wake()
        self._answer(command)

    def _pull(self, command: wire.MessagePull) -> None:
        if consumer := self.consumers.get(command.consumer_id):
            consumer.pull(command.timeout_ms)
        self._answer(command)

    def _acknowledge(self, ack: wire.MessageAck) -> None:
        consumer = self.consumers.get(ack.consumer_id)
        if consumer is None or ack.ack_type in (AckType.REDELIVERED, AckType.UNMATCHED):
            self._answer(ack)
        elif ack.ack_type is AckType.DELIVERED:
            consumer.extend_window(ack.message_count)
            self._answer(ack)
        elif ack.transaction_id is None or ack.ack_type is AckType.EXPIRED:
            consumer.acknowledge(ack)
            self._answer_once_written(ack)
        else:
            self._flow_control.transaction(ack.transaction_id).acknowledge(consumer, ack)
            self._answer(ack)


_BEFORE_LOGIN = (wire.ConnectionInfo, wire.ConnectionControl, wire.ShutdownInfo, wire.RemoveInfo)
_HANDLERS: dict[type[Command], Callable[[Connection, Any], None]] = {
    wire.BrokerInfo: Connection._refuse_bridge,
    wire.ConnectionInfo: Connection._log_in,
    wire.ConsumerControl: Connection._control_consumer,
    wire.ConsumerInfo: Connection._add_consumer,
    wire.DestinationInfo: Connection._change_destination,
    wire.MessageAck: Connection._acknowledge,
    wire.MessagePull: Connection._pull,
    wire.ProducerInfo: Connection._add_producer,
    wire.RemoveInfo: Connection._remove,
    wire.RemoveSubscriptionInfo: Connection._remove_subscription,
    wire.ShutdownInfo: Connection._shut_down,
    wire.TransactionInfo: Connection._control_transaction,
    wire.WireMessage: Connection._send,
}
