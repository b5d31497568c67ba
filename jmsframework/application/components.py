"""The parts of a running application. They start in order, stop in the reverse order, and report health alike."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import TYPE_CHECKING, Any

from jmsframework.client import Session
from jmsframework.concurrency.app_loop import AppLoop
from jmsframework.concurrency.future import first_of
from jmsframework.concurrency.waiting import Wait
from jmsframework.listener.listener import Lifecycle
from jmsframework.messaging.context import MessagingContext
from jmsframework.model.destination import Destination
from jmsframework.model.errors import JmsError

if TYPE_CHECKING:  # slow to import, and most applications have no container
    from jmsframework.listener.injection import Injector

BoundHook = Callable[[Wait], Awaitable[None]]

logger = logging.getLogger("jmsframework.application")


class Component:
    """It runs on the thread or task that starts or stops the application. A subclass overrides what it needs."""

    async def start(self, loop: AppLoop, wait: Wait) -> None:
        """If this raises, `stop` is still called."""

    async def stop(self, loop: AppLoop, wait: Wait, deadline: float) -> None:
        """`wait` raises JmsTimeoutError a little after the `time.monotonic()` deadline."""

    def problem(self) -> str | None:
        """Why it cannot do its work right now. For any thread, and it never waits."""
        return None

    def details(self) -> Mapping[str, object]:
        """Its entries for `Health.details`, as plain data. For any thread, and it never waits."""
        return {}


class Infrastructure(ABC):
    """An object that serves any application which finds it, such as an Outbox or the management server."""

    @abstractmethod
    def component_for(self, app: Any) -> Component:
        """Given a JmsApplication. It starts before that application's hooks and stops after them."""


class Templates(Component):
    def __init__(self, context: MessagingContext) -> None:
        self._context = context

    async def start(self, loop: AppLoop, wait: Wait) -> None:
        self._context.reopen()

    async def stop(self, loop: AppLoop, wait: Wait, deadline: float) -> None:
        for closed in self._context.close_pool(deadline):
            await wait(closed)


class Resources(Component):
    """The container's."""

    def __init__(self, injector: "Injector", dependencies: Mapping[type, object]) -> None:
        self._injector = injector
        self._dependencies = dependencies

    async def start(self, loop: AppLoop, wait: Wait) -> None:
        self._injector.fill_dependencies(self._dependencies)
        await self._injector.open_resources(loop, wait)

    async def stop(self, loop: AppLoop, wait: Wait, deadline: float) -> None:
        try:
            await self._injector.close_resources(loop, wait)
        finally:
            self._injector.empty_dependencies()


class Connections(Component):
    """One for each listener, since a link that a full store blocks or a fault ends takes along all that is on it.

    Durable listeners share the one that has the client id. Past the limit, the others share too.
    """

    def __init__(
        self, context: MessagingContext, client_id: str | None, on_failure: Callable[[JmsError], None]
    ) -> None:
        self.sessions: list[Session] = []
        self._options = context.options
        self._limit = context.settings.spring.jms.listener.max_connections
        self._on_failure = on_failure
        self._turns = count(1 if client_id else 0)
        self._open(client_id, context.declared_queues())

    def session_for(self, *, durable: bool) -> Session:
        index = 0 if durable else next(self._turns) % self._limit
        return self.sessions[index] if index < len(self.sessions) else self._open(None, ())

    async def start(self, loop: AppLoop, wait: Wait) -> None:
        for session in self.sessions:
            await wait(session.first_attempt)

    async def stop(self, loop: AppLoop, wait: Wait, deadline: float) -> None:
        for closed in [session.close(deadline) for session in self.sessions]:
            await wait(closed)

    def problem(self) -> str | None:
        return next((str(problem) for session in self.sessions if (problem := session.problem)), None)

    def _open(self, client_id: str | None, declared_queues: tuple[Destination, ...]) -> Session:
        session = Session(replace(self._options, declared_queues=declared_queues), client_id)
        session.ended.on_done(lambda: self._on_failure(session.ended.result()))
        self.sessions.append(session)
        return session


class Hooks(Component):
    def __init__(self, startup: Sequence[BoundHook], shutdown: Sequence[tuple[str, BoundHook]]) -> None:
        self._startup = startup
        self._shutdown = shutdown

    async def start(self, loop: AppLoop, wait: Wait) -> None:
        for hook in self._startup:
            await hook(wait)

    async def stop(self, loop: AppLoop, wait: Wait, deadline: float) -> None:
        for label, hook in self._shutdown:
            try:
                await hook(wait)
            except Exception:
                logger.exception("%s did not shut down cleanly", label)


class Listeners(Component):
    def __init__(self, lifecycles: Sequence[Lifecycle]) -> None:
        self._lifecycles = lifecycles

    @property
    def have_stuck_handlers(self) -> bool:
        return any(each.container and each.container.workers.busy for each in self._lifecycles)

    async def start(self, loop: AppLoop, wait: Wait) -> None:
        for started in [each.start() for each in self._lifecycles if each.router.handlers[0].config.auto_startup]:
            await wait(started)

    async def stop(self, loop: AppLoop, wait: Wait, deadline: float) -> None:
        for stopped in [lifecycle.stop(deadline) for lifecycle in self._lifecycles]:
            await wait(first_of(stopped))

    def problem(self) -> str | None:
        troubled = (each for each in self._lifecycles if each.state in ("connecting", "failed"))
        return next((str(each.problem or f"Listener {each.router.name!r} is connecting.") for each in troubled), None)
