"""One consumer on the broker. It subscribes on each new link, and feeds its dispatch queue. For the I/O thread."""

import math
import time
from dataclasses import replace

from jmsframework.client.delivery import Delivery, DeliveryOwner
from jmsframework.client.link.channel import Channel
from jmsframework.client.link.connection import Connection, LinkObserver
from jmsframework.client.receiving.acks import Acknowledger
from jmsframework.client.receiving.config import ConsumerConfig, describe_consumer
from jmsframework.client.receiving.dispatch_queue import DispatchQueue
from jmsframework.client.receiving.prefetch import MOST_HELD_BYTES, Prefetch
from jmsframework.concurrency.future import Future, drive, first_of
from jmsframework.concurrency.io_thread import Timer
from jmsframework.concurrency.logs import get_logger
from jmsframework.model.errors import ClosedError, JmsConnectionError, JmsError, JmsTimeoutError
from jmsframework.wire.commands import AckType, ConsumerControl, MessageDispatch, RemoveInfo
from jmsframework.wire.large_messages import OUT_OF_MEMORY

_RESUBSCRIBE_SECONDS = 1.0
_WARN_AGAIN_SECONDS = 60.0
# A message that there was no memory for is fetched this often, before it counts as too large.
_TRIES_FOR_MEMORY = 5

logger = get_logger(__name__)


