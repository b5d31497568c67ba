"""Keeps messages that have ActiveMQ's `AMQ_SCHEDULED_*` properties until they are due. I/O thread only."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from jmsframework.broker.context import Context
from jmsframework.broker.entry import ID_BITS, Entry, now_ms
from jmsframework.broker.message_log import PAGE_LENGTH, MessageLog
from jmsframework.broker.store.store import RETRY_SECONDS
from jmsframework.broker.store_transaction import StoreTransaction
from jmsframework.concurrency.future import Future
from jmsframework.concurrency.io_thread import Timer
from jmsframework.model.errors import InvalidPropertyError, JmsError, UnsupportedError
from jmsframework.model.java_types import Long
from jmsframework.wire.commands import WireMessage
from jmsframework.wire.primitives import decode_properties, encode_properties

SCHEDULE_ID = 0

_DELAY = "AMQ_SCHEDULED_DELAY"
_PERIOD = "AMQ_SCHEDULED_PERIOD"
_REPEAT = "AMQ_SCHEDULED_REPEAT"
_CRON = "AMQ_SCHEDULED_CRON"
_FOREVER = -1
_LARGEST = 2**53
# Due times are by the wall clock, which may be set, or run on while the machine sleeps.
_LONGEST_SLEEP_SECONDS = 1.0
_MOST_FAST_FORWARD_ROUNDS = 10_000


@dataclass(frozen=True, slots=True)
class Schedule:
    delay_ms: int
    period_ms: int
    repeats: int


def schedule_of(message: WireMessage) -> Schedule | None:
    if not message.may_be_scheduled():
        return None
    properties = decode_properties(message.marshalled_properties)
    if properties.get(_CRON):
        raise UnsupportedError(f"The embedded broker does not support {_CRON}. Use {_DELAY}, {_PERIOD} and {_REPEAT}.")
    if properties.get(_DELAY) is None and properties.get(_PERIOD) is None:
        return None
    encode_properties(properties)  # raises now what would fail at the release, when the sender is gone
    delay, period, repeats = (_number(properties, name) for name in (_DELAY, _PERIOD, _REPEAT))
    if repeats < 0 and period <= 0:
        raise InvalidPropertyError(f"A message that repeats for ever needs an {_PERIOD} above zero.")
    return Schedule(max(delay, 0), max(period, 0), max(repeats, _FOREVER))


def _number(properties: dict[str, Any], name: str) -> int:
    try:
        number = int(properties.get(name) or 0)
    except (OverflowError, TypeError, ValueError):
        number = _LARGEST
    if abs(number) >= _LARGEST:
        raise InvalidPropertyError(f"The property {name} must be a whole number, of at most 15 digits.")
    return number


class Scheduler(MessageLog):
    """A log whose rank is the due time, in epoch milliseconds."""

    def __init__(self, context: Context, route: Callable[[StoreTransaction, WireMessage], None]) -> None:
        super().__init__(context, SCHEDULE_ID, durable=True)
        self._route = route
        self._timer: Timer | None = None
        self._awake = False
        #: During a fast-forward, messages that are due up to this time are released now.
        self._fast_forward_until = 0
        self._rounds_left = 0
        self._fast_forwards: list[Future[None]] = []

    def __str__(self) -> str:
        return "the schedule"

    def fast_forward(self, milliseconds: int, finished: Future[None]) -> None:
        self._fast_forward_until = max(self._fast_forward_until, min(now_ms() + milliseconds, _LARGEST))
        self._rounds_left = len(self.waiting) + _MOST_FAST_FORWARD_ROUNDS
        self._fast_forwards.append(finished)
        self.wake()

    def wake(self) -> None:
        if not self._awake:
            self._awake = True
            self._sleep(0)

    def _sleep(self, seconds: float) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = self._context.io.call_later(seconds, self._release_due)

    def _release_due(self) -> None:
        self._awake = False
        if not self._context.running:
            self._end_fast_forward()
        elif not self.taken:  # otherwise a round is being written, and `_end_round` calls `wake`
            self._start_round()

    def _start_round(self) -> None:
        now, transaction, released = now_ms(), StoreTransaction(self._context), list[Entry]()
        self._rounds_left -= 1
        until = max(now, self._fast_forward_until) if self._rounds_left > 0 else now
        while self.waiting and self.waiting[0] >> ID_BITS <= until and len(released) < PAGE_LENGTH:
            entry = self.find(self.waiting[0])
            if entry is None:
                self.load(self.waiting[0])
                break
            self.take(entry)
            released.append(entry)
            transaction.remove(self, entry)
            self._release(transaction, entry, now)
        if released:
            transaction.commit(partial(self._end_round, released))
        elif not self._loading:
            self._end_fast_forward()
            if self.waiting:
                self._sleep(min(((self.waiting[0] >> ID_BITS) - now) / 1000, _LONGEST_SLEEP_SECONDS))

    def _release(self, transaction: StoreTransaction, entry: Entry, now: int) -> None:
        message = entry.message
        properties = decode_properties(message.marshalled_properties)
        schedule = schedule_of(message)
        if schedule and schedule.repeats:
            left = properties | {_REPEAT: Long(max(schedule.repeats - 1, _FOREVER))}
            due = max(entry.key >> ID_BITS, now) + schedule.period_ms
            transaction.add(self, replace(message, marshalled_properties=encode_properties(left)), due)
        kept = {name: value for name, value in properties.items() if name not in (_DELAY, _PERIOD, _REPEAT)}
        # As on ActiveMQ, the time to live starts when the message is released.
        lifetime = message.expiration - message.timestamp if message.timestamp > 0 else None
        released = replace(
            message,
            message_id=self._context.new_message_id(),
            marshalled_properties=encode_properties(kept | {"scheduledJobId": str(message.message_id)}),
            timestamp=now,
            expiration=min(now + lifetime, _LARGEST) if message.expiration and lifetime else message.expiration,
        )
        self._route(transaction, released)

    def _end_round(self, released: list[Entry], error: JmsError | None) -> None:
        if error is None:
            self.wake()
            return
        self._end_fast_forward(error)
        for entry in released:
            self._context.io.call_later(RETRY_SECONDS, self.give_back, entry)

    def _end_fast_forward(self, error: JmsError | None = None) -> None:
        self._fast_forward_until = 0
        while self._fast_forwards:
            finished = self._fast_forwards.pop()
            if error is None:
                finished.succeed(None)
            else:
                finished.fail(error)
