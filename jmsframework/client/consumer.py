"""One subscription on the broker: its deliveries and their acknowledgements."""

import logging
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from operator import attrgetter

from jmsframework.client.channel import Channel
from jmsframework.client.connection import Connection
from jmsframework.concurrency.future import Future, drive
from jmsframework.model.destination import Destination
from jmsframework.model.errors import (
    ClosedError,
    InvalidDestinationError,
    InvalidSelectorError,
    JmsConnectionError,
    JmsError,
    JmsTimeoutError,
)
from jmsframework.transport.url import UrlOptions
from jmsframework.wire.commands import (
    NONE_DELIVERED,
    AckType,
    ConsumerControl,
    ConsumerInfo,
    MessageAck,
    MessageDispatch,
    MessagePull,
    RemoveInfo,
    Throwable,
    WireMessage,
)
from jmsframework.wire.ids import TransactionId

#: A plain topic consumer with a small prefetch loses messages to the broker's pending limit.
TOPIC_PREFETCH = 32767
_RESUBSCRIBE_SECONDS = 1.0
# ActiveMQ refills a prefetch only when it is through with an ack, so a longer range leaves the handler waiting.
_LONGEST_RANGE = 64

logger = logging.getLogger(__name__)


@dataclass(slots=True, eq=False)
class Delivery:
    """A message as one consumer got it on one link."""

    consumer: "Consumer"
    channel: Channel
    #: Its place in the broker's dispatch order, which is what a range ack goes by.
    position: int
    message: WireMessage
    destination: Destination | None
    #: How often the broker has delivered it, this time included.
    broker_count: int
    #: Our own count of the tries that failed here.
    failures: int = 0
    #: Whether user code has seen it, so that it goes back marked as redelivered.
    seen: bool = False
    #: Why its latest try failed.
    cause: str = ""

    @property
    def count(self) -> int:
        return self.broker_count + self.failures

    @property
    def is_stale(self) -> bool:
        """Whether the broker has taken it back, to deliver it again."""
        consumer = self.consumer
        return consumer.broker_redelivers and (consumer.closed or not self.channel.is_open)

    @property
    def is_expired(self) -> bool:
        return 0 < self.message.expiration < time.time() * 1000


class Sink:
    """Where a consumer's deliveries go. Called on the I/O thread; a subclass overrides what concerns it."""

    def deliver(self, deliveries: list[Delivery]) -> None:
        """Messages have arrived, in this order."""

    def exhausted(self) -> None:
        """The broker ended a pull or a browse."""

    def interrupted(self) -> None:
        """The link was lost. The consumer comes back on the next one."""

    def subscribed(self) -> None:
        """The broker has accepted the consumer, for the first time or again."""

    def ended(self, error: JmsError) -> None:
        """The consumer was closed or refused, or its connection has failed for good."""


def describe_consumer(
    connection: Connection,
    destination: Destination,
    *,
    selector: str | None = None,
    subscription: str | None = None,
    no_local: bool = False,
    browser: bool = False,
) -> tuple[ConsumerInfo, int | None]:
    """A ConsumerInfo that lacks its prefetch, and the size that the user fixed for it, if any.

    Options may follow the destination's name, as in `orders?consumer.exclusive=true`.
    """
    name, _, query = destination.name.partition("?")
    if not name.strip():
        raise InvalidDestinationError(f"{destination} has options but no name. Write the name before the ?.")
    if not isinstance(selector, str | None):
        raise InvalidSelectorError(f"The selector is {selector!r}. Give a str, such as 'total > 100'.")
    options, policy = UrlOptions(query), connection.options.prefetch
    fixed = policy.browser if browser else policy.size_for(destination, durable=subscription is not None)
    fixed = options.integer("consumer.prefetchSize", fixed, least=0)
    info = ConsumerInfo(
        consumer_id=connection.new_consumer_id(),
        destination=type(destination)(name),
        prefetch_size=0,
        browser=browser,
        selector=(selector or options.text("consumer.selector") or "").strip() or None,
        client_id=connection.client_id if subscription else None,
        subscription_name=subscription,
        no_local=options.flag("consumer.noLocal", no_local),
        exclusive=options.flag("consumer.exclusive", False),
        retroactive=not connection.options.is_embedded and options.flag("consumer.retroactive", False),
        priority=min(127, options.integer("consumer.priority", 0, least=0)),
    )
    for notice in options.notices():
        logger.warning("On %s: %s", info.destination, notice)
    return info, None if fixed is None else min(fixed, TOPIC_PREFETCH)


