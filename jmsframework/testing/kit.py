"""One test's brokers, the applications on them, and the ways to drive and inspect them."""

import asyncio
import math
import sys
import time
import uuid
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext
from datetime import datetime
from typing import Any, Self, TypeVar, Unpack, overload

from jmsframework import (
    DEAD_LETTER_QUEUE,
    BrokerService,
    ConfigurationError,
    Destination,
    IllegalStateError,
    JmsApplication,
    JmsTemplate,
    Listener,
    Message,
    SendOptions,
)
from jmsframework.concurrency.future import Future
from jmsframework.concurrency.logs import flush_logs
from jmsframework.concurrency.waiting import running_loop
from jmsframework.config.sections import DEFAULT_BROKER
from jmsframework.messaging.conversion import read_payload
from jmsframework.model.durations import Duration, to_seconds
from jmsframework.scheduling.ticker import holding_tickers
from jmsframework.testing.brokers import StandIn
from jmsframework.testing.idleness import NotIdleError, OtherWork, look, outboxes_of
from jmsframework.testing.overrides import isolated_settings, overridden
from jmsframework.testing.records import DeadLetter, Failures, is_failed_assertion

T = TypeVar("T")
Tolerated = type[BaseException] | tuple[type[BaseException], ...]

_POLL_SECONDS = 0.001


