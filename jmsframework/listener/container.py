"""One run of a listener, from its start to its stop: a subscription, its workers, and a thread that tends them."""

import contextvars
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from jmsframework.client import Conditions, ConsumerConfig, Delivery, Load, Session, Workers
from jmsframework.concurrency.future import Future
from jmsframework.concurrency.logs import get_logger
from jmsframework.concurrency.waiting import Wait, block, run_blocking, suspend_through_cancel, until
from jmsframework.listener.caretaker import find_caretaker
from jmsframework.listener.handler import Handler
from jmsframework.listener.processor import Environment, MessageProcessor, forget_message
from jmsframework.listener.routing import Router
from jmsframework.listener.watchdog import Watchdog
from jmsframework.listener.workers import LoopClosedError, TaskPool, ThreadPool, Worker, WorkerPool
from jmsframework.model.errors import IllegalStateError, JmsError

_TRY_AGAIN_SECONDS = 0.5
# What running handlers get when the listener has failed, and nobody has set a deadline.
_FAILED_STOP_SECONDS = 15.0
_PAUSED = "paused"

#: The container whose worker is running this code.
current_container: contextvars.ContextVar["ListenerContainer | None"] = contextvars.ContextVar(
    "jms_container", default=None
)

logger = get_logger("jmsframework.listener")


