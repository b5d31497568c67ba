"""The relays that this process runs for one engine. All Outbox objects on that engine share them."""

from weakref import WeakKeyDictionary, WeakSet

from sqlalchemy import Connection, Engine, event

from jmsframework import AsyncJmsTemplate, ConfigurationError, JmsApplication, JmsTemplate
from jmsframework.sql.database import Database
from jmsframework.sql.relay import Relay
from jmsframework.sql.watchdog import Watchdog

Template = JmsTemplate | AsyncJmsTemplate


class Relays:
    def __init__(self) -> None:
        self.running: dict[JmsApplication, Relay] = {}
        self.watchdog = Watchdog()
        self._templates = WeakSet[Template]()

    def note_template(self, template: Template) -> None:
        """One that an Outbox was given. Its messages must not go to another broker than its own."""
        for app in list(self.running):
            _require_broker_of(template, app)
        self._templates.add(template)

    def require_same_broker(self, app: JmsApplication) -> None:
        """Each row goes out through whichever relay is first."""
        options = app.template.context.options
        for template in list(self._templates):
            _require_broker_of(template, app)
        for other in [each.template.context.options for each in list(self.running)]:
            if not other.has_same_login(options):
                raise ConfigurationError(
                    f"This outbox is relayed to {other.url} already, so a relay to {options.url} would send some "
                    "messages to the wrong broker, or as the wrong user. Keep the Outbox out of one application's "
                    "sources, scanned modules and container."
                )

    def note_write(self, connection: Connection, database: Database) -> None:
        connection.info[self] = True
        self.watchdog.watch(database, look_now=not self.running)

    def note_commit(self, connection: Connection) -> None:
        if connection.info.pop(self, False) and (transaction := connection.get_transaction()):
            for relay in list(self.running.values()):
                relay.note_commit(transaction)


def _require_broker_of(template: Template, app: JmsApplication) -> None:
    meant, relayed = template.context.options, app.template.context.options
    if not meant.has_same_login(relayed):
        raise ConfigurationError(
            f"An Outbox has a template for {meant.url}, and this application would relay its table to {relayed.url}, "
            "which is another broker or user. Give both the same broker and user, or keep the Outbox out of this "
            "application's sources, scanned modules and container."
        )


_BY_ENGINE = WeakKeyDictionary[Engine, Relays]()


def relays_run_by(app: JmsApplication) -> list[Relay]:
    """One for each engine. Safe from any thread."""
    everywhere = (_BY_ENGINE.get(engine) for key in _BY_ENGINE.keyrefs() if (engine := key()))
    return [relay for relays in everywhere if relays and (relay := relays.running.get(app))]


def relays_of(engine: Engine) -> Relays:
    new = Relays()
    if (relays := _BY_ENGINE.setdefault(engine, new)) is new:
        event.listen(engine, "commit", relays.note_commit)
    return relays
