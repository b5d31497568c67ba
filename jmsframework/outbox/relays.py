"""The relays that this process runs for one database. All Outbox objects on that database share them."""

from collections.abc import Callable
from weakref import WeakKeyDictionary, WeakSet

from jmsframework.application.application import JmsApplication
from jmsframework.messaging.template import AsyncJmsTemplate, JmsTemplate
from jmsframework.model.errors import ConfigurationError
from jmsframework.outbox.relay import Relay
from jmsframework.outbox.watchdog import Watchdog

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

    def note_commit(self, is_under_way: Callable[[], bool] = lambda: False) -> None:
        """Of a transaction that has sent a message."""
        for relay in list(self.running.values()):
            relay.note_commit(is_under_way)


def _require_broker_of(template: Template, app: JmsApplication) -> None:
    meant, relayed = template.context.options, app.template.context.options
    if not meant.has_same_login(relayed):
        raise ConfigurationError(
            f"An Outbox has a template for {meant.url}, and this application would relay its table to {relayed.url}, "
            "which is another broker or user. Give both the same broker and user, or keep the Outbox out of this "
            "application's sources, scanned modules and container."
        )


_BY_DATABASE = WeakKeyDictionary[object, Relays]()


def relays_run_by(app: JmsApplication) -> list[Relay]:
    """One for each database. Safe from any thread."""
    everywhere = (_BY_DATABASE.get(database) for key in _BY_DATABASE.keyrefs() if (database := key()))
    return [relay for relays in everywhere if relays and (relay := relays.running.get(app))]


def relays_of(database: object) -> Relays:
    """They last as long as the object that stands for the database, such as an engine."""
    return _BY_DATABASE.setdefault(database, Relays())