class ListenerContainer:
    """Its public methods are for any thread, and never wait."""

    def __init__(
        self,
        router: Router,
        environment: Environment,
        session: Session,
        on_failure: Callable[["ListenerContainer", JmsError], None],
    ) -> None:
        #: Settled once the broker has accepted the consumer, or cannot be reached. Fails if it refuses.
        self.started: Future[None] = Future()
        #: Settled once all is given back to the broker.
        self.stopped: Future[None] = Future()
        self.router = router
        self.conditions = Conditions(router.name)
        self._on_failure = on_failure
        self._stop_deadline: float | None = None
        self._resume_at = math.inf
        self._attention = threading.Event()
        self._lock = threading.RLock()

        config = router.handlers[0].config
        workers = Workers(
            concurrency=router.concurrency,
            batch_size=router.batch_size,
            batch_wait=router.batch_wait,
            progress=router.progress,
            rate=config.rate_limit,
            brake_after=config.brake_after,
        )
        self.subscription = session.listen(
            ConsumerConfig(
                destination=config.destination,
                selector=config.selector,
                subscription=config.subscription,
                workers=workers,
            ),
            lambda delivery: router.handler_to_blame(delivery).policy,
            self.conditions,
            router.parking_prefix,
        )
        is_async = all(handler.is_async for handler in router.handlers)
        # Once a handler has returned, no cancellation may come between its work and its ack.
        self._wait: Wait = suspend_through_cancel if is_async else block
        self.processors = {
            handler: MessageProcessor(handler, environment, session, self.subscription, self._wait)
            for handler in router.handlers
        }
        self._only_processor = self.processors[router.handlers[0]] if len(router.handlers) == 1 else None
        self.workers = self._make_workers(environment, is_async)
        self.watchdog = Watchdog(
            self.processors.values(), self.workers, router.concurrency, self.subscription, self.conditions
        )
        if self._only_processor is None and router.concurrency > 1:
            self.subscription.queue.group_for = router.group_for
        self.subscription.queue.on_backlog = self.workers.note_backlog
        self.subscription.ended.on_done(self._attention.set)

    def start(self, previous: Future[None]) -> None:
        """Begin once the previous run has stopped: two consumers would break order, and a durable allows only one."""
        name = f"jms-container-{self.router.name}"
        threading.Thread(target=self._run, args=(previous,), name=name, daemon=True).start()

    def stop(self, deadline: float) -> None:
        """Start no further message, and let the running ones finish until the deadline."""
        self._stop_deadline = min(deadline, self._stop_deadline or math.inf)
        self.subscription.stop_taking()
        self._attention.set()

    def pause(self, seconds: float) -> None:
        with self._lock:
            self._resume_at = time.monotonic() + seconds
            self.subscription.pause(_PAUSED)
            self.conditions.enter(
                _PAUSED, "paused", "until it is resumed." if seconds == math.inf else f"for {seconds:g}s."
            )
        self._attention.set()

    def resume(self) -> None:
        with self._lock:
            self._resume_at = math.inf
            self.subscription.resume(_PAUSED)
            self.conditions.leave(_PAUSED)

    def load_of(self, handler: Handler) -> Load:
        if self._only_processor is not None:
            return self.subscription.load()
        return self.subscription.load(lambda delivery: self.router.handler_to_blame(delivery) is handler)

    def _make_workers(self, environment: Environment, is_async: bool) -> WorkerPool:
        context = environment.loop.context.copy()
        context.run(current_container.set, self)
        context.run(forget_message)
        arguments = self.subscription, self._work, self.router.concurrency, context, self._attention
        if is_async:
            tasks = TaskPool(*arguments)
            tasks.loop = environment.loop.get()
            return tasks
        threads = ThreadPool(*arguments)
        threads.name = f"jms-listener-{self.router.name}"
        return threads

    # What follows runs on the container's own thread.

    def _run(self, previous: Future[None]) -> None:
        try:
            previous.wait()
            opened = self.subscription.open()
            opened.on_done(self._attention.set)
            while self._stop_deadline is None:
                if self.subscription.ended.done:
                    self._fail(self.subscription.ended.result())
                elif opened.done:
                    self.started.succeed(None)
                self._tend(until_at_most=self._resume_at)
            self.started.succeed(None)
            self._drain()
            if caretaker := find_caretaker():
                caretaker.end_listener()
        finally:
            self.started.succeed(None)
            closed = self.subscription.close(max(self._stop_deadline or 0, time.monotonic() + 1))
            closed.on_done(lambda: self.stopped.succeed(None))

    def _tend(self, until_at_most: float) -> None:
        """See to the workers and the clocks, and then wait until there is more to see to."""
        with self._lock:
            if time.monotonic() >= self._resume_at:
                return self.resume()
        try:
            seconds = self.watchdog.look()
            self.workers.tend()
            self.conditions.leave("threads")
        except LoopClosedError:
            seconds = _TRY_AGAIN_SECONDS
            self._fail(IllegalStateError("Its event loop was closed. Stop the application before its loop ends."))
        except (RuntimeError, MemoryError) as error:
            seconds = _TRY_AGAIN_SECONDS
            self.conditions.enter("threads", "held back", f"it cannot start a worker, and keeps trying. {error!r}")
        self._attention.wait(max(0, min(seconds, until_at_most - time.monotonic())))
        self._attention.clear()
        return None

    def _fail(self, error: JmsError) -> None:
        if self._stop_deadline is None:
            self.stop(time.monotonic() + _FAILED_STOP_SECONDS)
            self._on_failure(self, error)

    def _drain(self) -> None:
        while self.workers.busy and time.monotonic() < (deadline := self._stop_deadline or 0):
            self._tend(until_at_most=deadline)
        if self.workers.busy:
            logger.error(
                "Listener %s is still handling %d message(s) at the stop deadline. They will be delivered again.",
                self.router.name,
                self.subscription.queue.count_in_flight,
                extra={"listener_id": self.router.name},
            )
            # Only once the messages are back with the broker, so that the cancellation counts against none of them.
            self.subscription.ended.on_done(self.workers.cancel_all)
        limit = max(self._stop_deadline or 0, time.monotonic() + 1)
        run_blocking(self.subscription.save_retries(until(limit, block)))

    # What follows runs in a worker.

    async def _work(self, worker: Worker) -> bool:
        deliveries: list[Delivery] = []
        end_call = None
        try:
            if not (deliveries := self.subscription.queue.take(self.router.batch_size)):
                return False
            if len(deliveries) > 1 or not deliveries[0].is_ordinary:
                deliveries = await self.subscription.screen(deliveries, self._wait)
                if not deliveries:
                    return True
            if caretaker := find_caretaker():
                end_call = caretaker.begin_call()
            if self._only_processor is not None:
                await self._only_processor.process(deliveries, worker)
            else:
                await self.router.route(deliveries, worker, self.processors, self.subscription, self._wait)
        except GeneratorExit:
            raise
        except BaseException:  # ours, such as a lack of memory: whatever a handler raises is dealt with before
            self.subscription.try_again_later(deliveries, _TRY_AGAIN_SECONDS)
            with suppress(Exception):
                logger.exception("Internal error in listener %s, which tries the message again", self.router.name)
        finally:
            if end_call is not None:
                end_call()
        if self._wait is not block:
            forget_message()  # so that the task may go on to the next
        return True
