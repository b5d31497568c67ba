"""A listener as its application shows it: `app.listeners[id]`."""

import asyncio
import threading
import time
from collections.abc import Callable, Generator
from typing import Any

from jmsframework.client.connection import Connection
from jmsframework.concurrency.future import Future, suspend
from jmsframework.listener.backlog import Load
from jmsframework.listener.container import Container, current_container
from jmsframework.listener.handling import Handler
from jmsframework.listener.stats import ListenerStats
from jmsframework.model.errors import JmsError


class Pending:
    """A start or stop that goes on by itself. Await it to know that it is over."""

    def __init__(self, future: Future[None]) -> None:
        self.future = future

    def __await__(self) -> Generator[Any, None, None]:
        return suspend(self.future).__await__()


class Listener:
    """`start` and `stop` block until they are done, except on an event loop, where their result can be awaited."""

    def __init__(self, handler: Handler, connection: Connection, on_failure: Callable[[JmsError], None]) -> None:
        self.endpoint = handler.endpoint
        self.id = handler.endpoint.id
        self.function = handler.function
        #: Why it stopped by itself, if it did.
        self.failure: JmsError | None = None
        self._handler = handler
        self._connection = connection
        self._on_failure = on_failure
        self._lock = threading.Lock()
        self._container: Container | None = None
        self._running = False
        self._last_change: Future[None] = Future()
        self._last_change.succeed(None)

    @property
    def running(self) -> bool:
        """Whether it was started and not stopped. It stays true while the broker is away."""
        return self._running

    @property
    def state(self) -> str:
        """`running`, `connecting`, `stopped` or `failed`."""
        if self._running and self._container is not None:
            return "running" if self._container.consumer.is_subscribed else "connecting"
        return "failed" if self.failure else "stopped"

    @property
    def problem(self) -> JmsError | None:
        """Why it failed, or why the broker refuses it for now."""
        return self.failure or (self._container.consumer.refusal if self._running and self._container else None)

    @property
    def is_idle(self) -> bool:
        """Whether it has nothing to do until a message arrives or a wait ends."""
        return self._last_change.done and (self._container is None or self._container.backlog.is_idle())

    @property
    def is_caller(self) -> bool:
        """Whether the code that asks runs in one of its handlers."""
        return self._container is not None and current_container.get() is self._container

    def start(self) -> Pending:
        """Raises if the broker refuses the consumer. With no broker in reach, it starts once there is one."""
        return self._wait_unless_on_loop(self.begin_start())

    def stop(self) -> Pending:
        """Running handlers finish and are acknowledged; prefetched messages go back unmarked."""
        timeout = self._handler.context.settings.spring.lifecycle.timeout_per_shutdown_phase
        return self._wait_unless_on_loop(self.begin_stop(time.monotonic() + timeout.total_seconds()))

    def retry_now(self) -> None:
        """End the wait of each message that awaits a retry or a delay."""
        if self._container is not None:
            self._connection.io.post(self._container.release_held)

    def stats(self) -> ListenerStats:
        counters = self._handler.counters
        load = self._container.backlog.load() if self._container else Load(0, 0, 0)
        with counters.lock:
            return ListenerStats(
                handled=counters.handled,
                failed=counters.failed,
                retried=counters.retried,
                dead_lettered=counters.dead_lettered,
                in_flight=load.in_flight,
                buffered=load.buffered if self._running else 0,
                held=load.held if self._running else 0,
                handler_seconds=counters.handler_seconds,
                calls=counters.calls,
                last_error=counters.last_error,
            )

    def begin_start(self) -> Future[None]:
        with self._lock:
            if not self._running:
                self._container = Container(self._handler, self._connection, self._fail)
                self._running, self.failure = True, None
                self._last_change = self._connection.io.drive(self._start(self._container, self._last_change))
            return self._last_change

    def begin_stop(self, deadline: float) -> Future[None]:
        with self._lock:
            if self._container is not None and (self._running or self.failure):
                self._container.stop_intake()  # first, so that no message starts once `running` is False
                self._running, self.failure = False, None
                self._last_change = self._connection.io.drive(self._stop(self._container, self._last_change, deadline))
            return self._last_change

    async def _start(self, container: Container, previous: Future[None]) -> None:
        await _settled(previous)  # two consumers at once would break order, and a durable allows only one
        started: Future[None] = Future()
        answer, channel = container.consumer.open(), self._connection.channel
        answer.on_done(lambda: started.succeed(None))
        if channel is not None:
            # With no broker, or a frozen one, the start is over and the listener is `connecting`.
            channel.closed.on_done(lambda: started.succeed(None))
            self._connection.io.unless_done(started, self._connection.options.deadline(), lambda: started.succeed(None))
            await started
        if answer.error is not None:
            raise self.failure or answer.error

    async def _stop(self, container: Container, previous: Future[None], deadline: float) -> None:
        await container.drain(deadline)
        await _settled(previous)

    def _fail(self, error: JmsError) -> None:
        self.failure = type(error)(f"Listener {self.id!r} cannot consume from {self.endpoint.destination}: {error}")
        self._running = False
        self._on_failure(self.failure)

    def _wait_unless_on_loop(self, change: Future[None]) -> Pending:
        # Blocking there, or in one of its own handlers, would keep the handlers from finishing.
        if asyncio._get_running_loop() is None and not self.is_caller:
            change.result()
        return Pending(change)

    def __repr__(self) -> str:
        return f"<Listener {self.id} on {self.endpoint.destination}, {self.state}>"


def _settled(future: Future[None]) -> Future[None]:
    either: Future[None] = Future()
    future.on_done(lambda: either.succeed(None))
    return either
