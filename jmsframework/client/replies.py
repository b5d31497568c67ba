"""Brings requests their replies: on one temporary queue for all, or on a named queue. For the I/O thread."""

import math
import re
import time
from contextlib import suppress

from jmsframework.client.delivery import Delivery
from jmsframework.client.link.connection import LinkObserver
from jmsframework.client.receiving.config import LARGEST_PREFETCH, ConsumerConfig
from jmsframework.client.sending.acceptance import AcceptanceTracker
from jmsframework.client.sending.sender import Sender
from jmsframework.client.subscription import Subscription
from jmsframework.concurrency.future import Future, drive
from jmsframework.concurrency.logs import get_logger
from jmsframework.concurrency.waiting import follow
from jmsframework.model.destination import Destination, TemporaryQueue
from jmsframework.model.errors import IllegalStateError, JmsError, JmsTimeoutError
from jmsframework.wire.commands import WireMessage

# A correlation id for a named queue ends in the time at which its requester gives up, in epoch seconds.
_ABANDONED_AT = re.compile(r"ID:[\w:]+@(\d{1,12})")
# With room for clocks that differ.
_ABANDONED_FOR_SECONDS = 60
_SWEEP_SECONDS = 5.0
# ActiveMQ tries a selector on this many of a queue's messages.
_PAGE = 200

logger = get_logger(__name__)


class Replies(LinkObserver):
    def __init__(self, tracker: AcceptanceTracker, sender: Sender) -> None:
        self._tracker = tracker
        self._connection = tracker.connection
        self._io = tracker.connection.io
        self._sender = sender
        self._temporary: Future[TemporaryQueue] | None = None
        self._expected: dict[str, Future[Delivery]] = {}
        self._swept_at: dict[Destination, float] = {}

    @property
    def are_awaited(self) -> bool:
        return bool(self._expected)

    async def request(self, message: WireMessage, deadline: float, reply: Future[Delivery]) -> None:
        """Send a message and settle `reply`. A caller that no longer waits fails that future, from any thread."""
        named, message_id = message.reply_to, str(message.message_id)
        gives_up_at = (
            "" if named is None or deadline == math.inf else f"@{time.time() + deadline - time.monotonic():.0f}"
        )
        message.correlation_id = message.correlation_id or message_id + gives_up_at
        keys = {message.correlation_id, message_id}  # responders echo one or the other
        try:
            if message.correlation_id in self._expected:
                raise IllegalStateError(
                    f"A request with the correlation id {message.correlation_id!r} still awaits its reply. "
                    "Give each its own id, or none."
                )
            self._expected.update(dict.fromkeys(keys, reply))
            reply.on_done(lambda: [self._expected.pop(key) for key in keys])
            if named is None:
                message.reply_to = await self._temporary_queue(deadline)
            else:
                subscription = self._subscribe(named, _selector_for(keys))
                reply.on_done(lambda: self._io.post(subscription.close))
                await subscription.open_by(deadline)
                self._sweep_if_due(named)
            send_by = min(deadline, self._connection.options.deadline())
            if not reply.done and (sent := self._sender.send(message, send_by, keeps_id=True)):
                await sent
        except JmsError as error:
            reply.fail(error)
        self._io.unless_done(reply, deadline, lambda: reply.fail(_no_reply(message)))

    async def _temporary_queue(self, deadline: float) -> TemporaryQueue:
        # Many requests may wait for the one opening, each until its own deadline.
        if self._temporary is None or self._temporary.error is not None:
            self._temporary = drive(self._open_temporary(self._connection.options.deadline()))
        queue = self._temporary
        if not await self._io.within(queue, deadline):
            cause = "The broker is frozen." if self._connection.channel else self._connection.problem
            raise JmsTimeoutError(f"There was no reply queue in time, so the request was not sent. {cause}")
        return queue.result()

    async def _open_temporary(self, deadline: float) -> TemporaryQueue:
        queue = await self._connection.create_temporary(TemporaryQueue, deadline)
        subscription = self._subscribe(queue, None)
        await subscription.open_by(deadline)
        return queue

    def _subscribe(self, queue: Destination, selector: str | None) -> Subscription:
        config = ConsumerConfig(
            destination=queue, selector=selector, prefetch=LARGEST_PREFETCH, user_may_fix_prefetch=False
        )
        subscription = Subscription(self._tracker, config, None)
        subscription.queue.on_backlog = lambda: self._hand_out(subscription)
        return subscription

    def _hand_out(self, subscription: Subscription) -> None:
        while deliveries := subscription.queue.take(LARGEST_PREFETCH):
            for delivery in deliveries:
                delivery.ack()
                if reply := self._expected.get(delivery.wire.correlation_id or ""):
                    reply.succeed(delivery)
                elif delivery.wire.correlation_id is None:
                    logger.warning("Dropped a reply with no correlation id. The responder must copy the request's.")

    def connection_ended(self) -> None:
        for reply in self._expected.copy().values():
            reply.fail(self._connection.copy_of_problem())

    def _sweep_if_due(self, queue: Destination) -> None:
        if self._expected and time.monotonic() >= self._swept_at.get(queue, -math.inf) + _SWEEP_SECONDS:
            self._swept_at[queue] = time.monotonic()
            drive(self._sweep(queue))
            self._io.call_later(_SWEEP_SECONDS, self._sweep_if_due, queue)

    async def _sweep(self, queue: Destination) -> None:
        """Delete the replies that nobody waits for any more. A few hundred would hide all later ones from selectors."""
        with suppress(JmsError):
            while abandoned := await self._find_abandoned(queue):
                sweeper = self._subscribe(queue, _selector_for(abandoned))
                try:
                    await sweeper.open_by(self._connection.options.deadline())
                    await self._io.sleep(0.1)
                finally:
                    await sweeper.close()

    async def _find_abandoned(self, queue: Destination) -> set[str]:
        browser = Subscription(self._tracker, ConsumerConfig(destination=queue, browser=True, prefetch=_PAGE), None)
        ids: list[str] = []
        try:
            await browser.open_by(self._connection.options.deadline())
            while len(ids) < _PAGE // 2 and (seen := await browser.receive(_SWEEP_SECONDS, follow, _PAGE)):
                ids += [delivery.wire.correlation_id or "" for delivery in seen]
        finally:
            browser.close()
        matches = filter(None, map(_ABANDONED_AT.fullmatch, ids[: _PAGE // 2]))
        return {match[0] for match in matches if int(match[1]) + _ABANDONED_FOR_SECONDS < time.time()}


def _selector_for(correlation_ids: set[str]) -> str:
    quoted = ", ".join("'" + each.replace("'", "''") + "'" for each in sorted(correlation_ids))
    return f"JMSCorrelationID IN ({quoted})"


def _no_reply(request: WireMessage) -> JmsTimeoutError:
    return JmsTimeoutError(
        f"No reply came in time to the request {request.message_id} on {request.destination}, which may still "
        "be handled. Check that a listener answers there, or raise the timeout."
    )
