"""Takes messages through a handler to their end: an ack, a retry or the dead letter queue.

It runs in a worker, in a fresh context for each call: a task for an `async def`, and otherwise a thread, where no
await suspends.
"""

import contextvars
import inspect
import logging
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

from jmsframework.client import Delivery, OutgoingMessage, Session, Subscription
from jmsframework.concurrency.app_loop import AppLoop
from jmsframework.concurrency.waiting import Wait, block
from jmsframework.listener.handler import Handler
from jmsframework.messaging.context import MessagingContext
from jmsframework.messaging.operations import Operations
from jmsframework.messaging.outgoing import prepare
from jmsframework.messaging.scope import TransactionScope, current_scopes
from jmsframework.model.ack_mode import AckMode
from jmsframework.model.causes import describe
from jmsframework.model.errors import IllegalStateError, InvalidDestinationError
from jmsframework.model.message import Message

ErrorHandler = Callable[[BaseException, Message], object]

#: The ids of the listener and the message that this worker is on, for log records.
current_ids: contextvars.ContextVar[tuple[str, str | None] | None] = contextvars.ContextVar("jms_ids", default=None)


def forget_message() -> None:
    """Give our own context variables the values that they have between two messages."""
    current_ids.set(None)
    current_scopes.set(())


@dataclass(frozen=True, slots=True)
class Environment:
    """What the listeners of one application share."""

    context: MessagingContext
    loop: AppLoop
    error_handler: ErrorHandler | None


@dataclass(slots=True)
class _Item:
    delivery: Delivery
    message: Message
    arguments: dict[str, Any]
    is_acknowledged: bool = False


