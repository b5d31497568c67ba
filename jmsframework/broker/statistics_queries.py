"""Answers messages sent to `ActiveMQ.Statistics.*`, as ActiveMQ's statistics plugin does. I/O thread only."""

from collections.abc import Iterator
from typing import Any

from jmsframework.broker import names
from jmsframework.broker.consumer import Consumer
from jmsframework.broker.context import Context
from jmsframework.broker.entry import now_ms
from jmsframework.broker.logins import Logins
from jmsframework.broker.router import Router
from jmsframework.broker.statistics import DestinationStatistics, take_snapshot
from jmsframework.broker.topic import Subscription
from jmsframework.model.java_types import Long
from jmsframework.model.message import DEFAULT_PRIORITY
from jmsframework.wire.bodies import encode_body
from jmsframework.wire.commands import BodyKind, WireMessage
from jmsframework.wire.primitives import decode_properties

_DESTINATION = "ActiveMQ.Statistics.Destination"
_BROKER = "ActiveMQ.Statistics.Broker"
_SUBSCRIPTION = "ActiveMQ.Statistics.Subscription"
_END_WITH_NULL = "ActiveMQ.Statistics.Destination.List.End.With.Null"

Figures = dict[str, Any]


def is_query(message: WireMessage) -> bool:
    return message.destination.name.startswith((_DESTINATION, _BROKER, _SUBSCRIPTION))


def answer_query(query: WireMessage, router: Router, logins: Logins) -> None:
    assert query.reply_to is not None
    context, name = router.context, query.destination.name
    if name.startswith(_SUBSCRIPTION):
        answers = _subscriptions(router, logins)
    else:
        snapshot = take_snapshot(router, logins)
        parts = [*snapshot.queues.values(), *snapshot.topics.values()]
        answers = _totals(context, parts) if name.startswith(_BROKER) else _destinations(context, parts, query)
    identity = {"brokerName": context.name, "brokerId": context.broker_id}
    replies = [
        WireMessage(
            kind=BodyKind.MAP,
            producer_id=context.producer_id,
            message_id=context.new_message_id(),
            destination=query.reply_to,
            correlation_id=query.correlation_id,
            type="Advisory",
            priority=DEFAULT_PRIORITY,
            timestamp=now_ms(),
            content=encode_body(BodyKind.MAP, figures and identity | figures),
        )
        for figures in answers
    ]
    router.commit(replies, lambda _: None)


def _destinations(context: Context, parts: list[DestinationStatistics], query: WireMessage) -> Iterator[Figures]:
    name = query.destination.name.removeprefix(_DESTINATION).removeprefix(".")
    wanted = name.replace(_END_WITH_NULL, "")
    patterns = names.split(type(query.destination)(wanted)) if wanted else ()
    for each in parts:
        if any(names.matches(pattern, each.destination) for pattern in patterns):
            yield {"destinationName": str(each.destination)} | _sum(context, [each])
    if wanted != name or _END_WITH_NULL in decode_properties(query.marshalled_properties):
        yield {}


def _totals(context: Context, parts: list[DestinationStatistics]) -> Iterator[Figures]:
    addresses = dict.fromkeys(("openwire", "stomp", "ssl", "stomp+ssl"), "")
    for scheme, _, address in (url.partition("://") for url in context.connector_urls):
        if (key := "openwire" if scheme == "tcp" else scheme) in addresses:
            addresses[key] = f"{scheme}://{address}"
    places = {"vm": f"vm://{context.name}", "dataDirectory": str(context.directory or "")}
    yield _sum(context, parts) | addresses | places


def _sum(context: Context, parts: list[DestinationStatistics]) -> Figures:
    memory, limit = sum(each.memory_bytes for each in parts), int(context.limits.memory_bytes)
    counts = {
        "size": sum(each.waiting + each.in_flight for each in parts if not each.destination.is_topic),
        "enqueueCount": sum(each.enqueued for each in parts),
        "dequeueCount": sum(each.dequeued for each in parts),
        "dispatchCount": sum(each.dispatched for each in parts),
        "expiredCount": sum(each.expired for each in parts),
        "inflightCount": sum(each.in_flight for each in parts),
        "consumerCount": sum(each.consumers for each in parts),
        "memoryUsage": memory,
        "memoryLimit": limit,
    }
    return _longs(counts) | {"memoryPercentUsage": 100 * memory // limit}


def _subscriptions(router: Router, logins: Logins) -> Iterator[Figures]:
    durable_consumers = {}
    for consumer in logins.consumers():
        if consumer.info.subscription_name and consumer.info.destination.is_topic:
            durable_consumers[consumer.client_id, consumer.info.subscription_name] = _of_consumer(consumer)
        else:
            yield _of_consumer(consumer)
    for key, subscription in router.destinations.durables.items():
        active = durable_consumers.get((key.client_id, key.name), {})
        yield active | _of_durable(subscription) | {"clientId": key.client_id, "subscriptionName": key.name}


def _of_consumer(consumer: Consumer) -> Figures:
    info, in_flight = consumer.info, len(consumer.unacknowledged)
    counts = {
        "sessionId": info.consumer_id.session_id,
        "enqueueCounter": consumer.dispatched,
        "dispatchedCounter": consumer.dispatched,
        "dequeueCounter": consumer.dispatched - in_flight,
        "dispatchedQueueSize": in_flight,
    }
    return _longs(counts) | {
        "destinationName": info.destination.name,
        "clientId": consumer.client_id,
        "connectionId": info.consumer_id.connection_id,
        "selector": info.selector,
        "prefetchSize": consumer.prefetch,
        "exclusive": info.exclusive,
    }


def _of_durable(subscription: Subscription) -> Figures:
    counts = {
        "enqueueCounter": subscription.counters.enqueued,
        "dispatchedCounter": subscription.counters.dispatched,
        "dequeueCounter": subscription.counters.dequeued,
        "dispatchedQueueSize": len(subscription.taken),
        "pendingQueueSize": len(subscription.waiting),
    }
    return _longs(counts) | {
        "destinationName": subscription.destination.name,
        "selector": subscription.selector_text or None,
        "active": bool(subscription.readers),
    }


def _longs(counts: dict[str, int]) -> Figures:
    return {name: Long(count) for name, count in counts.items()}