class Consumer:
    """`acknowledge` is for any thread, the rest for the I/O thread."""

    def __init__(self, connection: Connection, info: ConsumerInfo, sink: Sink) -> None:
        self.connection = connection
        self.info = info
        if connection.options.uses_stomp or info.browser:  # neither can pull
            info.prefetch_size = max(1, info.prefetch_size)
        #: False on a plain topic, where our copy of a message is the only one.
        self.broker_redelivers = not info.destination.is_topic or info.subscription_name is not None
        self.is_subscribed = False
        #: Why the broker last refused this consumer, while it keeps trying.
        self.refusal: JmsError | None = None
        self.closed = False
        self._io = connection.io
        self._sink = sink
        self._channel: Channel | None = None
        self._first_answer: Future[None] = Future()
        self._position = 0
        self._unacknowledged: set[Delivery] = set()
        self._arrived: list[Delivery] = []
        self._finished: deque[Delivery] = deque()
        self._flush_due = False

    @property
    def unacknowledged_count(self) -> int:
        return len(self._unacknowledged)

    def open(self) -> Future[None]:
        """Subscribe now or once there is a link. The future has the broker's first answer."""
        if self.connection.ended.done:
            self.end(self.connection.copy_of_problem())
        else:
            self.connection.consumers[self.info.consumer_id.value] = self
            if self.connection.channel is not None:
                self.restore(self.connection.channel)
        return self._first_answer

    async def open_by(self, deadline: float) -> None:
        def give_up() -> None:
            cause = "It is frozen." if self.connection.channel else self.connection.problem
            answer.fail(
                JmsTimeoutError(f"The broker did not accept a consumer of {self.info.destination} in time. {cause}")
            )
            self.leave()

        answer = self.open()
        self._io.unless_done(answer, deadline, give_up)
        await answer

    def acknowledge(self, delivery: Delivery) -> None:
        """Consume a message. The acks that gather before the I/O thread wakes are written as ranges."""
        self._finished.append(delivery)
        if not self._flush_due:
            self._flush_due = True
            self._io.post(self._flush_acks)

    def acknowledge_in(self, transaction: TransactionId, delivery: Delivery) -> None:
        # Single, because ActiveMQ refuses a later range that spans an open transaction's messages.
        if self.broker_redelivers:
            delivery.channel.tell(self._ack(AckType.INDIVIDUAL, delivery, delivery, transaction=transaction))

    def forget(self, delivery: Delivery) -> None:
        """Its transaction has committed."""
        if self.broker_redelivers:
            self._unacknowledged.discard(delivery)
        else:
            self.acknowledge(delivery)

    def discard(self, delivery: Delivery, ack_type: AckType, cause: str | None = None) -> None:
        """Give a message up as POISON or EXPIRED."""
        if delivery in self._unacknowledged:
            self._unacknowledged.remove(delivery)
            ack = self._ack(ack_type, delivery, delivery)
            ack.poison_cause = Throwable("java.lang.Throwable", cause) if cause else None
            delivery.channel.tell(ack)

    def report(self, deliveries: Sequence[Delivery], ack_type: AckType) -> None:
        """Tell the broker that messages were DELIVERED or REDELIVERED, which consumes nothing."""
        live = [delivery for delivery in deliveries if delivery in self._unacknowledged]
        if live:
            live[0].channel.tell(self._ack(ack_type, live[0], live[-1], len(live)))

    def set_prefetch(self, size: int) -> None:
        self.info.prefetch_size = size
        if self._channel is not None:
            self._channel.tell(self._control())

    async def catch_up(self) -> None:
        """Wait until the broker has read the acks so far, or cannot. Any question would do for that."""
        self._flush_acks()
        if self._channel is not None:
            with suppress(JmsError):
                await self._channel.ask(self._control(), self.connection.options.deadline())

    def pull(self, timeout_ms: int) -> None:
        info = self.info
        if self._channel is not None:
            self._channel.tell(
                MessagePull(consumer_id=info.consumer_id, destination=info.destination, timeout_ms=timeout_ms)
            )

    def leave(self, deadline: float | None = None) -> Future[None]:
        """Unsubscribe, and give back what is not acknowledged. The future settles when the broker has done so."""
        self._flush_acks()  # an ack that follows the removal is ignored
        seen = [each.message.message_id.broker_sequence_id for each in _in_order(self._unacknowledged) if each.seen]
        channel, left = self._channel, Future[None]()
        self.end(ClosedError("The consumer is closed."))
        if channel is None:
            left.succeed(None)
        else:
            removal = RemoveInfo(
                object_id=self.info.consumer_id,
                last_delivered_sequence_id=seen[-1] if seen else NONE_DELIVERED,
            )
            limit = time.monotonic() + self.connection.options.close_timeout
            channel.ask(removal, min(limit, deadline or limit)).on_done(lambda: left.succeed(None))
        return left

    # What follows is called by the connection.

    def restore(self, channel: Channel) -> None:
        if channel.is_open and not self.closed:
            drive(self._subscribe(channel))

    def receive(self, dispatch: MessageDispatch) -> None:
        if self._channel is None:
            return
        if dispatch.message is None:
            self._hand_over()
            self._sink.exhausted()
            return
        self._position += 1
        delivery = Delivery(
            self,
            self._channel,
            self._position,
            dispatch.message,
            dispatch.destination,
            dispatch.redelivery_counter + 1,
        )
        self._unacknowledged.add(delivery)
        if not self._arrived:
            self._io.after_batch(self._hand_over)
        self._arrived.append(delivery)

    def interrupt(self) -> None:
        self._hand_over()
        self._detach()
        self._sink.interrupted()

    def end(self, error: JmsError) -> None:
        if not self.closed:
            self.closed = True
            self._detach()
            self.connection.consumers.pop(self.info.consumer_id.value, None)
            self._sink.ended(error)
            self._first_answer.fail(error)

    def _detach(self) -> None:
        self._channel = None
        self.is_subscribed = False
        self._unacknowledged.clear()
        self._arrived = []

    async def _subscribe(self, channel: Channel) -> None:
        self._channel = channel  # dispatch may begin ahead of the answer
        try:
            await channel.ask(replace(self.info), float("inf"))
        except JmsConnectionError:
            return
        except JmsError as error:
            self._detach()
            if isinstance(error, InvalidSelectorError) and str(error) == self.info.selector:  # all that ActiveMQ says
                error = InvalidSelectorError(
                    f"The broker cannot read the selector {self.info.selector!r}. Write an SQL condition on "
                    "properties, with text in single quotes, such as: region = 'eu' AND total > 100."
                )
            if not self._first_answer.done:
                self.end(error)
                return
            if self.refusal is None:
                logger.warning("Cannot consume from %s again, and will keep trying: %s", self.info.destination, error)
            self.refusal = error
            self._io.call_later(_RESUBSCRIBE_SECONDS, self.restore, channel)
            return
        if not self.closed:
            self.is_subscribed, self.refusal = True, None
            self._sink.subscribed()
            self._first_answer.succeed(None)

    def _hand_over(self) -> None:
        if self._arrived:
            deliveries, self._arrived = self._arrived, []
            self._sink.deliver(deliveries)

    def _flush_acks(self) -> None:
        self._flush_due = False
        # An ack for a delivery of an earlier link is dropped here: the broker has taken that message back.
        finished = self._unacknowledged.intersection([self._finished.popleft() for _ in range(len(self._finished))])
        self._unacknowledged -= finished
        for run in _unbroken_runs(_in_order(finished)):
            ack_type = AckType.STANDARD if len(run) > 1 else AckType.INDIVIDUAL
            run[0].channel.tell(self._ack(ack_type, run[0], run[-1], len(run)))

    def _control(self) -> ConsumerControl:
        info = self.info
        return ConsumerControl(consumer_id=info.consumer_id, destination=info.destination, prefetch=info.prefetch_size)

    def _ack(
        self,
        ack_type: AckType,
        first: Delivery,
        last: Delivery,
        count: int = 1,
        *,
        transaction: TransactionId | None = None,
    ) -> MessageAck:
        return MessageAck(
            consumer_id=self.info.consumer_id,
            destination=last.destination,
            ack_type=ack_type,
            first_message_id=first.message.message_id,
            last_message_id=last.message.message_id,
            message_count=count,
            transaction_id=transaction,
        )


def _in_order(deliveries: set[Delivery]) -> list[Delivery]:
    return sorted(deliveries, key=attrgetter("position"))


def _unbroken_runs(deliveries: list[Delivery]) -> Iterator[list[Delivery]]:
    """A range takes all between its ends, and is refused whole if the broker has expired one of them."""
    run = deliveries[:1]
    for last, delivery in pairwise(deliveries):
        if (
            delivery.position != last.position + 1
            or len(run) == _LONGEST_RANGE
            or delivery.message.expiration
            or last.message.expiration
            or (delivery.destination is not last.destination and delivery.destination != last.destination)
        ):
            yield run
            run = []
        run.append(delivery)
    if run:
        yield run
