"""A snapshot of what a broker holds. It is taken on the I/O thread, and any thread may read it."""

from collections import Counter
from dataclasses import asdict, dataclass

from jmsframework.broker.logins import Logins
from jmsframework.broker.queue import MessageQueue
from jmsframework.broker.router import Router
from jmsframework.broker.topic import Subscription
from jmsframework.model.destination import Destination


@dataclass(frozen=True, slots=True, kw_only=True)
class DestinationStatistics:
    """`enqueued`, `dispatched`, `dequeued` and `expired` count from the broker's start."""

    destination: Destination
    #: Not yet sent to a consumer. For a topic: to its non-durable consumers.
    waiting: int
    #: Sent to a consumer, and not yet acknowledged.
    in_flight: int
    consumers: int
    enqueued: int
    dispatched: int
    dequeued: int
    expired: int
    memory_bytes: int


@dataclass(frozen=True, slots=True, kw_only=True)
class BrokerStatistics:
    #: By name, temporary ones included.
    queues: dict[str, DestinationStatistics]
    topics: dict[str, DestinationStatistics]
    #: The durable subscriptions, by client id and name.
    subscriptions: dict[tuple[str, str], DestinationStatistics]
    scheduled: int
    connections: int


def take_snapshot(router: Router, logins: Logins) -> BrokerStatistics:
    destinations, scheduler = router.destinations, router.scheduler
    waiting, in_flight = Counter[Destination](), Counter[Destination]()
    for consumer in logins.consumers():
        for reader in consumer.readers:
            if isinstance(reader.queue, Subscription):
                in_flight.update(delivery.destination for delivery in consumer.unacknowledged.values())
                if not reader.queue.redelivers:
                    waiting.update(reader.queue.waiting_by_topic())
    topics = {
        destination.name: DestinationStatistics(
            destination=destination,
            waiting=waiting[destination],
            in_flight=in_flight[destination],
            consumers=len(topic.subscriptions),
            enqueued=topic.counters.enqueued,
            dispatched=topic.counters.dequeued + in_flight[destination],
            dequeued=topic.counters.dequeued,
            expired=0,
            memory_bytes=0,
        )
        for destination, topic in destinations.topics.items()
    }
    return BrokerStatistics(
        queues={destination.name: _of_queue(queue) for destination, queue in destinations.queues.items()},
        topics=topics,
        subscriptions={(key.client_id, key.name): _of_queue(queue) for key, queue in destinations.durables.items()},
        scheduled=len(scheduler.waiting) + len(scheduler.taken),
        connections=sum(login is not None for login in logins.connections.values()),
    )


def _of_queue(queue: MessageQueue) -> DestinationStatistics:
    return DestinationStatistics(
        destination=queue.destination,
        waiting=len(queue.waiting),
        in_flight=len(queue.taken),
        consumers=len(queue.readers),
        memory_bytes=queue.memory_bytes,
        **asdict(queue.counters),
    )
