"""`vm://name`: where clients meet an embedded broker in their own process. Commands cross as objects."""

import os
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import anyio

from jmsframework.concurrency.io_thread import IoThread
from jmsframework.model.errors import IllegalStateError, JmsConnectionError, JmsError, MessageTooLargeError
from jmsframework.transport.link import Link, LinkHandler
from jmsframework.transport.url import BrokerAddress
from jmsframework.wire.codec import MAX_FRAME_SIZE
from jmsframework.wire.commands import Command, WireMessage


class EmbeddedBroker(Protocol):
    """Runs on the I/O thread."""

    async def start(self) -> None: ...

    async def stop(self) -> None: ...

    def accept(self, link: Link) -> LinkHandler: ...


#: Makes a broker from its name and its data directory, which is None to keep all in memory.
BrokerFactory = Callable[[str, Path | None], EmbeddedBroker]
_factory: BrokerFactory


def register_broker_factory(factory: BrokerFactory) -> None:
    global _factory
    _factory = factory


@dataclass(slots=True)
class _Name:
    broker: EmbeddedBroker | None = None
    users: int = 0
    lock: anyio.Lock = field(default_factory=anyio.Lock)


class Rendezvous:
    """The embedded brokers of this process. One that a client started stops with its last client."""

    def __init__(self) -> None:
        self._names: defaultdict[str, _Name] = defaultdict(_Name)

    def names_in_use(self) -> set[str]:
        return {name for name, entry in self._names.copy().items() if entry.broker is not None}

    async def publish(self, name: str, broker: EmbeddedBroker) -> None:
        """Start a broker that stays until it is withdrawn."""
        entry = self._names[name]
        async with entry.lock:
            if entry.broker is not None:
                raise IllegalStateError(
                    f"A broker named {name!r} already runs in this process. Give this one another name, "
                    f"or start it before anything connects to vm://{name}."
                )
            await broker.start()
            entry.broker, entry.users = broker, 1

    async def withdraw(self, name: str, broker: EmbeddedBroker) -> None:
        entry = self._names[name]
        async with entry.lock:
            if entry.broker is broker:
                entry.broker = None
                await broker.stop()

    async def join(self, name: str, create: Callable[[], EmbeddedBroker] | None) -> EmbeddedBroker:
        entry = self._names[name]
        async with entry.lock:
            if entry.broker is None:
                if _parents_brokers.get(name) == os.getppid():
                    raise IllegalStateError(
                        "its broker runs in the parent of this forked process, and a second one would not have its "
                        "messages. Give that broker a connector, and use a tcp:// URL"
                    )
                if create is None:
                    raise JmsConnectionError("no broker of that name runs in this process")
                broker = create()
                await broker.start()
                entry.broker, entry.users = broker, 0
            entry.users += 1
            return entry.broker

    async def leave(self, name: str, broker: EmbeddedBroker) -> None:
        entry = self._names[name]
        async with entry.lock:
            if entry.broker is broker:
                entry.users -= 1
                if not entry.users:
                    entry.broker = None
                    await broker.stop()


_rendezvous = Rendezvous()
# The brokers that ran when this process was forked, each with the id of the process that has it.
_parents_brokers: dict[str, int] = {}


def rendezvous() -> Rendezvous:
    return _rendezvous


def _forget_brokers() -> None:
    global _rendezvous
    _parents_brokers.update(dict.fromkeys(_rendezvous.names_in_use(), os.getppid()))
    _never_finalized.append(_rendezvous)
    _rendezvous = Rendezvous()


# Finalizing a parent's broker would close its store.
_never_finalized: list[Rendezvous] = []

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_brokers)


class VmLink(Link):
    """One of two ends."""

    def __init__(self, io: IoThread, peer: str) -> None:
        self.peer = peer
        self.other: VmLink
        #: Awaited before the handler hears that the link is closed.
        self.before_closed: Callable[[], Awaitable[None]] | None = None
        self._io = io
        self._inbox: list[Command] = []
        self._paused = False
        self._closed = False

    def send(self, command: Command) -> None:
        if isinstance(command, WireMessage) and command.size > MAX_FRAME_SIZE:
            raise MessageTooLargeError(
                f"The message has {command.size} bytes, above the frame limit of {MAX_FRAME_SIZE}. "
                "Split it, or send a reference to the data."
            )
        if not self._closed:
            if not self.other._inbox:
                # Through the loop, so that a busy pair of ends cannot starve the sockets.
                self._io.loop.call_soon(self._io.run_batch, self.other._deliver)
            self.other._inbox.append(command)

    def close(self) -> None:
        self._end(None)
        self.other._end(JmsConnectionError("the peer closed the link"))

    def abort(self, error: JmsError) -> None:
        self._end(error)
        self.close()

    def pause_reading(self) -> None:
        self._paused = True

    def resume_reading(self) -> None:
        self._paused = False
        self._io.after_batch(self._deliver)

    def _deliver(self) -> None:
        if self._inbox and not self._paused:
            commands, self._inbox = self._inbox, []
            self.handler.link_received(commands)

    def _end(self, error: JmsError | None) -> None:
        async def tell_handler() -> None:
            self._paused = False
            self._deliver()
            try:
                if self.before_closed is not None:
                    await self.before_closed()
            finally:
                self.handler.link_closed(error)

        if not self._closed:
            self._closed = True
            self._io.run(tell_handler)


class VmDialer:
    def __init__(self, endpoint: BrokerAddress, data_dir: Path) -> None:
        self.endpoint = endpoint
        options = endpoint.options
        self._may_create = options.flag("create", True)
        data_dir = Path(options.text("broker.dataDirectory") or data_dir).absolute()
        self._data_dir = data_dir if options.flag("broker.persistent", True) else None

    async def dial(self, io: IoThread, handler: LinkHandler, *, again: bool) -> Link:
        name, brokers = self.endpoint.host, rendezvous()
        # A broker that went away was someone's BrokerService: a new one in its place would not have its data.
        may_create = self._may_create and not again
        create = (lambda: _factory(name, self._data_dir)) if may_create else None
        with anyio.CancelScope(shield=True):  # a half-started broker would keep its directory locked
            broker = await brokers.join(name, create)
        near, far = VmLink(io, str(self.endpoint)), VmLink(io, "vm")
        near.other, far.other = far, near
        near.handler = handler
        near.before_closed = lambda: brokers.leave(name, broker)
        far.handler = broker.accept(far)
        return near
