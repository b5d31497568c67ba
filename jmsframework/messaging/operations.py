"""What a template does, written once: given `block` it serves JmsTemplate, given `suspend` the async one."""

import time
from collections.abc import AsyncGenerator, AsyncIterator, Coroutine, Iterable
from contextlib import aclosing, asynccontextmanager
from functools import partial
from typing import Any, Unpack

from jmsframework.client.connection import Connection
from jmsframework.client.consumer import TOPIC_PREFETCH, Delivery, describe_consumer
from jmsframework.client.envelope import Envelope, unseal
from jmsframework.client.receiver import Receiver, browse
from jmsframework.concurrency.future import Wait, block
from jmsframework.messaging.context import MessagingContext
from jmsframework.messaging.conversion import read_payload
from jmsframework.messaging.outgoing import SendOptions, in_chunks, intercept, prepare
from jmsframework.messaging.scope import Scope, current_scope, scope_of
from jmsframework.model.destination import Destination
from jmsframework.model.durations import Duration, to_seconds
from jmsframework.model.errors import ConversionError, InvalidDestinationError
from jmsframework.model.message import Message

Where = Destination | str | None


class Operations:
    def __init__(self, context: MessagingContext, wait: Wait) -> None:
        self.context = context
        self._wait = wait

    def send(self, destination: Where, payload: Any, options: SendOptions) -> Coroutine[Any, Any, str]:
        return self.send_prepared(prepare(self.context, destination, payload, options), scope_of(self.context))

    def send_prepared(self, outgoing: Envelope, scope: Scope | None) -> Coroutine[Any, Any, str]:
        if not self.context.interceptors:
            return self._transmit(outgoing, scope)
        return intercept(self.context, outgoing, partial(self._transmit, outgoing, scope))

    async def send_all(self, destination: Where, payloads: Iterable[Any], options: SendOptions) -> list[str]:
        if isinstance(payloads, str | bytes | dict | Message) or hasattr(payloads, "model_dump"):
            raise ConversionError(f"send_all takes many payloads, not one {type(payloads).__name__}. Put it in a list.")
        context = self.context
        async with self.transaction():
            scope = scope_of(context)
            assert scope is not None
            envelopes = (prepare(context, destination, payload, options) for payload in payloads)
            if context.interceptors:  # whose hooks go around each send
                return [await self.send_prepared(each, scope) for each in envelopes]
            ids: list[str] = []
            for chunk in in_chunks(map(scope.connection.seal, envelopes)):
                if room := scope.send(chunk, context.options.deadline(), leads=not ids):
                    await self._wait(room)
                ids += [str(message.message_id) for message in chunk]
            return ids

    async def send_and_receive(
        self,
        destination: Where,
        payload: Any,
        reply_type: Any,
        timeout: Duration | None = None,
        **options: Unpack[SendOptions],
    ) -> Any:
        context = self.context
        if options.get("reply_to") is not None:
            raise InvalidDestinationError("send_and_receive uses its own reply queue. Leave out reply_to.")
        outgoing = prepare(context, destination, payload, options)
        deadline = time.monotonic() + self._timeout(timeout)

        async def exchange() -> Delivery:
            pool = context.pool
            member = await pool.borrow(self._wait, deadline)
            try:
                request = member.connection.seal(outgoing)
                outgoing.message.message_id = str(request.message_id)
                reply = member.connection.io.drive(member.replies.request(request, deadline))
            finally:
                pool.give_back(member)  # before the wait, since whoever answers may need a session of this pool
            try:
                return await self._wait(reply)
            finally:
                if not reply.done:  # cancelled
                    member.connection.io.post(member.replies.abandon, request)

        reply = await intercept(context, outgoing, exchange)
        return read_payload(context.converter, unseal(reply.message, reply.count), reply_type or Message)

    async def receive(self, destination: Where, target: Any, selector: str | None, timeout: Duration | None) -> Any:
        seconds, source = self._timeout(timeout), self.context.destination(destination)
        scope = scope_of(self.context)
        async with self._connection(scope) as connection:
            kept = scope and scope.borrow_receiver((source, selector))
            receiver, io = kept or _new_receiver(connection, source, selector), connection.io
            is_kept = kept is not None
            taking = io.drive(kept.take(seconds) if kept else self._open_and_take(receiver, seconds))
            try:
                taken = await self._wait(taking)
                if not taken:
                    return None
                payload = read_payload(self.context.converter, unseal(taken[0].message, taken[0].count), target)
                if scope is None:
                    receiver.consumer.acknowledge(taken[0])
                else:
                    taken[0].seen = True
                    scope.consume(taken.pop(), receiver)
                    is_kept = True
                return payload
            finally:
                if scope and is_kept:
                    io.post(receiver.abandon, taking)  # it may have been cancelled, or have failed to convert
                    scope.free_receiver(receiver, (source, selector))
                else:
                    left = io.drive(receiver.close())
                    # An await here could be cancelled, which would lose a message that is already acknowledged.
                    if self._wait is block:
                        left.result()

    async def browse(self, destination: Where, selector: str | None) -> AsyncGenerator[Message, None]:
        source = self.context.destination(destination)
        if source.is_topic:
            raise InvalidDestinationError(f"Only a queue can be browsed, and {source} is a topic.")
        async with (
            self._connection(None) as connection,
            aclosing(browse(connection, source, selector, self._wait)) as messages,
        ):
            async for message in messages:
                yield message

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[None]:
        if joined := scope_of(self.context):
            try:
                yield
            except BaseException as error:
                joined.doomed = error
                raise
            return
        async with self._connection(None) as connection:
            scope = Scope(self.context, connection, outer=current_scope.get())
            token = current_scope.set(scope)
            try:
                yield
            except BaseException:
                scope.rollback()
                raise
            finally:
                current_scope.reset(token)
            if committed := scope.commit():
                await self._wait(committed)

    async def close(self) -> None:
        for closed in self.context.close_pool():
            await self._wait(closed)

    async def _transmit(self, outgoing: Envelope, scope: Scope | None) -> str:
        context = self.context
        deadline = context.options.deadline()
        if scope is not None:
            message = scope.connection.seal(outgoing)
            if room := scope.send([message], deadline):
                await self._wait(room)
            message_id = message.message_id
        else:
            pool = context.pool
            member = pool.borrow_now() or await pool.borrow(self._wait, deadline)
            try:
                message = member.connection.seal(outgoing)
                sent = member.connection.sender.send(message, deadline, self._wait is block)
                message_id = await self._wait(sent) if sent else message.message_id
            finally:
                pool.give_back(member)
        outgoing.message.message_id = text = str(message_id)
        return text

    @asynccontextmanager
    async def _connection(self, scope: Scope | None) -> AsyncIterator[Connection]:
        if scope is not None:
            yield scope.connection
            return
        pool = self.context.pool
        member = await pool.borrow(self._wait, self.context.options.deadline())
        try:
            yield member.connection
        finally:
            pool.give_back(member)

    async def _open_and_take(self, receiver: Receiver, seconds: float) -> list[Delivery]:
        started = time.monotonic()
        # Even "do not wait" leaves the time to connect, or to learn why that fails.
        least = min(self.context.options.login_timeout + 2, self.context.options.send_timeout)
        await receiver.consumer.open_by(started + max(seconds, least))
        return await receiver.take(max(0.0, started + seconds - time.monotonic()))

    def _timeout(self, timeout: Duration | None) -> float:
        return self.context.receive_timeout if timeout is None else to_seconds(timeout, "timeout")


def _new_receiver(connection: Connection, source: Destination, selector: str | None) -> Receiver:
    info, _ = describe_consumer(connection, source, selector=selector)
    # From a queue it pulls, so that it holds nothing that another consumer could have had.
    info.prefetch_size = TOPIC_PREFETCH if source.is_topic else 0
    return Receiver(connection, info)
