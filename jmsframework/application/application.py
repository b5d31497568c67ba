"""The application: listeners, their container and templates, started and stopped as one."""

import asyncio
import logging
import sys
import threading
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self, TypeVar

import anyio

from jmsframework.application.components import Resources, Templates
from jmsframework.application.health import Health
from jmsframework.application.runtime import Runtime
from jmsframework.application.scan_result import ScanResult, naming, scan_sources
from jmsframework.application.scanning import INFRASTRUCTURE, expand
from jmsframework.application.signals import StopRequest, end_process_soon
from jmsframework.concurrency.app_loop import AppLoop
from jmsframework.concurrency.logs import flush_logs, get_logger
from jmsframework.concurrency.waiting import Wait, block, run_blocking, suspend, suspend_through_cancel
from jmsframework.config import Settings
from jmsframework.config.sections import DEFAULT_BROKER
from jmsframework.listener.binding import Binder
from jmsframework.listener.listener import Listener
from jmsframework.listener.processor import Environment, ErrorHandler
from jmsframework.messaging.context import MessagingContext, connection_options
from jmsframework.messaging.conversion import MessageConverter
from jmsframework.messaging.interceptors import Interceptor
from jmsframework.messaging.template import AsyncJmsTemplate, JmsTemplate
from jmsframework.model.destination import Destination
from jmsframework.model.errors import (
    ConfigurationError,
    IllegalStateError,
    InvalidClientIdError,
    JmsConnectionError,
    JmsError,
    JmsSecurityError,
    StoreError,
)
from jmsframework.scheduling.job import Job

if TYPE_CHECKING:  # slow to import, and most applications have no container
    from jmsframework.listener.injection import Injector

T = TypeVar("T", JmsTemplate, AsyncJmsTemplate)

# Their text is the whole story, and our frames would only bury it.
_SELF_EXPLAINING = (ConfigurationError, InvalidClientIdError, JmsConnectionError, JmsSecurityError, StoreError)

logger = get_logger("jmsframework.application")

#: Given an application's sources, makes the further ones that serve `management.server.port`.
ManagementFactory = Callable[[Sequence[object]], Sequence[object]]
_management: ManagementFactory


def register_management_factory(factory: ManagementFactory) -> None:
    global _management
    _management = factory


