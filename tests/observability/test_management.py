import json
import socket
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection

import pytest

from jmsframework import ConfigurationError, jms_listener, on_shutdown, on_startup
from jmsframework.observability import Metrics
from tests.support.ports import HOST, free_port
from tests.support.waiting import wait_until


@jms_listener("orders")
def bill(order: int): ...


@pytest.fixture
def port():
    return free_port()


def get(port, path):
    with closing(HTTPConnection(HOST, port, timeout=30)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()


def test_health_follows_the_broker(jms, port):
    jms.start(bill, settings={"management.server.port": port})

    status, body = get(port, "/health")
    assert (status, json.loads(body)["status"], json.loads(body)["listeners"]) == (200, "UP", {"bill": "consuming"})
    jms.broker.stop()
    wait_until(lambda: get(port, "/actuator/health?probe")[0] == 503)
    assert json.loads(get(port, "/health")[1])["problem"]
    jms.broker.start()
    wait_until(lambda: get(port, "/health")[0] == 200)


def test_it_is_down_around_the_hooks_and_frees_its_port_for_the_next_start(jms, port):
    statuses = []

    @on_startup
    @on_shutdown
    def probe():
        statuses.append(get(port, "/health")[0])

    app = jms.prepare(probe, settings={"management.server.port": port})
    for _ in range(2):
        with app:
            probe()

    assert statuses == 2 * [503, 200, 503]
    with pytest.raises(ConnectionRefusedError):
        get(port, "/health")


@pytest.mark.parametrize("has_its_own", [False, True])
def test_metrics_are_served_whether_or_not_the_application_has_its_own(jms, port, has_its_own):
    app = jms.start(bill, *[Metrics()] * has_its_own, settings={"management.server.port": port})
    app.template.send("orders", 1)
    jms.wait_until_idle()

    with socket.create_connection((HOST, port)):  # a client that says nothing holds nobody up
        status, body = get(port, "/metrics")

    assert status == 200
    assert 'jms_messages_handled_total{listener="bill"} 1.0' in body
    assert 'jms_messages_sent_total{destination="queue://orders"} 1.0' in body
    assert get(port, "/env")[0] == 404


def test_a_port_that_is_taken_stops_the_start(jms, port):
    jms.start(bill, settings={"management.server.port": port})

    with pytest.raises(ConfigurationError, match=rf"port {port}.*its own management.server.port"):
        jms.start(bill, settings={"management.server.port": port})


WITHOUT_PROMETHEUS = """
import http.client, sys
sys.modules["prometheus_client"] = None
from jmsframework import ConfigurationError, JmsApplication, Settings

port, settings = int(sys.argv[1]), Settings.of({"spring.activemq.broker-url": "vm://a?broker.persistent=false"})
with JmsApplication(settings=settings):
    print("jmsframework.observability" in sys.modules)
with JmsApplication(settings=settings.with_overrides({"management.server.port": port})):
    for path in ("/health", "/metrics"):
        connection = http.client.HTTPConnection("127.0.0.1", port)
        connection.request("GET", path)
        print(connection.getresponse().status)
try:
    from jmsframework.observability import Metrics
except ConfigurationError as error:
    print(error)
"""


def test_nothing_is_imported_when_off_and_health_needs_no_extra(port):
    output = subprocess.check_output([sys.executable, "-c", WITHOUT_PROMETHEUS, str(port)], text=True)

    assert output.split()[:3] == ["False", "200", "404"]
    assert 'pip install ".[metrics]"' in output
