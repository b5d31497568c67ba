"""STOMP to a broker that could lose messages is refused at the login."""

import socketserver
import threading
from contextlib import contextmanager

import pytest

from jmsframework import JmsTemplate, UnsupportedError
from jmsframework.wire.stomp.frames import FrameParser

ARTEMIS = "ActiveMQ-Artemis/2.44.0 ActiveMQ Artemis Messaging Engine"


@contextmanager
def broker_called(server):
    """A peer that gives this name and confirms every frame. Yields its URL, and the commands that it has read."""
    commands = []

    class Conversation(socketserver.BaseRequestHandler):
        def handle(self):
            parser = FrameParser(2**16, is_server=True)
            while data := self.request.recv(2**16):
                for frame in parser.parse(data):
                    commands.append(frame.command)
                    if frame.command == "CONNECT":
                        name = f"server:{server}\n" if server else ""
                        self.request.sendall(f"CONNECTED\nversion:1.2\n{name}\n\0".encode())
                    elif receipt := frame.headers.get("receipt"):
                        self.request.sendall(f"RECEIPT\nreceipt-id:{receipt}\n\n\0".encode())

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Conversation) as peer:
        threading.Thread(target=peer.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"stomp://127.0.0.1:{peer.server_address[1]}", commands
        finally:
            peer.shutdown()


@pytest.mark.parametrize(
    ("server", "form", "cure"),
    [
        (ARTEMIS, "{}", "it is Artemis.*Use a tcp:// URL"),
        (ARTEMIS, "failover:({}?behavesAsActiveMQ=true)", "it is Artemis.*Use a tcp:// URL"),
        ("RabbitMQ/4.1.0", "{}", "it is RabbitMQ.*Use ActiveMQ Classic or Artemis"),
        ("apache-apollo/1.7.1", "{}", "'apache-apollo/1.7.1'.*behavesAsActiveMQ=true"),
        (None, "{}", "does not say which broker.*behavesAsActiveMQ=true"),
    ],
)
def test_it_is_refused_with_the_cure_before_anything_is_sent(server, form, cure):
    with (
        broker_called(server) as (url, commands),
        pytest.raises(UnsupportedError, match=cure),
        JmsTemplate.from_url(form.format(url)) as template,
    ):
        template.send("orders", "one")

    assert set(commands) == {"CONNECT"}


def test_an_unknown_broker_is_accepted_once_the_user_vouches_for_it(caplog):
    with broker_called("gateway") as (url, commands), JmsTemplate.from_url(f"{url}?behavesAsActiveMQ=true") as template:
        template.send("orders", "one")

    assert "SEND" in commands
    assert "no effect" not in caplog.text
