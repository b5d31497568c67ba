"""One run of an application: what is opened at the start, in order, and closed at the stop."""

import inspect
import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from jmsframework.application.health import Health
from jmsframework.application.plan import Plan, naming
from jmsframework.application.scanning import Found
from jmsframework.client.connection import Connection
from jmsframework.concurrency.app_loop import AppLoop
from jmsframework.concurrency.future import Future, Wait
from jmsframework.concurrency.io_thread import io_thread
from jmsframework.listener.binding import Binder
from jmsframework.listener.handling import ErrorHandler, Handler
from jmsframework.listener.listener import Listener
from jmsframework.listener.stats import Counters
from jmsframework.messaging.context import MessagingContext
from jmsframework.model.errors import ConfigurationError, JmsError, JmsTimeoutError

if TYPE_CHECKING:
    from jmsframework.listener.injection import Injector

# Closing gets this long even when the handlers have used up the deadline.
_LEAST_CLOSING_SECONDS = 2.0

logger = logging.getLogger("jmsframework.application")


class Runtime:
    def __init__(
        self,
        plan: Plan,
        context: MessagingContext,
        loop: AppLoop,
        by_type: Mapping[type, object],
        container: object,
        error_handler: ErrorHandler | None,
    ) -> None:
        self.listeners: dict[str, Listener] = {}
        self.connection: Connection | None = None
        #: Settled when the connection or a listener has failed for good.
        self.failure: Future[JmsError] = Future()
        self.stopped: Future[None] = Future()
        self.is_up = False
        self._plan = plan
        self._context = context
        self._loop = loop
        self._error_handler = error_handler
        self._injector: Injector | None = None
        if container is not None:
            from jmsframework.listener import injection

            self._injector = injection.Injector(container)
        self._binder = Binder(by_type, self._injector, context.converter)
        self._instances: dict[type, object] = {}
        self._shutdown_hooks: list[tuple[str, Callable[[Wait], Any]]] = []
        self._is_stopping = False

    async def start(self, wait: Wait) -> None:
        context, plan = self._context, self._plan
        client_id = self._client_id()
        context.reopen()
        if self._injector is not None:
            self._injector.fill_dependencies(self._binder.by_type)
            await self._injector.open_resources(self._loop, wait)
        handlers = []
        for endpoint, found in plan.listeners:
            with naming(f"Listener {endpoint.id!r}"):
                function = await self._function_of(found, wait)
                binding = self._binder.bind_handler(function, batch=endpoint.batch_size is not None)
            handlers.append(
                Handler(
                    endpoint=endpoint,
                    function=function,
                    binding=binding,
                    context=context,
                    loop=self._loop,
                    error_handler=self._error_handler,
                    counters=Counters(),
                )
            )
        startup_hooks = [await self._bind_hook(found, wait) for found in plan.startup_hooks]
        shutdown_hooks = [(found.label, await self._bind_hook(found, wait)) for found in plan.shutdown_hooks]

        options = replace(context.options, declared_queues=context.declared_queues())
        connection = self.connection = Connection(options, client_id=client_id)
        connection.ended.on_done(lambda: self._note_failure(connection.ended.result()))
        self.listeners = {each.endpoint.id: Listener(each, connection, self._note_failure) for each in handlers}
        await wait(connection.first_attempt)

        self._shutdown_hooks = shutdown_hooks
        for hook in startup_hooks:
            await hook(wait)
        for started in [each.begin_start() for each in self.listeners.values() if each.endpoint.auto_startup]:
            await wait(started)
        self.is_up = True

    async def stop(self, wait: Wait) -> None:
        """Undo as much as was started. One step's failure is logged, and the rest still run."""
        self.is_up, self._is_stopping = False, True
        if self.connection is not None and self.connection.io.inherited:
            return  # a forked child: all of this is the parent's
        timeout = self._context.settings.spring.lifecycle.timeout_per_shutdown_phase.total_seconds()
        deadline = time.monotonic() + timeout
        for stopped in [listener.begin_stop(deadline) for listener in self.listeners.values()]:
            await wait(stopped)

        steps = self._shutdown_hooks
        if self._injector is not None:
            steps = [*steps, ("The container's resources", partial(self._injector.close_resources, self._loop))]
        for label, step in steps:
            try:
                await step(_bounded(wait, max(deadline, time.monotonic() + _LEAST_CLOSING_SECONDS)))
            except Exception:
                logger.exception("%s did not shut down cleanly", label)
        if self._injector is not None:
            self._injector.empty_dependencies()

        deadline = max(deadline, time.monotonic() + _LEAST_CLOSING_SECONDS)
        closing = self._context.close_pool(deadline)
        if self.connection is not None:
            closing.append(self.connection.close(deadline))
        for closed in closing:
            await wait(closed)
        self._loop.close()
        self.stopped.succeed(None)

    def health(self) -> Health:
        connection = self.connection
        channel = connection and not connection.io.inherited and connection.channel
        if not self.is_up or connection is None or connection.io.inherited:
            problem: object = "The application is not running."
        elif not channel:
            problem = connection.problem
        else:
            troubled = (each for each in self.listeners.values() if each.state in ("connecting", "failed"))
            problem = next((each.problem or f"Listener {each.id!r} is connecting." for each in troubled), None)
        return Health(
            status="DOWN" if problem else "UP",
            broker=str(channel.endpoint if channel else self._context.options.url),
            listeners={listener_id: listener.state for listener_id, listener in self.listeners.items()},
            problem=str(problem) if problem else None,
        )

    def _client_id(self) -> str | None:
        """Only for durable listeners: a client id can be used by one process at a time."""
        if not any(endpoint.subscription for endpoint, _ in self._plan.listeners):
            return None
        spring = self._context.settings.spring
        client_id = spring.jms.client_id or self._context.options.client_id or spring.application.name
        if not client_id:
            raise ConfigurationError(
                "A durable subscription needs a client id that stays the same from run to run. "
                "Set spring.application.name or spring.jms.client-id."
            )
        return client_id

    async def _function_of(self, found: Found, wait: Wait) -> Callable[..., Any]:
        owner = found.owner
        if found.function is None and isinstance(owner, type):
            if owner not in self._instances:
                self._instances[owner] = await self._make(owner, wait)
            owner = self._instances[owner]
        function: Callable[..., Any] = found.function or getattr(owner, found.name)
        return function

    async def _make(self, kind: type, wait: Wait) -> object:
        if supplier := self._injector and self._injector.for_class(kind):
            return await supplier.get(self._loop, wait)
        with naming(f"The class {kind.__name__}, which no provider makes,"):
            binding = self._binder.bind_services(kind)
        return kind(**await binding.services(self._loop, wait))

    async def _bind_hook(self, found: Found, wait: Wait) -> Callable[[Wait], Any]:
        with naming(f"The hook {found.label!r}"):
            function = await self._function_of(found, wait)
            binding = self._binder.bind_services(function)

        async def run_hook(wait: Wait) -> None:
            result = function(**await binding.services(self._loop, wait))
            if inspect.isawaitable(result):
                await wait(self._loop.run(lambda: result))

        return run_hook

    def _note_failure(self, error: JmsError) -> None:
        if not self._is_stopping:
            if self.is_up:
                logger.error("%s", error)
            self.failure.succeed(error)


def _bounded(wait: Wait, deadline: float) -> Wait:
    """A handler may be blocking the loop that a shutdown step needs."""

    async def wait_until_deadline(future: Future[Any]) -> Any:
        io = io_thread()
        io.post(io.unless_done, future, deadline, lambda: future.fail(JmsTimeoutError("The stop deadline passed.")))
        return await wait(future)

    return wait_until_deadline
