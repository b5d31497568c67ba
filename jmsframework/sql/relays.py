"""The relays that this process runs for one engine. All Outbox objects on that engine share them."""

from weakref import WeakKeyDictionary

from sqlalchemy import Connection, Engine, event

from jmsframework import ConfigurationError, JmsApplication
from jmsframework.sql.database import Database
from jmsframework.sql.relay import Relay
from jmsframework.sql.watchdog import Watchdog


class Relays:
    def __init__(self) -> None:
        self.running: dict[JmsApplication, Relay] = {}
        self.watchdog = Watchdog()

    def require_same_broker(self, app: JmsApplication) -> None:
        """Each row goes out through whichever relay is first."""
        broker = app.health().broker
        for other in list(self.running):
            if other.health().broker != broker:
                raise ConfigurationError(
                    f"This outbox is relayed to {other.health().broker} already, so a relay to {broker} would send "
                    "some messages to the wrong broker. Keep the Outbox out of one application's sources, scanned "
                    "modules and container."
                )

    def note_write(self, connection: Connection, database: Database) -> None:
        connection.info[self] = True
        self.watchdog.watch(database, look_now=not self.running)

    def note_commit(self, connection: Connection) -> None:
        if connection.info.pop(self, False) and (transaction := connection.get_transaction()):
            for relay in list(self.running.values()):
                relay.note_commit(transaction)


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
