"""Who owns each temporary destination, and the advisories that Java needs to send to one. I/O thread only."""

from jmsframework.broker import names
from jmsframework.broker.context import Context
from jmsframework.broker.destinations import Destinations
from jmsframework.broker.entry import now_ms
from jmsframework.model.destination import Destination, Topic
from jmsframework.model.errors import InvalidDestinationError
from jmsframework.transport.link import Link
from jmsframework.wire import commands as wire
from jmsframework.wire.ids import ConnectionId, ConsumerId

_QUEUE_ADVISORIES = Topic("ActiveMQ.Advisory.TempQueue")
_TOPIC_ADVISORIES = Topic("ActiveMQ.Advisory.TempTopic")


def is_advisory_consumer(info: wire.ConsumerInfo) -> bool:
    return {_QUEUE_ADVISORIES, _TOPIC_ADVISORIES}.issuperset(names.split(info.destination))


class TemporaryDestinations:
    def __init__(self, context: Context, destinations: Destinations) -> None:
        self._context = context
        self._destinations = destinations
        self._owners: dict[Destination, ConnectionId] = {}
        self._watchers: dict[tuple[Link, ConsumerId], tuple[Destination, ...]] = {}

    def create(self, destination: Destination, owner: ConnectionId) -> None:
        self._check_owner(destination, owner)
        if destination not in self._owners:
            self._destinations.create(destination)
            self._owners[destination] = owner
            self._announce(destination, wire.DestinationOperation.ADD)

    def delete(self, destination: Destination, owner: ConnectionId) -> None:
        self._check_owner(destination, owner)
        if destination in self._owners:
            self._destinations.delete(destination)
            self._announce(destination, wire.DestinationOperation.REMOVE)
            del self._owners[destination]

    def delete_all(self, owner: ConnectionId) -> None:
        for destination in [each for each, its_owner in self._owners.items() if its_owner == owner]:
            self.delete(destination, owner)

    def watch(self, link: Link, info: wire.ConsumerInfo) -> None:
        watcher = link, info.consumer_id
        self._watchers[watcher] = names.split(info.destination)
        for destination in self._owners:
            self._tell(watcher, destination, wire.DestinationOperation.ADD)

    def unwatch(self, link: Link, consumer_id: ConsumerId) -> None:
        self._watchers.pop((link, consumer_id), None)

    def _check_owner(self, destination: Destination, connection: ConnectionId) -> None:
        if self._owners.get(destination, connection) != connection:
            raise InvalidDestinationError(f"{destination} belongs to another connection, which alone can delete it.")

    def _announce(self, destination: Destination, operation: wire.DestinationOperation) -> None:
        for watcher in self._watchers:
            self._tell(watcher, destination, operation)

    def _tell(
        self, watcher: tuple[Link, ConsumerId], destination: Destination, operation: wire.DestinationOperation
    ) -> None:
        topic = _TOPIC_ADVISORIES if destination.is_topic else _QUEUE_ADVISORIES
        if topic not in self._watchers[watcher]:
            return
        advisory = wire.WireMessage(
            kind=wire.BodyKind.NONE,
            producer_id=self._context.producer_id,
            message_id=self._context.new_message_id(),
            destination=topic,
            type="Advisory",
            timestamp=now_ms(),
            data_structure=wire.DestinationInfo(
                connection_id=self._owners[destination], destination=destination, operation_type=operation
            ),
        )
        # Sent whatever the prefetch is, so that the advisory precedes any message whose reply-to is this destination.
        link, consumer_id = watcher
        link.send(wire.MessageDispatch(consumer_id=consumer_id, destination=topic, message=advisory))
