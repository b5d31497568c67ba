"""`vm://name`: leads a client to its embedded broker, in this process or another, and starts it if need be."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import anyio

from jmsframework.concurrency.io_thread import IoThread
from jmsframework.model.errors import ConfigurationError, IllegalStateError, JmsConnectionError
from jmsframework.transport import local_socket
from jmsframework.transport.link import Link, LinkHandler
from jmsframework.transport.rendezvous import (
    POLL_SECONDS,
    EmbeddedBroker,
    Place,
    RunningBroker,
    parents_broker,
    rendezvous,
)
from jmsframework.transport.url import BrokerAddress
from jmsframework.transport.vm_link import VmLink

#: Makes a broker from its name and its data directory, which is None to keep all in memory.
BrokerFactory = Callable[[str, Path | None], EmbeddedBroker]

_DEFAULT_FOLDER = "jms-data"

_make_broker: BrokerFactory
_find_data_dir: Callable[[], Path]


def register_embedded_broker(make_broker: BrokerFactory, find_data_dir: Callable[[], Path]) -> None:
    """Supply what lies in the layers above: the broker itself, and the search for the default data directory."""
    global _make_broker, _find_data_dir
    _make_broker, _find_data_dir = make_broker, find_data_dir


def resolve_data_dir(given: Path | str | None) -> Path:
    """One spelling for each directory, so that two can be compared."""
    return Path(os.path.realpath(_find_data_dir() if given is None else given))


class VmDialer:
    """Any thread may make one. `dial` is for the I/O thread."""

    def __init__(self, endpoint: BrokerAddress, data_dir: Path | None, patience: float) -> None:
        self.endpoint = endpoint
        options = endpoint.options
        self._patience = patience
        self._may_create = options.flag("create", True)
        persistent, in_url = options.flag("broker.persistent", None), options.text("broker.dataDirectory")
        self._wanted = Place(endpoint.host, None if persistent is False else resolve_data_dir(in_url or data_dir))
        # The settings always give a directory. One with the default's name is taken for the default.
        in_settings = self._may_create and data_dir is not None and data_dir.name != _DEFAULT_FOLDER
        self._names_place = bool(persistent is False or in_url or in_settings)
        self._names_persistence = persistent is True
        #: Where the latest link went. All connections of one client stay with that broker.
        self._place = self._wanted

    @property
    def can_take_over(self) -> bool:
        """Whether this client would serve the store itself, if the process that serves it went away."""
        return self._may_create and self._wanted.store is not None

    async def dial(self, io: IoThread, handler: LinkHandler, *, again: bool) -> Link:
        deadline = anyio.current_time() + self._patience
        while (link := await self._try_once(io, handler, again, deadline)) is None:
            if anyio.current_time() >= deadline and self._place.store is not None:
                raise JmsConnectionError(local_socket.explain_silence(self._place.store))
            await anyio.sleep(POLL_SECONDS)
        return link

    async def _try_once(self, io: IoThread, handler: LinkHandler, again: bool, deadline: float) -> Link | None:
        """None while the store is changing hands."""
        brokers = rendezvous()
        async with brokers.locks[self.endpoint.host]:
            place = self._place = self._choose(brokers.places_named(self.endpoint.host), again)
            if running := brokers.running.get(place):
                return self._link_to(running, io, handler)
            connection = place.store and local_socket.connect(place.store)
            if not connection:
                # A service of this process may be started again, and a new broker in memory would have lost all.
                if not self._may_create or (again and (place.is_service or place.store is None)):
                    raise JmsConnectionError("no broker of that name runs")
                running = await brokers.start_for_client(place, partial(_make_broker, place.name, place.data_dir))
                return self._link_to(running, io, handler) if running else None
        self._place = Place(place.name, place.data_dir)
        with anyio.CancelScope(deadline=deadline):
            return await local_socket.link_once_greeted(io, connection, handler)
        return None

    def _choose(self, running_here: list[Place], again: bool) -> Place:
        place = self._place
        if place in running_here or (again and not place.is_service):
            return place
        for other in running_here:
            if not self._accepts(other):
                raise ConfigurationError(
                    f"this client asks for a broker {_describe(self._wanted)}, but the one of that name in this "
                    f"process is {_describe(other)}. Give them different names, or the same broker.* options. "
                    f"To join whichever one runs, use {self.endpoint}?create=false"
                )
            return other
        if parents := parents_broker(place.name):
            if parents.store is None:
                raise IllegalStateError(
                    "its broker is in the memory of the parent of this forked process, and a second one would not "
                    "have its messages. Make that broker persistent, or give it a connector and use a tcp:// URL"
                )
            if not again and self._accepts(parents):
                return parents
        return place if again or place.store is not None else self._wanted

    def _accepts(self, other: Place) -> bool:
        """A service, or create=false, overrules this client's defaults. Nothing overrules what it has spelled out."""
        if other == self._wanted:
            return True
        is_contradicted = self._names_place or (self._names_persistence and other.store is None)
        return not is_contradicted and (other.is_service or not self._may_create)

    def _link_to(self, running: RunningBroker, io: IoThread, handler: LinkHandler) -> Link:
        self._place = running.place
        running.users += 1
        near, far = VmLink(io, str(self.endpoint)), VmLink(io, "vm")
        near.other, far.other = far, near
        near.handler = handler
        near.before_closed = partial(rendezvous().leave, running)
        far.handler = running.broker.accept(far)
        return near


def _describe(place: Place) -> str:
    return "in memory" if place.store is None else f"on the store {place.store}"
