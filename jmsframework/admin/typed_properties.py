"""Properties as a person types them."""

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from jmsframework.model.errors import InvalidPropertyError


def parse_properties(entries: Iterable[str]) -> dict[str, Any]:
    """`name=text` is a string, and `name:=7` or `name:=true` a number or boolean, which selectors tell apart."""
    return dict(map(_parse, entries))


def _parse(entry: str) -> tuple[str, Any]:
    name, separator, text = entry.partition("=")
    if not (separator and name.strip(": ")):
        raise InvalidPropertyError("Write a property as name=text, or as name:=7 for a number or boolean.")
    if not name.endswith(":"):
        return name.strip(), text
    name = name.removesuffix(":").strip()
    with suppress(ValueError):
        if isinstance(value := json.loads(text), int | float):  # orjson would round a whole number past 64 bits
            return name, value
    raise InvalidPropertyError(f"The property {name!r} is not a number, true or false. For text, write {name}=...")
