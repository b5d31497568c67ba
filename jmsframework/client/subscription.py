"""A consumer as those above the client have it. For any thread, unless a method says otherwise."""

import math
import time
from collections.abc import Callable, Iterable

from jmsframework.client.delivery import Delivery
from jmsframework.client.receiving.config import ConsumerConfig
from jmsframework.client.receiving.dispatch_queue import DispatchQueue, Load
from jmsframework.client.receiving.pull import PullConsumer
from jmsframework.client.receiving.redelivery import Redelivery, RedeliveryPolicy
from jmsframework.client.sending.acceptance import AcceptanceTracker
from jmsframework.concurrency.future import Future
from jmsframework.concurrency.waiting import Wait
from jmsframework.model.errors import ClosedError, JmsError, UnsupportedError
from jmsframework.wire.commands import AckType
from jmsframework.wire.ids import TransactionId

#: Gives the policy for a message. Listeners that share a subscription each have their own.
PolicyChoice = Callable[[Delivery], RedeliveryPolicy]


class Subscription:
    """A Session makes it. With no policy, a message can only be acknowledged or left."""

    def __init__(
        self,
        tracker: AcceptanceTracker,
        config: ConsumerConfig,
        policy_for: PolicyChoice | None,
        shared_queue: DispatchQueue | None = None,
    ) -> None:
        connection, workers = tracker.connection, config.workers
        keeps_order = not connection.options.non_blocking_redelivery and not (workers and workers.concurrency > 1)
        self.broker_redelivers = config.broker_redelivers
        self.is_closed = self.reads_ahead = False
        #: Where its messages wait. Take them through the subscription, which weeds out those not to be tried.
        self.queue = shared_queue or DispatchQueue(keeps_order=keeps_order, has_workers=workers is not None)
        #: These two are for the client's own use.
        self.consumer = consumer = PullConsumer(connection, config, self, self.queue)
        self.redelivery = Redelivery(consumer, tracker)
        self._policy_for = policy_for
        self._io = connection.io
        self._is_browser = config.browser
        self._owns_queue = shared_queue is None
        self.destination = consumer.info.destination
        self.selector = consumer.info.selector
        #: Settled with the reason once it is closed or refused, or its connection has failed for good.
        self.ended = consumer.ended
        self.ended.on_done(self._note_end)

    @property
    def is_subscribed(self) -> bool:
        return self.consumer.is_subscribed

    @property
    def refusal(self) -> JmsError | None:
        """Why the broker refuses it for now, after a reconnect."""
        return self.consumer.refusal

    @property
    def prefetch(self) -> int:
        return self.consumer.info.prefetch_size

    @property
    def may_block_link(self) -> bool:
        return False

    @property
    def is_full(self) -> bool:
        """Whether no further message can come until one of those in flight is acknowledged."""
        channel = self.consumer.channel
        if channel is None or channel.dialect.can_move_prefetch or not self.broker_redelivers:
            return False
        return sum(not delivery.is_stale for delivery in self.queue.in_flight()) >= self.prefetch

    @property
    def can_lie_idle(self) -> bool:
        """Whether it holds no message, and gets none unasked, but for those that it was told to read ahead."""
        if self.reads_ahead:
            return not self.queue.count_set_aside()
        return self.prefetch == 0 and self.queue.load() == Load()

    def read_ahead(self, count: int) -> None:
        """Give a prefetch to one that had none. Its `receive` then no longer asks the broker."""
        self.reads_ahead = True
        self._io.post(self.consumer.read_ahead, count)

    def open(self) -> Future[None]:
        """Fails if the broker refuses. With no broker in reach it succeeds, and subscribes once there is one."""
        return self._io.drive(self.consumer.open())

    def open_by(self, deadline: float) -> Future[None]:
        """Succeeds only once the broker has accepted the consumer."""
        return self._io.drive(self.consumer.open_by(deadline))

    async def take(self, wait: Wait, limit: int = 1) -> list[Delivery]:
        """Up to `limit` of the messages that have arrived. It does not wait for more."""
        while batch := self.queue.take(limit):
            if admitted := await self.screen(batch, wait):
                return admitted
        return batch

    async def screen(self, batch: list[Delivery], wait: Wait) -> list[Delivery]:
        """Those of a batch from the queue that may be tried now. The others have been dealt with."""
        admitted = []
        for delivery in batch:
            if delivery.is_ordinary or await delivery.owner.admit(delivery, wait):
                admitted.append(delivery)
        return admitted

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
            self._io.post(self.consumer.limit_wait, taker, seconds)

    def keep(self, delivery: Delivery) -> None:
        """Let further messages come while this one stays unacknowledged, however many are kept so."""
        if self.broker_redelivers:
            self._io.post(self.consumer.keep, delivery)
        else:
            self.acknowledge_early(delivery)  # only our own copy can ever be delivered again

    def keep_all(self) -> None:
        """Like `keep`, for all the messages in flight at once."""
        self._io.post(self.consumer.acks.report, self.queue.in_flight(), AckType.DELIVERED)

    def try_again_later(self, deliveries: Iterable[Delivery], seconds: float) -> None:
        """For messages in flight whose try came to nothing through no fault of theirs."""
        for delivery in deliveries:
            self.redelivery.defer(delivery, seconds, keeps_place=True)

    def stop_taking(self) -> None:
        """Take no further message. Those in flight can still be acknowledged."""
        self.queue.close(ClosedError("The consumer is closed."))
        self._io.post(self.consumer.set_prefetch, 0)

    async def save_retries(self, wait: Wait) -> None:
        """Before a close: park or dead-letter what awaits a retry, if the broker would not deliver it again."""
        if self._policy_for is not None and not self.broker_redelivers:
            for delivery in self.queue.awaiting_retry():
                if not delivery.was_parked:
                    await self.redelivery.save(self._policy_for(delivery), delivery, wait)

    def close(self, deadline: float = math.inf) -> Future[None]:
        """Give back what is not acknowledged. The future settles when the broker has done so, and never fails."""
        if self._owns_queue:
            self.queue.close(ClosedError("The consumer is closed."))
        return self._io.drive(self._leave(deadline))

    # What follows is called through a Delivery.

    def acknowledge(self, delivery: Delivery) -> None:
        self.consumer.acks.acknowledge(delivery)
        self.queue.finish(delivery)
        self.note_success()

    def note_success(self) -> None:
        if (aids := self.redelivery.aids) and (aids.throttle.failing or aids.conditions.active):
            aids.throttle.note_success()
            self.redelivery.note_way_clear()

    def acknowledge_early(self, delivery: Delivery) -> None:
        self.consumer.acks.acknowledge(delivery)

    async def admit(self, delivery: Delivery, wait: Wait) -> bool:
        """Whether a message that is not ordinary may be tried now. If not, it has been dealt with."""
        if self._is_browser:
            return True
        policy = self._policy_for(delivery) if self._policy_for else None
        if sequel := delivery.sequel:
            delivery.sequel = None
            await sequel()
        elif delivery.is_stale:
            self.redelivery.note_way_clear()
            self.queue.finish(delivery)
        elif self.redelivery.hold_if_early(delivery, policy):
            self._check_can_pass_early_one()
        elif delivery.is_expired and not delivery.cause:
            await self.redelivery.drop_expired(policy, delivery, wait)
        elif policy is None or await self.redelivery.admit(policy, delivery, wait):
            return True
        if aids := self.redelivery.aids:
            aids.throttle.refund()
        return False

    async def fail(self, delivery: Delivery, failure: BaseException | str, wait: Wait, may_retry: bool) -> None:
        assert self._policy_for is not None
        apply = self.redelivery.fail if may_retry else self.redelivery.give_up
        delivery.failures += not may_retry
        await apply(self._policy_for(delivery), delivery, failure, wait)

    def acknowledge_in(self, transaction: TransactionId, deliveries: list[Delivery]) -> None:
        """For the I/O thread."""
        if self.broker_redelivers:
            self.consumer.acks.acknowledge_in(transaction, deliveries)

    def committed(self, deliveries: list[Delivery]) -> None:
        """For the I/O thread."""
        if self.broker_redelivers:
            self.consumer.acks.forget(set(deliveries))
        for delivery in deliveries:
            if not self.broker_redelivers:
                self.acknowledge_early(delivery)
            self.queue.finish(delivery)

    def note_held_back(self, reason: str) -> None:
        """For the I/O thread."""
        self.redelivery.note_held_back(reason)

    def _check_can_pass_early_one(self) -> None:
        channel = self.consumer.channel
        if self._policy_for is None and channel and not channel.dialect.can_pull and self.prefetch == 1:
            raise UnsupportedError(
                f"The next message on {self.destination} is delayed, and over STOMP a receive cannot pass it. "
                'Use a listener or a tcp:// URL, or set schedulerSupport="true" on the broker.'
            )

    # What follows runs on the I/O thread.

    def _note_end(self) -> None:
        self.is_closed = True
        if self._owns_queue:
            self.queue.close(self.ended.result())
            self.queue.clear()

    async def _leave(self, deadline: float) -> None:
        await self.consumer.leave(deadline)
