"""A listener as its application shows it: `app.listeners[id]`. For any thread."""

import math
import threading
import time
from collections.abc import Callable, Generator
from datetime import UTC, datetime
from typing import Any

from jmsframework.client import Condition, Load, Session
from jmsframework.concurrency.future import Future
from jmsframework.concurrency.waiting import running_loop, suspend
from jmsframework.listener.container import ListenerContainer, current_container
from jmsframework.listener.handler import Handler
from jmsframework.listener.processor import Environment
from jmsframework.listener.routing import Router
from jmsframework.listener.stats import ListenerStats
from jmsframework.model.durations import Duration, to_seconds
from jmsframework.model.errors import IllegalStateError, InvalidClientIdError, JmsError


class Pending:
    """A start or stop that goes on by itself. Await it to know that it is over."""

    def __init__(self, future: Future[None]) -> None:
        self.future = future

    def __await__(self) -> Generator[Any, None, None]:
        return suspend(self.future).__await__()


class Lifecycle:
    """Starts and stops one subscription's listeners, with a new container for each run."""

    def __init__(
        self, router: Router, environment: Environment, session: Session, on_failure: Callable[[JmsError], None]
    ) -> None:
        self.router = router
        self.container: ListenerContainer | None = None
        self.is_running = False
        #: Why it stopped by itself, if it did.
        self.failure: JmsError | None = None
        self.last_change = Future.of(None)
        self._changed_at = time.time()
        self._environment = environment
        self._session = session
        self._on_failure = on_failure
        self._lock = threading.RLock()

    def condition(self) -> Condition:
        container = self.container
        if not self.is_running or container is None:
            reason = str(self.failure) if self.failure else None
            return Condition("failed" if reason else "stopped", reason, self._changed_at)
        subscription, slowed, problem = container.subscription, container.conditions.current(), self._session.problem
        if isinstance(problem, InvalidClientIdError):
            reason = "Another process has this application's client id, and so its durable subscriptions."
            return Condition("standing by", reason, subscription.changed_at)
        if problem or not (subscription.is_subscribed or subscription.is_suspended):
            reason = str(problem or subscription.refusal or f"Listener {self.router.name!r} is connecting.")
            return Condition("connecting", reason, subscription.changed_at)
        return slowed or Condition("consuming", None, max(subscription.changed_at, container.conditions.cleared_at))

    def start(self) -> Future[None]:
        with self._lock:
            if not self.is_running:
                earlier = self.container
                previous = earlier.stopped if earlier else Future.of(None)
                try:
                    self.container = ListenerContainer(self.router, self._environment, self._session, self._fail)
                    self.is_running, self.failure, self.last_change = True, None, self.container.started
                    self.container.start(previous)
                except (OSError, RuntimeError) as error:
                    self.container, self.is_running, self.last_change = earlier, False, previous
                    raise IllegalStateError(
                        f"Listener {self.router.name!r} cannot start: {error}. The process is out of threads or "
                        "file descriptors. Try again."
                    ) from None
            return self.last_change

    def stop(self, deadline: float | None = None) -> Future[None]:
        if deadline is None:
            timeout = self._environment.context.settings.spring.lifecycle.timeout_per_shutdown_phase
            deadline = time.monotonic() + timeout.total_seconds()
        with self._lock:
            if self.container is not None and not self.container.stopped.done:
                self.container.stop(deadline)  # first, so that no message starts once `is_running` is False
                self.last_change = self.container.stopped
            self.is_running, self.failure, self._changed_at = False, None, time.time()
            return self.last_change

    def _fail(self, container: ListenerContainer, error: JmsError) -> None:
        destination = self.router.handlers[0].config.destination
        failure = type(error)(f"Listener {self.router.name!r} cannot consume from {destination}: {error}")
        with self._lock:
            if container is not self.container or not self.is_running:
                return
            self.failure, self.is_running, self._changed_at = failure, False, time.time()
        container.started.fail(failure)
        self._on_failure(failure)


