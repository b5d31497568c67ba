"""What a template does, written once: given `block` it serves JmsTemplate, given `suspend` the async one.

All of it runs on the caller's thread.
"""

import time
from collections.abc import AsyncGenerator, AsyncIterator, Coroutine, Iterable, Iterator
from contextlib import aclosing, asynccontextmanager, suppress
from functools import partial
from operator import length_hint
from typing import Any, Unpack

from jmsframework.client import Delivery, Lease, OutgoingMessage, Purpose, Session, Subscription, raise_if_failure
from jmsframework.concurrency.future import first_of
from jmsframework.concurrency.waiting import Wait, block
from jmsframework.messaging.context import MessagingContext
from jmsframework.messaging.conversion import read_payload
from jmsframework.messaging.outgoing import SendOptions, intercept, prepare
from jmsframework.messaging.scope import TransactionScope, current_scopes, is_bridging, scope_for
from jmsframework.model.destination import Destination, Queue, Topic
from jmsframework.model.durations import Duration, to_seconds
from jmsframework.model.errors import ClosedError, ConversionError, InvalidDestinationError, JmsConnectionError
from jmsframework.model.message import Message

Where = Destination | str | None

#: A transaction of this many messages to one destination may be worth a connection of its own.
BULK_MESSAGES = 16
# A consumer that reads ahead, and has had no message for this long, may have emptied its queue.
_AHEAD_WAIT_SECONDS = 0.02


