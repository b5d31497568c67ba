"""Spring's spellings of durations and of enum members."""

import re
from collections.abc import Iterable
from datetime import timedelta
from enum import Enum

from pydantic import TypeAdapter

from jmsframework.config.properties import uniform

DURATION_FORM = (
    "a duration such as 500ms, 30s, 2m or PT30S (units: ns, us, ms, s, m, h, d; a bare number is milliseconds)"
)

_MICROSECONDS = {"ns": 1e-3, "us": 1, "ms": 1e3, "s": 1e6, "m": 60e6, "h": 3600e6, "d": 86400e6}
_WITH_UNIT = re.compile(r"([+-]?\d+(?:\.\d+)?) ?(ns|us|ms|s|m|h|d)")


def parse_duration(value: object) -> timedelta | None:
    """None if the value is no duration."""
    if isinstance(value, timedelta):
        return value
    text = str(value).strip().lower()
    if re.fullmatch(r"[+-]?\d+(_\d+)*", text):  # YAML's integers may be grouped, as in 30_000
        text = text.replace("_", "") + "ms"
    try:
        if simple := _WITH_UNIT.fullmatch(text):
            return timedelta(microseconds=float(simple[1]) * _MICROSECONDS[simple[2]])
        # Java has no years or months here, which keeps P1M from being taken for a minute.
        if re.fullmatch(r"[+-]?p(\d+d)?(t.+)?", text):
            return TypeAdapter(timedelta).validate_python(text.upper())
    except (ValueError, OverflowError):
        pass
    return None


def match_choice(text: str, choices: Iterable[object]) -> object:
    """The enum member or literal that `text` spells, whatever its case and dashes; else `text`."""
    for choice in sorted(choices, key=lambda choice: choice != text):
        spellings = (choice.name, choice.value) if isinstance(choice, Enum) else (choice,)
        if any(text == str(spelling) for spelling in spellings) or (
            text[0].isalpha() and any(uniform(text) == uniform(str(spelling)) for spelling in spellings)
        ):
            return choice
    return text
