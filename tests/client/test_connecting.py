"""Each way of not getting in has its own error, which names the address and the cause but never a secret."""

import logging
import socket
import threading
import traceback
from contextlib import suppress

import pytest

from jmsframework import (
    BrokerService,
    JmsConnectionError,
    JmsError,
    JmsSecurityError,
    JmsTemplate,
    WrongProtocolError,
)
from jmsframework.wire.codec import WireOptions
from jmsframework.wire.openwire import OpenWireCodec
from tests.support.activemq import ADMIN
from tests.support.brokers import application_at, collector
from tests.support.ports import HOST, free_port
from tests.support.waiting import wait_until

SECRET = "hunter2"


@pytest.fixture(params=["embedded", "activemq"])
def guarded(request, name):
    """The addresses, by scheme, of a broker that knows ADMIN."""
    if request.param == "activemq":
        broker = request.getfixturevalue("secured_activemq")
        yield {"tcp": f"{HOST}:{broker.port}", "stomp": f"{HOST}:{broker.stomp_port}"}
        return
    with BrokerService(name, persistent=False, users={ADMIN.name: ADMIN.password}) as broker:
        yield {scheme: broker.add_connector(f"{scheme}://{HOST}:0").partition("//")[2] for scheme in ("tcp", "stomp")}


def failure_of(url):
    with JmsTemplate.from_url(url, ADMIN.name, SECRET) as template, pytest.raises(JmsError) as raised:
        template.send("orders", "never sent")
    text = str(raised.value)
    assert url.partition("?")[0] in text
    assert text.endswith("The message was not sent.")
    assert SECRET not in text
    return raised.value


@pytest.mark.parametrize("scheme", ["tcp", "stomp"])
def test_a_closed_port(scheme):
    error = failure_of(f"{scheme}://{HOST}:{free_port()}")
    assert type(error) is JmsConnectionError
    assert "Connection refused. Check that the broker is running" in str(error)


@pytest.mark.parametrize(
    ("scheme", "option", "cause"),
    [
        ("tcp", "jms.connectResponseTimeout", "sent no greeting within 0.1s"),
        ("stomp", "jms.connectResponseTimeout", "sent no greeting within 0.1s"),
        ("ssl", "connectionTimeout", "no answer within 0.1s"),
    ],
)
def test_a_mute_socket(scheme, option, cause):
    with socket.create_server((HOST, 0)) as mute:
        assert cause in str(failure_of(f"{scheme}://{HOST}:{mute.getsockname()[1]}?{option}=100"))


def test_a_peer_that_greets_and_then_says_nothing():
    def greet():
        connection, _ = server.accept()
        with connection, suppress(OSError):
            connection.sendall(b"".join(OpenWireCodec(WireOptions()).outgoing))
            while connection.recv(4096):
                pass

    def cause():
        threading.Thread(target=greet, daemon=True).start()
        return str(failure_of(f"tcp://{HOST}:{server.getsockname()[1]}?jms.connectResponseTimeout=200"))

    with socket.create_server((HOST, 0)) as server:
        wait_until(lambda: "did not answer the login within 0.2s" in cause())  # a late greeting is another cause


@pytest.mark.parametrize("scheme", ["tcp", "stomp"])
def test_a_wrong_password_fails_a_send_and_stops_an_application_even_under_failover(guarded, scheme):
    url = f"{scheme}://{guarded[scheme]}"
    error = failure_of(url)
    assert type(error) is JmsSecurityError
    assert "refused the user 'admin'" in str(error)

    app = application_at(f"failover:({url})", collector("orders")[0], user=ADMIN.name, password=SECRET)
    with pytest.raises(JmsSecurityError):
        app.start()
    assert not app.health()


@pytest.mark.parametrize(
    ("scheme", "port", "cause"), [("tcp", "stomp", "STOMP, not OpenWire"), ("stomp", "tcp", "OpenWire, not STOMP")]
)
def test_the_other_protocols_port(guarded, scheme, port, cause):
    error = failure_of(f"{scheme}://{guarded[port]}")
    assert type(error) is WrongProtocolError
    assert cause in str(error)


@pytest.mark.parametrize("scheme", ["tcp", "stomp"])
@pytest.mark.parametrize(
    "form",
    [
        "{scheme}://admin:{password}@{address}",
        "{scheme}://{address}?jms.userName=admin&jms.password={password}",
        "failover:({scheme}://{address}?jms.password={password})?jms.userName=admin&mistyped.password={password}",
    ],
)
def test_a_password_in_the_url_logs_in_and_shows_nowhere(name, proxy, caplog, scheme, form):
    caplog.set_level(logging.DEBUG)
    listener, seen = collector(name)
    with BrokerService(name, persistent=False, users={"admin": f"{SECRET}&@ ü"}) as broker:
        link = proxy(broker.add_connector(f"{scheme}://{HOST}:0"))
        url = form.format(scheme=scheme, address=f"{HOST}:{link.port}", password=f"{SECRET}%26%40%20%C3%BC")
        with application_at(url, listener) as app:
            link.cut()
            app.template.send(name, "logged in")
            wait_until(lambda: seen)
            shown = [app, app.settings, app.health(), app.template, app.listeners, app.template.pool_stats(), broker]
        with pytest.raises(JmsSecurityError) as refused:
            application_at(url.replace("%26", ""), listener).start()

    assert "Reconnecting" in caplog.text
    assert SECRET not in repr(shown) + caplog.text + "".join(traceback.format_exception(refused.value))


def test_a_password_in_the_url_keeps_an_escaped_space_at_its_end(name):
    with BrokerService(name, persistent=False, users={"admin": f"{SECRET} "}) as broker:
        url = f"{broker.add_connector(f'tcp://{HOST}:0')}?jms.userName=admin&jms.password={SECRET}%20"
        with JmsTemplate.from_url(url) as template:
            assert template.send(name, "logged in")


@pytest.mark.parametrize("scheme", ["tcp", "stomp"])
@pytest.mark.parametrize("tail", ["\0", "\udc80", "x" * 70_000], ids=["NUL", "lone surrogate", "overlong"])
def test_a_password_that_no_frame_can_carry_is_refused_unquoted(name, caplog, scheme, tail):
    with BrokerService(name, persistent=False, users={"admin": "other"}) as broker:
        url = broker.add_connector(f"{scheme}://{HOST}:0")
        with JmsTemplate.from_url(url, "admin", SECRET + tail) as template, pytest.raises(JmsError) as refused:
            template.send(name, "never sent")

    assert SECRET not in caplog.text + "".join(traceback.format_exception(refused.value))
