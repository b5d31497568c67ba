"""Takes messages through a handler to their end: an ack, a retry or the dead letter queue.

It runs in a worker, in a fresh context for each call: a task for an `async def`, and otherwise a thread, where no
await suspends.
"""

import asyncio
import contextvars
import inspect
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from jmsframework.client import Delivery, ListenerSubscription, OutgoingMessage, Session, reply_timeout
from jmsframework.concurrency.app_loop import AppLoop
from jmsframework.concurrency.managers import ManagerStack
from jmsframework.concurrency.waiting import Wait, block, suspend
from jmsframework.listener.committer import COMMIT_PATIENCE_SECONDS, Committer
from jmsframework.listener.handler import Handler
from jmsframework.listener.workers import Chore, Worker
from jmsframework.messaging.context import MessagingContext
from jmsframework.messaging.operations import Operations
from jmsframework.messaging.outgoing import prepare
from jmsframework.messaging.scope import TransactionScope, current_scopes, scope_for
from jmsframework.model.ack_mode import AckMode
from jmsframework.model.causes import describe
from jmsframework.model.errors import HandlerTimeoutError, IllegalStateError, InvalidDestinationError
from jmsframework.model.message import Message
from jmsframework.model.retry import RetryAfter

ErrorHandler = Callable[[BaseException, Message], object]

#: The ids of the listener and the message that this worker is on, for log records.
current_ids: contextvars.ContextVar[tuple[str, str | None] | None] = contextvars.ContextVar("jms_ids", default=None)


def forget_message() -> None:
    """Give our own context variables the values that they have between two messages."""
    current_ids.set(None)
    current_scopes.set(())


@dataclass(frozen=True, slots=True)
class Environment:
    """What the listeners of one application and one broker share."""

    context: MessagingContext
    loop: AppLoop
    error_handler: ErrorHandler | None


@dataclass(slots=True)
class _Item:
    delivery: Delivery
    message: Message
    arguments: dict[str, Any]
    is_acknowledged: bool = False
    is_out_of_time: bool = False


@dataclass(slots=True, eq=False)
class Call:
    """A handler that is running."""

    items: list[_Item]
    scope: TransactionScope | None
    worker: Worker
    #: By `time.monotonic()`.
    started: float
    was_reported: bool = False


