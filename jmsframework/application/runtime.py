"""One run of an application: a list of components, started in order and stopped in the reverse."""

import time

from jmsframework.application.components import Component, Connections, Hooks, Listeners
from jmsframework.application.health import Health
from jmsframework.application.scan_result import ScanResult
from jmsframework.application.tickers import Tickers
from jmsframework.application.wiring import Wiring
from jmsframework.concurrency.future import Future
from jmsframework.concurrency.logs import get_logger
from jmsframework.concurrency.waiting import Wait, until
from jmsframework.listener.binding import Binder
from jmsframework.listener.listener import Lifecycle, Listener
from jmsframework.listener.processor import Environment
from jmsframework.listener.routing import make_routers
from jmsframework.model.errors import ConfigurationError, JmsError
from jmsframework.scheduling.job import Job

# Each component gets this long to stop, even when the handlers have used up the deadline.
_LEAST_STOP_SECONDS = 2.0

logger = get_logger("jmsframework.application")


class Runtime:
    def __init__(self, environment: Environment) -> None:
        self.listeners: dict[str, Listener] = {}
        self.jobs: dict[str, Job] = {}
        #: Settled when a connection or a listener has failed for good.
        self.failure: Future[JmsError] = Future()
        self.stopped: Future[None] = Future()
        self._environment = environment
        self._context = environment.context
        self._components: list[Component] = []
        self._connections: Connections | None = None
        self._listeners = Listeners([], {})
        self._is_up = self._is_stopping = False

    @property
    def reconnects(self) -> int:
        return sum(session.reconnects for session in self._connections.sessions) if self._connections else 0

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
        client_id, name = self._client_id(found), self._context.settings.spring.application.name
        routers = make_routers(handlers, self._context.type_ids, name or client_id)
        hooks = Hooks(
            [await wiring.hook(each) for each in found.startup_hooks],
            [(each.label, await wiring.hook(each)) for each in found.shutdown_hooks],
        )

        connections = self._connections = Connections(self._context, client_id, self._note_failure)
        lifecycles = {}
        for router in routers:
            session = connections.session_for(durable=router.handlers[0].config.subscription is not None)
            lifecycle = Lifecycle(router, self._environment, session, self._note_failure)
            lifecycles.update(dict.fromkeys(router.handlers, lifecycle))
        self.listeners = {handler.config.id: Listener(handler, lifecycles[handler]) for handler in handlers}
        self._listeners = Listeners(list(dict.fromkeys(lifecycles.values())), self.listeners)
        if found.jobs:
            session = connections.session_for(durable=False)
            self.jobs = {name: Job(job, self.listeners[name], session) for name, job in found.jobs.items()}

        for component in (connections, *infrastructure, hooks, self._listeners, Tickers(self.jobs.values())):
            await self.add(component, wait)
        self._is_up = True

    async def stop(self, wait: Wait) -> None:
        """Undo as much as was started. One component's failure is logged, and the rest still stop."""
        self._is_up, self._is_stopping = False, True
        if self._is_inherited:
            return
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
        self.stopped.succeed(None)

    def health(self) -> Health:
        components = [] if self._is_inherited else self._components.copy()
        connections = None if self._is_inherited else self._connections
        problem: str | None = "The application is not running."
        if self._is_up and components:
            problem = next(filter(None, (component.problem() for component in components)), None)
        hindrance = None if problem else next(filter(None, (each.hindrance() for each in components)), None)
        return Health(
            status="DOWN" if problem else "DEGRADED" if hindrance else "UP",
            live=not (self._is_up and any(component.needs_restart() for component in components)),
            broker=connections.sessions[0].address if connections else str(self._context.options.url),
            listeners={listener_id: listener.state for listener_id, listener in self.listeners.items()},
            problem=problem or hindrance,
            details={name: value for component in components for name, value in component.details().items()},
        )

    @property
    def _is_inherited(self) -> bool:
        """True in a forked child, where all of this is the parent's."""
        return self._connections is not None and self._connections.sessions[0].is_inherited

    def _client_id(self, found: ScanResult) -> str | None:
        """Only for durable listeners: a client id can be used by one process at a time."""
        if not any(config.subscription for config, _ in found.listeners):
            return None
        spring = self._context.settings.spring
        client_id = spring.jms.client_id or self._context.options.client_id or spring.application.name
        if not client_id:
            raise ConfigurationError(
                "A durable subscription needs a client id that stays the same from run to run. "
                "Set spring.application.name or spring.jms.client-id."
            )
        return client_id

    def _note_failure(self, error: JmsError) -> None:
        """For any thread."""
        if not self._is_stopping:
            if self._is_up:
                logger.error("%s", error)
            self.failure.succeed(error)
