"""One consumer on the broker. It subscribes on each new link, and feeds its dispatch queue. For the I/O thread."""

import math
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from jmsframework.client.delivery import Delivery, DeliveryOwner
from jmsframework.client.link.channel import Channel
from jmsframework.client.link.connection import Connection, LinkObserver
from jmsframework.client.parked import unpack
from jmsframework.client.receiving.acks import Acknowledger
from jmsframework.client.receiving.config import ConsumerConfig, describe_consumer
from jmsframework.client.receiving.dispatch_queue import DispatchQueue
from jmsframework.client.receiving.prefetch import MESSAGES_AHEAD, Prefetch
from jmsframework.client.receiving.signs_of_life import SignsOfLife
from jmsframework.client.receiving.suspects import assess, may_be_marked, remember
from jmsframework.concurrency.future import Future, drive, first_of
from jmsframework.concurrency.io_thread import Timer
from jmsframework.concurrency.logs import get_logger
from jmsframework.model.destination import Destination, Queue
from jmsframework.model.errors import ClosedError, JmsConnectionError, JmsError, JmsTimeoutError
from jmsframework.wire.commands import PULL_FOREVER, ConsumerControl, MessageDispatch, MessagePull, RemoveInfo
from jmsframework.wire.ids import ConsumerId
from jmsframework.wire.large_messages import OUT_OF_MEMORY

_RESUBSCRIBE_SECONDS = 1.0
# A link that takes longer to give messages back is blocked, and nobody should wait for it.
_GIVE_BACK_SECONDS = 1.0
# A second after it has asked us to close, ActiveMQ removes whichever consumer that durable subscription then has.
_DURABLE_REMOVAL_SECONDS = 3.0
_WARN_AGAIN_SECONDS = 60.0
# A message that there was no memory for is fetched this often, before it counts as too large.
_TRIES_FOR_MEMORY = 5

logger = get_logger(__name__)


