"""Tells from a JSON text, without parsing it, that it holds none of Jackson's forms. Such a text goes straight to
pydantic, which is several times quicker than translating it. A false alarm costs only time.
"""

import re
import string
from collections.abc import Callable

from jmsframework.messaging.conversion.core_schemas import ALIAS_PATHS, RECORDS, TEMPORAL, Node, Schema, fields_of
from jmsframework.messaging.conversion.naming import camel_case, relaxed

_TRANSLATED = {*TEMPORAL, "decimal", "bytes"}
_MIXED_CONTAINERS = {"dict", "tuple", "named-tuple", "union", ALIAS_PATHS}
# None of these is a user's validator, and each takes the same value from Jackson as from us.
_SIMPLE = {"model-field", "default", "nullable", "list", "str", "int", "float", "bool", "literal", "enum", "uuid"}

# With all else deleted and each of these turned into an A, a key that holds one of them ends in `A":`.
_MARKS = (string.ascii_uppercase + "-").encode()
_TO_A = bytes.maketrans(_MARKS, b"A" * len(_MARKS))
_ALL_ELSE = bytes(set(range(256)) - set(_MARKS + b'":'))

# Null, or a string that pydantic reads rightly: not a quoted timestamp, a zone's name, a month or a negative part.
_PLAIN_VALUES = {
    "datetime": r'null|"\d{4}-[^"\[]*+"',
    "date": r'null|"\d{4}-[^"\[]*+"',
    "timedelta": r'null|"-?P[\dYD]*+(?:T[^"-]*+)?"',
    "time": r'null|"[^"]*+"',
    "decimal": r'null|"[^"]*+"|-?\d++(?![.eE])',
}


def screen_for(schema: Schema) -> Callable[[str], bool] | None:
    """A test of whether a text may need translating, or None if no text for this schema does."""
    if schema.kinds(stop_at=RECORDS) & _TRANSLATED:
        return lambda text: True
    patterns: set[str] = set()
    has_long_names = False
    for record, config in _records(schema):
        keys = schema.keys(record, config)
        has_long_names |= bool(keys.relaxed)
        for key in [*keys.exact, *_lower_case_spellings(record, set(keys.relaxed) - set(keys.accepted))]:
            patterns.add(f'"{re.escape(key)}"')
        for key, node in keys.accepted.items():
            if kinds := schema.kinds(node, stop_at=RECORDS) & _TRANSLATED:
                is_mixed = len(kinds) > 1 or schema.kinds(node, stop_at=RECORDS) & _MIXED_CONTAINERS
                patterns.add(_unless_plain(key, None if is_mixed else _PLAIN_VALUES.get(kinds.pop())))
    if not patterns and not has_long_names:
        return None
    # One by one, since a pattern that starts with a whole key is found far quicker than a choice of them.
    searches = [re.compile(pattern).search for pattern in patterns]

    def may_need_translating(text: str) -> bool:
        if has_long_names and text.encode("utf-8", "replace").translate(_TO_A, _ALL_ELSE).find(b'A":') >= 0:
            return True
        for search in searches:  # noqa: SIM110 (a generator would double the cost)
            if search(text):
                return True
        return False

    return may_need_translating


def count_simple_fields(schema: Schema) -> int | None:
    """For a flat model of simple values. A text that sets this many of its fields has nothing to translate."""
    model = schema.root
    if model["type"] != "model" or model["schema"]["type"] != "model-fields":
        return None
    if model.get("custom_init") or model.get("post_init") or model["config"].get("extra_fields_behavior") == "allow":
        return None
    fields = fields_of(model["schema"]).values()
    is_simple = all(schema.kinds(field) <= _SIMPLE and "validation_alias" not in field for field in fields)
    return len(fields) if is_simple else None


def _records(schema: Schema) -> list[tuple[Node, Node]]:
    """Each list of fields, with the configuration of its class."""
    found = []
    for owner in schema.nodes():
        if owner["type"] in ("model", "dataclass", "typed-dict") and not owner.get("root_model"):
            record = owner
            while record["type"] not in RECORDS and record["type"].startswith(("model", "dataclass", "function")):
                record = record.get("schema", {"type": "any"})
            if record["type"] in RECORDS:
                found.append((record, owner.get("config", {})))
    return found


def _lower_case_spellings(record: Node, wanted: set[str]) -> set[str]:
    """Jackson's keys that have no capital to give them away: `line1`, `xaxis` and, for `is_active`, `active`."""
    names = {each for name in fields_of(record) for each in (name, name.removeprefix("is_"))}
    return {
        relaxed(name)
        for name in names
        if relaxed(name) in wanted and (name[1:2] == "_" or not re.search("[A-Z]", camel_case(name)))
    }


def _unless_plain(key: str, plain: str | None) -> str:
    # A key with other characters than ASCII may come escaped.
    start = rf'{re.escape(key)}"\s*+:\s*+' if key.isascii() else r'"\s*+:\s*+'
    if plain is None:
        return start + "(?!null)"
    return start + rf"(?!{plain}|\[\s*+(?:(?:{plain})\s*+,?\s*+)*+\])"
