"""stomp.py, made as safe as ours: persistent, a receipt for each send, an ack after parsing."""

import itertools
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import stomp

from benchmarks.contenders.common import (
    CALLERS,
    Countdown,
    Event,
    Run,
    Stopwatch,
    serve,
    time_each,
    time_threads,
)

PERSISTENT = {"persistent": "true"}


class Client(stomp.ConnectionListener):
    def __init__(self, url: str) -> None:
        address = urlsplit(url)
        self.stomp = stomp.Connection12([(address.hostname, address.port)], auto_decode=False)
        self.stomp.set_listener("", self)
        self.stomp.connect(wait=True)
        self.stomp.transport.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._numbers = itertools.count()
        self._awaited: dict[str, threading.Lock] = {}

    def on_receipt(self, frame: Any) -> None:
        if gate := self._awaited.pop(frame.headers["receipt-id"], None):
            gate.release()

    def confirmed(self, call: Callable[..., object], *arguments: object, **headers: object) -> None:
        receipt = str(next(self._numbers))
        gate = self._awaited[receipt] = threading.Lock()
        gate.acquire()
        call(*arguments, receipt=receipt, **headers)
        gate.acquire()

    def send(self, run: Run, number: int) -> None:
        self.confirmed(self.stomp.send, f"/queue/{run.target}", run.event(number).model_dump_json(), **PERSISTENT)


@contextmanager
def connected(url: str) -> Iterator[Client]:
    client = Client(url)
    yield client
    client.confirmed(client.stomp.begin, "flush")  # its receipt follows all that came before
    client.stomp.disconnect()


def drain(run: Run, *, ack_every: int) -> Stopwatch:
    countdown, numbers = Countdown(run.count), itertools.count(1)

    def on_message(frame: Any) -> None:
        Event.model_validate_json(frame.body)
        if (run.count - next(numbers)) % ack_every == 0:
            client.stomp.ack(frame.headers["ack"])
        countdown.tick()

    with connected(run.url) as client:
        client.on_message = on_message
        mode = "client-individual" if ack_every == 1 else "client"
        client.stomp.subscribe(f"/queue/{run.source}", "1", mode, headers={"activemq.prefetchSize": 1000})
        countdown.done.wait()
    return countdown


drain_each = partial(drain, ack_every=1)
drain_cumulative = partial(drain, ack_every=100)


def concurrent_own(run: Run) -> Stopwatch:
    with ExitStack() as stack:
        clients = [stack.enter_context(connected(run.url)) for _ in range(CALLERS)]
        return time_threads(run.count, lambda caller, number: clients[caller].send(run, number))


def single(run: Run) -> Stopwatch:
    with connected(run.url) as client:
        return time_each(run.count, partial(client.send, run))


def batches(run: Run) -> Stopwatch:
    with connected(run.url) as client, Stopwatch() as watch:
        for batch in run.event.batches(run.count):
            transaction = client.stomp.begin()
            for event in batch:
                body = event.model_dump_json()
                client.stomp.send(f"/queue/{run.target}", body, transaction=transaction, **PERSISTENT)
            client.confirmed(client.stomp.commit, transaction)
    return watch


def non_persistent(run: Run) -> Stopwatch:
    with connected(run.url) as client, Stopwatch() as watch:
        for number in range(run.count - 1):
            client.stomp.send(f"/queue/{run.target}", run.event(number).model_dump_json())
        client.confirmed(client.stomp.send, f"/queue/{run.target}", run.event(run.count).model_dump_json())
    return watch


if __name__ == "__main__":
    serve(globals())