class Listener:
    """`start` and `stop` block until they are done, except on an event loop, where their result can be awaited.

    In one of the listener's own handlers they wait for nothing, since a stop waits for that very handler.
    """

    def __init__(self, handler: Handler, lifecycle: Lifecycle) -> None:
        self.id = handler.config.id
        self.config = handler.config
        self.function = handler.function
        self._handler = handler
        self._lifecycle = lifecycle

    @property
    def running(self) -> bool:
        """Whether it was started and not stopped. It stays true while the broker is away."""
        return self._lifecycle.is_running

    @property
    def failure(self) -> JmsError | None:
        """Why it stopped by itself, if it did."""
        return self._lifecycle.failure

    @property
    def state(self) -> str:
        """`consuming`, `paused`, `braking`, `held back`, `standing by`, `connecting`, `stopped` or `failed`."""
        return self._lifecycle.condition().state

    @property
    def reason(self) -> str | None:
        """Why it is in that state, unless it is consuming or stopped."""
        return self._lifecycle.condition().reason

    @property
    def since(self) -> datetime:
        """When it came into that state."""
        return datetime.fromtimestamp(self._lifecycle.condition().since, UTC)

    @property
    def oldest_call_seconds(self) -> float:
        """How long its longest running call has run, or 0."""
        container, now = self._lifecycle.container, time.monotonic()
        calls = container.processors[self._handler].running.copy() if container else ()
        return now - min((call.started for call in calls), default=now)

    @property
    def is_idle(self) -> bool:
        """Whether it has nothing to do until a message arrives or a wait ends."""
        container = self._lifecycle.container
        is_working = container is not None and (container.subscription.has_work or container.workers.busy)
        return self._lifecycle.last_change.done and not is_working

    @property
    def is_caller(self) -> bool:
        """Whether the code that asks runs in one of its handlers."""
        container = current_container.get()
        return container is not None and container.router is self._lifecycle.router and not container.stopped.done

    def start(self) -> Pending:
        """Raises if the broker refuses the consumer. With no broker in reach, it starts once there is one."""
        return self._finish(self._lifecycle.start())

    def stop(self) -> Pending:
        """Running handlers finish and are acknowledged; prefetched messages go back unmarked."""
        return self._finish(self._lifecycle.stop())

    def pause(self, time: Duration | None = None) -> None:
        """Start no further message for this long, or until `resume`. Waiting messages go back to the broker."""
        seconds = math.inf if time is None else to_seconds(time, "The time of a pause")
        if not (self.running and (container := self._lifecycle.container)):
            raise IllegalStateError(f"Listener {self.id!r} is {self.state}, so it cannot pause. Start it first.")
        container.pause(seconds)

    def resume(self) -> None:
        """End a pause."""
        if self.running and (container := self._lifecycle.container):
            container.resume()

    def retry_now(self) -> None:
        """End the wait of each message that awaits a retry or a delay, the parked ones too."""
        if container := self._lifecycle.container:
            container.subscription.hurry()

    def stats(self) -> ListenerStats:
        """A snapshot of this listener's counts in this process."""
        handler, counters, container = self._handler, self._handler.counters, self._lifecycle.container
        load = container.load_of(handler) if container else Load()
        with counters.lock:
            return ListenerStats(
                handled=counters.handled,
                failed=counters.failed,
                retried=handler.policy.counts["retried"],
                parked=handler.policy.counts["parked"],
                dead_lettered=handler.policy.counts["dead_lettered"],
                discarded=handler.policy.counts["discarded"],
                expired=handler.policy.counts["expired"],
                in_flight=load.in_flight,
                buffered=load.buffered if self.running else 0,
                held=load.deferred if self.running else 0,
                handler_seconds=counters.handler_seconds,
                calls=counters.calls,
                last_error=counters.last_error,
            )

    def _finish(self, change: Future[None]) -> Pending:
        if self.is_caller:
            return Pending(Future.of(None))
        if running_loop() is None:
            change.result()
        return Pending(change)

    def __repr__(self) -> str:
        return f"<Listener {self.id} on {self.config.destination}, {self.state}>"
