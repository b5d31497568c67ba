"""Flat keys and values that remember where they came from, and relaxed ways to look them up."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from enum import Enum, auto
from functools import cached_property, lru_cache
from typing import NamedTuple, Self

from pydantic import BaseModel

from jmsframework.model.errors import ConfigurationError

MAX_DEPTH = 50

_SEGMENT = re.compile(r"\[([^\[\]]*)\]|([^.\[]+)")
_WORD_BREAK = re.compile(r"[-_]|(?<=[a-z0-9])(?=[A-Z])")


class Source(Enum):
    FILE = auto()
    MOUNTED = auto()
    ENVIRONMENT = auto()
    CODE = auto()


@dataclass(frozen=True, slots=True)
class Property:
    """One key with its value. The path is spelled as it was typed."""

    path: tuple[str, ...]
    value: object = field(repr=False)
    origin: str
    source: Source

    @property
    def key(self) -> str:
        if self.source is Source.ENVIRONMENT:
            return ".".join(self.path).lower()
        return ".".join(self.path)


Layer = list[Property]
"""One document, or the environment: what replaces a list whole."""


def split_key(key: str) -> tuple[str, ...]:
    """Split at dots, except inside brackets: `a.b[c.d][0]` has four parts."""
    return tuple(exact or plain for exact, plain in _SEGMENT.findall(key))


@lru_cache(maxsize=4096)
def uniform(name: str) -> str:
    """The form in which `broker-url`, `brokerURL` and `broker_url` are equal."""
    return name.replace("-", "").replace("_", "").strip().lower()


def from_mapping(values: Mapping[str, object], origin: str) -> Layer:
    """Flatten nested mappings, lists and models."""

    def flatten(path: tuple[str, ...], value: object) -> Iterator[Property]:
        if len(path) > MAX_DEPTH:
            raise ConfigurationError(f"{origin}: {path[0]} is nested more than {MAX_DEPTH} levels deep.")
        if isinstance(value, BaseModel):
            value = {name: item for name, item in value if name in value.model_fields_set}
        elif is_dataclass(value):
            value = {each.name: getattr(value, each.name) for each in fields(value)}
        if isinstance(value, Mapping) and value:
            for key, item in value.items():
                yield from flatten(path + split_key(str(key)), item)
        elif isinstance(value, list | tuple) and value:
            for index, item in enumerate(value):
                yield from flatten((*path, str(index)), item)
        elif path:
            yield Property(path, value, origin, Source.CODE)

    return list(flatten((), values))


def from_environment(environ: Mapping[str, str]) -> Layer:
    return [
        Property(tuple(re.findall(r"[^_.\[\]]+", name)), value, f"variable {name}", Source.ENVIRONMENT)
        for name, value in environ.items()
    ]


class Entry(NamedTuple):
    """A property seen from a branch: `rest` is what remains of its path."""

    rest: tuple[str, ...]
    rank: int
    property: Property


@dataclass(frozen=True)
class Branch:
    """The properties at and below one key, weakest first."""

    entries: list[Entry]
    _visited: dict[str, "Branch"] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def root(cls, layers: Iterable[Layer]) -> Self:
        return cls([Entry(item.path, rank, item) for rank, layer in enumerate(layers) for item in layer])

    def __bool__(self) -> bool:
        return bool(self.entries)

    @property
    def leaf(self) -> Property | None:
        """The strongest value of this very key."""
        return next((entry.property for entry in reversed(self.entries) if not entry.rest), None)

    def child(self, name: str) -> "Branch":
        if name not in self._visited:
            self._visited[name] = Branch(list(self._entries_under(name)))
        return self._visited[name]

    def _entries_under(self, name: str) -> Iterator[Entry]:
        whole = uniform(name)
        words = _WORD_BREAK.sub(" ", name).lower().split()
        for position in sorted(n for first in {whole, *words[:1]} for n in self._positions.get(first, [])):
            rest, rank, item = self.entries[position]
            if uniform(rest[0]) == whole:
                yield Entry(rest[1:], rank, item)
            # In a variable's name, an underscore may stand for a dash as well as for a dot.
            elif item.source is Source.ENVIRONMENT and list(map(uniform, rest[: len(words)])) == words:
                yield Entry(rest[len(words) :], rank, item)

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        """Where the entries stand, by their next name."""
        positions: dict[str, list[int]] = {}
        for position, entry in enumerate(self.entries):
            if entry.rest:
                positions.setdefault(uniform(entry.rest[0]), []).append(position)
        return positions

    def at(self, key: str) -> "Branch":
        branch = self
        for name in split_key(key):
            branch = branch.child(name)
        return branch

    def children(self, *, whole_path: bool = False) -> dict[str, "Branch"]:
        """Group by the next name as typed or, for a map of plain values, by all the remaining names."""
        groups: dict[str, Branch] = {}
        for rest, rank, item in self.entries:
            if not rest:
                continue
            taken = len(rest) if whole_path else 1
            name = ".".join(rest[:taken])
            if item.source is Source.ENVIRONMENT:
                # A variable cannot spell case or dashes, so it overrides the key that it resembles.
                letters = uniform(name.replace(".", ""))
                name = next((key for key in groups if uniform(key.replace(".", "")) == letters), name.lower())
            groups.setdefault(name, Branch([])).entries.append(Entry(rest[taken:], rank, item))
        return groups

    def strongest_list(self) -> "Branch":
        """The value or the numbered items of the strongest layer that has either."""
        entries = [entry for entry in self.entries if not entry.rest or entry.rest[0].isdecimal()]
        return Branch([entry for entry in entries if entry.rank == entries[-1].rank])
