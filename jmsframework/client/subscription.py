"""A consumer as those above the client have it. For any thread, unless a method says otherwise."""

import math
import time
from collections.abc import Callable, Iterable

from jmsframework.client.delivery import Delivery
from jmsframework.client.receiving.config import ConsumerConfig
from jmsframework.client.receiving.pull import PullConsumer
from jmsframework.client.receiving.redelivery import Redelivery, RedeliveryPolicy
from jmsframework.client.sending.acceptance import AcceptanceTracker
from jmsframework.concurrency.future import Future
from jmsframework.concurrency.waiting import Wait
from jmsframework.model.errors import ClosedError, JmsError
from jmsframework.wire.commands import AckType
from jmsframework.wire.ids import TransactionId

#: Gives the policy for a message. Listeners that share a subscription each have their own.
PolicyChoice = Callable[[Delivery], RedeliveryPolicy]


class Subscription:
    """A Session makes it. With no policy, a message can only be acknowledged or left."""

    def __init__(self, tracker: AcceptanceTracker, config: ConsumerConfig, policy_for: PolicyChoice | None) -> None:
        self.broker_redelivers = config.broker_redelivers
        self.is_closed = False
        self._consumer = consumer = PullConsumer(tracker.connection, config, self)
        self._redelivery = Redelivery(consumer, tracker)
        self._policy_for = policy_for
        self._io = tracker.connection.io
        self._is_browser = config.browser
        self.destination = consumer.info.destination
        self.selector = consumer.info.selector
        #: Where its messages wait. Take them through the subscription, which weeds out those not to be tried.
        self.queue = consumer.queue
        #: Settled with the reason once it is closed or refused, or its connection has failed for good.
        self.ended = consumer.ended

    @property
    def is_subscribed(self) -> bool:
        return self._consumer.is_subscribed

    @property
    def refusal(self) -> JmsError | None:
        """Why the broker refuses it for now, after a reconnect."""
        return self._consumer.refusal

    @property
    def prefetch(self) -> int:
        return self._consumer.info.prefetch_size

    @property
    def is_full(self) -> bool:
        """Whether no further message can come until one of those in flight is acknowledged."""
        channel = self._consumer.channel
        if channel is None or channel.dialect.can_move_prefetch or not self.broker_redelivers:
            return False
        return sum(not delivery.is_stale for delivery in self.queue.in_flight()) >= self.prefetch

    def open(self) -> Future[None]:
        """Fails if the broker refuses. With no broker in reach it succeeds, and subscribes once there is one."""
        return self._io.drive(self._consumer.open())

    def open_by(self, deadline: float) -> Future[None]:
        """Succeeds only once the broker has accepted the consumer."""
        return self._io.drive(self._consumer.open_by(deadline))

    async def take(self, wait: Wait, limit: int = 1) -> list[Delivery]:
        """Up to `limit` of the messages that have arrived. It does not wait for more."""
        while batch := self.queue.take(limit):
            admitted = []
            for delivery in batch:
                if delivery.is_ordinary or await self._admit(delivery, wait):
                    admitted.append(delivery)
            if admitted:
                return admitted
        return batch

    async def receive(self, seconds: float, wait: Wait, limit: int = 1) -> list[Delivery]:
        """Like `take`, but it gives none only after this long, or at the end of a browse."""
        deadline, may_come = time.monotonic() + seconds, True
        while not (taken := await self.take(wait, limit)) and may_come:
            taker: Future[bool] = Future()
            try:
                self.notify(taker, max(0, deadline - time.monotonic()))
                may_come = await wait(taker)
            finally:
                taker.succeed(False)  # which ends the pulling, if the wait was cancelled
        return taken

    def notify(self, taker: Future[bool], seconds: float = math.inf) -> None:
        """Have this give True once `take` is worth another call, or False after this long. Raises once closed."""
        if error := self.queue.error:
            raise type(error)(str(error))
        self.queue.notify(taker)
        if not taker.done:
            self._io.post(self._consumer.limit_wait, taker, seconds)

    def keep(self, delivery: Delivery) -> None:
        """Let further messages come while this one stays unacknowledged, however many are kept so."""
        if self.broker_redelivers:
            self._io.post(self._consumer.keep, delivery)
        else:
            self.acknowledge_early(delivery)  # only our own copy can ever be delivered again

    def acknowledge_early(self, delivery: Delivery) -> None:
        """Consume a message that stays in flight, so that the next of its group still waits."""
        self._consumer.acks.acknowledge(delivery)

    def try_again_later(self, deliveries: Iterable[Delivery], seconds: float) -> None:
        """For messages in flight whose try came to nothing through no fault of theirs."""
        for delivery in deliveries:
            self._redelivery.defer(delivery, seconds, keeps_place=True)

    def stop_taking(self) -> None:
        """Take no further message. Those in flight can still be acknowledged."""
        self.queue.close(ClosedError("The consumer is closed."))
        self._io.post(self._consumer.set_prefetch, 0)

    async def save_retries(self, wait: Wait) -> None:
        """Before a close: dead-letter what awaits a retry, and what the broker would not deliver again."""
        if self._policy_for is not None and not self.broker_redelivers:
            for delivery in self.queue.awaiting_retry():
                cause = f"{delivery.cause} (stopped before its next try)"
                await self._redelivery.give_up(self._policy_for(delivery), delivery, cause, wait)

    def close(self, deadline: float = math.inf) -> Future[None]:
        """Give back what is not acknowledged. The future settles when the broker has done so, and never fails."""
        self.queue.close(ClosedError("The consumer is closed."))
        return self._io.drive(self._leave(deadline))

    # What follows is called through a Delivery.

    def acknowledge(self, delivery: Delivery) -> None:
        self._consumer.acks.acknowledge(delivery)
        self.queue.finish(delivery)

    async def fail(self, delivery: Delivery, failure: BaseException | str, wait: Wait, may_retry: bool) -> None:
        assert self._policy_for is not None
        apply = self._redelivery.fail if may_retry else self._redelivery.give_up
        await apply(self._policy_for(delivery), delivery, failure, wait)

    def acknowledge_in(self, transaction: TransactionId, delivery: Delivery) -> None:
        """For the I/O thread."""
        if self.broker_redelivers:
            self._consumer.acks.acknowledge_in(transaction, delivery)

    def committed(self, delivery: Delivery) -> None:
        """For the I/O thread."""
        if self.broker_redelivers:
            self._consumer.acks.forget({delivery})
        else:
            self.acknowledge_early(delivery)
        self.queue.finish(delivery)

    async def _admit(self, delivery: Delivery, wait: Wait) -> bool:
        if self._is_browser:
            return True
        if delivery.is_stale or (delivery.is_expired and not delivery.cause):
            self._io.post(self._consumer.acks.discard, delivery, AckType.EXPIRED)
            self.queue.finish(delivery)
            return False
        return self._policy_for is None or await self._redelivery.admit(self._policy_for(delivery), delivery, wait)

    async def _leave(self, deadline: float) -> None:
        await self._consumer.leave(deadline)
