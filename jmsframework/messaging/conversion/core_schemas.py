"""Finds the way around pydantic's core schema of a type. The schema is only read, since the user's class shares it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic_core import SchemaValidator

from jmsframework.messaging.conversion.naming import relaxed

Node = Mapping[str, Any]

#: The nodes that list the fields of a model, a dataclass and a TypedDict.
RECORDS = ("model-fields", "dataclass-args", "typed-dict")
TEMPORAL = ("datetime", "date", "time", "timedelta")
#: A node of our own, for a value that fields reach into. `steps` has the schema at the end of each of its `paths`.
ALIAS_PATHS = "alias-paths"
_CHILD_KEYS = (
    *("schema", "json_schema", "lax_schema", "steps", "choices", "fields", "computed_fields", "return_schema"),
    *("items_schema", "values_schema", "extras_schema", "arguments_schema"),
)


@dataclass(frozen=True, slots=True)
class Keys:
    """Which keys of a JSON object belong to which field."""

    #: The keys that pydantic reads, with the schema of each one's value.
    accepted: dict[str, Node]
    #: Keys that pydantic would ignore, each with the keys that its field is read from.
    exact: dict[str, list[str]]
    #: The same, for keys that are compared without case and separators.
    relaxed: dict[str, list[str]]


class Schema:
    def __init__(self, root: Node) -> None:
        self.root = root
        self._definitions: dict[str, Node] = {each["ref"]: each for each in root.get("definitions", ())}
        self._keys: dict[int, Keys] = {}
        self._validators: dict[int, SchemaValidator] = {}

    def children(self, node: Node) -> list[Node]:
        if node["type"] == "definition-ref":
            return [self._definitions[node["schema_ref"]]]
        found: list[Any] = []
        for key in _CHILD_KEYS:
            child = node.get(key, [])
            if isinstance(child, dict):
                child = child.values() if key in ("choices", "fields") else [child]
            found += (each[0] if isinstance(each, tuple) else each for each in child)
        return [each for each in found if isinstance(each, dict) and "type" in each]

    def nodes(self, start: Node | None = None, *, stop_at: tuple[str, ...] = ()) -> Iterator[Node]:
        """Each node once, also where a type contains itself."""
        waiting, seen = [start or self.root], set()
        while waiting:
            node = waiting.pop()
            if id(node) not in seen and node["type"] not in stop_at:
                seen.add(id(node))
                waiting += self.children(node)
                yield node

    def kinds(self, start: Node | None = None, *, stop_at: tuple[str, ...] = ()) -> set[str]:
        return {node["type"] for node in self.nodes(start, stop_at=stop_at)}

    def validator(self, node: Node) -> SchemaValidator:
        """For one part of the schema."""
        if id(node) not in self._validators:
            self._validators[id(node)] = self.build_validator(node)
        return self._validators[id(node)]

    def build_validator(self, node: Node) -> SchemaValidator:
        part = {key: value for key, value in node.items() if key != "ref"}
        return SchemaValidator({"type": "definitions", "schema": part, "definitions": [*self._definitions.values()]})

    def keys(self, record: Node, config: Node) -> Keys:
        if id(record) not in self._keys:
            self._keys[id(record)] = self._find_keys(record, config)
        return self._keys[id(record)]

    def _find_keys(self, record: Node, config: Node) -> Keys:
        keys = Keys({}, {}, {})
        reached: dict[str, list[tuple[list[Any], Node]]] = {}
        for name, field in fields_of(record).items():
            paths = _alias_paths(field) if config.get("validate_by_alias", True) else []
            read_from = [path[0] for path in paths if len(path) == 1]
            for key, *rest in paths:
                if rest:
                    reached.setdefault(key, []).append((rest, field["schema"]))
            if not paths or config.get("validate_by_name"):
                read_from.append(name)
            keys.accepted.update(dict.fromkeys(read_from, field["schema"]))
            if not read_from:
                continue
            # A field with an alias for one direction only is sent under a key that its own model ignores.
            sent_as = field.get("serialization_alias", name)
            keys.exact[sent_as] = read_from
            if "_" in name.strip("_") and name in (sent_as, *read_from):
                keys.relaxed[relaxed(name)] = read_from
                # Jackson names the property of `isActive()` "active".
                if name.startswith("is_") and "bool" in self.kinds(field["schema"], stop_at=RECORDS):
                    keys.relaxed.setdefault(relaxed(name.removeprefix("is_")), read_from)
        for key, ends in reached.items():
            # A part that several fields read is not translated for one of them, which would change it for the others.
            own = [
                (path, node) for path, node in ends if all(not _overlap(path, at) or its == node for at, its in ends)
            ]
            paths, steps = [path for path, _ in own], [node for _, node in own]
            keys.accepted.setdefault(key, {"type": ALIAS_PATHS, "paths": paths, "steps": steps})
        for key in keys.accepted:
            keys.exact.pop(key, None)
        return keys


def fields_of(record: Node) -> dict[str, Node]:
    fields = record["fields"]
    return fields if isinstance(fields, dict) else {each["name"]: each for each in fields}


def has_own_serializer(node: Node) -> bool:
    """Whether the user chose how this is written. pydantic has serializers too, for containers such as `Sequence`."""
    function = node.get("serialization", {}).get("function")
    function = getattr(function, "func", function)
    return function is not None and not (getattr(function, "__module__", "") or "").startswith("pydantic._")


def has_own_bytes_format(config: Node) -> bool:
    return "ser_json_bytes" in config or "val_json_bytes" in config


def _overlap(this: list[Any], that: list[Any]) -> bool:
    return this[: len(that)] == that[: len(this)]


def _alias_paths(field: Node) -> list[list[Any]]:
    alias = field.get("validation_alias")
    if not alias:
        return []
    if isinstance(alias, str):
        return [[alias]]
    return alias if isinstance(alias[0], list) else [alias]
