"""Messages that reach a listener by way of another broker, or another protocol."""

import socket
import struct
from urllib.parse import urlsplit

from pydantic import BaseModel

from jmsframework import Retry, jms_listener
from tests.support.brokers import application_at, collector, template_at
from tests.support.dead_letters import dead_letters
from tests.support.waiting import TIMEOUT, wait_until


class Reading(BaseModel):
    celsius: float


def test_messages_cross_a_network_of_brokers_once_and_in_order(production_activemq, careless_activemq, name):
    sent = [f"order {number} 🚚" for number in range(300)]
    listener, texts = collector(f"network.{name}")
    with application_at(production_activemq.url, listener), template_at(careless_activemq.url) as far:
        far.send_all(f"network.{name}", sent)

        wait_until(lambda: len(texts) >= len(sent))
    assert texts == sent


def test_a_reply_and_a_dead_letter_find_their_way_in_a_network(production_activemq, careless_activemq, name):
    @jms_listener(f"network.{name}", retry=Retry(max_redeliveries=0))
    def double(text: str) -> str:
        return str(2 * int(text))

    with application_at(production_activemq.url, double) as app, template_at(careless_activemq.url) as far:
        assert far.send_and_receive(f"network.{name}", "21", timeout=TIMEOUT).body == "42"
        far.send(f"network.{name}", "no number")

        (letter,) = dead_letters(app.template, name)
        assert "ValueError" in letter.properties["dlqDeliveryFailureCause"]


def publish_over_mqtt(url, topic, payload):
    """MQTT 3.1.1 with QoS 1, for packets under 128 bytes."""

    def text(value):
        return struct.pack(">H", len(value)) + value.encode()

    def exchange(kind, body):
        link.sendall(bytes([kind, len(body)]) + body)
        return link.recv(4, socket.MSG_WAITALL)

    with socket.create_connection((urlsplit(url).hostname, urlsplit(url).port), TIMEOUT) as link:
        assert exchange(0x10, text("MQTT") + b"\x04\x02\x00\x3c" + text("sensor")) == b"\x20\x02\x00\x00"
        assert exchange(0x32, text(topic) + b"\x00\x01" + payload) == b"\x40\x02\x00\x01"
        link.sendall(b"\xe0\x00")


def test_an_mqtt_publisher_reaches_a_topic_listener_and_a_virtual_topics(production_activemq, name):
    readings = []

    @jms_listener(f"topic://VirtualTopic.{name}.*")
    def watch(reading: Reading):
        readings.append(reading)

    store, texts = collector(f"Consumer.store.VirtualTopic.{name}.kitchen")
    with application_at(production_activemq.url, watch, store):
        publish_over_mqtt(production_activemq.auto_urls["mqtt"], f"VirtualTopic/{name}/kitchen", b'{"celsius": 21.5}')

        wait_until(lambda: readings and texts)
    assert (readings, texts) == ([Reading(celsius=21.5)], ['{"celsius": 21.5}'])
