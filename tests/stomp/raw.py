"""A STOMP client that sends frames exactly as a test writes them."""

import socket
from collections import deque
from urllib.parse import urlsplit

from jmsframework.wire.stomp.frames import FrameParser, Version
from tests.support.waiting import TIMEOUT


def address(url):
    parts = urlsplit(url)
    return parts.hostname, parts.port


class RawClient:
    def __init__(self, url, version="1.2", *login):
        """With no version, it sends no CONNECT."""
        self.socket = socket.create_connection(address(url), TIMEOUT)
        self._parser = FrameParser(2**24)
        self._frames = deque()
        if version:
            self.write("CONNECT", f"accept-version:{version}", *login)
            self.welcome = self.read()
            self._parser.version = Version(version)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def write(self, command, *headers, body=b""):
        self.socket.sendall("\n".join([command, *headers, "", ""]).encode() + body + b"\0")

    def ask(self, command, *headers, body=b""):
        """Write a frame that wants a receipt, and give the next frame."""
        self.write(command, *headers, "receipt:asked", body=body)
        return self.read()

    def do(self, command, *headers, body=b""):
        answer = self.ask(command, *headers, body=body)
        assert answer.command == "RECEIPT", (answer.headers, answer.body)

    def read(self):
        """The next frame, or None once the broker has hung up."""
        while not self._frames:
            if not (data := self.socket.recv(65536)):
                return None
            self._frames.extend(self._parser.parse(data))
        return self._frames.popleft()