class JmsTestKit:
    """A context manager. Inside it, every connection that the process opens goes to its in-memory broker.

    Each broker under `spring.jms.brokers` gets one of its own, which `broker="NAME"` picks in the methods below.
    """

    def __init__(self) -> None:
        default = StandIn(DEFAULT_BROKER, f"test-{uuid.uuid4().hex[:12]}")
        self.broker, self.url = default.service, default.url
        self._stand_ins = {DEFAULT_BROKER: default}
        self._applications: list[JmsApplication] = []
        self._failures = Failures()
        self._other_work: list[OtherWork] = []
        self._as_the_test: Callable[[], AbstractContextManager[None]] = nullcontext
        self._undo = ExitStack()

    @property
    def template(self) -> JmsTemplate:
        """The test's own, with the settings and converter of the latest application, running or not."""
        return self._stand_ins[DEFAULT_BROKER].template

    @property
    def templates(self) -> Mapping[str, JmsTemplate]:
        """By the broker's name."""
        return {name: each.template for name, each in self._stand_ins.items()}

    @property
    def brokers(self) -> Mapping[str, BrokerService]:
        """The test's in-memory brokers, by name."""
        return {name: each.service for name, each in self._stand_ins.items()}

    def __enter__(self) -> Self:
        with ExitStack() as undo:
            if "django.db" in sys.modules:
                from jmsframework.django.lending import lending

                if lender := undo.enter_context(lending()):
                    self._as_the_test = lender.as_the_test
            self._stand_ins[DEFAULT_BROKER].start(undo)
            undo.enter_context(holding_tickers())
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        """Raises an assertion that failed in a handler, if the test has not looked at it."""
        self._undo.close()
        for error in filter(is_failed_assertion, self._failures.take_unchecked()):
            raise error

    def prepare(
        self,
        *sources: object,
        container: object = None,
        overrides: Mapping[Any, object] | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> JmsApplication:
        """Set an application up for this test, for `async with` or a web framework's lifespan to start.

        A JmsApplication given as the first source is changed in place, and changed back when the test ends.
        """
        if sources and isinstance(sources[0], JmsApplication):
            app, sources = sources[0], sources[1:]
        else:
            app = JmsApplication()
        own_settings, own_error_handler = app.given_settings, app.error_handler
        app.reconfigure(isolated_settings(own_settings, settings or {}, self._url_for))
        self._undo.callback(app.reconfigure, own_settings)

        def note_failure(error: BaseException, message: Message) -> object:
            self._failures.errors.append(error)
            return own_error_handler(error, message) if own_error_handler else None

        container = app.container if container is None else container
        container = container() if isinstance(container, type) else container
        if container is not None:
            self._undo.enter_context(overridden(container, overrides or {}))
        elif overrides:
            raise ConfigurationError("overrides replaces providers, and there is no container. Pass container=.")
        parts = {"sources": (*app.sources, *sources), "container": container, "error_handler": note_failure}
        for name, part in parts.items():
            self._undo.callback(setattr, app, name, getattr(app, name))
            setattr(app, name, part)
        self._undo.callback(app.stop)
        self._other_work.append(outboxes_of(app))
        converter = app.template.context.converter
        for name in app.templates:
            template = JmsTemplate.from_settings(app.settings, broker=name, converter=converter)
            self._stand_ins[name].template = self._undo.enter_context(template)
        self._applications.append(app)
        return app

    def start(
        self,
        *sources: object,
        container: object = None,
        overrides: Mapping[Any, object] | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> JmsApplication:
        """`prepare` an application, and run it until the test ends."""
        app = self.prepare(*sources, container=container, overrides=overrides, settings=settings)
        app.start()
        return app

    def send(
        self,
        destination: Destination | str | None,
        payload: Any,
        *,
        broker: str = DEFAULT_BROKER,
        **options: Unpack[SendOptions],
    ) -> str:
        """Send with the test's own template, and return the message id."""
        return self._stand_in(broker).template.send(destination, payload, **options)

    def fire(self, job: Callable[..., Any] | str, due: datetime | None = None) -> None:
        """Give a `@scheduled` function, or the job with this id, one tick. Then wait until idle, as after a send."""
        jobs = [each for app in self._applications for each in app.jobs.values()]
        for each in jobs:
            function = each.listener.function
            if job in (each.id, function, getattr(function, "__func__", function)):
                return each.fire(due)
        known = ", ".join(each.id for each in jobs) or "none"
        raise ConfigurationError(f"{job!r} is no @scheduled job of a started application. The jobs are: {known}.")

    def wait_until_idle(self, timeout: Duration = 10, *, skip_delays: bool = False, tolerate: Tolerated = ()) -> None:
        """Return once no listener has anything to do, or raise NotIdleError with what is still busy.

        A message that awaits a retry or its delay is left waiting, unless `skip_delays` is set.
        An exception from a handler is raised here, unless it is of a class in `tolerate`.
        """
        __tracebackhide__ = True
        if running_loop() is not None:
            raise IllegalStateError("This would block the event loop. Use `await jms.async_wait_until_idle()`.")
        self._wait(timeout, skip_delays, tolerate)

    async def async_wait_until_idle(
        self, timeout: Duration = 10, *, skip_delays: bool = False, tolerate: Tolerated = ()
    ) -> None:
        """The same as `wait_until_idle`, but leaves the event loop free for async handlers."""
        __tracebackhide__ = True

        def wait() -> None:
            with self._as_the_test():
                self._wait(timeout, skip_delays, tolerate)

        await asyncio.to_thread(wait)

    def also_wait_for(self, name: str, is_busy: Callable[[], object]) -> None:
        """Count other work, such as a thread that sends, as busy for as long as `is_busy()` is true."""
        self._other_work.append((name, is_busy))

    def retry_now(self) -> None:
        """Give each message that awaits a retry its next try."""
        for listener in self._listeners():
            listener.retry_now()

    def fast_forward(self, seconds: Duration) -> None:
        """Deliver the delayed messages that are due within this time."""
        for broker in self.brokers.values():
            broker.fast_forward(seconds)

    def messages(self, destination: Destination | str, *, broker: str = DEFAULT_BROKER) -> list[Message]:
        """What is on a queue now, or all that was published to a topic. Nothing is consumed."""
        stand_in = self._stand_in(broker)
        source = stand_in.template.context.destination(destination)
        if not source.is_topic:
            return list(stand_in.template.browse(source))
        return [message for message in stand_in.publications if message.destination == source]

    @overload
    def payloads(self, destination: Destination | str, type: type[T], *, broker: str = ...) -> list[T]: ...
    @overload
    def payloads(self, destination: Destination | str, type: Any = ..., *, broker: str = ...) -> list[Any]: ...
    def payloads(self, destination: Destination | str, type: Any = Any, *, broker: str = DEFAULT_BROKER) -> list[Any]:
        """The same as `messages`, with each message converted to `type`."""
        converter = self._stand_in(broker).template.context.converter
        return [read_payload(converter, message, type) for message in self.messages(destination, broker=broker)]

    def dead_letters(self, *, broker: str | None = None) -> list[DeadLetter]:
        """Of all brokers, unless one is named."""
        names = self._stand_ins if broker is None else [broker]
        return [DeadLetter.of(each) for name in names for each in self.messages(DEAD_LETTER_QUEUE, broker=name)]

    @property
    def failures(self) -> list[BaseException]:
        """The exception of each failed try so far. Once read here, it is not raised anywhere else."""
        self._failures.take_unchecked()
        return list(self._failures.errors)

    def _stand_in(self, broker: str) -> StandIn:
        if broker not in self._stand_ins:
            known = ", ".join(self._stand_ins)
            raise ConfigurationError(
                f"No application of this test has a broker named {broker!r}. The names are: {known}."
            )
        return self._stand_ins[broker]

    def _url_for(self, broker: str) -> str:
        if broker not in self._stand_ins:
            stand_in = StandIn(broker, f"{self.broker.name}-{len(self._stand_ins)}")
            stand_in.start(self._undo)
            self._stand_ins = {**self._stand_ins, broker: stand_in}
        return self._stand_ins[broker].url

    def _listeners(self) -> list[Listener]:
        recorders = (each.recorder for each in self._stand_ins.values())
        return [listener for app in (*recorders, *self._applications) for listener in app.listeners.values()]

    def _wait(self, timeout: Duration, skip_delays: bool, tolerate: Tolerated) -> None:
        __tracebackhide__ = True
        seconds = to_seconds(timeout, "timeout")
        deadline, previous = time.monotonic() + seconds, None
        while True:
            activity = look(self.brokers, self._listeners(), self._other_work)
            self._raise_failures(tolerate)
            if activity == previous and not activity.busy:
                if not (skip_delays and (activity.held or activity.scheduled)):
                    flush_logs()  # so that the test can look at them
                    return
                if activity.held:
                    self.retry_now()
                else:
                    self.fast_forward(math.inf)
            # A first look that finds nothing busy still gets its second, however short the time-out.
            if time.monotonic() > deadline and (previous is not None or activity.busy):
                raise NotIdleError(f"Not idle after {seconds:g}s: {activity.describe()}.")
            previous = activity
            Future[None]().wait(_POLL_SECONDS)  # unlike a sleep, this lends a Django test's connection

    def _raise_failures(self, tolerate: Tolerated) -> None:
        __tracebackhide__ = True
        for error in self._failures.take_unchecked():
            if not isinstance(error, tolerate):
                error.add_note(
                    f"A listener failed with this. If the test expects it, pass tolerate={type(error).__name__}."
                )
                raise error