class JmsApplication:
    """Runs the listeners and hooks found in `sources`: packages or modules, their names, functions, classes, objects.

    Making one reads and imports nothing. Settings are loaded, and sources scanned, when they are first needed.
    Each Interceptor and Outbox among the sources, in a scanned module or in the container is used, once.
    """

    def __init__(
        self,
        *sources: object,
        container: object = None,
        settings: Settings | None = None,
        converter: MessageConverter | None = None,
        interceptors: Sequence[Interceptor] = (),
        error_handler: ErrorHandler | None = None,
    ) -> None:
        if not isinstance(settings, Settings | None):
            raise ConfigurationError(
                f"settings is a {type(settings).__name__}. Give Settings.load(), or Settings.of(mapping)."
            )
        self.sources = sources
        self.container = container
        self.given_settings = settings
        self._converter = converter
        self._interceptors = interceptors
        self.error_handler = error_handler
        self._runtime: Runtime | None = None
        self._is_started = False
        #: The interceptors and outboxes that the container gave for this run.
        self._provided: list[object] = []
        #: By class and broker. They outlast `reconfigure`, since modules keep them.
        self._templates: dict[tuple[type, str], Any] = {}

    def reconfigure(self, settings: Settings | None) -> None:
        """Give a stopped application other settings, or None to load them again. Its templates follow."""
        if self._is_started:
            raise IllegalStateError("The application is running. Stop it before it is given other settings.")
        self.given_settings, self._runtime, self._provided = settings, None, []
        for cached in ("settings", "_contexts"):
            vars(self).pop(cached, None)

    @cached_property
    def settings(self) -> Settings:
        """The settings that were given, or else those of `application.yaml` and the environment."""
        return self.given_settings or Settings.load()

    @cached_property
    def template(self) -> JmsTemplate:
        """The template for the default broker. The application closes it when it stops."""
        return self._template_for(JmsTemplate, DEFAULT_BROKER)

    @cached_property
    def async_template(self) -> AsyncJmsTemplate:
        """The same as `template`, for async code."""
        return self._template_for(AsyncJmsTemplate, DEFAULT_BROKER)

    @property
    def templates(self) -> Mapping[str, JmsTemplate]:
        """By the broker's name under `spring.jms.brokers`. `template` is among them as "default"."""
        return {broker: self._template_for(JmsTemplate, broker) for broker in self._contexts}

    @property
    def async_templates(self) -> Mapping[str, AsyncJmsTemplate]:
        """The same as `templates`, for async code."""
        return {broker: self._template_for(AsyncJmsTemplate, broker) for broker in self._contexts}

    @property
    def listeners(self) -> Mapping[str, Listener]:
        """By id. Empty until the application has started."""
        return self._runtime.listeners if self._runtime else {}

    @property
    def jobs(self) -> Mapping[str, Job]:
        """The `@scheduled` ones, by id. Each is among the listeners too."""
        return self._runtime.jobs if self._runtime else {}

    @property
    def injectables(self) -> Mapping[type, object]:
        """What a parameter gets by its annotation alone."""
        return {
            JmsTemplate: self.template,
            AsyncJmsTemplate: self.async_template,
            Settings: self.settings,
            JmsApplication: self,
        }

    @property
    def reconnects(self) -> int:
        """How often one of the listeners' connections has come back since the start."""
        return self._runtime.reconnects if self._runtime else 0

    def scan(self) -> ScanResult:
        """What the sources declare. This does not connect."""
        return scan_sources(self._all_sources(), self._contexts)

    def health(self) -> Health:
        """Read from what the components already know, so it never waits."""
        if self._runtime is None:
            return Health(
                status="DOWN", broker=str(self._context.options.url), problem="The application is not running."
            )
        return self._runtime.health()

    def start(self) -> None:
        """Async handlers get an event loop on a thread of their own.

        Raises for a mistake: in settings, a listener, or the login. A broker that is down is none:
        the application starts, is DOWN, and keeps trying.
        """
        try:
            run_blocking(self._start(AppLoop(None), block))
        except _SELF_EXPLAINING as error:
            raise error.with_traceback(None) from None

    def stop(self) -> None:
        """Let running handlers finish, within `spring.lifecycle.timeout-per-shutdown-phase`, and disconnect.

        In a handler it returns at once, since the stop waits for that very handler.
        """
        if own := next((listener for listener in self.listeners.values() if listener.is_caller), None):
            own.stop()
            threading.Thread(target=lambda: run_blocking(self._stop(block)), name="jms-stop", daemon=False).start()
        else:
            run_blocking(self._stop(block))

    def run(self) -> None:
        """Run until SIGINT, SIGTERM or `stop`. A failure ends the process with one line and status 1."""
        logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)-7s %(message)s")
        status = 0
        try:
            with StopRequest() as stop, self:
                assert self._runtime is not None
                failure = self._runtime.failure
                failure.on_done(lambda: stop.make(failure.result()))
                self._runtime.stopped.on_done(stop.make)
                stop.wait()
                logger.info("Stopping")
        except JmsError as error:
            status = 1
            flush_logs()
            sys.exit(f"error: {error}")
        finally:
            if self._runtime is not None and self._runtime.has_stuck_handlers:
                end_process_soon(status)

    @asynccontextmanager
    async def lifespan(self, _app: object = None) -> AsyncIterator[None]:
        """For `FastAPI(lifespan=app.lifespan)` and other ASGI frameworks."""
        async with self:
            yield

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        if self._runtime is not None:
            self._runtime.stopped.wait()  # a handler or another thread may have begun the stop

    async def __aenter__(self) -> Self:
        try:
            await self._start(AppLoop(asyncio.get_running_loop()), suspend)
        except _SELF_EXPLAINING as error:
            raise error.with_traceback(None) from None
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stop(suspend)
        if self._runtime is not None:
            await suspend(self._runtime.stopped)

    def _all_sources(self) -> list[object]:
        sources = expand([*self._interceptors, *self.sources, *self._provided])
        return sources if self.settings.management.server.port is None else [*sources, *_management(sources)]

    def _find_interceptors(self) -> list[Interceptor]:
        return [source for source in self._all_sources() if isinstance(source, Interceptor)]

    def _make_injector(self, found: ScanResult) -> "Injector | None":
        if self.container is None:
            return None
        from jmsframework.listener.injection import Injector

        return Injector(self.container, found.markers())

    async def _provide_infrastructure(self, injector: "Injector", loop: AppLoop, wait: Wait) -> None:
        suppliers = injector.for_subclasses(INFRASTRUCTURE, {type(source) for source in self._all_sources()})
        for name, supplier in suppliers.items():
            with naming(f"The container's {name!r}"):
                if isinstance(provided := await supplier.get(loop, wait), INFRASTRUCTURE):
                    self._provided.append(provided)

    def _template_for(self, kind: type[T], broker: str) -> T:
        self.settings.spring.broker(broker)  # raises for an unknown name
        template: T = self._templates.get((kind, broker)) or self._templates.setdefault(
            (kind, broker), kind(self._contexts[broker], owns_pool=False)
        )
        return template

    def _destinations_on(self, broker: str) -> list[Destination]:
        return [config.destination for config, _ in self.scan().listeners if config.broker == broker]

    @property
    def _context(self) -> MessagingContext:
        return self._contexts[DEFAULT_BROKER]

    @cached_property
    def _contexts(self) -> dict[str, MessagingContext]:
        """By the broker's name. They share one converter."""
        contexts, converter = dict[str, MessagingContext](), self._converter
        for broker in self.settings.spring.brokers:
            contexts[broker] = MessagingContext(
                self.settings,
                replace(connection_options(self.settings, broker), waits_for_broker=True),
                converter,
                # Not before the first send: that would import a package in the middle of its own `jms = app.template`.
                self._find_interceptors,
                partial(self._destinations_on, broker),
                logs_notices=not contexts,
            )
            converter = contexts[broker].converter
        for (_, broker), template in list(self._templates.items()):  # handed out before `reconfigure`
            template._operations.context = contexts.get(broker, template.context)
        return contexts

    async def _start(self, loop: AppLoop, wait: Wait) -> None:
        if self._is_started:
            raise IllegalStateError("The application is already running.")
        self._provided = []
        injector = self._make_injector(self.scan())  # a mistake in a listener's options shows before a resource opens
        environments = {name: Environment(each, loop, self.error_handler) for name, each in self._contexts.items()}
        runtime = self._runtime = Runtime(environments)
        self._is_started = True
        try:
            for context in self._contexts.values():
                await runtime.add(Templates(context), wait)
            if injector is not None:
                await runtime.add(Resources(injector, self.injectables), wait)
                await self._provide_infrastructure(injector, loop, wait)
            sources = self._all_sources()  # once, since each call makes a new management server and Metrics
            interceptors = [source for source in sources if isinstance(source, Interceptor)]
            for context in self._contexts.values():
                context.use_interceptors(interceptors)
            _refuse_interceptor_classes([*self._interceptors, *self.sources], interceptors)
            found = scan_sources(sources, self._contexts)
            infrastructure = [each.component_for(self) for each in found.infrastructure]
            binder = Binder(
                self.injectables, injector, lambda kind, name: self._template_for(kind, self.settings.resolve(name))
            )
            await runtime.run(found, binder, infrastructure, wait)
        except BaseException:
            await self._stop(wait)
            raise
        logger.info("%s", _summary(self.health(), list(self.listeners.values()), self.jobs))

    async def _stop(self, wait: Wait) -> None:
        if not (self._is_started and self._runtime):
            return
        self._is_started = False
        if wait is block:
            await self._runtime.stop(wait)
            return
        # A stop that was cut short would leave listeners running, so a cancellation waits until it is over.
        task = asyncio.current_task()
        assert task is not None
        cancellations = task.cancelling()
        with anyio.CancelScope(shield=True):
            await self._runtime.stop(suspend_through_cancel)
        if task.cancelling() > cancellations:
            raise asyncio.CancelledError


