"""Takes messages through a handler to their end: an ack, a retry or the dead letter queue."""

import asyncio
import contextvars
import inspect
import logging
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from jmsframework.client.channel import Channel
from jmsframework.client.consumer import Delivery
from jmsframework.client.dead_letters import dead_letter
from jmsframework.client.envelope import DELAY_MARK, DELAY_PROPERTY, Envelope, unseal
from jmsframework.concurrency.app_loop import AppLoop
from jmsframework.concurrency.future import block, suspend
from jmsframework.listener.backlog import SUSPECT_AFTER_DELIVERIES, Backlog
from jmsframework.listener.binding import Binding
from jmsframework.listener.endpoint import Endpoint
from jmsframework.listener.stats import Counters
from jmsframework.messaging.context import MessagingContext
from jmsframework.messaging.conversion import summarize
from jmsframework.messaging.operations import Operations
from jmsframework.messaging.outgoing import prepare
from jmsframework.messaging.scope import Scope, current_scope
from jmsframework.model.ack_mode import AckMode
from jmsframework.model.errors import IllegalStateError, InvalidDestinationError, JmsError
from jmsframework.model.message import Message
from jmsframework.wire.commands import AckType

ErrorHandler = Callable[[BaseException, Message], object]

#: The broker's own count only stops a message that keeps killing its process.
MOST_BROKER_DELIVERIES = 20
_KILLS_ITS_PROCESS = f"Delivered {MOST_BROKER_DELIVERIES} times with no outcome: it may be killing its process."
_DEAD_LETTER_RETRY_SECONDS = 30.0

#: The ids of the listener and the message that this worker is on, for log records.
current_ids: contextvars.ContextVar[tuple[str, str | None] | None] = contextvars.ContextVar("jms_ids", default=None)

logger = logging.getLogger("jmsframework.listener")


@dataclass(frozen=True, slots=True, kw_only=True)
class Handler:
    """A user's function with all that is needed to call it."""

    endpoint: Endpoint
    function: Callable[..., Any]
    binding: Binding
    context: MessagingContext
    loop: AppLoop
    error_handler: ErrorHandler | None
    counters: Counters

    @property
    def is_async(self) -> bool:
        return inspect.iscoroutinefunction(self.function)


@dataclass(slots=True)
class _Item:
    delivery: Delivery
    message: Message
    arguments: dict[str, Any]
    acknowledged: bool = False

    def acknowledge(self) -> None:
        if not self.acknowledged:
            self.acknowledged = True
            self.delivery.consumer.acknowledge(self.delivery)


