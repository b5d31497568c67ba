"""A listener's subscription. Beyond a plain one it parks messages, slows down, pauses, and says why. For any thread."""

from collections.abc import Callable
from dataclasses import replace

from jmsframework.client.conditions import Conditions
from jmsframework.client.delivery import Delivery
from jmsframework.client.handler_commit import HandlerCommit
from jmsframework.client.parked import DUE
from jmsframework.client.parking import Parking
from jmsframework.client.receiving.config import ConsumerConfig
from jmsframework.client.receiving.consumer import Consumer
from jmsframework.client.receiving.dispatch_queue import Load
from jmsframework.client.receiving.prefetch import SECONDS_AHEAD
from jmsframework.client.receiving.redelivery import ListenerAids
from jmsframework.client.receiving.suspects import isolation
from jmsframework.client.receiving.throttle import Throttle
from jmsframework.client.sending.acceptance import AcceptanceTracker
from jmsframework.client.starvation import StarvationWatch
from jmsframework.client.subscription import PolicyChoice, Subscription
from jmsframework.concurrency.future import Future, drive
from jmsframework.model.destination import Queue

_LOOK_SECONDS = 0.05
_MEMORY_PAUSE_SECONDS = 1.0


class ListenerSubscription(Subscription):
    def __init__(
        self,
        tracker: AcceptanceTracker,
        config: ConsumerConfig,
        policy_for: PolicyChoice,
        conditions: Conditions,
        parking_prefix: str,
    ) -> None:
        super().__init__(tracker, config, policy_for)
        assert config.workers is not None
        self._tracker = tracker
        self._config = config
        #: Commits what its handlers have sent.
        self.commits = HandlerCommit(tracker, self.queue)
        self._parking = Parking(tracker, parking_prefix, self._subscribe_due)
        self._throttle = Throttle(
            self._io,
            self.queue,
            conditions,
            rate=config.workers.rate,
            # A plain topic's messages cannot wait on the broker, so braking would lose them.
            brake_after=config.workers.brake_after if self.broker_redelivers else 0,
            on_change=self._adjust_prefetch,
        )
        self._aids = self.redelivery.aids = ListenerAids(conditions, self._throttle, self._parking.park)
        self._pauses: set[object] = set()
        #: Whether a pause has given its messages back to the broker.
        self.is_suspended = False
        self._equip(self.consumer)

    @property
    def changed_at(self) -> float:
        """When it was last subscribed, or ceased to be, in epoch seconds."""
        return self.consumer.changed_at

    @property
    def has_work(self) -> bool:
        """Whether messages are ready, wait only for the rate limit, or are on their way to the broker."""
        levels = self._parking.levels.copy().values()
        is_throttled = self._throttle.is_holding and not self._pauses and self.queue.load().buffered
        is_moving = not self.commits.is_idle or self._parking.is_busy or any(each.queue.ready for each in levels)
        return bool(is_moving or self.queue.ready or is_throttled)

    @property
    def may_block_link(self) -> bool:
        return not self.destination.is_topic and self.consumer.is_alone

    def open(self) -> Future[None]:
        return self._io.drive(self._open())

    def pause(self, reason: object) -> None:
        """Start no message until `resume` with this reason. Once none is in flight, the broker gets the rest back."""
        self.queue.pause(reason)
        self._io.post(self._add_pause, reason)

    def resume(self, reason: object) -> None:
        self._io.post(self._remove_pause, reason)

    def hurry(self) -> None:
        """End the wait of each message that awaits a retry, here or on the broker."""
        self._parking.hurry()
        self.queue.release_all()

    def load(self, counts: Callable[[Delivery], bool] | None = None) -> Load:
        """The first few parked messages are with us, and count as deferred."""
        load = self.queue.load(counts)
        parked = [each.queue.load(counts) for level, each in self._parking.levels.copy().items() if level != DUE]
        return replace(load, deferred=load.deferred + sum(each.deferred for each in parked))

    # What follows runs on the I/O thread.

    async def _open(self) -> None:
        isolation(self._io).join(self.queue)
        await self.consumer.open()
        await self._parking.open()
        if self.selector and not self.destination.is_topic:
            drive(StarvationWatch(self._tracker, self, self._aids.conditions).run())

    async def _leave(self, deadline: float) -> None:
        await self._io.within(self.commits.all_over(), deadline)
        await self._parking.close(deadline)
        await super()._leave(deadline)

    def _consumers(self) -> list[Consumer]:
        due = self._parking.levels.get(DUE)
        return [self.consumer] if due is None else [self.consumer, due.consumer]

    def _subscribe_due(self, queue: Queue) -> Subscription:
        config = ConsumerConfig(
            destination=queue, workers=self._config.workers, user_may_fix_prefetch=False, unpacks=True
        )
        due = Subscription(self._tracker, config, self._policy_for, self.queue)
        due.redelivery.aids = self._aids
        due.consumer.durable_name = self._config.subscription
        self._equip(due.consumer)
        if self.is_suspended:
            due.consumer.suspend()
        return due

    def _equip(self, consumer: Consumer) -> None:
        consumer.most_prefetch = lambda: self.queue.count_in_flight + self._throttle.most_ahead(SECONDS_AHEAD)
        if self.broker_redelivers:
            consumer.on_lack_of_memory = self._fetch_again

    def _adjust_prefetch(self) -> None:
        for consumer in self._consumers():
            consumer.adjust_prefetch()

    def _add_pause(self, reason: object) -> None:
        self.queue.pause(reason)  # again, since a `resume` that was posted earlier has only just been made
        self._pauses.add(reason)
        if self.broker_redelivers:
            drive(self._suspend_once_idle())

    def _remove_pause(self, reason: object) -> None:
        self._pauses.discard(reason)
        if self.is_suspended and not self._pauses:
            self.is_suspended = False
            for consumer in self._consumers():
                consumer.take_up()
        self.queue.resume(reason)

    async def _suspend_once_idle(self) -> None:
        while self._pauses and self.queue.count_in_flight and not self.is_closed:
            await self._io.sleep(_LOOK_SECONDS)
        if self._pauses and not (self.is_suspended or self.is_closed):
            self.is_suspended = True
            for consumer in self._consumers():
                consumer.suspend()
            self.queue.clear()
            self.redelivery.note_way_clear()

    def _fetch_again(self) -> None:
        """There was no memory for a message. The running handlers finish first, which frees some."""

        async def pause_and_resume() -> None:
            self._pauses.add(reason := object())
            self.queue.pause(reason)
            self._aids.conditions.enter("memory", "held back", "there was no memory for a message.")
            await self._io.sleep(_MEMORY_PAUSE_SECONDS)
            await self._suspend_once_idle()
            self._remove_pause(reason)
            self._aids.conditions.leave("memory")

        drive(pause_and_resume())
