"""Topics, and the subscriptions that they copy their messages to. I/O thread only."""

from collections import Counter
from dataclasses import dataclass, field

from jmsframework.broker import names
from jmsframework.broker.context import Context, Counters
from jmsframework.broker.entry import Entry
from jmsframework.broker.queue import DeadLetter, MessageQueue
from jmsframework.broker.selectors import compile_selector
from jmsframework.concurrency.logs import get_logger
from jmsframework.model.destination import Destination
from jmsframework.wire.commands import WireMessage

logger = get_logger(__name__)


@dataclass(frozen=True, slots=True)
class DurableName:
    client_id: str
    name: str


@dataclass(slots=True, eq=False)
class TopicState:
    destination: Destination
    subscriptions: list["Subscription"] = field(default_factory=list)
    #: The consumer queues of a virtual topic.
    queues: list[MessageQueue] = field(default_factory=list)
    counters: Counters = field(default_factory=Counters)


class Subscription(MessageQueue):
    """The private queue of one topic consumer. A durable one keeps collecting after its consumer closes."""

    def __init__(
        self,
        context: Context,
        id_: int,
        destination: Destination,
        dead_letter: DeadLetter,
        selector_text: str,
        durable_name: DurableName | None,
    ) -> None:
        super().__init__(context, id_, destination, dead_letter, durable=durable_name is not None)
        self.durable_name = durable_name
        self.redelivers = durable_name is not None
        self.selector_text = selector_text
        self.patterns = names.split(destination)
        self.topics: dict[Destination, TopicState] = {}
        #: For `no_local`: the connection whose messages are left out.
        self.ignored_connection: str | None = None
        self._selector = compile_selector(selector_text) if selector_text else None
        self._warned = False

    def follow(self, topic: TopicState) -> None:
        if topic.destination not in self.topics and any(
            names.matches(each, topic.destination) for each in self.patterns
        ):
            self.topics[topic.destination] = topic
            topic.subscriptions.append(self)

    def wants(self, message: WireMessage) -> bool:
        if message.producer_id.connection_id == self.ignored_connection:
            return False
        return self._selector is None or self._selector(message)

    def waiting_by_topic(self) -> Counter[Destination]:
        """Counts only messages in memory, which is all that a non-durable subscription has."""
        return Counter(entry.message.destination for entry in self._unstored.values())

    def has_room(self) -> bool:
        # A slow consumer must not hold up a topic's publishers, and with them its other consumers.
        return not self.redelivers or super().has_room()

    def add(self, entry: Entry) -> None:
        while not self.redelivers and self.memory_bytes > self._context.limits.topic_backlog_bytes:
            self._discard_oldest()
        super().add(entry)

    def count_consumed(self, destination: Destination) -> None:
        self.counters.dequeued += 1
        if topic := self.topics.get(destination):
            topic.counters.dequeued += 1

    def delete(self) -> None:
        super().delete()
        for topic in self.topics.values():
            topic.subscriptions.remove(self)

    def _count_memory(self, size: int) -> None:
        if self.redelivers:
            super()._count_memory(size)
        else:
            self.memory_bytes += size  # limited by `topic_backlog_bytes`, so it takes no room from the queues

    def _discard_oldest(self) -> None:
        if not self._warned:
            self._warned = True
            logger.warning(
                "A consumer of %s is %d bytes behind, so its oldest messages are being discarded. "
                "To keep them all, use a durable subscription or a virtual topic.",
                self.destination,
                self.memory_bytes,
            )
        oldest = next(iter(self._unstored.values()))
        self.take(oldest)
        self.forget(oldest)
