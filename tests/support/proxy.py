"""A loopback TCP proxy that breaks links in the ways that networks do."""

import contextlib
import re
import socket
import struct
import threading
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from tests.support.ports import HOST, free_port

TO_BROKER = "to broker"
TO_CLIENT = "to client"
BOTH = (TO_BROKER, TO_CLIENT)

_STOMP_COMMIT = rb"COMMIT\n"
# A TransactionInfo: its ConnectionId, its LocalTransactionId, and the step, of which 2 is the commit.
_CONNECTION_ID = rb"\x01\x78\x01..ID:[\w:.-]+"
_OPENWIRE_COMMIT = rb"\x07....\x01" + _CONNECTION_ID + rb"\x01\x6f.{8}" + _CONNECTION_ID + rb"\x02"
# A text message's type and command id, responseRequired, and the start of its ProducerId.
_OPENWIRE_ANSWERED_TEXT = rb"\x1c....\x01\x01\x7b\x01..ID:"


class Proxy:
    """Listens on `url`, which is the target's URL with another port, and forwards to the target.

    Faults strike the links that are open at the time; a client that connects again gets a sound one.
    With `one_byte_at_a_time`, each byte is forwarded in a write of its own.
    """

    def __init__(self, target_url, *, one_byte_at_a_time=False):
        target = urlsplit(target_url)
        self.port = free_port()
        self.url = target_url.replace(f":{target.port}", f":{self.port}", 1)
        self.one_byte_at_a_time = one_byte_at_a_time
        self.connections = 0  # how many were ever accepted
        self._target = (target.hostname, target.port)
        self._links = set()
        self._traps = []
        self._turns_away_next = False
        self._listener = None
        self.accept()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    @property
    def open_connections(self):
        return len(self._links)

    def cut(self):
        """Close the links in good order: both ends read an end of file."""
        for link in self._links.copy():
            link.close()

    def reset(self):
        """Abort the links: both ends get a TCP reset."""
        for link in self._links.copy():
            link.close(reset=True)

    def stall(self):
        """Hold the links' bytes back until `resume`. Senders block once the buffers are full."""
        for link in self._links.copy():
            link.flowing.clear()

    def resume(self):
        for link in self._links.copy():
            link.flowing.set()

    def swallow(self, direction=None):
        """Discard what the links carry, one way or both. That way, not even a close gets through."""
        for link in self._links.copy():
            link.swallowed.update([direction] if direction else BOTH)

    def strand_broker(self):
        """Close the clients' ends only, as a firewall may. The broker goes on believing in its links."""
        self.swallow()
        for link in self._links.copy():
            with contextlib.suppress(OSError):
                link.client.shutdown(socket.SHUT_RDWR)

    def cut_on_commit(self, *, deliver):
        """`cut_on` the next commit."""
        return self._set_trap(_STOMP_COMMIT if self.url.startswith("stomp") else _OPENWIRE_COMMIT, TO_BROKER, deliver)

    def cut_on_answered_text(self):
        """`cut_on` the next OpenWire text message that asks for a Response."""
        return self._set_trap(_OPENWIRE_ANSWERED_TEXT, TO_BROKER, deliver=False)

    def cut_on(self, marker, *, direction=TO_BROKER, deliver=False):
        """Cut the next link to carry these bytes, and return an event that is set when it happens.

        The read that completes them is lost, unless `deliver` is set: then it arrives, but no
        answer to it does.
        """
        return self._set_trap(re.escape(marker), direction, deliver)

    def turn_away_next(self):
        """Accept the next connection and close it, with no word to or from the broker."""
        self._turns_away_next = True

    def refuse(self):
        """Close the port to new connections until `accept`. Open links go on."""
        if self._listener:
            listener, self._listener = self._listener, None
            # Closing a socket does not wake the thread that accepts on it, but a connection does.
            with contextlib.suppress(OSError), socket.create_connection((HOST, self.port)):
                self._acceptor.join()
            listener.close()

    def accept(self):
        if not self._listener:
            self._listener = socket.create_server((HOST, self.port))
            self._acceptor = _start_thread(self._accept, self._listener)

    def close(self):
        self.refuse()
        self.cut()

    def _set_trap(self, pattern, direction, deliver):
        trap = _Trap(re.compile(pattern, re.DOTALL), direction, deliver)
        self._traps.append(trap)
        return trap.sprung

    def _accept(self, listener):
        while True:
            client, _ = listener.accept()
            if self._listener is not listener:
                client.close()
                return
            self.connections += 1
            if self._turns_away_next:
                self._turns_away_next = False
                client.close()
                continue
            try:
                link = _Link(client, socket.create_connection(self._target))
            except OSError:
                client.close()
            else:
                self._links.add(link)
                _start_thread(self._serve, link)

    def _serve(self, link):
        with link.client, link.broker:
            answers = _start_thread(self._forward, link, link.broker, link.client, TO_CLIENT)
            self._forward(link, link.client, link.broker, TO_BROKER)
            answers.join()
        self._links.discard(link)
        link.gone.set()

    def _forward(self, link, source, sink, direction):
        seen = b""
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                link.flowing.wait()
                if link.closing:
                    return
                if direction in link.swallowed:
                    continue
                seen = seen[-_Trap.LONGEST_MARKER :] + data
                if trap := self._spring_trap(direction, seen, len(data)):
                    if trap.deliver:
                        link.swallowed.update(BOTH)
                        sink.sendall(data)
                    trap.sprung.set()
                    link.begin_closing()
                    return
                self._send(sink, data)
        link.flowing.wait()
        if direction not in link.swallowed and not link.closing:
            with contextlib.suppress(OSError):
                sink.shutdown(socket.SHUT_WR)

    def _spring_trap(self, direction, seen, fresh):
        for trap in self._traps.copy():
            ends = (match.end() for match in trap.marker.finditer(seen))
            if trap.direction == direction and any(end > len(seen) - fresh for end in ends):
                # Of two links that carry the marker at once, only one can remove the trap.
                with contextlib.suppress(ValueError):
                    self._traps.remove(trap)
                    return trap
        return None

    def _send(self, sink, data):
        if self.one_byte_at_a_time:
            for index in range(len(data)):
                sink.sendall(data[index : index + 1])
        else:
            sink.sendall(data)


@dataclass(eq=False)
class _Trap:
    LONGEST_MARKER = 1024

    marker: re.Pattern
    direction: str
    deliver: bool
    sprung: threading.Event = field(default_factory=threading.Event)


class _Link:
    """One client's connection, and ours to the broker on its behalf."""

    def __init__(self, client, broker):
        self.client, self.broker = client, broker
        self.swallowed = set()
        self.closing = False
        self.gone = threading.Event()
        self.flowing = threading.Event()
        self.flowing.set()
        for end in (client, broker):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def close(self, *, reset=False):
        if reset:
            self.closing = True
            for end in (self.client, self.broker):
                with contextlib.suppress(OSError):
                    # With no lingering, the close sends a reset. This wakes the reader and sends nothing.
                    end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                    end.shutdown(socket.SHUT_RD)
            self.flowing.set()
            if self.gone.wait(1):
                return
        # This also wakes a thread that is stuck writing to a peer that does not read.
        self.begin_closing()
        self.gone.wait()

    def begin_closing(self):
        self.closing = True
        for end in (self.client, self.broker):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        self.flowing.set()


def _start_thread(target, *arguments):
    thread = threading.Thread(target=target, args=arguments, name="proxy", daemon=True)
    thread.start()
    return thread
