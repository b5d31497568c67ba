"""Who gets which message, and what each kind of ack does."""

import random

import pytest

from jmsframework import DEAD_LETTER_QUEUE, BrokerError, JmsError, JmsTemplate, MessageTooLargeError, Queue
from jmsframework.broker.selectors.scope import Scope
from jmsframework.wire import commands as wire
from jmsframework.wire.commands import PULL_NO_WAIT, AckType
from jmsframework.wire.primitives import decode_properties
from tests.broker.raw import text_of
from tests.wire.samples import encode

pytestmark = pytest.mark.brokers("tcp")


def test_consumers_take_turns(client, name):
    first, second = client.subscribe(name), client.subscribe(name)

    client.send(name, *"abcd")

    assert sorted([first.texts(2), second.texts(2)]) == [["a", "c"], ["b", "d"]]


def test_consumer_of_higher_priority_is_filled_first(client, name):
    low, high = client.subscribe(name), client.subscribe(name, prefetch=2, priority=5)

    client.send(name, *"abc")

    assert (high.texts(2), low.texts(1)) == (["a", "b"], ["c"])


def test_selector_sees_that_a_message_came_before(client, name):
    client.send(name, "seen", "fresh")
    first = client.subscribe(name)
    first.close(last_seen=first.take(2)[0])

    assert client.subscribe(name, selector="JMSXDeliveryCount = 1").texts(1) == ["fresh"]
    assert client.subscribe(name, selector="JMSRedelivered = TRUE").texts(1) == ["seen"]


def test_no_local_on_a_queue_leaves_its_own_messages_to_others(client, dial, broker_url, name):
    other, selector = dial(broker_url).log_in(), "JMSPriority = 4"
    client.send(name, "own")
    other.send(name, "foreign")

    consumer = client.subscribe(name, selector=selector, no_local=True)
    assert consumer.texts(1) == ["foreign"]
    consumer.close()

    assert sorted(other.subscribe(name, selector=selector).texts(2)) == ["foreign", "own"]


def test_exclusive_consumer_gets_all_and_another_takes_over(client, name):
    plain, exclusive = client.subscribe(name), client.subscribe(name, exclusive=True)
    client.send(name, *"abc")
    exclusive.ack(exclusive.take(3)[0])

    exclusive.close()

    assert plain.texts(2) == ["b", "c"]


def test_group_stays_with_one_consumer_and_a_full_one_holds_up_no_other_group(client, name):
    slow = client.subscribe(name, prefetch=1)
    client.send(name, "a1", group_id="a")
    assert slow.next().message.group_first_for_consumer
    other = client.subscribe(name)

    client.send(name, "a2", group_id="a")
    client.send(name, "b1", "b2", group_id="b")

    assert [(text_of(each), each.message.group_first_for_consumer) for each in other.take(2)] == [
        ("b1", True),
        ("b2", False),
    ]
    slow.close()
    assert other.texts(2) == ["a1", "a2"]


def test_negative_group_sequence_frees_the_group(client, name):
    owner = client.subscribe(name, prefetch=2)
    client.send(name, "first", group_id="g")
    client.send(name, "last", group_id="g", group_sequence=-1)
    assert owner.texts(2) == ["first", "last"]
    other = client.subscribe(name)

    client.send(name, "anew", group_id="g")

    assert other.texts(1) == ["anew"]


def test_backlog_runs_by_priority_then_by_age(client, name):
    queue = f"priority.{name}"
    for text, priority in [("low", 0), ("mid1", 4), ("high", 9), ("mid2", 4)]:
        client.send(queue, text, priority=priority)

    assert client.subscribe(queue).texts(4) == ["high", "mid1", "mid2", "low"]


def test_delivered_ack_and_consumer_control_widen_the_window(client, name):
    client.send(name, *"abcd")
    narrow = client.subscribe(name, prefetch=1)

    narrow.ack(narrow.next(), kind=AckType.DELIVERED)
    assert narrow.texts(1) == ["b"]
    client.ask(wire.ConsumerControl(consumer_id=narrow.id, destination=Queue(name), prefetch=2))
    assert narrow.texts(1) == ["c"]

    assert client.subscribe(name).texts(1) == ["d"]


