"""One run of a listener, from start to stop: one consumer that feeds all of its workers."""

import asyncio
import contextvars
import logging
import threading
import time
from collections.abc import Callable

from jmsframework.client.connection import Connection
from jmsframework.client.consumer import TOPIC_PREFETCH, Consumer, Delivery, Sink, describe_consumer
from jmsframework.concurrency.future import Future, block, drive, run_blocking, suspend
from jmsframework.concurrency.io_thread import Timer
from jmsframework.listener.backlog import Backlog
from jmsframework.listener.handling import Handler, Handling
from jmsframework.listener.headroom import headroom
from jmsframework.listener.prefetch import AdaptivePrefetch
from jmsframework.model.errors import JmsError
from jmsframework.wire.commands import AckType

# Async workers give the user's loop a turn at least this often, between them.
_LONGEST_TURN_SECONDS = 0.002
# STOMP cannot move a prefetch, so its fixed one has a little room for messages that await a retry.
_STOMP_SPARE = 8

#: The container whose worker is running this code.
current_container: contextvars.ContextVar["Container | None"] = contextvars.ContextVar("jms_container", default=None)

logger = logging.getLogger("jmsframework.listener")


class Container(Sink):
    def __init__(self, handler: Handler, connection: Connection, on_failure: Callable[[JmsError], None]) -> None:
        endpoint = self._endpoint = handler.endpoint
        self._handler = handler
        self._io = connection.io
        self._on_failure = on_failure
        self.backlog = Backlog(endpoint, self._start_worker)
        self._handling = Handling(handler, self.backlog, self._hold)
        self._tasks: set[asyncio.Task[object]] = set()
        self._timers: dict[Delivery, Timer] = {}
        self._gathering: list[Delivery] = []
        self._gathering_timer: Timer | None = None
        self._is_stopping = False

        info, fixed = describe_consumer(
            connection, endpoint.destination, selector=endpoint.selector, subscription=endpoint.subscription
        )
        self.consumer = Consumer(connection, info, self)
        least = min(TOPIC_PREFETCH, endpoint.concurrency * (endpoint.batch_size or 1))
        self._prefetch: AdaptivePrefetch | None = None
        if fixed is not None:
            info.prefetch_size = max(fixed, least)  # Java's prefetch is per worker, so it never limits them
        elif not self.consumer.broker_redelivers:
            info.prefetch_size = TOPIC_PREFETCH
        elif connection.options.uses_stomp:
            info.prefetch_size = 2 * least + _STOMP_SPARE
        else:
            info.prefetch_size = least
            self._prefetch = AdaptivePrefetch(least, endpoint.concurrency)

    def stop_intake(self) -> None:
        """From any thread: start no further message."""
        self._is_stopping = True
        self.backlog.stop()

    async def drain(self, deadline: float) -> None:
        """For `io.drive`: wait for the running handlers until the deadline, then give the rest back."""
        drained = self.backlog.drained

        def abandon() -> None:
            logger.error(
                "Listener %s is still handling %d message(s) at the stop deadline. They will be delivered again.",
                self._endpoint.id,
                self.backlog.load().in_flight,
                extra={"listener_id": self._endpoint.id},
            )
            for task in list(self._tasks):
                self._handler.loop.run(task.cancel)
            drained.succeed(None)

        self._io.unless_done(drained, deadline, abandon)
        # A worker settles that future, and what follows belongs on the I/O thread.
        back_here: Future[None] = Future()
        drained.on_done(lambda: self._io.post(back_here.succeed, None))
        await back_here
        if not (self.consumer.broker_redelivers or self.consumer.closed):
            limit = max(deadline, time.monotonic() + 1)
            for kept in [drive(self._handling.give_up_at_stop(each)) for each in self.backlog.awaiting_retry()]:
                await self._io.within(kept, limit)
        await self.consumer.leave(max(deadline, time.monotonic() + 1))

    def release_held(self) -> None:
        for delivery in list(self._timers):
            self._release(delivery)

    def deliver(self, deliveries: list[Delivery]) -> None:
        headroom.note_held(self._io, self.consumer.unacknowledged_count)
        batch_size = self._endpoint.batch_size or 1
        self._gathering += deliveries
        if len(self._gathering) >= batch_size:
            self._pass_on()
        elif self._gathering_timer is None:
            self._gathering_timer = self._io.call_later(self._endpoint.batch_wait, self._pass_on)
        if self._prefetch is not None:
            self._prefetch.note_arrivals(deliveries)
            self._adjust_prefetch()

    def interrupted(self) -> None:
        # The broker has taken these back, so they must not keep their places while they wait.
        if self.consumer.broker_redelivers:
            self.release_held()

    def ended(self, error: JmsError) -> None:
        for timer in self._timers.values():
            timer.cancel()
        self._timers.clear()
        if not self._is_stopping:
            self.stop_intake()
            self._on_failure(error)

    def _pass_on(self) -> None:
        if self._gathering_timer is not None:
            self._gathering_timer.cancel()
        deliveries, self._gathering, self._gathering_timer = self._gathering, [], None
        self.backlog.add(deliveries)

    def _adjust_prefetch(self) -> None:
        if self._prefetch is not None and not self._is_stopping:
            counters = self._handler.counters
            aside = self.backlog.waiting_aside() if self._timers else 0
            size = self._prefetch.size(counters.handled + counters.failed, counters.handler_seconds, aside)
            if size != self.consumer.info.prefetch_size:
                self.consumer.set_prefetch(size)

    def _hold(self, delivery: Delivery, seconds: float, in_order: bool) -> None:
        self.backlog.hold(delivery, lambda: self._io.post(self._start_timer, delivery, seconds), in_order=in_order)

    def _start_timer(self, delivery: Delivery, seconds: float) -> None:
        self._timers[delivery] = self._io.call_later(0 if delivery.is_stale else seconds, self._release, delivery)
        self._adjust_prefetch()
        if self._endpoint.subscription:
            # ActiveMQ looks at a durable subscription's new prefetch only when an ack arrives.
            self.consumer.report([delivery], AckType.REDELIVERED)

    def _release(self, delivery: Delivery) -> None:
        self._timers.pop(delivery).cancel()
        self.backlog.release(delivery)

    def _start_worker(self) -> None:
        loop = self._handler.loop
        if self._handler.is_async:
            loop.run(self._work_in_task)
        else:
            # A daemon, so that a handler that never returns cannot keep the process from exiting.
            name = f"jms-listener-{self._endpoint.id}"
            threading.Thread(
                target=loop.context.copy().run, args=(self._work_in_thread,), name=name, daemon=True
            ).start()

    def _work_in_thread(self) -> None:
        run_blocking(self._work())

    async def _work_in_task(self) -> None:
        task = asyncio.current_task()
        assert task is not None
        self._tasks.add(task)
        try:
            await self._work()
        finally:
            self._tasks.discard(task)

    async def _work(self) -> None:
        current_container.set(self)
        is_async, take, handle = self._handler.is_async, self.backlog.take, self._handling.handle
        turn = _LONGEST_TURN_SECONDS / self._endpoint.concurrency
        turn_ends = 0.0
        try:
            while (work := take()) is not None:
                if not isinstance(work, list):
                    await (suspend if is_async else block)(work)
                    turn_ends = time.monotonic() + turn
                    continue
                await handle(work)
                if is_async and time.monotonic() > turn_ends:
                    await asyncio.sleep(0)
                    turn_ends = time.monotonic() + turn
        except BaseException as error:
            if not self._is_stopping:
                # Its messages would stay unacknowledged for ever, so the listener ends and gives them back.
                logger.exception("A worker of listener %s ended", self._endpoint.id)
                self.stop_intake()
                self._io.drive(self.drain(time.monotonic() + self.consumer.connection.options.close_timeout))
                self._on_failure(JmsError(f"A worker was ended by {error!r}."))
        finally:
            self.backlog.worker_left()
