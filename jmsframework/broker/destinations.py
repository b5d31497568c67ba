"""The broker's queues, topics and durable subscriptions, and which consumer reads which. I/O thread only."""

import itertools
import json

from jmsframework.broker import names
from jmsframework.broker.consumer import Consumer
from jmsframework.broker.context import Context
from jmsframework.broker.queue import DeadLetter, MessageQueue
from jmsframework.broker.selectors import Selector, compile_selector
from jmsframework.broker.store.records import Recovered
from jmsframework.broker.topic import DurableName, Subscription, TopicState
from jmsframework.model.destination import DEAD_LETTER_QUEUE, Destination, Queue, Topic
from jmsframework.model.errors import BrokerError, InvalidDestinationError, ResourceAllocationError, StoreError


class Destinations:
    def __init__(self, context: Context, dead_letter: DeadLetter) -> None:
        self.queues: dict[Destination, MessageQueue] = {}
        self.topics: dict[Destination, TopicState] = {}
        self.durables: dict[DurableName, Subscription] = {}
        self._context = context
        self._dead_letter = dead_letter
        self._log_ids = itertools.count(1)
        # Each of these three is matched against every destination that is created later.
        self._subscriptions: dict[Subscription, None] = {}
        self._virtual_queues: dict[MessageQueue, Topic] = {}
        self._wildcard_consumers: dict[Consumer, list[Destination]] = {}

    def restore(self, recovered: Recovered) -> None:
        self._log_ids = itertools.count(max([0, *recovered.definitions, *recovered.logs]) + 1)
        for id_, definition in recovered.definitions.items():
            log = self._restore(id_, definition)
            if id_ in recovered.logs:
                log.restore(recovered.logs[id_])

    def find(self, destination: Destination) -> MessageQueue | TopicState | None:
        return (self.topics if destination.is_topic else self.queues).get(destination)

    def resolve(self, destination: Destination) -> MessageQueue | TopicState:
        """Find a single destination. Any but a temporary one is created on first use."""
        if found := self.find(destination):
            return found
        if destination.is_temporary:
            raise InvalidDestinationError(f"{destination} does not exist. It was deleted, or its connection has ended.")
        return self.create(destination)

    def create(self, destination: Destination) -> MessageQueue | TopicState:
        if destination != DEAD_LETTER_QUEUE:
            self._check_limit()
        if destination.is_topic:
            return self._add_topic(destination)
        queue = self._add_queue(next(self._log_ids), destination)
        self._define(queue, queue=destination.name)
        return queue

    def delete(self, destination: Destination) -> None:
        """Delete a destination with its messages. Only a temporary one may be in use."""
        queue, topic = self.queues.get(destination), self.topics.get(destination)
        if ((queue and queue.readers) or (topic and topic.subscriptions)) and not destination.is_temporary:
            raise BrokerError(f"{destination} still has an active subscription. Close its consumers first.")
        if queue is not None:
            del self.queues[destination]
            for reader in queue.readers.copy():
                queue.detach(reader)
                reader.consumer.end_search()
            if self._virtual_queues.pop(queue, None):
                for each in self.topics.values():
                    each.queues = [other for other in each.queues if other is not queue]
            queue.delete()
        elif topic is not None:
            del self.topics[destination]
            for subscription in topic.subscriptions:
                del subscription.topics[destination]

    def subscribe(self, consumer: Consumer) -> None:
        info = consumer.info
        selector_text = (info.selector or "").strip()
        selector = compile_selector(selector_text) if selector_text else None
        parts = names.split(info.destination)
        if any(part.is_topic != info.destination.is_topic for part in parts):
            raise InvalidDestinationError(f"{info.destination} mixes queues and topics. Use a consumer for each kind.")
        wildcards = [part for part in parts if names.is_wildcard(part)]
        named = [self.resolve(part) for part in parts if part not in wildcards]
        if info.destination.is_topic:
            subscription = self._subscription_for(consumer, selector_text)
            subscription.ignored_connection = info.consumer_id.connection_id if info.no_local else None
            subscription.attach(consumer)
            return
        if info.no_local:  # no `selector_text`, so that no other consumer resumes from this one's cursor
            consumer.selector = _without_own(selector, info.consumer_id.connection_id)
        else:
            consumer.selector, consumer.selector_text = selector, selector_text
        queues = [queue for queue in named if isinstance(queue, MessageQueue)]
        for wildcard in wildcards:
            queues += [queue for name, queue in self.queues.items() if names.matches(wildcard, name)]
        for queue in dict.fromkeys(queues):
            queue.attach(consumer)
        if wildcards and not info.browser:
            self._wildcard_consumers[consumer] = wildcards

    def unsubscribe(self, consumer: Consumer, last_delivered: int) -> None:
        queues = [reader.queue for reader in consumer.readers]
        consumer.close(last_delivered)
        self._wildcard_consumers.pop(consumer, None)
        for queue in queues:
            if isinstance(queue, Subscription) and queue.durable_name is None:
                self._delete_subscription(queue)

    def delete_durable(self, name: DurableName) -> None:
        subscription = self.durables.get(name)
        if subscription is None:
            raise InvalidDestinationError(f"The client {name.client_id!r} has no durable subscription {name.name!r}.")
        _check_unused(subscription, name)
        del self.durables[name]
        self._delete_subscription(subscription)

    def _subscription_for(self, consumer: Consumer, selector: str) -> Subscription:
        info = consumer.info
        if not info.subscription_name:
            return self._add_subscription(next(self._log_ids), info.destination, selector, None)
        if info.destination.is_temporary:
            raise InvalidDestinationError("A temporary topic cannot have a durable subscription. Use a plain topic.")
        name = DurableName(consumer.client_id, info.subscription_name)
        if existing := self.durables.get(name):
            _check_unused(existing, name)
            if (existing.patterns, existing.selector_text) == (names.split(info.destination), selector):
                return existing
            self.delete_durable(name)
        self._check_limit()
        subscription = self._add_subscription(next(self._log_ids), info.destination, selector, name)
        self._define(
            subscription, topic=info.destination.name, client=name.client_id, name=name.name, selector=selector
        )
        return subscription

    def _add_queue(self, id_: int, destination: Destination) -> MessageQueue:
        queue = MessageQueue(self._context, id_, destination, self._dead_letter, durable=not destination.is_temporary)
        self.queues[destination] = queue
        if source := names.virtual_topic_of(destination):
            self._virtual_queues[queue] = source
            for topic in self._topics_for(source):
                topic.queues.append(queue)
        for consumer, wildcards in self._wildcard_consumers.items():
            if any(names.matches(wildcard, destination) for wildcard in wildcards):
                queue.attach(consumer)
        return queue

    def _add_topic(self, destination: Destination) -> TopicState:
        topic = self.topics[destination] = TopicState(destination)
        topic.queues = [queue for queue, source in self._virtual_queues.items() if names.matches(source, destination)]
        for subscription in self._subscriptions:
            subscription.follow(topic)
        return topic

    def _add_subscription(self, id_: int, topic: Destination, selector: str, name: DurableName | None) -> Subscription:
        subscription = Subscription(self._context, id_, topic, self._dead_letter, selector, name)
        self._subscriptions[subscription] = None
        if name is not None:
            self.durables[name] = subscription
        for pattern in subscription.patterns:
            if not names.is_wildcard(pattern) and pattern not in self.topics:
                self._add_topic(pattern)
            for state in self._topics_for(pattern):
                subscription.follow(state)
        return subscription

    def _delete_subscription(self, subscription: Subscription) -> None:
        del self._subscriptions[subscription]
        subscription.delete()

    def _topics_for(self, pattern: Destination) -> list[TopicState]:
        if names.is_wildcard(pattern):
            return [topic for name, topic in self.topics.items() if names.matches(pattern, name)]
        return [self.topics[pattern]] if pattern in self.topics else []

    def _define(self, log: MessageQueue, **definition: str) -> None:
        if log.stored:
            self._context.store.define(log.id, json.dumps(definition))

    def _restore(self, id_: int, text: str) -> MessageQueue:
        try:
            definition = json.loads(text)
            if "queue" in definition:
                return self._add_queue(id_, Queue(definition["queue"]))
            name = DurableName(definition["client"], definition["name"])
            return self._add_subscription(id_, Topic(definition["topic"]), definition["selector"], name)
        except (AttributeError, KeyError, TypeError, ValueError):
            raise StoreError(f"The message store is damaged: backlog {id_} is unreadable. Restore a backup.") from None

    def _check_limit(self) -> None:
        limit = self._context.limits.destinations
        if len(self.queues) + len(self.topics) + len(self.durables) >= limit:
            raise ResourceAllocationError(
                f"The broker has its limit of {limit} destinations. Use fewer, or raise the limit `destinations`."
            )


def _without_own(selector: Selector | None, connection_id: str) -> Selector:
    return lambda sent: sent.producer_id.connection_id != connection_id and (selector is None or selector(sent))


def _check_unused(subscription: Subscription, name: DurableName) -> None:
    if subscription.readers:
        raise BrokerError(
            f"The durable subscription {name.name!r} of the client {name.client_id!r} is in use. "
            "Close its consumer first."
        )