def test_range_ack_may_start_in_the_middle_and_only_seen_messages_return_marked(client, name):
    client.send(name, *"abcde")
    consumer = client.subscribe(name)
    _, b, c, d, _ = consumer.take(5)

    consumer.ack(b, c)
    consumer.close(last_seen=d)

    returned = client.subscribe(name).take(3)
    assert [(text_of(each), each.redelivery_counter) for each in returned] == [("a", 1), ("d", 1), ("e", 0)]


def test_range_ack_with_a_wrong_count_consumes_nothing(client, name):
    client.send(name, *"abc")
    consumer = client.subscribe(name)

    with pytest.raises(BrokerError, match="Unmatched acknowledge"):
        consumer.ack(*consumer.take(3), message_count=2)

    consumer.close()
    assert client.subscribe(name).texts(3) == ["a", "b", "c"]


def test_lost_connection_returns_its_messages_marked_and_drops_its_transaction(client, dial, broker_url, name):
    client.send(name, "in")
    doomed = dial(broker_url).log_in()
    consumer, transaction = doomed.subscribe(name), doomed.begin()
    consumer.ack(consumer.next(), transaction_id=transaction)
    doomed.send(name, "uncommitted", transaction_id=transaction)

    doomed.close()

    survivor = client.subscribe(name)
    returned = survivor.next()
    client.send(name, "next")
    assert (text_of(returned), returned.redelivery_counter, survivor.texts(1)) == ("in", 1, ["next"])


def test_ack_in_a_transaction_holds_even_if_the_consumer_leaves_before_the_commit(client, name):
    client.send(name, "a", "b")
    consumer, transaction = client.subscribe(name), client.begin()
    consumer.ack(consumer.next(), kind=AckType.INDIVIDUAL, transaction_id=transaction)

    consumer.close()
    client.commit(transaction)

    assert client.subscribe(name).texts(1) == ["b"]


def test_commit_fails_if_an_unconfirmed_send_in_it_failed(client, name):
    transaction = client.begin()
    client.tell(client.message(name, "fine", transaction_id=transaction))
    client.tell(client.message("temp-queue://ID:gone:1", "refused", transaction_id=transaction))

    with pytest.raises(JmsError):
        client.commit(transaction)

    client.send(name, "next")
    assert client.subscribe(name).texts(1) == ["next"]


def test_pull_gets_one_message_or_a_null(client, name):
    consumer = client.subscribe(name, prefetch=0)
    for timeout in (PULL_NO_WAIT, 20):
        consumer.pull(timeout)
        assert consumer.next().message is None

    # A new consumer, since ActiveMQ can lose a pull that comes right behind one that timed out.
    consumer = client.subscribe(name, prefetch=0)
    consumer.pull(wire.PULL_FOREVER)
    client.send(name, "a", "b")

    assert (consumer.texts(1), client.subscribe(name).texts(1)) == (["a"], ["b"])


def test_browser_sees_messages_in_flight_too_and_then_a_null(client, name):
    client.send(name, "a", "b")
    client.subscribe(name, prefetch=1).next()

    assert client.subscribe(name, browser=True).texts(3) == ["a", "b", None]


def test_poisoned_message_is_dead_lettered_with_its_cause(client, name):
    client.send(name, "bad", properties={"test": name})
    consumer = client.subscribe(name)
    poisoned = consumer.next()

    consumer.ack(poisoned, kind=AckType.POISON, poison_cause=wire.Throwable("java.lang.Throwable", "no good"))

    letter = client.subscribe(DEAD_LETTER_QUEUE, selector=f"test = '{name}'").next().message
    assert (letter.message_id, letter.original_destination) == (poisoned.message.message_id, Queue(name))
    assert decode_properties(letter.marshalled_properties)["dlqDeliveryFailureCause"] == "java.lang.Throwable: no good"


