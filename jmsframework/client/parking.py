"""Keeps a listener's messages on the broker until they are due. It needs no scheduler. For the I/O thread.

A listener has a few queues for this, each with a fixed wait, such as `Parked.orders.5m`. All messages on one wait
alike, so the first is always the next to leave, and nobody has to look at those behind it. When its wait is over,
a message moves to the queue with the longest wait that fits the time that is left, and at last to `due`.
Each move is a transaction, so a crash neither loses nor doubles a message.
"""

import math
import re
import time
import zlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from jmsframework.client.delivery import Delivery
from jmsframework.client.handler_commit import HandlerCommit, Output
from jmsframework.client.parked import DUE, LEVEL_PROPERTY, LEVELS, QUEUE_PREFIX, ParkedRecord, pack
from jmsframework.client.receiving.config import ConsumerConfig
from jmsframework.client.sending.acceptance import AcceptanceTracker
from jmsframework.client.subscription import Subscription
from jmsframework.concurrency.future import Future, drive, first_of
from jmsframework.concurrency.logs import get_logger
from jmsframework.model.destination import Queue
from jmsframework.model.errors import ClosedError, JmsError, UnsupportedError
from jmsframework.wire.commands import BodyKind, WireMessage

# A message may join a level whose wait is this much too long. It can then be as late, behind the others.
_SLACK_SECONDS = 1.0
_LEVEL_PREFETCH, _LEVEL_BYTES = 100, 8 * 1024 * 1024
_MOVE_AGAIN_SECONDS = 5.0
# Hundreds of moves share a commit. Breaking that up because the broker is busy would only make it busier.
_GROUP_PATIENCE_SECONDS = 10.0
# A process that is too young may be in a crash loop, and its death must not be blamed on a message.
PROVEN_AFTER_SECONDS = 30.0

logger = get_logger(__name__)


def parking_prefix(source: str, *details: str | None) -> str:
    """The start of a listener's queue names. The details tell listeners on one source apart. For any thread."""
    name = re.sub(r"[^\w-]+", ".", source).strip(".")[:150]
    if name != source or any(details):
        name += f"-{zlib.crc32(repr((source, *details)).encode(errors='replace')):08x}"
    return QUEUE_PREFIX + name