class Operations:
    def __init__(self, context: MessagingContext, wait: Wait) -> None:
        self.context = context
        self._wait = wait

    def send(self, destination: Where, payload: Any, options: SendOptions) -> Coroutine[Any, Any, str]:
        context = self.context
        return self.send_prepared(prepare(context, destination, payload, options), scope_for(context.options))

    def send_prepared(self, outgoing: OutgoingMessage, scope: TransactionScope | None) -> Coroutine[Any, Any, str]:
        if not self.context.interceptors:
            return self._transmit(outgoing, scope)
        return intercept(self.context, outgoing, partial(self._transmit, outgoing, scope), self._wait)

    async def send_all(self, destination: Where, payloads: Iterable[Any], options: SendOptions) -> list[str]:
        if isinstance(payloads, str | bytes | dict | Message) or hasattr(payloads, "model_dump"):
            raise ConversionError(f"send_all takes many payloads, not one {type(payloads).__name__}. Put it in a list.")

        def prepared() -> Iterator[OutgoingMessage]:
            for payload in payloads:
                scope.check_open()
                yield prepare(self.context, destination, payload, options)

        is_bulk = length_hint(payloads, BULK_MESSAGES) >= BULK_MESSAGES
        async with self.transaction(self.context.destination(destination) if is_bulk else None) as scope:
            if self.context.interceptors:  # whose hooks go around each send
                return [await self.send_prepared(each, scope) for each in prepared()]
            return await scope.transaction().send_all(prepared(), self._wait)

    async def send_and_receive(
        self,
        destination: Where,
        payload: Any,
        reply_type: Any,
        timeout: Duration | None = None,
        **options: Unpack[SendOptions],
    ) -> Any:
        context = self.context
        outgoing = prepare(context, destination, payload, options)
        if options.get("reply_to") is None:
            outgoing.message.reply_to = None  # a request that is sent on must not take its first requester's replies
        elif type(outgoing.message.reply_to) is not Queue:
            raise InvalidDestinationError("The reply_to of send_and_receive must be a named queue, or be left out.")
        deadline = time.monotonic() + self._timeout(timeout)

        async def exchange() -> Message:
            # The lease ends before the wait, since whoever answers may need one from the same pool.
            async with self._lease(deadline) as lease:
                outgoing.message.message_id, reply = lease.session(Purpose.SEND).request(outgoing, deadline)
            try:
                answer = (await self._wait(reply)).read()
            finally:
                if not reply.done:
                    reply.fail(ClosedError("The request was cancelled."))
            raise_if_failure(answer)
            return answer

        answer = await intercept(context, outgoing, exchange, self._wait)
        return read_payload(context.converter, answer, reply_type or Message)

    async def receive(self, destination: Where, target: Any, selector: str | None, timeout: Duration | None) -> Any:
        seconds, source = self._timeout(timeout), self.context.destination(destination)
        if scope := scope_for(self.context.options):
            return await self._receive(scope.session(Purpose.TRANSFER), scope, source, selector, target, seconds)
        async with self._lease(self.context.options.deadline()) as lease:
            return await self._receive(lease.session(Purpose.RECEIVE), None, source, selector, target, seconds)

    async def browse(self, destination: Where, selector: str | None) -> AsyncGenerator[Message, None]:
        source = self.context.destination(destination)
        if source.is_topic:
            raise InvalidDestinationError(f"Only a queue can be browsed, and {source} is a topic.")
        async with self._lease(self.context.options.deadline()) as lease:
            session = lease.session(Purpose.RECEIVE)
            await self.context.pool.flush(self._wait, but=session)
            async with aclosing(session.browse(source, selector, self._wait)) as messages:
                async for message in messages:
                    yield message

    @asynccontextmanager
    async def transaction(self, bulk_to: Destination | None = None) -> AsyncIterator[TransactionScope]:
        """Give `bulk_to` if it is to be many sends to that one destination."""
        options = self.context.options
        if joined := scope_for(options):
            try:
                yield joined
            except BaseException as error:
                joined.rollback_only = error
                raise
            return
        async with self._lease(options.deadline()) as lease:
            own = await self._bulk_session(lease, bulk_to) if bulk_to else None
            scope = TransactionScope(options, lambda purpose: own or lease.session(purpose))
            token = current_scopes.set((*current_scopes.get(), scope))
            try:
                yield scope
                committed = scope.commit()
            except BaseException:
                scope.rollback()
                raise
            finally:
                current_scopes.reset(token)
            if committed:
                await self._wait(committed)

    async def close(self) -> None:
        for closed in self.context.close_pool():
            await self._wait(closed)

    async def _transmit(self, outgoing: OutgoingMessage, scope: TransactionScope | None) -> str:
        if scope is not None:
            message_id = await scope.transaction().send(outgoing, self._wait)
        else:
            # As in `_lease`, which would cost a send a tenth of its time.
            deadline, lease = self.context.options.deadline(), Lease(pool := self.context.pool)
            try:
                if not pool.lend_now(lease):
                    await lease.acquire(self._wait, deadline)
                is_to_topic = type(outgoing.destination) is Topic
                session = (is_to_topic and self._topic_session(lease, outgoing)) or lease.session(Purpose.SEND)
                confirm = bool(current_scopes.get()) and is_bridging(self.context.options)
                message_id = await session.send(outgoing, deadline, self._wait, confirm)
                lease.release()
            except BaseException:
                lease.release()
                raise
        outgoing.message.message_id = message_id
        return message_id

    def _topic_session(self, lease: Lease, outgoing: OutgoingMessage) -> Session | None:
        if not outgoing.persistent or self.context.options.async_send:
            return None
        session = lease.own_session(outgoing.destination)
        return session if session and session.problem is None else None

    async def _bulk_session(self, lease: Lease, destination: Destination) -> Session | None:
        await self._wait(first_of(lease.session(Purpose.SEND).first_attempt))
        if session := lease.own_session(destination, is_bulk=True):
            await self._wait(first_of(session.first_attempt))
        return session if session and session.problem is None else None

    @asynccontextmanager
    async def _lease(self, deadline: float) -> AsyncIterator[Lease]:
        lease = Lease(self.context.pool)
        try:
            if not self.context.pool.lend_now(lease):
                await lease.acquire(self._wait, deadline)
            yield lease
            lease.release()
        except BaseException:
            lease.release()
            raise

    async def _receive(
        self,
        session: Session,
        scope: TransactionScope | None,
        source: Destination,
        selector: str | None,
        target: Any,
        seconds: float,
    ) -> Any:
        deadline = time.monotonic() + seconds
        kept = scope.borrow_subscription((source, selector)) if scope else session.spares.borrow((source, selector))
        subscription, taken, may_keep = kept or session.pull(source, selector), list[Delivery](), False
        try:
            await self.context.pool.flush(self._wait, but=session)
            if kept is None:
                await self._open(subscription, deadline)
            if subscription.reads_ahead:
                with suppress(JmsConnectionError):
                    taken = await subscription.receive(_AHEAD_WAIT_SECONDS, self._wait)
            elif not (taken := await subscription.receive(max(0, deadline - time.monotonic()), self._wait)):
                return None
            if taken:
                taken[0].check_readable()
                payload = read_payload(self.context.converter, message := taken[0].read(), target)
                if scope is None:
                    may_keep = message.group is None  # or it would own that group
                    taken.pop().ack()
                else:
                    scope.consume(taken.pop(), subscription)
                return payload
        finally:
            if taken:
                subscription.queue.put_back(taken)  # one that did not convert
            if scope is not None:
                is_kept = scope.keep_subscription(subscription, (source, selector))
            else:
                is_kept = may_keep and session.spares.keep(subscription, (source, selector))
            if not is_kept:
                closed = subscription.close()
                # An await here could be cancelled, which would lose a message that is already acknowledged.
                if self._wait is block:
                    closed.result()
        # What was read ahead has run out. Only a consumer that asks the broker can tell whether there is more.
        return await self._receive(session, scope, source, selector, target, deadline - time.monotonic())

    async def _open(self, subscription: Subscription, deadline: float) -> None:
        options = self.context.options
        # Even "do not wait" leaves the time to connect, or to learn why that fails.
        least = min(options.login_timeout + 2, options.send_timeout)
        await self._wait(subscription.open_by(max(deadline, time.monotonic() + least)))

    def _timeout(self, timeout: Duration | None) -> float:
        return self.context.receive_timeout if timeout is None else to_seconds(timeout, "timeout")
