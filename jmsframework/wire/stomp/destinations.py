"""ActiveMQ's STOMP names for destinations."""

from collections.abc import Callable
from functools import lru_cache

from jmsframework.model.destination import (
    Destination,
    Queue,
    TemporaryQueue,
    TemporaryTopic,
    Topic,
    parse_destination,
)

_PREFIXES: dict[type[Destination], str] = {
    Queue: "/queue/",
    Topic: "/topic/",
    TemporaryQueue: "/remote-temp-queue/",
    TemporaryTopic: "/remote-temp-topic/",
}
_ALL_PREFIXES = (*_PREFIXES.values(), "/temp-queue/", "/temp-topic/")
_parse = lru_cache(maxsize=256)(parse_destination)


def has_prefix(name: str) -> bool:
    return name.strip().startswith(_ALL_PREFIXES)


class DestinationNames:
    """The names on one connection, which calls its own temporary destinations `/temp-queue/<any name>`.

    `create` is given such a name when it is first read, and says which destination it stands for.
    """

    def __init__(self, create: Callable[[Destination], Destination] = lambda named: named) -> None:
        self._create = create
        self._own_by_name: dict[str, Destination] = {}
        self._names_of_own: dict[Destination, str] = {}

    def own(self, destination: Destination, alias: str) -> None:
        name = f"/{destination.scheme}/{alias}"
        self._own_by_name[name] = destination
        self._names_of_own[destination] = name

    def disown(self, destination: Destination) -> None:
        self._own_by_name.pop(self._names_of_own.pop(destination, ""), None)

    def write(self, destination: Destination) -> str:
        if "," not in destination.name:
            return self._write_one(destination)
        kind, parts = type(destination), filter(None, map(str.strip, destination.name.split(",")))
        return ",".join(self._write_one(parse_destination(part) if "://" in part else kind(part)) for part in parts)

    def read(self, name: str) -> Destination:
        """A name with no prefix is a queue's. Raises InvalidDestinationError."""
        if "," not in name:
            return self._read_one(name.strip())
        first, *others = (self._read_one(part.strip()) for part in name.split(","))
        kind = type(first)
        return kind(",".join(each.name if type(each) is kind else str(each) for each in (first, *others)))

    def _write_one(self, destination: Destination) -> str:
        return self._names_of_own.get(destination) or _PREFIXES[type(destination)] + destination.name

    def _read_one(self, name: str) -> Destination:
        if name.startswith("/remote-temp-"):
            return parse_destination(name.replace("remote-", "", 1))
        named = _parse(name)
        if not name.startswith("/temp-") or not named.is_temporary:
            return named
        if name not in self._own_by_name:
            self.own(self._create(named), named.name)
        return self._own_by_name[name]