class Consumer(LinkObserver):
    """Any thread may make one, and read its attributes."""

    def __init__(self, connection: Connection, config: ConsumerConfig, owner: DeliveryOwner) -> None:
        workers = config.workers
        keeps_order = not connection.options.non_blocking_redelivery and not (workers and workers.concurrency > 1)
        self.connection = connection
        self.info, fixed = describe_consumer(connection, config)
        self.queue = DispatchQueue(keeps_order=keeps_order, has_many_takers=bool(workers) and not keeps_order)
        self.acks = Acknowledger(connection.io, self.info.consumer_id, self._limit_memory)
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
        self._arrived: list[Delivery] = []
        self._gathering: list[Delivery] = []
        self._gathering_timer: Timer | None = None
        self._warned_at = -math.inf

    async def open(self) -> None:
        """Subscribe now or once there is a link. Raises only for a refusal that comes while it waits for one."""
        if (channel := self._join()) is not None:
            await self._io.within(first_of(self._first_answer, channel.closed), self.connection.options.deadline())
        if self._first_answer.error is not None:
            raise self._first_answer.error

    async def open_by(self, deadline: float) -> None:
        """Subscribe, or give up and raise."""
        self._join()
        if not await self._io.within(self._first_answer, deadline):
            cause = "It is frozen." if self.connection.channel else self.connection.problem
            self.leave()
            raise JmsTimeoutError(f"The broker did not accept a consumer of {self.info.destination} in time. {cause}")
        await self._first_answer

    def leave(self, deadline: float = math.inf) -> Future[None]:
        """Unsubscribe, and give back what is not acknowledged. The future settles when the broker has done so."""
        self.acks.flush()  # an ack that follows the removal is ignored
        channel = self.channel
        removal = RemoveInfo(object_id=self.info.consumer_id, last_delivered_sequence_id=self.acks.last_seen())
        self._end(ClosedError("The consumer is closed."))
        if channel is None:
            return Future.of(None)
        answer = channel.ask(removal, min(deadline, time.monotonic() + self.connection.options.close_timeout))
        channel.last_unsettled = channel.last_told
        return first_of(answer)

    def set_prefetch(self, size: int) -> None:
        info = self.info
        if size != info.prefetch_size and self.channel is not None and self.channel.dialect.can_move_prefetch:
            info.prefetch_size = size
            self.channel.tell(
                ConsumerControl(consumer_id=info.consumer_id, destination=info.destination, prefetch=size)
            )

    def keep(self, delivery: Delivery) -> None:
        """Make room in the prefetch for a message that stays unacknowledged."""
        if self.info.prefetch_size:
            # ActiveMQ reads a backlog in pages of 200, and may not turn the page until some ack wakes it.
            self.acks.keep(delivery, (self.info.prefetch_size + 1) // 2 if self.queue.ready else 1)

    def release_later(self, delivery: Delivery, ticket: int, seconds: float) -> None:
        """Time the wait of a deferred message, and make room for others to pass it."""
        self._io.call_later(0 if delivery.is_stale else seconds, self.queue.release, ticket)
        self._adjust_prefetch()
        if self.info.subscription_name and self._config.workers:
            # ActiveMQ looks at a durable subscription's new prefetch only when an ack arrives.
            self.acks.report([delivery], AckType.REDELIVERED)

    def link_opened(self, channel: Channel) -> None:
        if channel.is_open and not self.ended.done:
            drive(self._subscribe(channel))

    def link_lost(self) -> None:
        self._hand_over()
        self._detach()
        if self._owner.broker_redelivers:
            self.queue.release_all()  # the broker has taken them back, so they must not keep their places

    def connection_closing(self, deadline: float) -> None:
        self.leave()

    def connection_ended(self) -> None:
        self._end(self.connection.copy_of_problem())

    def _note_subscribed(self) -> None:
        """The broker has accepted the consumer, for the first time or again."""

    def _note_nothing_more(self) -> None:
        """The broker has ended a pull or a browse."""

    def _join(self) -> Channel | None:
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
        info.prefetch_size = self._prefetch.at_start(channel.dialect)
        self.channel = channel
        channel.consumers[info.consumer_id.value] = self._receive  # dispatch may begin ahead of the answer
        try:
            await channel.ask(replace(info), math.inf)
        except JmsConnectionError:
            return
        except JmsError as error:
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
        if not self.ended.done:
            self.is_subscribed, self.refusal = True, None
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
        can_fetch_again = wire.unreadable is OUT_OF_MEMORY and self._config.workers and self._owner.broker_redelivers
        if can_fetch_again and count <= _TRIES_FOR_MEMORY:
            self._fetch_again(channel)
            return
        if not self._arrived:
            self._io.after_batch(self._hand_over)
        self._position += 1
        self._arrived.append(
            Delivery(self._owner, channel, self._position, wire, wire.size, dispatch.destination, count)
        )

    def _fetch_again(self, channel: Channel) -> None:
        """Only a new link brings a message again. The running handlers finish first, which also frees memory."""

        def reconnect_once_idle() -> None:
            if channel.is_open and self.queue.in_flight():
                self._io.call_later(_RESUBSCRIBE_SECONDS, reconnect_once_idle)
                return
            self.acks.flush()
            self._io.after_batch(lambda: channel.link.abort(JmsConnectionError("there was no memory for a message")))
            channel.closed.on_done(lambda: self.queue.resume(channel))

        self.queue.pause(channel)
        self._prefetch.note_lack_of_memory()
        self._io.call_later(_RESUBSCRIBE_SECONDS, reconnect_once_idle)

    def _hand_over(self) -> None:
        """Once for all that one read of the socket has brought."""
        if not self._arrived:
            return
        arrived, self._arrived = self._arrived, []
        size = sum([delivery.size for delivery in arrived])
        self.acks.add(arrived, size)
        self._prefetch.note_arrivals(len(arrived), size)
        self._gathering += arrived
        workers = self._config.workers
        if workers is None or len(self._gathering) >= workers.batch_size:
            self._pass_on()
        elif self._gathering_timer is None:
            self._gathering_timer = self._io.call_later(workers.batch_wait, self._pass_on)
        self._adjust_prefetch()
        self._limit_memory()

    def _pass_on(self) -> None:
        if self._gathering_timer is not None:
            self._gathering_timer.cancel()
        deliveries, self._gathering, self._gathering_timer = self._gathering, [], None
        self.queue.add(deliveries)

    def _adjust_prefetch(self) -> None:
        if self.queue.error is None:
            self.set_prefetch(self._prefetch.size(self.queue.count_set_aside()))

    def _limit_memory(self) -> None:
        """A prefetch shrinks only once large messages have been seen. By then the broker may have sent many."""
        held = self.acks.unacknowledged_bytes
        if self.channel is None or self._config.workers is None:
            return
        if not held or held + self._prefetch.bytes_each <= MOST_HELD_BYTES:
            self.channel.resume_reading()
            return
        self.channel.pause_reading()
        self._pass_on()  # no batch can fill now
        if time.monotonic() > self._warned_at + _WARN_AGAIN_SECONDS:
            self._warned_at = time.monotonic()
            logger.warning(
                "The listener on %s holds %d MiB of messages, and takes more only as it finishes them.%s",
                self.info.destination,
                held // 2**20,
                "" if self._owner.broker_redelivers else " On a plain topic the broker may discard the rest.",
            )

    def _end(self, error: JmsError) -> None:
        self._detach()
        self.connection.consumers.pop(self, None)
        self._owner.is_closed = True
        self.queue.close(error)
        self._pass_on()
        self.queue.clear()
        self.ended.succeed(error)
        self._first_answer.fail(error)

    def _detach(self) -> None:
        if self.channel is not None:
            del self.channel.consumers[self.info.consumer_id.value]
        self.channel, self.is_subscribed, self._arrived = None, False, []
        self.acks.clear()