class Consumer(LinkObserver):
    """Any thread may make one, and read its attributes."""

    def __init__(
        self, connection: Connection, config: ConsumerConfig, owner: DeliveryOwner, queue: DispatchQueue
    ) -> None:
        self.connection = connection
        self.info, fixed = describe_consumer(connection, config)
        self.queue = queue
        #: The durable subscription that its messages are for, also when they come from being parked.
        self.durable_name = config.subscription
        self.acks = Acknowledger(connection.io, self.info, self._limit_memory)
        #: Gives the most that a throttle lets the prefetch be.
        self.most_prefetch: Callable[[], float] = lambda: math.inf
        #: Called when a message came that there was no memory for, and that must be fetched again.
        self.on_lack_of_memory: Callable[[], None] | None = None
        #: The closings of other consumers, whose messages are to come first.
        self.opens_after: list[Future[None]] = []
        #: How many messages an earlier consumer may have given back to its queue.
        self.most_returned = MESSAGES_AHEAD if config.workers else 0
        #: When it was last subscribed, or ceased to be, in epoch seconds.
        self.changed_at = time.time()
        self.channel: Channel | None = None
        self.is_subscribed = False
        #: Why the broker last refused this consumer, while it keeps trying.
        self.refusal: JmsError | None = None
        #: Settled with the reason once it is closed or refused, or its connection has failed for good.
        self.ended: Future[JmsError] = Future()
        self._config = config
        self._owner = owner
        self._io = connection.io
        self._prefetch = Prefetch(config, fixed)
        self._first_answer: Future[None] = Future()
        self._position = 0
        # A change of prefetch names a queue, and ActiveMQ creates that queue even if the name is a wildcard.
        self._latest_source: Destination | None = self.info.destination
        self._arrived: list[Delivery] = []
        self._gathering: list[Delivery] = []
        self._gathering_timer: Timer | None = None
        self._warned_at = -math.inf
        self._is_suspended = False
        self._signs_of_life = SignsOfLife(connection, self.acks)
        self._lacks_of_memory = Counter[str]()
        # What tells its messages from other consumers' with the same ids.
        self._source = self.info.destination, self.info.subscription_name

    @property
    def count_arrived(self) -> int:
        return self._position

    @property
    def is_alone(self) -> bool:
        """Whether it is the only one on its connection, but for those that serve parked messages."""
        others = (each for each in self.connection.consumers if isinstance(each, Consumer) and each is not self)
        return all(each._config.unpacks for each in others)

    async def open(self) -> None:
        """Subscribe now or once there is a link. Raises only for a refusal that comes while it waits for one."""
        if (channel := await self._join()) is not None and not self._is_suspended:
            await self._io.within(first_of(self._first_answer, channel.closed), self.connection.options.deadline())
        if self._first_answer.error is not None:
            raise self._first_answer.error

    async def open_by(self, deadline: float) -> None:
        """Subscribe, or give up and raise."""
        await self._join()
        if not await self._io.within(self._first_answer, deadline):
            cause = "It is frozen." if self.connection.channel else self.connection.problem
            self.leave()
            raise JmsTimeoutError(f"The broker did not accept a consumer of {self.info.destination} in time. {cause}")
        await self._first_answer

    def leave(self, deadline: float = math.inf) -> Future[None]:
        """Unsubscribe, and give back what is not acknowledged. The future settles when the broker has done so."""
        left = self._unsubscribe(deadline)
        self._end(ClosedError("The consumer is closed."))
        return left

    def suspend(self) -> Future[None]:
        """Give all messages back until `take_up`, keeping their counts. None may be in flight."""
        self._is_suspended = True
        self.acks.flush()
        remember(self.acks.unacknowledged(), self._source)
        left = self._unsubscribe(math.inf)
        self._pass_on()
        return left

    def take_up(self) -> None:
        if self._is_suspended:
            self._is_suspended = False
            self.info.consumer_id = self.connection.new_consumer_id()  # what is on its way to the old one is dropped
            if channel := self.connection.channel:
                self.link_opened(channel)

    def set_prefetch(self, size: int) -> None:
        info, channel = self.info, self.channel
        if size == info.prefetch_size or channel is None or not channel.dialect.can_move_prefetch:
            return
        if (size := channel.dialect.choose_prefetch(size, info)) != info.prefetch_size:
            has_grown, info.prefetch_size = size > info.prefetch_size, size
            channel.tell(ConsumerControl(consumer_id=info.consumer_id, destination=self._latest_source, prefetch=size))
            if has_grown and info.subscription_name:
                self.acks.nudge()

    def adjust_prefetch(self) -> None:
        if self.queue.error is None:
            self.set_prefetch(self._prefetch.size(self.queue.count_set_aside(), self.most_prefetch()))

    def keep(self, delivery: Delivery) -> None:
        """Make room in the prefetch for a message that stays unacknowledged."""
        if self.info.prefetch_size:
            # ActiveMQ reads a backlog in pages of 200, and may not turn the page until some ack wakes it.
            self.acks.keep(delivery, (self.info.prefetch_size + 1) // 2 if self.queue.ready else 1)

    def release_later(self, delivery: Delivery, ticket: int, seconds: float) -> None:
        """Time the wait of a deferred message, and make room for others to pass it."""
        self._io.call_later(0 if delivery.is_stale else seconds, self.queue.release, ticket)
        self.adjust_prefetch()

    def link_opened(self, channel: Channel) -> None:
        if channel.is_open and not (self.ended.done or self._is_suspended or self.channel):
            drive(self._subscribe(channel))

    def link_lost(self) -> None:
        self._hand_over()
        if self._config.workers and self._owner.broker_redelivers:
            remember(self.acks.unacknowledged(), self._source)
        self._detach()
        if self._owner.broker_redelivers:
            self.queue.release_all()  # the broker has taken them back, so they must not keep their places

    def consumer_closed(self, consumer_id: ConsumerId) -> None:
        """Subscribe again, with the counts of its messages kept. Others on the link go on."""
        channel, info = self.channel, self.info
        if channel is None or consumer_id != info.consumer_id:
            return
        self._hand_over()
        self.acks.flush()
        if held := self.acks.unacknowledged():
            logger.warning("The broker closed the consumer of %s as too slow. Subscribing again.", info.destination)
        if held and self._owner.broker_redelivers:
            self._signs_of_life.note_closed_after(time.time() - self.changed_at)
            remember(held, self._source)
            for delivery in held:
                delivery.is_revoked = True
            self.queue.release_all()
        self._unsubscribe(math.inf)
        info.consumer_id = self.connection.new_consumer_id()
        self._io.call_later(_DURABLE_REMOVAL_SECONDS if info.subscription_name else 0, self.link_opened, channel)
        channel.resume_reading()

    def connection_closing(self, deadline: float) -> None:
        self.leave()

    def connection_ended(self) -> None:
        self._end(self.connection.copy_of_problem())

    def _note_subscribed(self) -> None:
        """The broker has accepted the consumer, for the first time or again."""

    def _note_nothing_more(self) -> None:
        """The broker has ended a pull or a browse."""

    async def _join(self) -> Channel | None:
        for closed in self.opens_after:
            await self._io.within(closed, time.monotonic() + _GIVE_BACK_SECONDS)
        if self.connection.ended.done:
            self.connection_ended()
        elif not self.ended.done:
            self.connection.consumers[self] = None
            if channel := self.connection.channel:
                self.link_opened(channel)
                return channel
        return None

    async def _subscribe(self, channel: Channel) -> None:
        info = self.info
        if info.retroactive and not channel.dialect.recovers_topic_messages and not self._first_answer.done:
            logger.warning("On %s: The option consumer.retroactive has no effect here.", info.destination)
        size = self._prefetch.at_start(channel.dialect, self.most_prefetch())
        info.prefetch_size = channel.dialect.choose_prefetch(size, info)
        self.channel = channel
        channel.consumers[info.consumer_id.value] = self._receive  # dispatch may begin ahead of the answer
        try:
            await channel.ask(replace(info), math.inf)
        except JmsConnectionError:
            return
        except JmsError as error:
            if self.channel is None:
                return
            self._detach()
            refusal = channel.dialect.explain_refused_consumer(error, info.selector)
            if not self._first_answer.done:
                self._end(refusal)
                return
            if self.refusal is None:
                logger.warning("Cannot consume from %s again, and will keep trying: %s", info.destination, refusal)
            self.refusal = refusal
            self._io.call_later(_RESUBSCRIBE_SECONDS, self.link_opened, channel)
            return
        if self.channel is not None:
            self.is_subscribed, self.refusal, self.changed_at = True, None, time.time()
            self._note_subscribed()
        self._first_answer.succeed(None)

    def _receive(self, dispatch: MessageDispatch) -> None:
        wire, channel = dispatch.message, self.channel
        assert channel is not None
        if wire is None:
            self._hand_over()
            self._note_nothing_more()
            return
        count = dispatch.redelivery_counter + 1
        if wire.unreadable is OUT_OF_MEMORY:
            self._note_lack_of_memory(str(wire.message_id))
        if not self._arrived:
            self._io.after_batch(self._hand_over)
        self._position += 1
        delivery = Delivery(
            self._owner, channel, self._position, wire, wire.size, wire.message_id, dispatch.destination, count
        )
        if count > 1 or wire.expiration or self._config.unpacks:
            self._fill_in(delivery)
        self._arrived.append(delivery)

    def _note_lack_of_memory(self, message_id: str) -> None:
        self._lacks_of_memory[message_id] += 1
        if self.on_lack_of_memory and self._lacks_of_memory[message_id] <= _TRIES_FOR_MEMORY:
            self._prefetch.note_lack_of_memory()
            self.on_lack_of_memory()

    def _fill_in(self, delivery: Delivery) -> None:
        """What only a message that is parked, redelivered or short-lived has."""
        told_ms, clock = delivery.wire.broker_out_time, delivery.channel.clock
        if told_ms:
            clock.note(told_ms)
        if delivery.broker_count > 1:
            delivery.was_rescheduled = delivery.channel.dialect.was_rescheduled(delivery.wire)
        if self._config.unpacks:
            delivery.wire, delivery.record = unpack(delivery.wire)
            delivery.failures, delivery.cause = delivery.record.failures, delivery.record.cause
        if self._config.workers and self._owner.broker_redelivers:
            assess(delivery, self._source, self.connection.links_made - 1)
            delivery.is_worn_out = delivery.broker_count >= delivery.channel.dialect.most_deliveries
        if expiration := delivery.wire.expiration:
            seconds_left = (expiration - clock.now_ms()) / 1000
            # A broker that does not tell its time sends nothing that has expired. So then it is our clock that is off.
            if told_ms or seconds_left > 0 or delivery.record:
                delivery.expires_at = time.monotonic() + seconds_left

    def _hand_over(self) -> None:
        """Once for all that one read of the socket has brought."""
        if not self._arrived:
            return
        arrived, self._arrived = self._arrived, []
        size = sum([delivery.size for delivery in arrived])
        if told_ms := arrived[-1].wire.broker_out_time:
            arrived[-1].channel.clock.note(told_ms)
        self._latest_source = arrived[-1].source
        self.acks.add(arrived, size)
        self._signs_of_life.note_arrival()
        self._prefetch.note_arrivals(len(arrived), size)
        self._gathering += arrived
        workers = self._config.workers
        if workers is None or len(self._gathering) >= workers.batch_size:
            self._pass_on()
        elif self._gathering_timer is None:
            self._gathering_timer = self._io.call_later(workers.batch_wait, self._pass_on)
        self.adjust_prefetch()
        self._limit_memory()

    def _pass_on(self) -> None:
        if self._gathering_timer is not None:
            self._gathering_timer.cancel()
        deliveries, self._gathering, self._gathering_timer = self._gathering, [], None
        self.queue.add(deliveries)

    def _limit_memory(self) -> None:
        """A prefetch shrinks only once large messages have been seen. By then the broker may have sent many."""
        held = self.acks.unacknowledged_bytes
        if self.channel is None or self._config.workers is None:
            return
        if not held or held + self._prefetch.bytes_each <= self._config.most_bytes:
            self.channel.resume_reading()
            return
        if self.is_alone:
            self.channel.pause_reading()  # which would stall any other consumer on the link
        self._pass_on()  # no batch can fill now
        if time.monotonic() > self._warned_at + _WARN_AGAIN_SECONDS:
            self._warned_at = time.monotonic()
            logger.warning(
                "The listener on %s holds %d MiB of messages, and takes more only as it finishes them.%s",
                self.info.destination,
                held // 2**20,
                "" if self._owner.broker_redelivers else " On a plain topic the broker may discard the rest.",
            )

    def _unsubscribe(self, deadline: float) -> Future[None]:
        self.acks.flush()  # an ack that follows the removal is ignored
        channel, marks = self.channel, may_be_marked if self._config.workers else lambda _: True
        removal = RemoveInfo(object_id=self.info.consumer_id, last_delivered_sequence_id=self.acks.last_to_mark(marks))
        if channel is not None and channel.dialect.takes_back_at_tail and self.acks.unacknowledged_bytes:
            self._pull_returned_messages(channel)
        self._detach()
        if channel is None:
            return Future.of(None)
        answer = channel.ask(removal, min(deadline, time.monotonic() + self.connection.options.close_timeout))
        channel.last_unsettled = channel.last_told
        return first_of(answer)

    def _pull_returned_messages(self, channel: Channel) -> None:
        """Take the rest of what an earlier consumer gave back, or ours would return to the queue behind it."""
        info, count = self.info, min(self.most_returned, self._prefetch.room_ahead()) - self._position
        # With a selector, all that it took would return ahead of the messages that do not match.
        if count > 0 and type(info.destination) is Queue and not (info.browser or info.selector):
            self.set_prefetch(0)  # only a pull has the broker dispatch before it reads the next command
            for _ in range(count):
                channel.tell(
                    MessagePull(consumer_id=info.consumer_id, destination=info.destination, timeout_ms=PULL_FOREVER)
                )

    def _end(self, error: JmsError) -> None:
        self._detach()
        self._signs_of_life.stop()
        self.connection.consumers.pop(self, None)
        self._pass_on()
        self.ended.succeed(error)
        self._first_answer.fail(error)

    def _detach(self) -> None:
        if self.channel is not None:
            del self.channel.consumers[self.info.consumer_id.value]
        if self.is_subscribed:
            self.changed_at = time.time()
        self.channel, self.is_subscribed, self._arrived = None, False, []
        self.acks.clear()
