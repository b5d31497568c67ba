"""Sends that commit with the database."""

import uuid
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any

from jmsframework.application.application import JmsApplication
from jmsframework.application.components import Component, Infrastructure
from jmsframework.client import ORIGINAL_ID_PROPERTY, OUTBOX_ID_PROPERTY
from jmsframework.concurrency.app_loop import AppLoop
from jmsframework.concurrency.waiting import Wait, block, run_blocking
from jmsframework.messaging.operations import Where
from jmsframework.messaging.outgoing import SendOptions, intercept, prepare
from jmsframework.model.durations import Duration, to_seconds
from jmsframework.model.errors import ConfigurationError
from jmsframework.outbox.backlog import count_waiting
from jmsframework.outbox.reach import last_before_test
from jmsframework.outbox.relay import Relay
from jmsframework.outbox.relays import Relays, Template, relays_run_by
from jmsframework.outbox.rows import to_row
from jmsframework.outbox.store import OutboxStore, OutboxTable

POLL_INTERVAL, TAKEOVER_AFTER, MAX_LAG = 0.5, 5.0, 60.0


@dataclass(frozen=True, slots=True)
class FailedMessage:
    """A message that the broker refused. It stays in the table until it is retried or discarded."""

    id: str
    destination: str
    created: datetime
    error: str


@dataclass(frozen=True, slots=True)
class PreparedWrite:
    """Calling it stores the message inside the interceptors' hooks. An async caller puts the two parts together."""

    insert: Callable[[OutboxTable], str]
    intercept: Callable[[Callable[[], Awaitable[str]], Wait], Coroutine[Any, Any, str]]

    def __call__(self, table: OutboxTable) -> str:
        async def insert() -> str:
            return self.insert(table)

        return run_blocking(self.intercept(insert, block))


@dataclass(frozen=True)
class _RelayComponent(Component):
    """The relay is a task, so it starts and stops on the application's loop."""

    app: JmsApplication
    problem_of_relay: Callable[[], str | None]
    start_relay: Callable[[], object]
    stop_relay: Callable[[], object]

    async def start(self, loop: AppLoop, wait: Wait) -> None:
        await wait(loop.run(self.start_relay))

    async def stop(self, loop: AppLoop, wait: Wait, deadline: float) -> None:
        await wait(loop.run(self.stop_relay))

    def problem(self) -> str | None:
        return self.problem_of_relay()

    def details(self) -> Mapping[str, object]:
        """Of all the application's outboxes together, since they share one entry."""
        backlogs = [relay.backlog for relay in relays_run_by(self.app)]
        lag = max((each.lag_seconds for each in backlogs), default=0.0)
        return {"outbox": {"pending": sum(each.pending for each in backlogs), "lag_seconds": lag}}


class BaseOutbox(Infrastructure):
    """The outbox of one database. A subclass adds `send`, which finds the caller's transaction."""

    def __init__(
        self,
        store: OutboxStore,
        relays: Relays,
        poll_interval: Duration = POLL_INTERVAL,
        takeover_after: Duration = TAKEOVER_AFTER,
        max_lag: Duration = MAX_LAG,
    ) -> None:
        self._poll_seconds = to_seconds(poll_interval, "poll_interval")
        self._takeover_seconds = to_seconds(takeover_after, "takeover_after")
        self._max_lag_seconds = to_seconds(max_lag, "max_lag")
        if not (self._poll_seconds and self._takeover_seconds and self._max_lag_seconds):
            raise ConfigurationError("poll_interval, takeover_after and max_lag must be more than zero.")
        self._store = store
        self._relays = relays

    def pending(self) -> int:
        """How many messages wait for the relay. This and the three below block, on an async engine too."""
        return self._store.run_blocking(count_waiting)

    def failed(self) -> list[FailedMessage]:
        """The messages that were set aside, oldest first."""
        return [
            FailedMessage(row.outbox_id, row.destination, datetime.fromtimestamp(row.created_ms / 1000, UTC), row.error)
            for row in self._store.run_blocking(lambda table: table.failed(last_before_test(table)))
        ]

    def retry(self, id: str | None = None) -> int:
        """Give one failed message, or all of them, back to the relay. Returns how many."""
        return self._store.run_blocking(lambda table: table.clear_error(last_before_test(table), id))

    def discard(self, id: str) -> bool:
        """Delete a message for good, failed or waiting. Returns whether there was one."""
        return self._store.run_blocking(lambda table: table.discard(id) > 0)

    def component_for(self, app: JmsApplication) -> Component:
        return _RelayComponent(
            app, partial(self._problem, app), partial(self._start_relay, app), partial(self._stop_relay, app)
        )

    def _prepare(self, template: Template, destination: Where, payload: Any, options: SendOptions) -> PreparedWrite:
        """Gives the work that stores the message, and returns its `outboxId`."""
        outgoing = prepare(template.context, destination, payload, options)
        outbox_id, message = str(uuid.uuid4()), outgoing.message
        # A received message that is sent on is a new one, and keeps none of its ids.
        message.message_id = None
        message.properties.pop(ORIGINAL_ID_PROPERTY, None)
        message.properties[OUTBOX_ID_PROPERTY] = outbox_id

        def insert(table: OutboxTable) -> str:
            row = to_row(outgoing, outbox_id)
            last_before_test(table)
            table.insert(row)
            self._relays.watchdog.watch(self._store, look_now=not self._relays.running)
            return outbox_id

        return PreparedWrite(insert, partial(intercept, template.context, outgoing))

    def _relaying_template(self) -> Template | None:
        return next((app.template for app in list(self._relays.running)), None)

    def _problem(self, app: JmsApplication) -> str | None:
        relay = self._relays.running.get(app)
        return relay.problem(self._max_lag_seconds) if relay else None

    def _start_relay(self, app: JmsApplication) -> None:
        self._store.prepare_for_relay()
        self._relays.require_same_broker(app)
        if app not in self._relays.running:
            relay = Relay(self._store, app.template.context, self._takeover_seconds, self._poll_seconds)
            self._relays.running[app] = relay
            self._relays.watchdog.watch(self._store, look_now=False)

    async def _stop_relay(self, app: JmsApplication) -> None:
        if relay := self._relays.running.pop(app, None):
            if not self._relays.running:
                self._relays.watchdog.stop()
            await relay.stop()
            if not self._relays.running:
                await self._store.release()