class MessageProcessor:
    def __init__(
        self, handler: Handler, environment: Environment, session: Session, subscription: Subscription, wait: Wait
    ) -> None:
        self._handler = handler
        self._config = handler.config
        self._environment = environment
        self._context = environment.context
        self._open_session = lambda _: session
        self._subscription = subscription
        self._wait = wait
        self._operations = Operations(environment.context, wait)
        self._is_transacted = handler.config.ack is AckMode.TRANSACTED
        self._handler_acknowledges = handler.config.ack is AckMode.CLIENT

    async def process(self, deliveries: list[Delivery]) -> None:
        items, converted = [], []
        for delivery in deliveries:
            message = delivery.read()
            current_ids.set((self._config.id, message.message_id))
            try:
                items.append(self._convert(delivery, message))
                converted.append(delivery)
            except Exception as error:
                await self.refuse(delivery, message, error)
        if not items:
            return
        if len(deliveries) > 1:
            current_ids.set((self._config.id, items[0].message.message_id))

        scope = None
        if self._is_transacted:
            scope = TransactionScope(self._context.options, self._open_session, converted)
            current_scopes.set((scope,))
        failure, started = None, time.perf_counter()
        try:
            reply = await (self._call_intercepted if self._context.interceptors else self._call)(items, scope)
            if scope is not None and (committed := scope.commit()):
                await self._wait(committed)
                for item in items:
                    item.is_acknowledged = True
            if reply is not None:
                await self._reply_outside_transaction(reply, items[0].delivery)
        except GeneratorExit:  # the event loop has been closed under us
            raise
        except BaseException as error:
            failure = error
            current_scopes.set(())  # what an error handler or a logging handler sends is no part of it
            if scope is not None:
                scope.rollback()
        seconds = time.perf_counter() - started

        done = items if failure is None else [item for item in items if item.is_acknowledged]
        for item in done:
            item.delivery.ack()
        self._handler.counters.note_call(seconds, len(done))
        if failure is not None:
            await self._recover(items, failure)

    async def refuse(self, delivery: Delivery, message: Message, error: Exception) -> None:
        """A message does not convert. Only a lack of memory or another system error may pass by itself."""
        await self._report(error, delivery, message)
        await (delivery.fail if isinstance(error, MemoryError | OSError) else delivery.reject)(error, self._wait)

    def _convert(self, delivery: Delivery, message: Message) -> _Item:
        arguments = {}
        for name, read in self._handler.binding.readers.items():
            arguments[name] = read(message)
        item = _Item(delivery, message, arguments)
        if self._handler_acknowledges:
            message.on_acknowledge = partial(self._acknowledge_early, item)
        delivery.seen = True
        return item

    def _acknowledge_early(self, item: _Item) -> None:
        item.is_acknowledged = True
        self._subscription.acknowledge_early(item.delivery)

    async def _call_intercepted(self, items: list[_Item], scope: TransactionScope | None) -> OutgoingMessage | None:
        messages = [item.message for item in items]
        with ExitStack() as hooks:
            try:
                for interceptor in self._context.interceptors:
                    hooks.enter_context(interceptor.handling(self._config.id, messages))
                return await self._call(items, scope)
            except BaseException as error:
                failure = error
                raise
        raise failure  # an interceptor swallowed it, but the handler's work is still half done

    async def _call(self, items: list[_Item], scope: TransactionScope | None) -> OutgoingMessage | None:
        """Call the handler and send its result. A reply to a temporary destination is given back instead."""
        handler, binding = self._handler, self._handler.binding
        if self._config.batch_size is None:
            arguments = items[0].arguments
        else:
            arguments = {name: [item.arguments[name] for item in items] for name in binding.readers}
        loop = self._environment.loop
        services = await binding.services(loop, self._wait) if binding.suppliers else binding.constants
        result = handler.function(**arguments, **services)
        if handler.is_async and self._wait is not block:
            result = await result
        elif result is not None:
            result = await self._settle(result)
        if self._handler_acknowledges and not all(item.is_acknowledged for item in items):
            raise IllegalStateError('With ack="client" the handler must call message.acknowledge() before it returns.')
        reply = None if result is None else self._prepare_reply(items[0], result)
        if reply is None or reply.destination.is_temporary:
            return reply
        await self._operations.send_prepared(reply, scope)
        return None

    def _prepare_reply(self, item: _Item, result: Any) -> OutgoingMessage | None:
        handler = self._handler
        request = item.message if self._config.batch_size is None else None
        destination = (request and request.reply_to) or self._config.send_to
        if destination is None:
            if not handler.has_warned_of_result:
                handler.has_warned_of_result = True
                text = "dropped its result: there is no reply-to and no send_to="
                handler.policy.log(logging.WARNING, item.delivery, text)
            return None
        reply = prepare(self._context, destination, result, {}, handler.converter)
        if request is not None:
            if result is request:
                reply.message.reply_to = None
            reply.message.correlation_id = reply.message.correlation_id or request.correlation_id or request.message_id
        return reply

    async def _reply_outside_transaction(self, reply: OutgoingMessage, request: Delivery) -> None:
        """A requester that has left must not have its request handled again and again."""
        current_scopes.set(())
        try:
            await self._operations.send_prepared(reply, None)
        except InvalidDestinationError:
            self._handler.policy.log(logging.WARNING, request, "dropped its reply: the requester has left")

    async def _recover(self, items: list[_Item], error: BaseException) -> None:
        log, first, cause = self._handler.policy.log, items[0], describe(error)
        unfinished = [item.delivery for item in items if not item.is_acknowledged]
        if not unfinished:
            log(logging.ERROR, first.delivery, f"failed after its acknowledgement: {cause}", error)
            await self._report(error, first.delivery, first.message)
        elif len(items) > 1:
            log(logging.WARNING, first.delivery, f"failed on a batch, and tries each message alone: {cause}")
            for delivery in unfinished:
                delivery.cause = cause
            self._subscription.queue.put_back(unfinished)
        else:
            await self._report(error, first.delivery, first.message)
            await first.delivery.fail(error, self._wait)

    async def _report(self, error: BaseException, delivery: Delivery, message: Message) -> None:
        self._handler.counters.note_failure(describe(error))
        if error_handler := self._environment.error_handler:
            try:
                await self._settle(error_handler(error, message))
            except GeneratorExit:
                raise
            except BaseException as second:
                text = f"has an error handler that failed too: {describe(second)}"
                self._handler.policy.log(logging.ERROR, delivery, text, second)

    async def _settle(self, result: Any) -> Any:
        """If user code returned an awaitable, await it in a task of its own on the application's loop."""
        if not inspect.isawaitable(result):
            return result
        return await self._wait(self._environment.loop.run(lambda: result, contextvars.copy_context()))
