"""Shapes flat properties for a model, led by its annotations, and words what pydantic refuses."""

import dataclasses
import os
from collections.abc import Callable, Collection, Mapping
from datetime import timedelta
from enum import Enum
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel, Secret, SecretBytes, SecretStr, ValidationError
from pydantic_core import ErrorDetails

from jmsframework.config.masking import MASK
from jmsframework.config.placeholders import Expansion
from jmsframework.config.properties import Branch, Property, Source
from jmsframework.config.values import match_choice
from jmsframework.model.durations import DURATION_FORM, parse_duration
from jmsframework.model.errors import ConfigurationError

T = TypeVar("T")

UNSET: Any = object()

_SECRETS = (SecretStr, SecretBytes, Secret)
_FORMS = {
    "bool_parsing": "must be true or false",
    "int_parsing": "must be a whole number",
    "float_parsing": "must be a number",
    "missing": "is required, but not set",
}


class Place(NamedTuple):
    """One spot in the model: as a user's key, and as pydantic's error location."""

    key: str
    location: tuple[str | int, ...] = ()

    def field(self, name: str) -> "Place":
        return Place(f"{self.key}.{name.replace('_', '-')}".lstrip("."), (*self.location, name))

    def section(self, name: str) -> "Place":
        """One of a map's sections, under its name as it was typed."""
        return self.item(name) if "." in name else Place(f"{self.key}.{name}", (*self.location, name))

    def item(self, index: str | int) -> "Place":
        return Place(f"{self.key}[{index}]", (*self.location, index))


class Binder:
    """Binds once. Afterwards `origins` tells where each key was set, and `used` what was looked at."""

    def __init__(self, root: Branch, directory: Path) -> None:
        self._root = root
        self._directory = directory
        self._keys: dict[tuple[str | int, ...], str] = {}
        self._secrets: list[str] = []
        self.origins: dict[str, str] = {}
        self.used: set[int] = set()
        self.values_for_sections: list[tuple[str, Property]] = []

    @property
    def keys(self) -> Collection[str]:
        """Each key that was looked for, set or not."""
        return self._keys.values()

    def shape(self, branch: Branch, annotation: Any, place: Place) -> Any:
        """What to give pydantic for this annotation, or UNSET."""
        self._keys[place.location] = place.key
        branch = self._since_reset(branch)
        if not branch:
            return UNSET
        kind, arguments = _unwrap(annotation)
        if kind is Any:
            kind = _guess(branch)
        if _is_section(kind):
            return self._section(branch, kind, place)
        if _is_a(kind, Mapping):
            return self._map(branch, arguments[1] if arguments else Any, place)
        if _is_collection(kind):
            return self._list(branch, kind, arguments, place)
        return self._single(branch, kind, arguments, place)

    def validated(self, validate: Callable[[], T]) -> T:
        try:
            return validate()
        except ValidationError as error:
            problems = dict.fromkeys(map(self._explain, error.errors()))
        # Raised out here because pydantic's error holds the input, secrets and all.
        raise ConfigurationError("\n".join(problems))

    def _since_reset(self, branch: Branch) -> Branch:
        """None, which only code can give, cancels all that weaker layers say at and below a key."""
        resets = [n for n, (rest, _, item) in enumerate(branch.entries, 1) if not rest and item.value is None]
        if not resets:
            return branch
        self.used.update(id(entry.property) for entry in branch.entries[: resets[-1]])
        return Branch(branch.entries[resets[-1] :])

    def _section(self, branch: Branch, model: Any, place: Place) -> Any:
        self._skip_own_value(branch, place)
        values = {
            name: self.shape(branch.child(name), annotation, place.field(name))
            for name, annotation in _fields(model).items()
        }
        return {name: value for name, value in values.items() if value is not UNSET} or UNSET

    def _map(self, branch: Branch, annotation: Any, place: Place) -> Any:
        self._skip_own_value(branch, place)
        kind, _ = _unwrap(annotation)
        plain = not (kind is Any or _is_section(kind) or _is_a(kind, Mapping) or _is_collection(kind))
        values = {
            name: self._item(child, annotation, (place.section if _is_section(kind) else place.item)(name))
            for name, child in branch.children(whole_path=plain).items()
        }
        self.origins[place.key] = branch.entries[-1].property.origin
        return {name: value for name, value in values.items() if value is not UNSET} or UNSET

    def _item(self, branch: Branch, annotation: Any, place: Place) -> Any:
        """An item of a list or map. It exists even if none of its keys is known, so a slip cannot drop it."""
        value = self.shape(branch, annotation, place)
        return {} if value is UNSET and not branch.leaf and _is_section(_unwrap(annotation)[0]) else value

    def _skip_own_value(self, branch: Branch, place: Place) -> None:
        for rest, _, item in branch.entries:
            if not rest:
                self.used.add(id(item))
                if item.value and item.source is not Source.ENVIRONMENT:
                    self.values_for_sections.append((place.key, item))

    def _list(self, branch: Branch, kind: Any, arguments: tuple[Any, ...], place: Place) -> Any:
        def annotation(index: int) -> Any:
            fixed = kind is tuple and ... not in arguments and index < len(arguments)
            return arguments[index if fixed else 0] if arguments else Any

        self.used.update(id(item) for rest, _, item in branch.entries if not rest or rest[0].isdecimal())
        branch = branch.strongest_list()
        if not branch:
            return UNSET
        origin = self.origins[place.key] = branch.entries[0].property.origin
        if leaf := branch.leaf:
            text = self._expand(leaf, place, secret=_is_a(_unwrap(annotation(0))[0], _SECRETS))
            if not isinstance(text, str):
                return text
            parts = filter(None, map(str.strip, text.split(",")))
            values = [
                self._convert(part, *_unwrap(annotation(index)), f"{origin}: {place.key}")
                for index, part in enumerate(parts)
            ]
        else:
            items = branch.children()
            if items.keys() != set(map(str, range(len(items)))):
                raise ConfigurationError(f"{origin}: {place.key} must be numbered from 0, with no gaps.")
            values = [self._item(items[str(n)], annotation(n), place.item(n)) for n in range(len(items))]
        return [value for value in values if value is not UNSET]

    def _single(self, branch: Branch, kind: Any, arguments: tuple[Any, ...], place: Place) -> Any:
        secret = _is_a(kind, _SECRETS) or "password" in place.key.lower()
        for rest, _, item in branch.entries:
            if not rest:
                self.used.add(id(item))
            elif item.source is not Source.ENVIRONMENT and (secret or rest[0].isdecimal()):
                raise ConfigurationError(
                    f"{item.origin}: {place.key} must be one value. If it starts with [ or {{, put it in quotes."
                )
        leaf = branch.leaf
        if leaf is None:
            return UNSET
        value = self._expand(leaf, place, secret=secret)
        if secret and isinstance(value, str) and value:
            self._secrets.append(value)
        value = self._convert(value, kind, arguments, f"{leaf.origin}: {place.key}")
        if value is not UNSET:
            self.origins[place.key] = leaf.origin
        return value

    def _expand(self, item: Property, place: Place, *, secret: bool) -> object:
        return Expansion(self._root, f"{item.origin}: {place.key}", secret=secret).of_property(item)

    def _convert(self, value: object, kind: Any, arguments: tuple[Any, ...], subject: str) -> object:
        if kind in (str, bytes, object) or _is_a(kind, _SECRETS):
            return str(value) if type(value) is int and kind in (str, SecretStr) else value
        if isinstance(value, str):
            # .properties files and Docker's env files keep quotes, which only a text could mean.
            value = value.strip().strip("\"'")
            if not value:
                return UNSET
            if kind is Literal or _is_a(kind, Enum):
                return match_choice(value, arguments or kind)
        if kind is timedelta:
            if (duration := parse_duration(value)) is None:
                raise ConfigurationError(f"{subject} must be {DURATION_FORM}.")
            return duration
        if kind is Path and isinstance(value, str | Path):
            return self._directory / os.path.expanduser(str(value).removeprefix("file:"))
        return value

    def _explain(self, error: ErrorDetails) -> str:
        location = error["loc"]
        while location not in self._keys:
            location = location[:-1]
        key = self._keys[location]
        if error["type"] == "missing":
            for name in error["loc"][len(location) :]:
                key = Place(key).field(str(name)).key
        problem = _FORMS.get(error["type"], error["msg"])
        if error["type"] in ("value_error", "assertion_error"):
            for secret in self._secrets:
                problem = problem.replace(secret, MASK)
        problem = problem.replace("Input should", "must").removeprefix("Value error, ").rstrip(".")
        joint = " " if problem.startswith(("must ", "is ")) else ": "
        below = (origin for name, origin in self.origins.items() if name.startswith(f"{key}."))
        origin = self.origins.get(key) or "; ".join(dict.fromkeys(below))
        return f"{origin}: {key}{joint}{problem}.".lstrip(": ")


