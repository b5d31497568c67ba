"""Wildcards, composite destinations and virtual topics."""

import pytest

from jmsframework import Queue, Topic
from tests.broker.raw import text_of

pytestmark = pytest.mark.brokers("tcp")


@pytest.mark.parametrize("kind", ["queue", "topic"])
@pytest.mark.parametrize(
    ("pattern", "matched"),
    [("a.*", ["a.b", "a.end"]), ("a.>", ["a", "a.b", "a.b.c", "a.end"]), ("*.end", ["a.end"])],
)
def test_wildcard_takes_the_names_that_it_matches(client, name, kind, pattern, matched):
    consumer = client.subscribe(f"{kind}://{name}.{pattern}")
    for suffix in ("b.b", "a", "ab", "a.b", "a.b.c", "a.end"):
        client.send(f"{kind}://{name}.{suffix}", suffix)

    dispatches = consumer.take(len(matched))

    assert sorted(map(text_of, dispatches)) == matched
    assert all(each.destination.name == f"{name}.{text_of(each)}" for each in dispatches)


def test_wildcard_consumer_gets_what_already_waits(client, name):
    client.send(f"{name}.a", "a")
    client.send(f"{name}.b", "b")

    assert sorted(client.subscribe(f"{name}.*").texts(2)) == ["a", "b"]


def test_composite_send_reaches_queues_and_topics(client, name):
    subscriber = client.subscribe(f"topic://{name}.t")
    composite = Queue(f"{name}.a,{name}.b,topic://{name}.t")

    client.send(composite, "all")

    copies = [client.subscribe(f"{name}.a").next(), client.subscribe(f"{name}.b").next(), subscriber.next()]
    assert [copy.message.destination for copy in copies] == [Queue(f"{name}.a"), Queue(f"{name}.b"), Topic(f"{name}.t")]
    assert {copy.message.original_destination for copy in copies} == {composite}


def test_composite_consumer_reads_each_queue(client, name):
    client.send(f"{name}.a", "a")
    client.send(f"{name}.b", "b")

    assert sorted(client.subscribe(f"{name}.a,{name}.b").texts(2)) == ["a", "b"]


def test_virtual_topic_copies_to_each_consumer_queue_even_while_nobody_reads_it(client, name):
    topic = Topic(f"VirtualTopic.{name}")
    queues = [Queue(f"Consumer.{group}.VirtualTopic.{name}") for group in "AB"]
    for queue in queues:
        client.subscribe(queue).close()
    subscriber = client.subscribe(topic)

    client.send(topic, "event")

    assert subscriber.texts(1) == ["event"]
    for queue in queues:
        copy = client.subscribe(queue).next().message
        assert (copy.destination, copy.original_destination) == (queue, topic)


def test_consumer_queue_may_name_virtual_topics_by_a_wildcard(client, name):
    consumer = client.subscribe(f"Consumer.A.VirtualTopic.{name}.>")

    client.send(f"topic://VirtualTopic.{name}.one", "1")
    client.send(f"topic://VirtualTopic.{name}.two.deep", "2")

    assert consumer.texts(2) == ["1", "2"]