@pytest.mark.brokers("embedded-tcp")
def test_two_dead_letters_with_one_message_id_are_both_kept_and_acknowledged_apart(client):
    consumers = [client.subscribe(f"Consumer.{group}.VirtualTopic.x") for group in "AB"]
    client.send("topic://VirtualTopic.x", "bad")
    for consumer in consumers:
        consumer.ack(consumer.next(), kind=AckType.POISON)

    reader = client.subscribe(DEAD_LETTER_QUEUE)
    reader.ack(reader.take(2)[1], kind=AckType.INDIVIDUAL)
    reader.close()

    left = client.subscribe(DEAD_LETTER_QUEUE, browser=True).take(2)
    assert (left[0].message.original_destination, left[1].message) == (Queue("Consumer.A.VirtualTopic.x"), None)


def test_message_above_a_consumers_frame_limit_fails_alone_and_is_dead_lettered_whole(client, dial, broker_url, name):
    client.send(name, "x" * 200_000, "small", properties={"n": 1})
    consumer = dial(broker_url, max_frame_size=2000).log_in().subscribe(name)

    large, small = consumer.take(2)
    consumer.ack(large, kind=AckType.POISON)

    assert "limit is 2000" in large.message.unreadable
    assert (large.message.content, text_of(small)) == (None, "small")
    letters = client.subscribe(DEAD_LETTER_QUEUE, selector=f"JMSMessageID = '{large.message.message_id}'")
    assert letters.texts(1) == ["x" * 200_000]


def test_largest_message_that_a_client_may_send_comes_back_to_it(dial, broker_url, name):
    client = dial(broker_url, max_frame_size=5000).log_in()
    text = "x" * (5000 + 4 - len(encode(client.message(name, ""))))
    with pytest.raises(MessageTooLargeError):
        client.send(name, text + "x")

    client.send(name, text)

    assert client.subscribe(name).texts(1) == [text]


@pytest.mark.brokers("embedded-tcp")
def test_what_the_embedded_broker_lacks_is_not_ignored_in_silence(client, caplog):
    with pytest.raises(JmsError, match="cannot list or remove scheduled"):
        client.send("topic://ActiveMQ.Scheduler.Management", "", properties={"AMQ_SCHEDULER_ACTION": "REMOVEALL"})

    client.subscribe("topic://news", retroactive=True)

    assert "topic://news is retroactive" in caplog.text


def test_selectors_and_priorities_give_what_a_plain_list_would(embedded_broker, name):
    chance, expected = random.Random(1), []
    with JmsTemplate.from_url(f"vm://{name}") as jms:
        for number in range(600):
            colour = chance.randrange(20)  # more selectors than a queue remembers
            if chance.random() < 0.55:
                priority = chance.choice([0, 4, 4, 9])
                jms.send("q", str(number), properties={"colour": colour}, priority=priority, persistent=number % 9 == 0)
                expected.append((-priority, number, colour))
                continue
            wanted = min((each for each in expected if each[2] >= colour), default=None)
            received = jms.receive_and_convert("q", str, selector=f"colour >= {colour}", timeout=0)
            assert received == (wanted and str(wanted[1]))
            if wanted:
                expected.remove(wanted)


def test_polling_with_a_selector_looks_at_each_waiting_message_once(embedded_broker, name, monkeypatch):
    looked_at = []

    def noting_scope(message, converts_strings):
        looked_at.append(message.message_id)
        return Scope(message, converts_strings)

    monkeypatch.setattr("jmsframework.broker.selectors.Scope", noting_scope)
    with JmsTemplate.from_url(f"vm://{name}") as jms:
        jms.send_all("q", ["common"] * 600)
        for number in range(10):
            jms.send("q", str(number), properties={"rare": True})
            assert jms.receive_and_convert("q", str, selector="rare = TRUE") == str(number)

    assert len(looked_at) == 610