def read_list(scope: Branch, key: str, root: Branch) -> list[tuple[str, str]]:
    """The texts that `key` lists in `scope`, each with its origin. Placeholders see all of `root`."""
    binder = Binder(root, Path())
    values = binder.shape(scope.at(key), list[str], Place(key))
    texts = [] if values is UNSET else [str(value).strip() for value in values]
    return [(text, binder.origins[key]) for text in texts if text]


def _unwrap(annotation: Any) -> tuple[Any, tuple[Any, ...]]:
    """The class and type arguments under `Annotated` and `| None`."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _unwrap(arguments[0])
    if origin in (Union, UnionType):
        others = [argument for argument in arguments if argument is not NoneType]
        return _unwrap(others[0]) if len(others) == 1 else (Any, ())
    return origin or annotation, arguments


def _guess(branch: Branch) -> type:
    """The shape of what was written, where the annotation does not tell."""
    rest = branch.entries[-1].rest
    if not rest:
        return object
    return list if rest[0].isdecimal() and branch.child("0") else dict


def _fields(model: Any) -> dict[str, Any]:
    if issubclass(model, BaseModel):
        return {
            field.validation_alias if isinstance(field.validation_alias, str) else name: field.annotation
            for name, field in model.model_fields.items()
        }
    hints = get_type_hints(model)
    return {field.name: hints[field.name] for field in dataclasses.fields(model) if field.init}


def _is_a(kind: Any, base: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, base)


def _is_section(kind: Any) -> bool:
    return _is_a(kind, BaseModel) or dataclasses.is_dataclass(kind)


def _is_collection(kind: Any) -> bool:
    return _is_a(kind, Collection) and not _is_a(kind, str | bytes | Enum)
