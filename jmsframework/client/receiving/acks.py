"""Keeps a consumer's unacknowledged messages, and writes their acks."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise, takewhile
from operator import attrgetter

from jmsframework.client.delivery import Delivery
from jmsframework.concurrency.io_thread import IoThread
from jmsframework.wire.commands import NONE_DELIVERED, AckType, ConsumerInfo, MessageAck, Throwable
from jmsframework.wire.ids import TransactionId

# ActiveMQ refills a prefetch only when it is through with an ack, so a longer range leaves the handler waiting.
_LONGEST_RANGE = 64


class Acknowledger:
    """`acknowledge` is for any thread, the rest for the I/O thread.

    An ack for a message that it does not have is dropped: that came on an earlier link, or was acknowledged before.
    """

    def __init__(self, io: IoThread, info: ConsumerInfo, on_room: Callable[[], None]) -> None:
        self.unacknowledged_bytes = 0
        self._io = io
        self._info = info
        self._on_room = on_room
        self._unacknowledged: set[Delivery] = set()
        self._finished: deque[Delivery] = deque()
        self._is_flush_due = False
        self._kept: set[Delivery] = set()
        self._uncredited: list[Delivery] = []

    def add(self, deliveries: list[Delivery], size: int) -> None:
        self._unacknowledged.update(deliveries)
        self.unacknowledged_bytes += size

    def clear(self) -> None:
        self._unacknowledged, self._kept, self._uncredited, self.unacknowledged_bytes = set(), set(), [], 0

    def acknowledge(self, delivery: Delivery) -> None:
        """The acks that gather before the I/O thread wakes are written as ranges."""
        self._finished.append(delivery)
        if not self._is_flush_due:
            try:
                self._is_flush_due = True
                self._io.post(self.flush)
            except BaseException:  # such as Ctrl-C, after which no later ack would be written either
                self._is_flush_due = False
                raise

    def flush(self) -> None:
        self._is_flush_due = False
        finished = self._unacknowledged.intersection([self._finished.popleft() for _ in range(len(self._finished))])
        if self._kept and not self._kept <= finished:
            # ActiveMQ takes one credit back for each ack, also for a message that never earned one.
            self._uncredited += _in_order(finished - self._kept)
            self._credit()
        for run in _unbroken_runs(_in_order(finished)):
            channel = run[0].channel
            channel.tell(self._consuming(run))
            channel.last_unsettled = channel.last_told
        self._drop(finished)

    def acknowledge_in(self, transaction: TransactionId, deliveries: list[Delivery]) -> None:
        # Messages that were kept have widened the prefetch, and ActiveMQ accounts for that rightly only in single acks.
        for run in ([each] for each in deliveries) if self._kept else _unbroken_runs(_in_order(deliveries)):
            ack = self._consuming(run)
            ack.transaction_id = transaction
            run[0].channel.tell(ack)

    def discard(self, delivery: Delivery, ack_type: AckType, cause: str | None = None) -> None:
        """Give a message up as POISON or EXPIRED."""
        if delivery in self._unacknowledged:
            ack = self._ack(ack_type, delivery, delivery)
            ack.poison_cause = Throwable("java.lang.Throwable", cause) if cause else None
            delivery.channel.tell(ack)
            self.forget({delivery})

    def forget(self, deliveries: set[Delivery]) -> None:
        """The broker has heard the last of these."""
        self._drop(deliveries & self._unacknowledged)

    def keep(self, delivery: Delivery, credit_after: int) -> None:
        """Its taker keeps it unacknowledged. After this many such, they stop counting against the prefetch."""
        if delivery in self._unacknowledged and delivery not in self._kept:
            self._kept.add(delivery)
            self._uncredited.append(delivery)
            if len(self._uncredited) >= credit_after:
                self._credit()

    def report(self, deliveries: Iterable[Delivery], ack_type: AckType) -> None:
        """Tell the broker that messages were DELIVERED or REDELIVERED, which consumes nothing."""
        if live := [delivery for delivery in deliveries if delivery in self._unacknowledged]:
            live[0].channel.tell(self._ack(ack_type, live[0], live[-1], len(live)))

    def nudge(self) -> None:
        """ActiveMQ looks at a durable subscription's new prefetch only when an ack arrives."""
        # The latest, since it is the least likely to be acknowledged already, in a commit that is under way.
        self.report(self.unacknowledged()[-1:], AckType.REDELIVERED)

    def unacknowledged(self) -> list[Delivery]:
        return _in_order(self._unacknowledged)

    def last_to_mark(self, may_be_marked: Callable[[Delivery], bool]) -> int:
        """The broker's number for the last message that is to come back as redelivered, as all before it do."""
        seen = [delivery for delivery in takewhile(may_be_marked, self.unacknowledged()) if delivery.seen]
        return seen[-1].id.broker_sequence_id if seen else NONE_DELIVERED

    def _drop(self, deliveries: set[Delivery]) -> None:
        if deliveries:
            self._unacknowledged -= deliveries
            if self._kept:
                self._kept -= deliveries
            self.unacknowledged_bytes -= sum(map(attrgetter("size"), deliveries))
            self._on_room()

    def _credit(self) -> None:
        self.report(self._uncredited, AckType.DELIVERED)
        self._uncredited = []

    def _consuming(self, run: list[Delivery]) -> MessageAck:
        return self._ack(AckType.STANDARD if len(run) > 1 else AckType.INDIVIDUAL, run[0], run[-1], len(run))

    def _ack(self, ack_type: AckType, first: Delivery, last: Delivery, count: int = 1) -> MessageAck:
        return MessageAck(
            consumer_id=self._info.consumer_id,
            destination=last.source,
            ack_type=ack_type,
            first_message_id=first.id,
            last_message_id=last.id,
            message_count=count,
        )


def _in_order(deliveries: Iterable[Delivery]) -> list[Delivery]:
    return sorted(deliveries, key=attrgetter("position"))


def _unbroken_runs(deliveries: list[Delivery]) -> Iterator[list[Delivery]]:
    """A range takes all between its ends, and is refused whole if the broker has expired one of them."""
    run = deliveries[:1]
    for last, delivery in pairwise(deliveries):
        if (
            delivery.position != last.position + 1
            or len(run) == _LONGEST_RANGE
            or delivery.wire.expiration
            or last.wire.expiration
            or (delivery.source is not last.source and delivery.source != last.source)
        ):
            yield run
            run = []
        run.append(delivery)
    if run:
        yield run
