"""The outbox on SQLAlchemy."""

from collections.abc import Coroutine
from functools import cached_property
from typing import Any, Unpack, overload

from sqlalchemy import Connection, Engine, event
from sqlalchemy.ext.asyncio import AsyncEngine

from jmsframework import AsyncJmsTemplate, JmsApplication, JmsTemplate, SendOptions
from jmsframework.concurrency.waiting import suspend
from jmsframework.messaging.operations import Where
from jmsframework.model.durations import Duration
from jmsframework.outbox.outbox import MAX_LAG, POLL_INTERVAL, TAKEOVER_AFTER, BaseOutbox
from jmsframework.outbox.relays import relays_of
from jmsframework.sql.database import AsyncDb, BlockingDb, Database, is_async, join
from jmsframework.sql.store import SqlOutboxStore, SqlOutboxTable
from jmsframework.sql.tables import OUTBOX, POSITIONS

#: In `Connection.info`, the relays that the next commit must wake.
_TO_WAKE = "jmsframework.relays"


class Outbox(BaseOutbox):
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
        poll_interval: Duration = POLL_INTERVAL,
        takeover_after: Duration = TAKEOVER_AFTER,
        max_lag: Duration = MAX_LAG,
    ) -> None:
        database = Database(engine)
        super().__init__(SqlOutboxStore(database), relays_of(database.engine), poll_interval, takeover_after, max_lag)
        self._given_template = self._template = template
        if not event.contains(database.engine, "commit", _note_commit):
            event.listen(database.engine, "commit", _note_commit)
        if template is not None:
            self._relays.note_template(template)
        if create_table:
            database.create(OUTBOX)
            if database.engine.dialect.name == "oracle":
                database.create(POSITIONS)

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
        # An object that no application has seen, such as one from a Factory, follows the one that relays its rows.
        template = self._template or self._relaying_template() or self._template_from_settings
        write = self._prepare(template, destination, payload, options)

        def store(connection: Connection) -> str:
            outbox_id = (write.insert if is_async(db) else write)(SqlOutboxTable(connection))
            connection.info[_TO_WAKE] = self._relays
            return outbox_id

        return join(db, store, "outbox.send", lambda run: write.intercept(run, suspend))

    def _start_relay(self, app: JmsApplication) -> None:
        super()._start_relay(app)
        self._template = self._given_template or app.template

    @cached_property
    def _template_from_settings(self) -> JmsTemplate:
        return JmsTemplate.from_settings()


def _note_commit(connection: Connection) -> None:
    if (relays := connection.info.pop(_TO_WAKE, None)) and (transaction := connection.get_transaction()):
        # SQLAlchemy announces a commit before it happens, and has no event for afterwards.
        relays.note_commit(lambda: transaction.is_active)