def _refuse_interceptor_classes(sources: Sequence[object], in_use: Sequence[Interceptor]) -> None:
    for kind in sources:
        is_interceptor_class = isinstance(kind, type) and issubclass(kind, Interceptor)
        if is_interceptor_class and not any(kind in type(each).__mro__ for each in in_use):
            raise ConfigurationError(f"{kind!r} is a class, and would intercept nothing. Pass an object of it.")


def _summary(health: Health, listeners: list[Listener], jobs: Mapping[str, Job]) -> str:
    sources = {each.id: jobs[each.id].schedule if each.id in jobs else each.config.destination for each in listeners}
    rows: list[tuple[str, ...]] = [("LISTENER", "DESTINATION", "WORKERS", "ACK", "STATE")]
    rows += [
        (each.id, str(sources[each.id]), str(each.config.concurrency), each.config.ack.value, each.state)
        for each in listeners
    ]
    broker = health.broker
    if brokers := health.details.get("brokers"):
        broker = ", ".join(f"{each['address']} ({name})" for name, each in brokers.items())
        names = ["BROKER", *(each.config.broker for each in listeners)]
        rows = [(row[0], name, *row[1:]) for row, name in zip(rows, names, strict=True)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows] if listeners else []
    return "\n".join([f"Started {len(listeners)} listener(s) on {broker}", *table])