class Handling:
    """Runs in a worker: a task for an `async def`, and otherwise a thread, where no await suspends."""

    def __init__(self, handler: Handler, backlog: Backlog, hold: Callable[[Delivery, float, bool], None]) -> None:
        self._handler = handler
        self._endpoint = handler.endpoint
        self._counters = handler.counters
        self._backlog = backlog
        self._hold = hold
        self._is_async = handler.is_async
        self._is_transacted = self._endpoint.ack is AckMode.TRANSACTED
        self._handler_acknowledges = self._endpoint.ack is AckMode.CLIENT
        self._wait = suspend if self._is_async else block
        self._operations = Operations(handler.context, self._wait)
        self._has_warned_of_result = False
        self._link_of_last_suspect: Channel | None = None

    async def handle(self, deliveries: list[Delivery]) -> None:
        items, admitted = [], []
        for delivery in deliveries:
            message = self._open(delivery)
            if message is None:
                continue
            if delivery.cause and delivery.is_expired:
                await self._give_up(delivery, message, f"{delivery.cause} (expired before its next try)", None)
                continue
            if delivery.broker_count > SUSPECT_AFTER_DELIVERIES and await self._is_culprit(delivery):
                await self._give_up(delivery, message, _KILLS_ITS_PROCESS, None)
                continue
            try:
                if item := self._admit(delivery, message):
                    items.append(item)
                    admitted.append(delivery)
            except Exception as error:
                await self._report(error, message)
                await self._give_up(delivery, message, describe(error), None)
        if not items:
            return
        context, counters = self._handler.context, self._counters
        if len(deliveries) > 1:
            current_ids.set((self._endpoint.id, items[0].message.message_id))
        scope = Scope(context, admitted[0].consumer.connection, admitted) if self._is_transacted else None
        token = current_scope.set(scope)
        started = time.perf_counter()
        failure: BaseException | None = None
        try:
            temporary_reply = await (self._call_intercepted(items) if context.interceptors else self._call(items))
            if scope is not None and (committed := scope.commit()):
                await self._wait(committed)
                for item in items:
                    item.acknowledged = True
            if temporary_reply is not None:
                await self._reply_outside_transaction(temporary_reply, items[0].message)
            for item in items:
                item.acknowledge()
        except BaseException as error:
            if scope is not None:
                scope.rollback()
            self._raise_if_cancelled(error)
            failure = error
        finally:
            current_scope.reset(token)
            seconds = time.perf_counter() - started

        unfinished = []
        for item in items:
            if item.acknowledged:
                self._backlog.finish(item.delivery)
            else:
                unfinished.append(item)
        with counters.lock:
            counters.calls += 1
            counters.handler_seconds += seconds
            counters.handled += len(items) - len(unfinished)
        if failure is not None:
            await self._recover(items, unfinished, failure)

    def _open(self, delivery: Delivery) -> Message | None:
        """None if it has expired untried, or the broker has taken it back."""
        if delivery.is_stale or (delivery.message.expiration and delivery.is_expired and not delivery.cause):
            delivery.consumer.connection.io.post(delivery.consumer.discard, delivery, AckType.EXPIRED)
            self._backlog.finish(delivery)
            return None
        message = unseal(delivery.message, delivery.count)
        current_ids.set((self._endpoint.id, message.message_id))
        return message

    async def _is_culprit(self, suspect: Delivery) -> bool:
        """A crash raises the count of all that were prefetched. Suspects run one by one, so the first was running."""
        is_first, self._link_of_last_suspect = suspect.channel is not self._link_of_last_suspect, suspect.channel
        # The acks of those before it must be in before it can strike, or one of them would be first next time.
        await self._wait(suspect.consumer.connection.io.drive(suspect.consumer.catch_up()))
        return is_first and suspect.broker_count > MOST_BROKER_DELIVERIES

    def _admit(self, delivery: Delivery, message: Message) -> _Item | None:
        """Read a message's arguments, unless it has come too early."""
        properties = delivery.message.marshalled_properties
        if properties and DELAY_MARK in properties and not delivery.seen and (early := _seconds_early(message)) > 0:
            self._hold(delivery, early, False)
            return None
        arguments = {}
        for name, read in self._handler.binding.readers.items():
            arguments[name] = read(message)
        item = _Item(delivery, message, arguments)
        if self._handler_acknowledges:
            message.on_acknowledge = item.acknowledge
        delivery.seen = True
        return item

    async def _call_intercepted(self, items: list[_Item]) -> Any:
        messages = [item.message for item in items]
        with ExitStack() as hooks:
            for interceptor in self._handler.context.interceptors:
                hooks.enter_context(interceptor.handling(self._endpoint.id, messages))
            return await self._call(items)
        return None

    async def _call(self, items: list[_Item]) -> Envelope | None:
        """Call the handler and send its result. A reply to a temporary destination is given back instead."""
        handler, binding = self._handler, self._handler.binding
        if self._endpoint.batch_size is None:
            arguments = items[0].arguments
        else:
            arguments = {name: [item.arguments[name] for item in items] for name in binding.readers}
        services = await binding.services(handler.loop, self._wait) if binding.suppliers else binding.constants
        result = handler.function(**arguments, **services)
        if self._is_async:
            result = await result
        elif result is not None:
            result = await self._settle(result)
        if self._handler_acknowledges and not all(item.acknowledged for item in items):
            raise IllegalStateError('With ack="client" the handler must call message.acknowledge() before it returns.')
        reply = None if result is None else self._prepare_reply(items, result)
        if reply is None or reply.destination.is_temporary:
            return reply
        await self._operations.send_prepared(reply, current_scope.get())
        return None

    async def _reply_outside_transaction(self, reply: Envelope, request: Message) -> None:
        """A requester that has left must not have its request handled again and again."""
        try:
            await self._operations.send_prepared(reply, None)
        except InvalidDestinationError:
            self._log(logging.WARNING, request, "dropped its reply: the requester has left")

    def _prepare_reply(self, items: list[_Item], result: Any) -> Envelope | None:
        request = items[0].message if self._endpoint.batch_size is None else None
        destination = (request and request.reply_to) or self._endpoint.send_to
        if destination is None:
            if not self._has_warned_of_result:
                self._has_warned_of_result = True
                self._log(logging.WARNING, items[0].message, "dropped its result: there is no reply-to and no send_to=")
            return None
        reply = prepare(self._handler.context, destination, result, {})
        if request is not None:
            if result is request:
                reply.message.reply_to = None
            reply.message.correlation_id = reply.message.correlation_id or request.correlation_id or request.message_id
        return reply

    async def _recover(self, items: list[_Item], unfinished: list[_Item], error: BaseException) -> None:
        cause = describe(error)
        if not unfinished:
            self._log(logging.ERROR, items[0].message, f"failed after its acknowledgement: {cause}", error)
            await self._report(error, items[0].message)
        elif len(items) > 1:
            self._log(logging.WARNING, items[0].message, f"failed on a batch, and tries each message alone: {cause}")
            for item in unfinished:
                item.delivery.cause = cause
            self._backlog.put_back([item.delivery for item in unfinished])
        else:
            await self._retry_or_give_up(items[0].delivery, items[0].message, error, cause)

    async def _retry_or_give_up(self, delivery: Delivery, message: Message, error: BaseException, cause: str) -> None:
        retry = self._endpoint.retry
        delivery.failures += 1
        delivery.cause = cause
        await self._report(error, message)
        if delivery.is_stale:
            self._log(logging.WARNING, message, f"failed, and the broker has taken the message back: {cause}")
            self._backlog.finish(delivery)
        elif retry.allows(delivery.failures) and not isinstance(error, retry.never):
            delay = retry.delay_after(delivery.failures)
            # The first failure has the traceback; repeating it for each try would only bury it.
            trace = error if delivery.failures == 1 else None
            self._log(
                logging.WARNING, message, f"failed on try {delivery.failures}, retry in {delay:g}s: {cause}", trace
            )
            with self._counters.lock:
                self._counters.retried += 1
            self._hold(delivery, delay, True)
        else:
            await self._give_up(delivery, message, cause, error)

    async def _give_up(self, delivery: Delivery, message: Message, cause: str, error: BaseException | None) -> None:
        delivery.cause = delivery.cause or cause
        try:
            await self._wait(delivery.consumer.connection.io.drive(dead_letter(delivery, cause)))
        except JmsError as refusal:
            if not delivery.is_stale:
                self._log(
                    logging.ERROR, message, f"cannot dead-letter, and keeps the message. {refusal} Cause: {cause}"
                )
                self._hold(delivery, _DEAD_LETTER_RETRY_SECONDS, False)
                return
        else:
            self._note_dead_letter(message, cause, error)
        self._backlog.finish(delivery)

    async def give_up_at_stop(self, delivery: Delivery) -> None:
        """For `io.drive`: a message that awaits its retry, and that the broker would not deliver again."""
        message, cause = unseal(delivery.message, delivery.count), f"{delivery.cause} (stopped before its next try)"
        try:
            await dead_letter(delivery, cause)
        except JmsError as refusal:
            self._log(logging.ERROR, message, f"cannot dead-letter, and has lost the message. {refusal} Cause: {cause}")
        else:
            self._note_dead_letter(message, cause, None)

    def _note_dead_letter(self, message: Message, cause: str, error: BaseException | None) -> None:
        self._log(logging.ERROR, message, f"gave up, and dead-lettered the message: {cause}", error)
        with self._counters.lock:
            self._counters.dead_lettered += 1

    async def _report(self, error: BaseException, message: Message) -> None:
        with self._counters.lock:
            self._counters.failed += 1
            self._counters.last_error = describe(error)
        if self._handler.error_handler is not None:
            try:
                await self._settle(self._handler.error_handler(error, message))
            except BaseException as second:
                self._raise_if_cancelled(second)
                self._log(logging.ERROR, message, f"has an error handler that failed too: {describe(second)}", second)

    async def _settle(self, result: Any) -> Any:
        """Await what user code returned, if it is awaitable: on the application's loop, when this is a thread."""
        if not inspect.isawaitable(result):
            return result
        if self._is_async:
            return await result
        return await block(self._handler.loop.run(lambda: result, contextvars.copy_context()))

    def _raise_if_cancelled(self, error: BaseException) -> None:
        # A handler that merely raises CancelledError has failed like any other.
        if isinstance(error, GeneratorExit) or (
            self._is_async and (task := asyncio.current_task()) and task.cancelling()
        ):
            raise error

    def _log(self, level: int, message: Message, text: str, error: BaseException | None = None) -> None:
        ids = {"listener_id": self._endpoint.id, "message_id": message.message_id}
        logger.log(level, "Listener %s, on message %s, %s", *ids.values(), text, exc_info=error, extra=ids)


def describe(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(map(describe, error.exceptions))
    with suppress(Exception):  # user code may have broken `__str__`
        text = f"{error.title}: {summarize(error)}" if isinstance(error, ValidationError) else str(error)
        return f"{type(error).__name__}: {text}".removesuffix(": ")
    return type(error).__name__


def _seconds_early(message: Message) -> float:
    """A broker whose scheduler is off delivers a delayed message at once, with the delay still on it."""
    try:
        delay_ms = int(message.properties.get(DELAY_PROPERTY, 0))
    except (TypeError, ValueError, OverflowError):
        return 0
    return (message.timestamp + delay_ms) / 1000 - time.time() if delay_ms > 0 else 0
