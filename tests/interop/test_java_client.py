"""What ActiveMQ's Java client does on its own broker, it does on ours."""

from contextlib import ExitStack, contextmanager

import pytest

from jmsframework import BrokerService, ConnectionFactory, JmsTemplate
from tests.jms.steps import bodies, counted, send, take
from tests.support.dead_letters import dead_letters
from tests.support.java import JavaError
from tests.support.ports import HOST, free_port
from tests.support.waiting import TIMEOUT

pytestmark = pytest.mark.brokers("tcp")

AT_ONCE = "jms.redeliveryPolicy.initialRedeliveryDelay=0&jms.redeliveryPolicy.redeliveryDelay=0"


@pytest.mark.parametrize("form", ["{}?", "failover:({})?"])
@pytest.mark.parametrize(
    ("ack", "left"),
    [
        ("auto", [("c", 1)]),
        ("dups_ok", [("c", 1)]),
        ("client", [("b", 2), ("c", 1)]),
        ("individual", [("b", 2), ("c", 1)]),
        ("transacted", [("b", 2), ("c", 1)]),
    ],
)
def test_each_ack_mode_leaves_the_right_messages(java, broker_url, session, name, form, ack, left):
    send(session, name, *"abc")

    with java.connect(form.format(broker_url) + AT_ONCE, ack=ack) as peer:
        consumer = peer.subscribe(name)
        assert consumer.receive().body == "a"
        peer.commit() if ack == "transacted" else peer.acknowledge()
        assert consumer.receive().body == "b"

    assert counted(take(session.create_consumer(name), len(left))) == left


def test_a_message_that_java_keeps_rolling_back_is_dead_lettered(java, broker_url, template, name):
    template.send(name, "poison")

    with java.connect(f"{broker_url}?{AT_ONCE}&jms.redeliveryPolicy.maximumRedeliveries=2", ack="transacted") as peer:
        consumer = peer.subscribe(name)
        for count in (1, 2, 3):
            assert consumer.receive().delivery_count == count
            peer.rollback()

        [dead] = dead_letters(template, name)
    assert "RedeliveryPolicy" in dead.properties["dlqDeliveryFailureCause"]


def test_java_browses_and_pulls(java, broker_url, session, name):
    send(session, name, "a", "b")

    with java.connect(f"{broker_url}?jms.prefetchPolicy.queuePrefetch=0") as peer:
        assert bodies(peer.browse(name)) == ["a", "b"]
        consumer = peer.subscribe(name)
        assert [consumer.receive().body, consumer.receive(0).body, consumer.receive(0.02)] == ["a", "b", None]


def test_python_takes_over_a_durable_subscription_from_java(java, broker_url, session, name):
    with java.connect(broker_url, client_id=name) as peer:
        peer.subscribe(f"topic://{name}", durable="audit")
    send(session, f"topic://{name}", "kept")

    with ConnectionFactory(broker_url).create_connection(client_id=name) as connection:
        connection.start()
        assert bodies(take(connection.create_session().create_durable_subscriber(name, "audit"), 1)) == ["kept"]


def test_a_refusal_reaches_java_as_the_exception_that_jms_names(java, broker_url, name):
    with java.connect(broker_url, client_id=name) as peer:
        with pytest.raises(JavaError, match=r"^javax\.jms\.InvalidClientIDException"):
            java.connect(broker_url, client_id=name)
        with pytest.raises(JavaError, match=r"^javax\.jms\.InvalidDestinationException"):
            peer.unsubscribe("unknown")


def test_a_failover_client_carries_on_across_a_restart_of_our_broker(java, name, tmp_path):
    url = f"tcp://{HOST}:{free_port()}"

    @contextmanager
    def running():
        with BrokerService(name, data_dir=tmp_path) as broker:
            broker.add_connector(url)
            with JmsTemplate.from_url(url) as template:
                yield template

    with ExitStack() as stack:
        with running() as template:
            peer = stack.enter_context(java.connect(f"failover:({url})?maxReconnectDelay=50", client_id=name))
            orders, events = peer.subscribe("orders"), peer.subscribe("topic://events", durable="audit")
            replies = peer.temporary_queue()
            reply_consumer = peer.subscribe(replies)
            peer.send("from.java", "text", "before")

        with running() as template:
            template.send("orders", "order")
            template.send("topic://events", "event")
            peer.send("from.java", "text", "after", reply_to=replies)
            before, after = (template.receive("from.java", timeout=TIMEOUT) for _ in range(2))
            template.send(after.reply_to, "reply")

            assert bodies([before, after]) == ["before", "after"]
            assert bodies(each.receive() for each in (orders, events, reply_consumer)) == ["order", "event", "reply"]
            stack.close()