class Parking:
    """`park`, `hurry` and `levels` are for any thread. `subscribe_due` gives what feeds the workers."""

    def __init__(self, tracker: AcceptanceTracker, prefix: str, subscribe_due: Callable[[Queue], Subscription]) -> None:
        #: The queues that are known to be in use, by level.
        self.levels: dict[str, Subscription] = {}
        self._tracker = tracker
        self._connection = tracker.connection
        self._io = tracker.connection.io
        self._prefix = prefix
        self._subscribe_due = subscribe_due
        self._scout: Subscription | None = None
        self._refusal: JmsError | None = None
        self._commits = HandlerCommit(tracker)
        self._commits.patience = _GROUP_PATIENCE_SECONDS
        self._switching = Future.of(None)
        self._is_closed = False
        self._hurried_at = -math.inf
        self._started_at = time.monotonic()

    @property
    def is_busy(self) -> bool:
        return not (self._commits.is_idle and self._switching.done)

    def park(self, delivery: Delivery, record: ParkedRecord, seconds: float) -> Future[None]:
        """Acknowledge a message in flight and store it again, in one transaction."""
        due = math.ceil(delivery.channel.clock.now_ms() + seconds * 1000)
        return self._move(delivery, replace(record, due=due, parked=time.time()))

    def hurry(self) -> None:
        """Make all that is parked so far due now."""
        self._hurried_at = time.time()
        for level in self.levels.copy().values():
            level.queue.release_all()

    async def open(self, *, is_first: bool = True) -> None:
        """Watch the unused levels with one wildcard consumer, so that no queue exists until it is needed."""
        unused = ", ".join(f"'{level}'" for level in (*LEVELS, DUE) if level not in self.levels)
        if self._is_closed or not unused:
            return
        scout = self._scout = self._subscribe("*", None if is_first else f"{LEVEL_PROPERTY} IN ({unused})", prefetch=1)
        scout.queue.on_backlog = lambda: self._note_level(scout)
        scout.ended.on_done(lambda: self._note_end(scout))
        await first_of(scout.open())

    async def close(self, deadline: float) -> None:
        await self._io.within(self._commits.all_over(), deadline)
        self._is_closed = True
        for closed in [each.close(deadline) for each in (self._scout, *self.levels.values()) if each is not None]:
            await closed

    def _subscribe(self, level: str, selector: str | None, prefetch: int) -> Subscription:
        config = ConsumerConfig(
            destination=Queue(f"{self._prefix}.{level}"),
            selector=selector,
            prefetch=prefetch,
            user_may_fix_prefetch=False,
            most_bytes=_LEVEL_BYTES,
            unpacks=True,
        )
        return Subscription(self._tracker, config, None)

    def _note_end(self, subscription: Subscription) -> None:
        if not isinstance(error := subscription.ended.result(), ClosedError):
            self._refusal = error

    def _note_level(self, scout: Subscription) -> None:
        if found := scout.queue.take():
            self._scout = None
            self._switching = drive(self._use_levels(scout, found[0]))

    async def _use_levels(self, scout: Subscription, found: Delivery) -> None:
        await scout.close()
        # These two differ if an operator has moved the message. The second keeps the scout from finding it again.
        for level in (str(found.source).rpartition(".")[2], found.record and found.record.level):
            if not self._is_closed and level in (*LEVELS, DUE) and level not in self.levels:
                await self._use_level(str(level))
        await self.open(is_first=False)

    async def _use_level(self, level: str) -> None:
        if level == DUE:
            subscription = self._subscribe_due(Queue(f"{self._prefix}.{DUE}"))
        else:
            subscription = self._subscribe(level, None, _LEVEL_PREFETCH)
            subscription.queue.on_backlog = lambda: self._io.post(self._look_at, subscription)
        self.levels[level] = subscription
        subscription.ended.on_done(lambda: self._note_end(subscription))
        await first_of(subscription.open())

    def _look_at(self, level: Subscription) -> None:
        while deliveries := level.queue.take():
            delivery, record = deliveries[0], deliveries[0].record or ParkedRecord()
            now = delivery.channel.clock.now_ms()
            seconds = (record.leaves - now) / 1000
            if record.crashes and record.due <= record.leaves:
                seconds = max(seconds, self._started_at + PROVEN_AFTER_SECONDS - time.monotonic())
            if record.parked <= self._hurried_at:
                seconds, record = 0, replace(record, due=0)
            if delivery.is_stale:
                level.queue.finish(delivery)
            elif seconds > 0:
                level.redelivery.defer(delivery, seconds, keeps_place=False)
            else:
                moved = self._move(delivery, record)
                moved.on_done(partial(self._note_moved, level, delivery, moved))

    def _note_moved(self, level: Subscription, delivery: Delivery, moved: Future[None]) -> None:
        if moved.error is not None:
            if not delivery.is_stale:
                logger.warning("Cannot move a message on from %s, and tries again. %s", level.destination, moved.error)
            level.redelivery.defer(delivery, _MOVE_AGAIN_SECONDS, keeps_place=False)

    def _move(self, delivery: Delivery, record: ParkedRecord) -> Future[None]:
        """For any thread."""
        moved: Future[None] = Future()
        if self._refusal is not None:  # then nobody would ever fetch it again
            moved.fail(type(self._refusal)(f"This user may not consume {self._prefix}.*: {self._refusal}"))
        elif delivery.wire.kind in (BodyKind.BLOB, BodyKind.MISSING):
            moved.fail(UnsupportedError("Its body did not reach us, so a copy would lack it."))
        else:
            output = Output(
                messages=[self._copy(delivery, record)],
                deliveries=[delivery],
                on_outcome=lambda _, error: moved.fail(error) if error else moved.succeed(None),
            )
            self._commits.submit(output)
        return moved

    def _copy(self, delivery: Delivery, record: ParkedRecord) -> WireMessage:
        now = delivery.channel.clock.now_ms()
        seconds = (record.due - now) / 1000
        fitting = [name for name, wait in LEVELS.items() if seconds > 0 and wait <= seconds + _SLACK_SECONDS]
        level = fitting[0] if fitting else DUE
        record = replace(record, level=level, leaves=min(record.due, int(now + LEVELS.get(level, 0) * 1000)))
        return pack(delivery.wire, record, Queue(f"{self._prefix}.{level}"), self._connection.new_message_id())
