"""Sends that commit with the database."""

import uuid
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property, partial
from typing import Any, Unpack, overload

from sqlalchemy import Connection, Engine, select, true
from sqlalchemy.ext.asyncio import AsyncEngine

from jmsframework import (
    AsyncJmsTemplate,
    ConfigurationError,
    JmsApplication,
    JmsTemplate,
    SendOptions,
)
from jmsframework.application.components import Component, Infrastructure
from jmsframework.client import ORIGINAL_ID_PROPERTY
from jmsframework.concurrency.app_loop import AppLoop
from jmsframework.concurrency.waiting import Wait, run_blocking
from jmsframework.messaging.identity import OUTBOX_ID_PROPERTY
from jmsframework.messaging.operations import Where
from jmsframework.messaging.outgoing import intercept, prepare
from jmsframework.model.durations import Duration, to_seconds
from jmsframework.sql.atomicity import require_transactional_table
from jmsframework.sql.backlog import count_waiting
from jmsframework.sql.database import AsyncDb, BlockingDb, Database, join
from jmsframework.sql.dialects import change_outbox_rows, may_change_text
from jmsframework.sql.reach import has_failed, note_rows_before_test
from jmsframework.sql.relay import Relay
from jmsframework.sql.relays import relays_of, relays_run_by
from jmsframework.sql.rows import to_row
from jmsframework.sql.tables import OUTBOX, POSITIONS

_INSERT = OUTBOX.insert()
_INSERT_NUMBERED = _INSERT.values(position=POSITIONS.next_value())
_SAFE_LENGTH = 65_535  # of MySQL's TEXT


@dataclass(frozen=True, slots=True)
class FailedMessage:
    """A message that the broker refused. It stays in the table until it is retried or discarded."""

    id: str
    destination: str
    created: datetime
    error: str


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


