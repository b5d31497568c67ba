"""Translates data as Jackson writes it into what pydantic reads, guided by the schema of the type that is asked for.

Only the data changes. The user's own validator then judges it, so aliases, constraints and strict mode all hold.
"""

import copy
import json
from contextlib import suppress
from decimal import Decimal
from typing import Any

from pydantic_core import SchemaValidator, core_schema, to_json

from jmsframework.messaging.conversion import jackson_values
from jmsframework.messaging.conversion.core_schemas import (
    ALIAS_PATHS,
    Node,
    Schema,
    has_own_bytes_format,
    has_own_serializer,
)
from jmsframework.messaging.conversion.jackson_values import EpochUnit
from jmsframework.messaging.conversion.naming import relaxed

_UNCHANGED = frozenset({"str", "int", "float", "bool", "any", "literal", "enum", "uuid", "none"})
_BYTES_AS_TEXT = {"val_json_bytes": "utf8"}


class UnreadableValueError(ValueError):
    """Says where and why, but not the value, which may be a secret."""

    def __init__(self, reason: str) -> None:
        self.reason = reason
        self.path: list[str] = []

    def __str__(self) -> str:
        return f"{'.'.join(self.path)}: {self.reason}".removeprefix(": ")


class Translation:
    """Of one payload. Whatever needs no change is returned as the same object, and nothing is changed in place."""

    def __init__(self, schema: Schema, epoch_unit: EpochUnit | None) -> None:
        #: Whether the result holds a value that JSON would not give back, so that it must be validated as objects.
        self.needs_objects = False
        self._schema = schema
        self._epoch_unit = epoch_unit
        self._is_json = False
        self._keys_matched = 0
        # A float has lost a BigDecimal's scale and last digits. It is kept here too, so that its id stays its own.
        self._literals: dict[int, tuple[float, str]] = {}
        self._unions: dict[tuple[int, int], tuple[Any, Any, int]] = {}

    def parse(self, text: str) -> Any:
        self._is_json = True
        return json.loads(text, parse_float=self._keep_literal)

    def translate(self, data: Any) -> Any:
        """Raises UnreadableValueError."""
        return self._value(data, self._schema.root, {})

    def _keep_literal(self, literal: str) -> float:
        number = float(literal)
        self._literals[id(number)] = number, literal
        return number

    def _value(self, value: Any, node: Node, config: Node) -> Any:
        kind = node["type"]
        if kind in _UNCHANGED or value is None:
            return value
        if "config" in node:
            config = node["config"]
        elif "serialization" in node and has_own_serializer(node):
            config = {**config, **_BYTES_AS_TEXT}  # Whoever writes bytes in their own way reads them too.
        match kind:
            case "default" | "nullable" | "model" | "dataclass" | "function-after" | "definitions" | "custom-error":
                return self._value(value, node["schema"], config)
            case "model-fields" | "dataclass-args" | "typed-dict" if isinstance(value, dict):
                return self._record(value, node, config)
            case "datetime" | "date" | "time" | "timedelta" | "decimal" | "bytes":
                return self._scalar(value, kind, config)
            case "definition-ref" | "json-or-python" | "lax-or-strict" | "chain" | "named-tuple-field":
                return self._value(value, self._schema.children(node)[0], config)
            case "union" | "tagged-union":
                return self._union_once(value, node, config)
            case "function-before" | "function-wrap":
                return self._behind_validator(value, node, config)
        if kind == ALIAS_PATHS:
            return self._along_paths(value, node, config)
        if isinstance(value, dict) and "values_schema" in node:
            entries = {key: self._value(each, node["values_schema"], config) for key, each in value.items()}
            return value if _same(entries.values(), value.values()) else entries
        if isinstance(value, list) and ("items_schema" in node or kind == "named-tuple"):
            nodes = self._schema.children(node) or [core_schema.any_schema()]
            items = [self._value(each, nodes[min(index, len(nodes) - 1)], config) for index, each in enumerate(value)]
            return value if _same(items, value) else items
        return value

    def _scalar(self, value: Any, kind: str, config: Node) -> Any:
        exact = value
        try:
            if isinstance(value, float):
                exact = Decimal(self._literals[id(value)][1] if id(value) in self._literals else repr(value))
            match kind:
                case "datetime":
                    return jackson_values.read_datetime(exact, self._epoch_unit)
                case "date":
                    return _as_date(jackson_values.read_datetime(exact, self._epoch_unit), value)
                case "time":
                    return jackson_values.read_time(value)
                case "timedelta":
                    return jackson_values.read_duration(exact)
                case "bytes" if self._is_json and not has_own_bytes_format(config):
                    self.needs_objects = True
                    return jackson_values.read_bytes(value)
                case "decimal":
                    return exact
        except ArithmeticError:
            raise UnreadableValueError("the number is beyond Python's range") from None
        except ValueError as error:
            raise UnreadableValueError(str(error)) from None
        return value

    def _record(self, value: dict[Any, Any], node: Node, config: Node) -> Any:
        keys = self._schema.keys(node, config)
        result: dict[Any, Any] = {}
        is_changed = False
        for sent_key, sent in value.items():
            key = sent_key
            if key not in keys.accepted and isinstance(key, str):
                read_from = keys.exact.get(key) or keys.relaxed.get(relaxed(key))
                if read_from and not any(each in value or each in result for each in read_from):
                    key = read_from[0]
            result[key] = sent
            if key in keys.accepted:
                self._keys_matched += 1
                try:
                    result[key] = self._value(sent, keys.accepted[key], config)
                except UnreadableValueError as error:
                    error.path.insert(0, sent_key)
                    raise
                is_changed = is_changed or key is not sent_key or result[key] is not sent
        return result if is_changed else value

    def _along_paths(self, value: Any, node: Node, config: Node) -> Any:
        for path, step in zip(node["paths"], node["steps"], strict=True):
            value = self._at(value, path, step, config)
        return value

    def _at(self, value: Any, path: list[Any], node: Node, config: Node) -> Any:
        """The value, with the part at the end of the path translated."""
        if not path:
            return self._value(value, node, config)
        try:
            part = value[path[0]] if isinstance(value, dict | list) else None
        except (LookupError, TypeError):
            return value
        if (translated := self._at(part, path[1:], node, config)) is part:
            return value
        changed = copy.copy(value)
        changed[path[0]] = translated
        return changed

    def _union_once(self, value: Any, node: Node, config: Node) -> Any:
        """Each member of a recursive union goes through the same parts, which would double the work at each level."""
        key = id(value), id(node)
        if key not in self._unions:
            start = self._keys_matched
            try:
                result = self._union(value, node, config)
            except UnreadableValueError as error:
                self._unions[key] = value, error, 0
                raise
            self._unions[key] = value, result, self._keys_matched - start
            return result
        _, result, keys_matched = self._unions[key]
        self._keys_matched += keys_matched
        if isinstance(result, UnreadableValueError):
            raise UnreadableValueError(result.reason)
        return result

    def _union(self, value: Any, node: Node, config: Node) -> Any:
        """Translated for the member that fits and knows most of its keys. In a tie, a value stays as it is."""
        start, failure = self._keys_matched, None
        candidates = []
        for member in self._schema.children(node):
            self._keys_matched = start
            try:
                result = self._value(value, member, config)
                candidates.append((self._keys_matched, result is value, result, member))
            except UnreadableValueError as error:
                failure = error
        if failure is None and all(is_unchanged for _, is_unchanged, _, _ in candidates):
            self._keys_matched = max(each[0] for each in candidates)
            return value
        candidates.sort(key=lambda each: each[:2], reverse=True)
        best = next((each for each in candidates if self._fits(each[2], each[3])), None)
        if best is None and failure is not None:
            raise failure
        self._keys_matched, is_unchanged, result, _ = best or candidates[0]
        # As JSON a date or a Decimal is a string, which another member might take.
        self.needs_objects |= not is_unchanged and not isinstance(result, dict | list)
        return result

    def _fits(self, value: Any, member: Node) -> bool:
        validator = self._schema.validator(member)
        with suppress(Exception):  # A user's validator may raise anything at data that was meant for another member.
            if self._is_json and not self.needs_objects:
                validator.validate_json(to_json(value))
            else:
                validator.validate_python(copy.deepcopy(value))
            return True
        return False

    def _behind_validator(self, value: Any, node: Node, config: Node) -> Any:
        """A validator that runs first may translate Jackson's forms itself. It gets those that it changes as sent."""
        if node["schema"]["type"] in _UNCHANGED:
            return value
        passed_on = _passed_on_by(node, value)
        if passed_on == value:
            return self._value(value, node["schema"], config)
        if not (isinstance(value, dict) and isinstance(passed_on, dict)):
            return value
        # The validator changed a dict, and what it handed on shows the keys and values that it left to us.
        finished = self._value(passed_on, node["schema"], config)
        if finished is passed_on or not isinstance(finished, dict):
            return value
        passed_on_keys, finished_keys = _spellings(passed_on), _spellings(finished)
        result = {}
        for key, sent in value.items():
            as_passed_on = key if key in passed_on else passed_on_keys.get(relaxed(str(key)))
            as_finished = key if key in finished else finished_keys.get(relaxed(str(key)))
            if as_passed_on is None or as_finished is None or passed_on[as_passed_on] != sent:
                result[key] = sent
            else:
                result[as_finished if as_passed_on == key else key] = finished[as_finished]
        return result


def _passed_on_by(validator: Node, value: Any) -> Any:
    """What a user's validator hands on to pydantic. One that cannot cope with the value has not translated it."""
    seen = []

    def record(received: Any) -> Any:
        seen.append(received)
        return received

    trial = {
        "type": validator["type"],
        "function": validator["function"],
        "schema": core_schema.no_info_plain_validator_function(record),
    }
    with suppress(Exception):
        seen.append(SchemaValidator(trial).validate_python(copy.deepcopy(value)))
    return seen[0] if seen else value


def _spellings(data: dict[Any, Any]) -> dict[str, Any]:
    return {relaxed(str(key)): key for key in data}


def _same(these: Any, those: Any) -> bool:
    return all(this is that for this, that in zip(these, those, strict=True))


def _as_date(moment: Any, sent: Any) -> Any:
    if moment is sent or isinstance(moment, str):
        return moment
    if moment.hour or moment.minute or moment.second or moment.microsecond:
        raise ValueError("the moment is not midnight in UTC, so its date is not certain. Ask for a datetime")
    return moment.date()
