"""The parts of a running application. They start in order, stop in the reverse order, and report health alike."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import TYPE_CHECKING, Any

from jmsframework.client import ConnectionOptions, Session
from jmsframework.concurrency.app_loop import AppLoop
from jmsframework.concurrency.future import first_of
from jmsframework.concurrency.logs import get_logger
from jmsframework.concurrency.waiting import Wait
from jmsframework.config.sections import DEFAULT_BROKER, key_of_broker
from jmsframework.listener.container import ListenerContainer
from jmsframework.listener.listener import Lifecycle, Listener
from jmsframework.messaging.context import MessagingContext
from jmsframework.model.errors import InvalidClientIdError, JmsError

if TYPE_CHECKING:  # slow to import, and most applications have no container
    from jmsframework.listener.injection import Injector

BoundHook = Callable[[Wait], Awaitable[None]]

logger = get_logger("jmsframework.application")


class Component:
    """It runs on the thread or task that starts or stops the application. A subclass overrides what it needs."""

    async def start(self, loop: AppLoop, wait: Wait) -> None:
        """If this raises, `stop` is still called."""

    async def stop(self, loop: AppLoop, wait: Wait, deadline: float) -> None:
        """`wait` raises JmsTimeoutError a little after the `time.monotonic()` deadline."""

    def problem(self) -> str | None:
        """Why it cannot do its work right now. For any thread, and it never waits."""
        return None

    def hindrance(self) -> str | None:
        """Why it does its work more slowly than it could. For any thread, and it never waits."""
        return None

    def needs_restart(self) -> bool:
        """Whether it has a problem that will not pass, and that a new process would not have."""
        return False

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
        self._context.reopen(loop)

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
    """To one broker. Each listener has its own, since a link that is blocked or lost takes along all that is on it.

    Past the limit they share. So do the durable listeners, whose connection has the client id.
    """

    def __init__(
        self, context: MessagingContext, client_id: str | None, on_failure: Callable[[JmsError], None]
    ) -> None:
        self.sessions: list[Session] = []
        self._options = context.options
        self._broker = context.broker
        self._limit = context.settings.spring.jms.listener.max_connections
        self._on_failure = on_failure
        self._turns = count()
        self._plain = [self._open(replace(self._options, declared_queues=context.declared_queues()))]
        self._durable = self._open(replace(self._options, stands_by=True), client_id) if client_id else None

    @property
    def reconnects(self) -> int:
        return sum(session.reconnects for session in self.sessions)

    def describe(self) -> dict[str, object]:
        """Its entry in `Health.details["brokers"]`."""
        problem = self.problem()
        return {
            "status": "DOWN" if problem else "UP",
            "address": self.sessions[0].address,
            "problem": problem,
            "reconnects": self.reconnects,
        }

    def session_for(self, *, durable: bool) -> Session:
        if durable and self._durable is not None:
            return self._durable
        if (index := next(self._turns) % self._limit) == len(self._plain):
            self._plain.append(self._open(self._options))
        return self._plain[index]

    async def start(self, loop: AppLoop, wait: Wait) -> None:
        for session in self.sessions:
            try:
                await wait(session.first_attempt)
            except JmsError as error:
                raise self._named(error) from None

    async def stop(self, loop: AppLoop, wait: Wait, deadline: float) -> None:
        for closed in [session.close(deadline) for session in self.sessions]:
            await wait(closed)

    def problem(self) -> str | None:
        problems = (session.problem for session in self.sessions)
        problem = next((each for each in problems if each and not isinstance(each, InvalidClientIdError)), None)
        return None if problem is None else str(self._named(problem))

    def needs_restart(self) -> bool:
        return any(session.ended.done for session in self.sessions)

    def _open(self, options: ConnectionOptions, client_id: str | None = None) -> Session:
        session = Session(options, client_id)
        session.ended.on_done(lambda: self._on_failure(self._named(session.ended.result())))
        self.sessions.append(session)
        return session

    def _named(self, error: JmsError) -> JmsError:
        """The client's advice names the keys of the default broker."""
        if self._broker == DEFAULT_BROKER:
            return error
        text = str(error).replace(key_of_broker(DEFAULT_BROKER), key_of_broker(self._broker))
        return type(error)(f"Broker {self._broker!r}: {text}")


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
    def __init__(self, lifecycles: Sequence[Lifecycle], listeners: Mapping[str, Listener]) -> None:
        self._lifecycles = lifecycles
        self._listeners = listeners

    @property
    def have_stuck_handlers(self) -> bool:
        return any(each.workers.busy or each.workers.has_given_up for each in self._containers())

    async def start(self, loop: AppLoop, wait: Wait) -> None:
        for started in [each.start() for each in self._lifecycles if each.router.handlers[0].config.auto_startup]:
            await wait(started)

    async def stop(self, loop: AppLoop, wait: Wait, deadline: float) -> None:
        for stopped in [lifecycle.stop(deadline) for lifecycle in self._lifecycles]:
            await wait(first_of(stopped))

    def problem(self) -> str | None:
        conditions = (lifecycle.condition() for lifecycle in self._lifecycles)
        return next((each.reason for each in conditions if each.state in ("connecting", "failed")), None)

    def hindrance(self) -> str | None:
        for lifecycle in self._lifecycles:
            if (condition := lifecycle.condition()).state in ("held back", "braking"):
                return f"Listener {lifecycle.router.name!r} is {condition.state}: {condition.reason}"
        return None

    def needs_restart(self) -> bool:
        has_failed = any(lifecycle.failure for lifecycle in self._lifecycles)
        return has_failed or any(container.watchdog.is_exhausted for container in self._containers())

    def details(self) -> Mapping[str, object]:
        described = {
            listener.id: {
                "state": listener.state,
                "reason": listener.reason,
                "since": listener.since.isoformat(timespec="seconds"),
                "oldest_call_seconds": round(listener.oldest_call_seconds, 3),
            }
            for listener in self._listeners.values()
        }
        return {"listeners": described} if described else {}

    def _containers(self) -> list[ListenerContainer]:
        return [lifecycle.container for lifecycle in self._lifecycles if lifecycle.container]
