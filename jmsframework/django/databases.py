"""The outbox and the inbox on Django's databases."""

from collections.abc import Mapping
from typing import Any, Unpack

from django.conf import settings
from django.db import DEFAULT_DB_ALIAS, connections, router, transaction

from jmsframework import ConfigurationError, JmsApplication, JmsTemplate, Message, SendOptions
from jmsframework.application.components import Component, Infrastructure
from jmsframework.concurrency.app_loop import AppLoop
from jmsframework.concurrency.logs import get_logger
from jmsframework.concurrency.waiting import Wait, running_loop
from jmsframework.django.lending import Lender
from jmsframework.django.store import DjangoOutboxStore
from jmsframework.django.tables import DjangoInboxTable, DjangoOutboxTable, model
from jmsframework.messaging.operations import Where
from jmsframework.model.durations import to_seconds
from jmsframework.outbox.inbox import KEEP_FOR, BaseInbox
from jmsframework.outbox.outbox import BaseOutbox, FailedMessage
from jmsframework.outbox.relays import relays_of

logger = get_logger("jmsframework.sql")


class Outbox(Infrastructure):
    """Sends that commit with `transaction.atomic()`. `using` names a database, as it does there."""

    def __init__(self, template: JmsTemplate) -> None:
        self._template = template
        self._by_alias: dict[str, _DatabaseOutbox] = {}

    def send(
        self, destination: Where, payload: Any, *, using: str | None = None, **options: Unpack[SendOptions]
    ) -> str:
        """Add a message to the open transaction, and give its `outboxId`. This never touches the broker."""
        alias = _require_transaction(using, "outbox.send")
        if not _may_have_outbox(alias):
            raise ConfigurationError(
                f"No worker relays the database {alias!r}: it mirrors another, or a router keeps the app "
                "'jmsframework' out of it. Pass another in using=, or let the router's allow_migrate admit the app."
            )
        return self._of(alias).send(self._template, destination, payload, options)

    def pending(self, *, using: str | None = None) -> int:
        """How many messages wait for the relay."""
        return self._of(using).pending()

    def failed(self, *, using: str | None = None) -> list[FailedMessage]:
        """The messages that were set aside, oldest first."""
        return self._of(using).failed()

    def retry(self, id: str | None = None, *, using: str | None = None) -> int:
        """Give one failed message, or all of them, back to the relay. Returns how many."""
        return self._of(using).retry(id)

    def discard(self, id: str, *, using: str | None = None) -> bool:
        """Delete a message for good, failed or waiting. Returns whether there was one."""
        return self._of(using).discard(id)

    def component_for(self, app: JmsApplication) -> Component:
        lender = Lender.current
        aliases = [each for each in connections if _may_have_outbox(each) and not (lender and each in lender.forbidden)]
        return _Relays(app, [self._of(alias) for alias in aliases], are_migrated=lender is not None)

    def _of(self, using: str | None) -> "_DatabaseOutbox":
        alias = using or DEFAULT_DB_ALIAS
        return self._by_alias.get(alias) or self._by_alias.setdefault(alias, _DatabaseOutbox(alias))


class _DatabaseOutbox(BaseOutbox):
    def __init__(self, alias: str) -> None:
        self.alias = alias
        self.store = DjangoOutboxStore(alias)
        super().__init__(self.store, relays_of(self), **outbox_options())

    def send(self, template: JmsTemplate, destination: Where, payload: Any, options: SendOptions) -> str:
        write = self._prepare(self._relaying_template() or template, destination, payload, options)
        outbox_id = write(DjangoOutboxTable(self.alias))
        if self._relays.running:
            if Lender.current and Lender.current.lends(self.alias):  # where a commit may never come
                self._relays.note_commit()
            elif connections[self.alias].in_atomic_block:
                transaction.on_commit(self._relays.note_commit, self.alias)
        return outbox_id


class _Relays(Component):
    """One for the default database, and one for each other that `migrate` has given the table."""

    def __init__(self, app: JmsApplication, outboxes: list[_DatabaseOutbox], *, are_migrated: bool) -> None:
        self._app = app
        self._outboxes = outboxes
        self._are_migrated = are_migrated
        self._started: list[Component] = []

    async def start(self, loop: AppLoop, wait: Wait) -> None:
        for each in self._outboxes:
            may_lack_table = each.alias != DEFAULT_DB_ALIAS and not self._are_migrated
            if may_lack_table and await wait(loop.run(each.store.lacks_table)):
                logger.info("The database %r has no outbox table, so it is not relayed.", each.alias)
                await wait(loop.run(each.store.release))
            else:
                self._started.append(each.component_for(self._app))
                await self._started[-1].start(loop, wait)

    async def stop(self, loop: AppLoop, wait: Wait, deadline: float) -> None:
        for each in self._started:
            await each.stop(loop, wait, deadline)

    def problem(self) -> str | None:
        return next(filter(None, (each.problem() for each in self._started)), None)

    def details(self) -> Mapping[str, object]:
        return self._started[0].details() if self._started else {}  # each tells of all


class Inbox:
    """Remembers which messages have had their effect."""

    def __init__(self) -> None:
        self._by_alias: dict[str, _DatabaseInbox] = {}

    def first_time(self, consumer: str, message: Message, *, using: str | None = None) -> bool:
        """Record, in the open transaction, that `consumer` has handled the message. False if it had already.

        Of two transactions that race on one message, the second waits to learn whether the first commits.
        """
        alias = _require_transaction(using, "inbox.first_time")
        if alias not in self._by_alias:  # each database is pruned on its own clock
            self._by_alias[alias] = _DatabaseInbox(inbox_options().get("keep_for", KEEP_FOR))
        return self._by_alias[alias].first_time(alias, consumer, message)


class _DatabaseInbox(BaseInbox):
    def first_time(self, alias: str, consumer: str, message: Message) -> bool:
        return self._prepare(consumer, message)(DjangoInboxTable(alias))


def outbox_options() -> dict[str, float]:
    return _durations_in("JMS_OUTBOX", ("poll_interval", "takeover_after", "max_lag"))


def inbox_options() -> dict[str, float]:
    return _durations_in("JMS_INBOX", ("keep_for",))


def _durations_in(setting: str, names: tuple[str, ...]) -> dict[str, float]:
    given = getattr(settings, setting, {})
    if not isinstance(given, Mapping) or not set(given) <= set(names):
        raise ConfigurationError(f"settings.{setting} must be a dict with keys out of: {', '.join(names)}.")
    seconds = {name: to_seconds(value, f"settings.{setting}[{name!r}]") for name, value in given.items()}
    if not all(seconds.values()):
        raise ConfigurationError(f"The times in settings.{setting} must be more than zero.")
    return seconds


def _may_have_outbox(alias: str) -> bool:
    database = connections.settings[alias]
    is_real = database["ENGINE"] != "django.db.backends.dummy" and not database["TEST"]["MIRROR"]
    return is_real and router.allow_migrate_model(alias, model("OutboxMessage"))


def _require_transaction(using: str | None, call: str) -> str:
    alias = using or DEFAULT_DB_ALIAS
    if running_loop() is not None:
        raise ConfigurationError(
            f"{call} needs a transaction, and Django has none in async code. Put the whole "
            "`with transaction.atomic():` block in a plain function, and call that through sync_to_async."
        )
    if not connections[alias].in_atomic_block and transaction.get_autocommit(alias):
        block = f"transaction.atomic(using={using!r})" if using else "transaction.atomic()"
        raise ConfigurationError(
            f"{call} needs a transaction, or a rollback would not undo it. "
            f"Call it inside `with {block}:`, along with your own changes."
        )
    return alias
