"""Sends that commit with the database."""

import uuid
from collections.abc import Coroutine
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Unpack, overload

from sqlalchemy import Connection, Engine, SingletonThreadPool, StaticPool, event, func, select
from sqlalchemy.ext.asyncio import AsyncEngine

from jmsframework import (
    AsyncJmsTemplate,
    ConfigurationError,
    JmsApplication,
    JmsTemplate,
    SendOptions,
    on_shutdown,
    on_startup,
)
from jmsframework.application.scanning import Infrastructure
from jmsframework.client.dead_letters import ORIGINAL_ID_PROPERTY
from jmsframework.concurrency.future import run_blocking
from jmsframework.messaging.operations import Where
from jmsframework.messaging.outgoing import intercept, prepare
from jmsframework.model.durations import Duration, to_seconds
from jmsframework.sql.claims import Claims
from jmsframework.sql.database import AsyncDb, BlockingDb, Database, join
from jmsframework.sql.relay import Relay
from jmsframework.sql.rows import ID_PROPERTY, to_row
from jmsframework.sql.tables import OUTBOX

# It starts before the user's hooks and stops after them, since they may send.
_HOOK_ORDER = -1000
_INSERT = OUTBOX.insert().inline()
_HAS_FAILED = OUTBOX.c.error.is_not(None)


@dataclass(frozen=True, slots=True)
class FailedMessage:
    """A message that the broker refused. It stays in the table until it is retried or discarded."""

    id: str
    destination: str
    created: datetime
    error: str


class Outbox(Infrastructure):
    """Keeps messages in the table `jms_outbox`. A JmsApplication that has it among its sources relays them.

    `send` takes its converter, defaults and interceptors from `template`, else from that application once it has
    started, else from `Settings.load()`. The relay looks for other processes' rows every `poll_interval`, and takes
    over from a relay that has been silent for `takeover_after`.
    """

    def __init__(
        self,
        engine: Engine | AsyncEngine,
        *,
        template: JmsTemplate | AsyncJmsTemplate | None = None,
        create_table: bool = True,
        poll_interval: Duration = 0.5,
        takeover_after: Duration = 5.0,
    ) -> None:
        self._poll_seconds = to_seconds(poll_interval, "poll_interval")
        self._takeover_seconds = to_seconds(takeover_after, "takeover_after")
        if not (self._poll_seconds and self._takeover_seconds):
            raise ConfigurationError("poll_interval and takeover_after must be more than zero.")
        self._database = Database(engine)
        self._given_template = self._template = template
        self._relays: dict[JmsApplication, Relay] = {}
        if create_table:
            self._database.create(OUTBOX)
        event.listen(self._database.engine, "commit", self._note_commit)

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
        template = self._template = self._template or JmsTemplate.from_settings()
        outgoing = prepare(template.context, destination, payload, options)
        outbox_id, message = str(uuid.uuid4()), outgoing.message
        # A received message that is sent on is a new one, and keeps none of its ids.
        message.message_id = None
        message.properties.pop(ORIGINAL_ID_PROPERTY, None)
        message.properties[ID_PROPERTY] = outbox_id

        def store(connection: Connection) -> str:
            async def insert() -> None:
                connection.execute(_INSERT, to_row(outgoing, outbox_id))

            run_blocking(intercept(template.context, outgoing, insert))
            connection.info[self] = True
            return outbox_id

        return join(db, store, "outbox.send")

    def pending(self) -> int:
        """How many messages wait for the relay. This and the three below block, on an async engine too."""
        count = select(func.count()).where(~_HAS_FAILED)
        return self._database.run_blocking(lambda db: db.execute(count).scalar_one())

    def failed(self) -> list[FailedMessage]:
        """The messages that were set aside, oldest first."""
        query = select(*OUTBOX.c["outbox_id", "destination", "created_ms", "error"]).where(_HAS_FAILED)
        rows = self._database.run_blocking(lambda db: db.execute(query.order_by(OUTBOX.c.position)).all())
        return [
            FailedMessage(row.outbox_id, row.destination, datetime.fromtimestamp(row.created_ms / 1000, UTC), row.error)
            for row in rows
        ]

    def retry(self, id: str | None = None) -> int:
        """Give one failed message, or all of them, back to the relay. Returns how many."""
        revive = OUTBOX.update().where(_HAS_FAILED).values(error=None)
        if id is not None:
            revive = revive.where(OUTBOX.c.outbox_id == id)
        return self._database.run_blocking(lambda db: db.execute(revive).rowcount)

    def discard(self, id: str) -> bool:
        """Delete a message for good, failed or waiting. Returns whether there was one."""
        delete = OUTBOX.delete().where(OUTBOX.c.outbox_id == id)
        return self._database.run_blocking(lambda db: db.execute(delete).rowcount > 0)

    @on_startup(order=_HOOK_ORDER)
    async def _start_relay(self, app: JmsApplication) -> None:
        if isinstance(self._database.engine.pool, SingletonThreadPool | StaticPool):
            raise ConfigurationError(
                "The outbox's relay needs a connection of its own, which SQLite in memory and a StaticPool cannot "
                "give. Use a file, such as sqlite:///app.db."
            )
        self._template = self._given_template or app.template
        relay = Relay(self._database, app.async_template, Claims(self._takeover_seconds), self._poll_seconds)
        self._relays[app] = relay

    @on_shutdown(order=_HOOK_ORDER)
    async def _stop_relay(self, app: JmsApplication) -> None:
        if relay := self._relays.pop(app, None):
            await relay.stop()

    def _note_commit(self, connection: Connection) -> None:
        if connection.info.pop(self, False) and (transaction := connection.get_transaction()):
            for relay in list(self._relays.values()):
                relay.note_commit(transaction)
