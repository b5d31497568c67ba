"""One run of an application: a list of components, started in order and stopped in the reverse."""

import time
from collections.abc import Mapping, Sequence

from jmsframework.application.components import Component, Connections, Hooks, Listeners
from jmsframework.application.health import Health
from jmsframework.application.scan_result import ScanResult
from jmsframework.application.tickers import Tickers
from jmsframework.application.wiring import Wiring
from jmsframework.concurrency.future import Future
from jmsframework.concurrency.logs import get_logger
from jmsframework.concurrency.waiting import Wait, until
from jmsframework.config.sections import DEFAULT_BROKER
from jmsframework.listener.binding import Binder
from jmsframework.listener.handler import Handler
from jmsframework.listener.listener import Lifecycle, Listener
from jmsframework.listener.processor import Environment
from jmsframework.listener.routing import make_routers
from jmsframework.messaging.context import MessagingContext
from jmsframework.model.errors import ConfigurationError, JmsError
from jmsframework.scheduling.job import Job

# Each component gets this long to stop, even when the handlers have used up the deadline.
_LEAST_STOP_SECONDS = 2.0

logger = get_logger("jmsframework.application")


class Runtime:
    def __init__(self, environments: Mapping[str, Environment]) -> None:
        """`environments` has one for each broker, by its name."""
        self.listeners: dict[str, Listener] = {}
        self.jobs: dict[str, Job] = {}
        #: Settled when a connection or a listener has failed for good.
        self.failure: Future[JmsError] = Future()
        self.stopped: Future[None] = Future()
        self._environments = environments
        self._environment = environments[DEFAULT_BROKER]
        self._context = self._environment.context
        self._components: list[Component] = []
        self._connections: dict[str, Connections] = {}
        self._listeners = Listeners([], {})
        self._is_up = self._is_stopping = False

    @property
    def reconnects(self) -> int:
        return sum(connections.reconnects for connections in self._connections.values())

    @property
    def has_stuck_handlers(self) -> bool:
        return self._listeners.have_stuck_handlers

    async def add(self, component: Component, wait: Wait) -> None:
        self._components.append(component)
        await component.start(self._environment.loop, wait)

    async def run(self, found: ScanResult, binder: Binder, infrastructure: list[Component], wait: Wait) -> None:
        """Start all that the scan found. Every mistake that needs no broker shows before the first connection."""
        wiring = Wiring(binder, self._context, self._environment.loop, wait)
        handlers = [
            await (wiring.job(job, each) if (job := found.jobs.get(config.id)) else wiring.handler(config, each))
            for config, each in found.listeners
        ]
        name, client_ids, routers = self._context.settings.spring.application.name, {}, []
        for broker, environment in self._environments.items():
            its_handlers = [handler for handler in handlers if handler.config.broker == broker]
            client_ids[broker] = _client_id(its_handlers, environment.context)
            routers += make_routers(its_handlers, self._context.type_ids, name or client_ids[broker])
        hooks = Hooks(
            [await wiring.hook(each) for each in found.startup_hooks],
            [(each.label, await wiring.hook(each)) for each in found.shutdown_hooks],
        )

        self._connections = {
            broker: Connections(environment.context, client_ids[broker], self._note_failure)
            for broker, environment in self._environments.items()
        }
        lifecycles = {}
        for router in routers:
            config = router.handlers[0].config
            session = self._connections[config.broker].session_for(durable=config.subscription is not None)
            lifecycle = Lifecycle(router, self._environments[config.broker], session, self._note_failure)
            lifecycles.update(dict.fromkeys(router.handlers, lifecycle))
        self.listeners = {handler.config.id: Listener(handler, lifecycles[handler]) for handler in handlers}
        self._listeners = Listeners(list(dict.fromkeys(lifecycles.values())), self.listeners)
        if found.jobs:
            session = self._connections[DEFAULT_BROKER].session_for(durable=False)
            self.jobs = {name: Job(job, self.listeners[name], session) for name, job in found.jobs.items()}

        # All are open by now, so all must be closed, even if the first one fails.
        self._components += self._connections.values()
        for connections in self._connections.values():
            await connections.start(self._environment.loop, wait)
        for component in (*infrastructure, hooks, self._listeners, Tickers(self.jobs.values())):
            await self.add(component, wait)
        self._is_up = True

    async def stop(self, wait: Wait) -> None:
        """Undo as much as was started. One component's failure is logged, and the rest still stop."""
        self._is_up, self._is_stopping = False, True
        try:
            if not self._is_inherited:
                await self._stop_components(wait)
        finally:
            self.stopped.succeed(None)

    def health(self) -> Health:
        components = [] if self._is_inherited else self._components.copy()
        brokers = {} if self._is_inherited else self._connections
        details = {name: value for component in components for name, value in component.details().items()}
        if len(brokers) > 1:
            details["brokers"] = {name: connections.describe() for name, connections in brokers.items()}
        problem: str | None = "The application is not running."
        if self._is_up and components:
            problem = next(filter(None, (component.problem() for component in components)), None)
        hindrance = None if problem else next(filter(None, (each.hindrance() for each in components)), None)
        return Health(
            status="DOWN" if problem else "DEGRADED" if hindrance else "UP",
            live=not (self._is_up and any(component.needs_restart() for component in components)),
            broker=brokers[DEFAULT_BROKER].sessions[0].address if brokers else str(self._context.options.url),
            listeners={listener_id: listener.state for listener_id, listener in self.listeners.items()},
            problem=problem or hindrance,
            details=details,
        )

    @property
    def _is_inherited(self) -> bool:
        """True in a forked child, where all of this is the parent's."""
        return any(connections.sessions[0].is_inherited for connections in self._connections.values())

    async def _stop_components(self, wait: Wait) -> None:
        timeout = self._context.settings.spring.lifecycle.timeout_per_shutdown_phase
        deadline = time.monotonic() + timeout.total_seconds()
        while self._components:
            component = self._components.pop()
            # With a limit, since a handler may be blocking the event loop that a component needs.
            limited = until(max(deadline, time.monotonic()) + _LEAST_STOP_SECONDS, wait)
            try:
                await component.stop(self._environment.loop, limited, deadline)
            except Exception:
                logger.exception("%s did not shut down cleanly", type(component).__name__)
            deadline = max(deadline, time.monotonic() + 1)
        self._environment.loop.close()

    def _note_failure(self, error: JmsError) -> None:
        """For any thread."""
        if not self._is_stopping:
            if self._is_up:
                logger.error("%s", error)
            self.failure.succeed(error)


def _client_id(handlers: Sequence[Handler], context: MessagingContext) -> str | None:
    """Only for durable listeners: a client id can be used by one process at a time."""
    if not any(handler.config.subscription for handler in handlers):
        return None
    spring = context.settings.spring
    client_id = spring.jms.client_id or context.options.client_id or spring.application.name
    if not client_id:
        raise ConfigurationError(
            "A durable subscription needs a client id that stays the same from run to run. "
            "Set spring.application.name or spring.jms.client-id."
        )
    return client_id
