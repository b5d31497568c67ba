"""A consumer that is asked for its messages, as `receive` and browsing need."""

import math
import time
from collections import deque
from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass

from jmsframework.client.connection import Connection
from jmsframework.client.consumer import Consumer, Delivery, Sink, describe_consumer
from jmsframework.client.envelope import unseal
from jmsframework.concurrency.future import Future, Wait
from jmsframework.concurrency.io_thread import Timer
from jmsframework.model.destination import Destination
from jmsframework.model.errors import IllegalStateError, JmsConnectionError, JmsError, JmsTimeoutError
from jmsframework.model.message import Message
from jmsframework.wire.commands import PULL_FOREVER, PULL_NO_WAIT, AckType, ConsumerInfo

_BROWSER_PREFETCH = 100
# The broker times a pull. If it stays silent this much longer, it is frozen.
_PULL_GRACE_SECONDS = 10.0
_PULL_AGAIN_SECONDS = 0.5
# STOMP cannot ask whether a queue is empty, so "do not wait" waits this long for a first message.
_STOMP_LEAST_WAIT_SECONDS = 0.3


@dataclass(slots=True)
class _Taker:
    outcome: Future[list[Delivery]]
    deadline: float
    limit: int
    timer: Timer | None = None


class Receiver(Sink):
    """For the I/O thread. Made on any thread, and then opened with `consumer.open_by`."""

    def __init__(self, connection: Connection, info: ConsumerInfo) -> None:
        self._emulates_pull = info.prefetch_size == 0 and connection.options.uses_stomp
        self.consumer = Consumer(connection, info, self)
        self._pulls = info.prefetch_size == 0
        self._connection = connection
        self._waiting: deque[Delivery] = deque()
        self._taker: _Taker | None = None
        self._pauses = 0
        self._browsed_all = False
        self._last_pull_was_empty = False
        self._error: JmsError | None = None

    async def take(self, timeout: float, limit: int = 1) -> list[Delivery]:
        """Up to `limit` messages, or none after `timeout` seconds or at the end of a browse.

        Raises if the time runs out with no broker to ask, since "none" would then be a guess.
        """
        if self._error is not None:
            raise self._error
        if self._taker is not None:
            raise IllegalStateError("Another thread is receiving from this consumer. Give each thread its own.")
        if self._emulates_pull:
            timeout = max(timeout, _STOMP_LEAST_WAIT_SECONDS)
        taker = self._taker = _Taker(Future(), time.monotonic() + timeout, limit)
        self._serve()
        if self._taker is taker and timeout != math.inf:
            grace = _PULL_GRACE_SECONDS if self._asks_broker else 0
            taker.timer = self._connection.io.call_later(timeout + grace, self._time_out)
        return await taker.outcome

    async def close(self) -> None:
        await self.consumer.leave()

    def put_back(self, deliveries: Sequence[Delivery]) -> None:
        """Have these taken again, in this order, before all others."""
        self._waiting.extendleft(reversed(deliveries))
        self._serve()

    def abandon(self, taking: Future[list[Delivery]]) -> None:
        """Undo a `take` whose messages nobody used, whether it has ended or not."""
        self._answer([])
        if taking.error is None:
            self.put_back(taking.result())

    def pause(self) -> None:
        """Hand out nothing until each `pause` has had its `resume`."""
        self._pauses += 1

    def resume(self) -> None:
        self._pauses -= 1
        self._serve()

    def deliver(self, deliveries: list[Delivery]) -> None:
        self._waiting.extend(deliveries)
        self._serve()

    def exhausted(self) -> None:
        self._browsed_all = self.consumer.info.browser
        self._last_pull_was_empty = True
        if self._taker is not None and not self._browsed_all and self._taker.deadline - time.monotonic() < 0.01:
            self._answer([])
        else:
            self._serve()

    def interrupted(self) -> None:
        if self.consumer.info.browser and not self._browsed_all:
            self.consumer.end(JmsConnectionError("The link to the broker was lost during a browse. Browse again."))

    def subscribed(self) -> None:
        self._serve()

    def ended(self, error: JmsError) -> None:
        self._error = error
        self._waiting.clear()
        self._answer(error)

    @property
    def _asks_broker(self) -> bool:
        return self._pulls and not self._pauses and self.consumer.is_subscribed

    def _serve(self) -> None:
        taker = self._taker
        if taker is None or self._pauses:
            return
        taken: list[Delivery] = []
        is_browser = self.consumer.info.browser
        while self._waiting and len(taken) < taker.limit:
            delivery = self._waiting.popleft()
            if is_browser:
                self.consumer.acknowledge(delivery)  # consumes nothing, but makes room for the next
                taken.append(delivery)
            elif delivery.is_expired:
                self.consumer.discard(delivery, AckType.EXPIRED)
            elif not delivery.is_stale:
                taken.append(delivery)
        if taken or self._browsed_all:
            self._answer(taken)
        elif self._asks_broker:
            left = taker.deadline - time.monotonic()
            self.consumer.pull(PULL_FOREVER if left == math.inf else PULL_NO_WAIT if left < 0.001 else int(left * 1000))
            if self._last_pull_was_empty:
                # ActiveMQ clears up after an empty pull only once it has answered, which can cancel the next.
                self._last_pull_was_empty = False
                self._connection.io.unless_done(taker.outcome, time.monotonic() + _PULL_AGAIN_SECONDS, self._serve)

    def _time_out(self) -> None:
        connection = self._connection
        if connection.channel is None:
            self._answer(
                JmsConnectionError(f"Cannot receive from {self.consumer.info.destination}. {connection.problem}")
            )
        elif self.consumer.info.browser or (self._asks_broker and self._is_long_overdue()):
            self._answer(JmsTimeoutError(f"The broker at {connection.channel.endpoint} did not answer. It is frozen."))
        else:
            self._answer([])

    def _is_long_overdue(self) -> bool:
        return self._taker is not None and time.monotonic() - self._taker.deadline > _PULL_GRACE_SECONDS / 2

    def _answer(self, outcome: list[Delivery] | JmsError) -> None:
        taker, self._taker = self._taker, None
        if taker is None:
            return
        if taker.timer is not None:
            taker.timer.cancel()
        if isinstance(outcome, JmsError):
            taker.outcome.fail(outcome)
        else:
            taker.outcome.succeed(outcome)


async def browse(
    connection: Connection, queue: Destination, selector: str | None, wait: Wait
) -> AsyncGenerator[Message, None]:
    """For the caller's thread: a queue's messages, none of them consumed."""
    info, fixed = describe_consumer(connection, queue, selector=selector, browser=True)
    info.prefetch_size = fixed or _BROWSER_PREFETCH
    receiver, io, options = Receiver(connection, info), connection.io, connection.options
    try:
        await wait(io.drive(receiver.consumer.open_by(options.deadline())))
        while taken := await wait(io.drive(receiver.take(options.send_timeout, _BROWSER_PREFETCH))):
            for delivery in taken:
                yield unseal(delivery.message, delivery.count)
    finally:
        io.drive(receiver.close())
