import pytest

from jmsframework import IllegalStateError, Long, Queue, Topic
from jmsframework.wire.bodies import decode_body
from tests.support.waiting import wait_until

pytestmark = pytest.mark.brokers("tcp")
END_WITH_NULL = "ActiveMQ.Statistics.Destination.List.End.With.Null"
COUNTS = ("size", "enqueueCount", "dequeueCount", "dispatchCount", "inflightCount", "consumerCount")


@pytest.fixture
def query(client, name):
    """Sends a query, and gives an endless iterator over the replies."""
    replies = Queue(f"replies.{name}")
    consumer = client.subscribe(replies, prefetch=10_000)

    def ask(destination, properties=None):
        client.send(destination, "", reply_to=replies, correlation_id="asked", properties=properties)
        while True:
            reply = consumer.next().message
            assert reply.correlation_id == "asked"
            yield decode_body(reply.kind, reply.content, reply.compressed)

    return ask


def counts_of(query, destination):
    replies = iter(query(destination, {END_WITH_NULL: True}).__next__, {})
    return {reply["destinationName"]: [reply[count] for count in COUNTS] for reply in replies}


def test_queues_are_listed_by_wildcard_and_the_list_ends_with_an_empty_map(client, query, name):
    client.send(f"{name}.a", *"123")
    client.send(f"{name}.b", "1")
    consumer = client.subscribe(f"{name}.a", prefetch=1)
    consumer.ack(consumer.next())
    consumer.next()
    expected = {f"queue://{name}.a": [2, 3, 1, 2, 1, 1], f"queue://{name}.b": [1, 1, 0, 0, 0, 0]}

    wait_until(lambda: counts_of(query, f"ActiveMQ.Statistics.Destination.{name}.>") == expected)

    assert counts_of(query, f"ActiveMQ.Statistics.Destination.{name}.unknown") == {}


def test_topic_is_asked_about_on_a_topic(client, query, name):
    consumer = client.subscribe(Topic(name))
    client.send(Topic(name), *"12")
    consumer.ack(consumer.take(2)[0])
    expected = {f"topic://{name}": [0, 2, 1, 2, 1, 1]}

    wait_until(lambda: counts_of(query, Topic(f"ActiveMQ.Statistics.Destination.{name}")) == expected)


def test_broker_reports_its_name_address_and_totals(client, query, broker_url, name):
    client.send(name, "1")

    totals = next(query("ActiveMQ.Statistics.Broker"))

    assert totals["brokerName"] and broker_url.rpartition(":")[2] in totals["openwire"]
    assert totals["size"] >= 1 and all(type(totals[count]) is Long for count in COUNTS)


@pytest.mark.brokers("embedded-tcp")
def test_subscriptions_include_durable_ones_that_are_offline(client, query):
    client.subscribe("topic://news", subscription_name="daily", selector="n > 1").close()
    client.send("topic://news", "kept", properties={"n": 2})

    replies = query("ActiveMQ.Statistics.Subscription")

    assert next(replies)["prefetchSize"] == 10_000
    durable = next(replies)
    keys = ("destinationName", "subscriptionName", "selector", "active", "pendingQueueSize")
    assert [durable[key] for key in keys] == ["news", "daily", "n > 1", False, 1]


@pytest.mark.brokers("embedded-tcp")
def test_snapshot_covers_queues_topics_subscriptions_and_the_schedule(client, embedded_broker):
    client.subscribe("topic://t", subscription_name="s").close()
    consumers = [client.subscribe(destination, prefetch=1) for destination in ("q", "topic://t")]
    client.send(Queue("q,topic://t"), *"123")
    client.send("q", "later", properties={"AMQ_SCHEDULED_DELAY": 3_600_000})
    for consumer in consumers:
        consumer.ack(consumer.next())

    snapshot = embedded_broker.statistics()

    parts = (snapshot.queues["q"], snapshot.topics["t"], snapshot.subscriptions[client.id.value, "s"])
    figures = [(each.waiting, each.in_flight, each.consumers, each.enqueued, each.dequeued) for each in parts]
    assert figures == [(1, 1, 1, 3, 1), (1, 1, 2, 3, 1), (3, 0, 0, 3, 0)]
    assert (snapshot.scheduled, snapshot.connections) == (1, 1)
    embedded_broker.stop()
    with pytest.raises(IllegalStateError, match="not running"):
        embedded_broker.statistics()