class MessageProcessor:
    def __init__(
        self,
        handler: Handler,
        environment: Environment,
        session: Session,
        subscription: ListenerSubscription,
        wait: Wait,
    ) -> None:
        #: Whoever removes a call sees it to its end: its worker, or the watchdog at a time-out.
        self.running: dict[Call, bool] = {}
        self._handler = handler
        self.config = handler.config
        self._environment = environment
        self._context = environment.context
        self._interceptors = environment.context.interceptors
        self._open_session = lambda _: session
        self._subscription = subscription
        self._wait = wait
        self._operations = Operations(environment.context, wait)
        self._is_transacted = handler.config.ack is AckMode.TRANSACTED
        may_bridge = bool(self._context.settings.spring.jms.brokers)
        self._needs_scope = self._is_transacted or may_bridge or bool(handler.config.timeout)
        # A batch is a commit's worth of work. A stop would lose a plain topic's message whose commit has failed.
        shares_commits = handler.config.batch_size is None and subscription.broker_redelivers
        self._shared_commits = subscription.commits if shares_commits else None
        self._committer = Committer(handler, subscription, wait, self._recover_commit)
        self._readers = list(handler.binding.readers.items())
        self._handler_acknowledges = handler.config.ack is AckMode.CLIENT
        self._call = self._call_with_resources if handler.binding.per_call else self._call_handler

    async def process(self, deliveries: list[Delivery], worker: Worker) -> None:
        items, converted = [], []
        for delivery in deliveries:
            message = delivery.read()
            current_ids.set((self.config.id, message.message_id))
            item = _Item(delivery, message, {})
            try:
                for name, read in self._readers:
                    item.arguments[name] = read(message)
            except Exception as error:
                await self.refuse(delivery, message, error)
                continue
            if self._handler_acknowledges:
                message.on_acknowledge = partial(self._acknowledge_early, item)
            delivery.seen = True
            items.append(item)
            converted.append(delivery)
        if not items:
            return
        if len(deliveries) > 1:
            current_ids.set((self.config.id, items[0].message.message_id))

        scope = None
        if self._needs_scope:
            options, is_transacted = self._context.options, self._is_transacted
            scope = TransactionScope(
                options, self._open_session, converted, is_transacted, self._shared_commits, worker.lock
            )
            current_scopes.set((scope,))
        call = Call(items, scope, worker, time.monotonic())
        self.running[call] = True
        failure = None
        try:
            try:
                reply = await (self._call_intercepted if self._interceptors else self._call)(items)
            finally:
                if not (is_in_time := self.running.pop(call, False)):
                    worker.is_abandoned = True  # at once, or the watchdog could cancel its next message
            if not is_in_time:
                return
            if scope is not None and not scope.end_if_unused():
                if reply is None and (held := scope.take_held()):
                    if caught_up := self._committer.share(converted, held, call.started):
                        await self._wait(caught_up)
                    return
                if not await self._committer.wait_for_turn(converted, scope):
                    return
                if committed := scope.commit(COMMIT_PATIENCE_SECONDS):
                    await self._wait(committed)
                    for item in items:
                        item.is_acknowledged = True
            if reply is not None:
                await self._reply_outside_transaction(reply, items[0].delivery)
        except GeneratorExit:  # the event loop has been closed under us
            raise
        except BaseException as error:
            if not is_in_time:
                return
            failure = error

        if failure is None:
            for delivery in converted:
                delivery.ack()
            self._handler.counters.note_call(time.monotonic() - call.started, len(items))
        else:
            await self._recover(call, failure)

    def time_out(self, call: Call) -> Chore | None:
        """For the watchdog: take a call from its worker, unless it has just ended. Gives what is left to do."""
        error = self._timeout_error()
        error.add_note(f"It was at:\n{call.worker.stack()}".rstrip())
        if not self.running.pop(call, False):
            return None
        assert call.scope is not None
        call.scope.revoke()
        for item in call.items:
            item.is_out_of_time = True
        return partial(self._recover, call, error)

    def log(self, level: int, call: Call, text: str, error: BaseException | None = None) -> None:
        self._handler.policy.log(level, call.items[0].delivery, text, error)

    async def refuse(self, delivery: Delivery, message: Message, error: Exception) -> None:
        """A message does not convert. Only a lack of memory or another system error may pass by itself."""
        await self._report(error, delivery, message)
        await (delivery.fail if isinstance(error, MemoryError | OSError) else delivery.reject)(error, self._wait)

    def _timeout_error(self) -> HandlerTimeoutError:
        return HandlerTimeoutError(f"The handler did not finish within its timeout of {self.config.timeout:g}s.")

    def _acknowledge_early(self, item: _Item) -> None:
        if item.is_out_of_time:
            raise IllegalStateError("This handler has run out of time, so its message is tried again.")
        item.is_acknowledged = True
        item.delivery.ack_early()

    async def _call_intercepted(self, items: list[_Item]) -> OutgoingMessage | None:
        messages = [item.message for item in items]
        async with ManagerStack(self._environment.loop, self._wait) as hooks:
            for interceptor in self._interceptors:
                await hooks.enter(interceptor.handling(self.config.id, messages))
            return await self._call(items)

    async def _call_with_resources(self, items: list[_Item]) -> OutgoingMessage | None:
        """The result is converted while they are open, and sent once they have committed."""
        loop = self._environment.loop

        async def call(wait: Wait) -> OutgoingMessage | None:
            async with ManagerStack(loop, wait) as stack:
                resources = await self._handler.binding.open_resources(stack, loop, wait)
                if not items[0].is_out_of_time:
                    reply = await self._call_handler(items, resources, wait)
                # A handler that has returned may have failed all the same, and then nothing may commit.
                if items[0].is_out_of_time:
                    raise self._timeout_error()
                if scope := scope_for(self._context.options):
                    scope.check_can_commit()
                return reply

        # An async handler's resources open in its own task, also when it shares a queue with a plain one.
        is_for_loop = self._handler.is_async and self._wait is block
        reply: OutgoingMessage | None = await (
            self._await_on_loop(items, call(suspend)) if is_for_loop else call(self._wait)
        )
        return reply and await self._send_result(reply)

    async def _call_handler(
        self, items: list[_Item], resources: dict[str, Any] | None = None, wait: Wait | None = None
    ) -> OutgoingMessage | None:
        """Call the handler and send its result. With resources, that is given back unsent."""
        wait = wait or self._wait
        handler, binding = self._handler, self._handler.binding
        if self.config.batch_size is None:
            arguments = items[0].arguments
        else:
            arguments = {name: [item.arguments[name] for item in items] for name in binding.readers}
        loop = self._environment.loop
        services = await binding.services(loop, wait) if binding.suppliers else binding.constants
        if resources:
            services = services | resources
        result = handler.function(**arguments, **services)
        if handler.is_async and wait is not block:
            result = await result
        elif result is not None and inspect.isawaitable(result):
            result = await self._await_on_loop(items, result)
        if self._handler_acknowledges and not all(item.is_acknowledged for item in items):
            raise IllegalStateError('With ack="client" the handler must call message.acknowledge() before it returns.')
        reply = None if result is None else self._prepare_reply(items[0], result)
        return reply if reply is None or resources else await self._send_result(reply)

    async def _send_result(self, reply: OutgoingMessage) -> OutgoingMessage | None:
        """A reply to a temporary destination is given back instead."""
        if reply.destination.is_temporary:
            return reply
        await self._operations.send_prepared(reply, scope_for(self._context.options))
        return None

    def _prepare_reply(self, item: _Item, result: Any) -> OutgoingMessage | None:
        handler = self._handler
        request = item.message if self.config.batch_size is None else None
        destination = (request and request.reply_to) or self.config.send_to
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
            if not destination.is_temporary and (seconds := reply_timeout(request)):
                reply.persistent, reply.time_to_live = False, seconds  # or a late one would stay on its queue for ever
        return reply

    async def _reply_outside_transaction(self, reply: OutgoingMessage, request: Delivery) -> None:
        """A requester that has left must not have its request handled again and again."""
        current_scopes.set(())
        try:
            await self._operations.send_prepared(reply, None)
        except InvalidDestinationError:
            self._handler.policy.log(logging.WARNING, request, "dropped its reply: the requester has left")

    async def _recover_commit(self, delivery: Delivery, started: float, error: BaseException) -> None:
        await self._recover(Call([_Item(delivery, delivery.read(), {})], None, Worker(), started), error)

    async def _recover(self, call: Call, error: BaseException) -> None:
        items, first = call.items, call.items[0]
        current_ids.set((self.config.id, first.message.message_id))
        current_scopes.set(())  # what an error handler or a logging handler sends is no part of the failed try
        if call.scope is not None:
            call.scope.rollback()
        unfinished = [item.delivery for item in items if not item.is_acknowledged]
        for item in items:
            if item.is_acknowledged:
                item.delivery.ack()
        self._handler.counters.note_call(time.monotonic() - call.started, len(items) - len(unfinished))
        if not unfinished:
            self.log(logging.ERROR, call, f"failed after its acknowledgement: {describe(error)}", error)
            await self._report(error, first.delivery, first.message)
        elif isinstance(error, RetryAfter):
            for item in items:
                if not item.is_acknowledged:
                    if not self._handler.policy.may_postpone(item.delivery):
                        await self._report(error, item.delivery, item.message)
                    await item.delivery.fail(error, self._wait)
        elif len(items) > 1:
            self.log(logging.WARNING, call, f"failed on a batch, and tries each message alone: {describe(error)}")
            for delivery in unfinished:
                delivery.cause = describe(error)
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

    async def _await_on_loop(self, items: list[_Item], handling: Awaitable[Any]) -> Any:
        """For a worker thread. The task counts as the worker's meanwhile, so that a time-out or a stop cancels it."""
        worker = next((call.worker for call in self.running.copy() if call.items is items), Worker())

        async def run() -> Any:
            task = worker.task = asyncio.current_task()
            if task and items[0].is_out_of_time:
                task.cancel()
            try:
                return await handling
            finally:
                worker.task = None

        return await self._settle(run())

    async def _settle(self, result: Any) -> Any:
        """If user code returned an awaitable, await it in a task of its own on the application's loop."""
        if not inspect.isawaitable(result):
            return result
        return await self._wait(self._environment.loop.run(lambda: result, contextvars.copy_context()))