class Outbox(Infrastructure):
    """Keeps messages in the table `jms_outbox`. A JmsApplication that finds it relays them.

    `send` takes its converter, defaults and interceptors from `template`, else from that application once it has
    started, else from `Settings.load()`. The relay looks for other processes' rows every `poll_interval`, and takes
    over from a relay that has been silent for `takeover_after`. Health is DOWN while a message is older than
    `max_lag`.
    """

    def __init__(
        self,
        engine: Engine | AsyncEngine,
        *,
        template: JmsTemplate | AsyncJmsTemplate | None = None,
        create_table: bool = True,
        poll_interval: Duration = 0.5,
        takeover_after: Duration = 5.0,
        max_lag: Duration = 60.0,
    ) -> None:
        self._poll_seconds = to_seconds(poll_interval, "poll_interval")
        self._takeover_seconds = to_seconds(takeover_after, "takeover_after")
        self._max_lag_seconds = to_seconds(max_lag, "max_lag")
        if not (self._poll_seconds and self._takeover_seconds and self._max_lag_seconds):
            raise ConfigurationError("poll_interval, takeover_after and max_lag must be more than zero.")
        self._database = Database(engine)
        self._given_template = self._template = template
        self._relays = relays_of(self._database.engine)
        if template is not None:
            self._relays.note_template(template)
        if create_table:
            self._database.create(OUTBOX)
            if self._database.engine.dialect.name == "oracle":
                self._database.create(POSITIONS)

    @overload
    def send(self, db: BlockingDb, destination: Where, payload: Any, **options: Unpack[SendOptions]) -> str: ...
    @overload
    def send(
        self, db: AsyncDb, destination: Where, payload: Any, **options: Unpack[SendOptions]
    ) -> Coroutine[Any, Any, str]: ...
    def send(
        self, db: BlockingDb | AsyncDb, destination: Where, payload: Any, **options: Unpack[SendOptions]
    ) -> str | Coroutine[Any, Any, str]:
        """Add a message to the transaction of `db`, and give its `outboxId`. This never touches the broker."""
        template = self._choose_template()
        outgoing = prepare(template.context, destination, payload, options)
        outbox_id, message = str(uuid.uuid4()), outgoing.message
        # A received message that is sent on is a new one, and keeps none of its ids.
        message.message_id = None
        message.properties.pop(ORIGINAL_ID_PROPERTY, None)
        message.properties[OUTBOX_ID_PROPERTY] = outbox_id

        def store(connection: Connection) -> str:
            async def insert() -> None:
                _insert(connection, to_row(outgoing, outbox_id))

            run_blocking(intercept(template.context, outgoing, insert))
            self._relays.note_write(connection, self._database)
            return outbox_id

        return join(db, store, "outbox.send")

    def pending(self) -> int:
        """How many messages wait for the relay. This and the three below block, on an async engine too."""
        return self._database.run_blocking(count_waiting)

    def failed(self) -> list[FailedMessage]:
        """The messages that were set aside, oldest first."""
        query = select(*OUTBOX.c["outbox_id", "destination", "created_ms", "error"]).order_by(OUTBOX.c.position)
        rows = self._database.run_blocking(lambda db: db.execute(query.where(has_failed(db))).all())
        return [
            FailedMessage(row.outbox_id, row.destination, datetime.fromtimestamp(row.created_ms / 1000, UTC), row.error)
            for row in rows
        ]

    def retry(self, id: str | None = None) -> int:
        """Give one failed message, or all of them, back to the relay. Returns how many."""
        chosen = true() if id is None else OUTBOX.c.outbox_id == id
        revive = OUTBOX.update().values(error=None)
        return self._database.run_blocking(lambda db: change_outbox_rows(db, revive, chosen & has_failed(db)))

    def discard(self, id: str) -> bool:
        """Delete a message for good, failed or waiting. Returns whether there was one."""
        chosen = OUTBOX.c.outbox_id == id
        return self._database.run_blocking(lambda db: change_outbox_rows(db, OUTBOX.delete(), chosen) > 0)

    def component_for(self, app: JmsApplication) -> Component:
        return _RelayComponent(
            app, partial(self._problem, app), partial(self._start_relay, app), partial(self._stop_relay, app)
        )

    def _problem(self, app: JmsApplication) -> str | None:
        relay = self._relays.running.get(app)
        return relay.problem(self._max_lag_seconds) if relay else None

    def _start_relay(self, app: JmsApplication) -> None:
        if self._database.has_one_connection:
            raise ConfigurationError(
                "The outbox's relay needs a connection of its own, which SQLite in memory and a StaticPool cannot "
                "give. Use a file, such as sqlite:///app.db."
            )
        self._relays.require_same_broker(app)
        self._template = self._given_template or app.template
        if app not in self._relays.running:
            relay = Relay(self._database, app.template.context, self._takeover_seconds, self._poll_seconds)
            self._relays.running[app] = relay
            self._relays.watchdog.watch(self._database, look_now=False)

    async def _stop_relay(self, app: JmsApplication) -> None:
        if relay := self._relays.running.pop(app, None):
            if not self._relays.running:
                self._relays.watchdog.stop()
            await relay.stop()

    def _choose_template(self) -> JmsTemplate | AsyncJmsTemplate:
        if self._template:
            return self._template
        # An object that no application has seen, such as one from a Factory, follows the one that relays its rows.
        apps = list(self._relays.running)
        return apps[0].template if apps else self._template_from_settings

    @cached_property
    def _template_from_settings(self) -> JmsTemplate:
        return JmsTemplate.from_settings()


def _insert(connection: Connection, row: dict[str, Any]) -> None:
    require_transactional_table(connection, OUTBOX)
    note_rows_before_test(connection)
    insert = _INSERT_NUMBERED if connection.dialect.name == "oracle" else _INSERT
    texts = (row["destination"], row["headers"])
    if not may_change_text(connection) or all(text.isascii() and len(text) <= _SAFE_LENGTH for text in texts):
        connection.execute(insert.inline(), row)
        return
    with connection.begin_nested():
        key: Any = connection.execute(insert, row).inserted_primary_key
        stored = select(OUTBOX.c.destination, OUTBOX.c.headers).where(OUTBOX.c.position == key.position)
        if tuple(connection.execute(stored.with_for_update()).one()) != texts:
            raise ConfigurationError(
                f"The table {OUTBOX.name} cannot hold this message's destination or headers unchanged. Make its text "
                "columns long and Unicode, as the manual's page on the outbox shows, and connect in Unicode."
            )
