"""Times: a `timedelta`, seconds, or text as Spring spells it."""

import re
from datetime import timedelta

from pydantic import TypeAdapter

from jmsframework.model.errors import ConfigurationError

Duration = timedelta | float | str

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


def to_seconds(value: Duration, name: str) -> float:
    """Text needs its unit here: a bare number is milliseconds in the settings, and seconds in code."""
    parsed = parse_duration(value) if isinstance(value, str) and not value.strip().isdigit() else value
    seconds = parsed.total_seconds() if isinstance(parsed, timedelta) else parsed
    if not isinstance(seconds, int | float) or not seconds >= 0:
        raise ConfigurationError(f'{name} is {value!r}. Give seconds, a timedelta or text such as "10m", zero or more.')
    return seconds


def parse_rate(text: str) -> float | None:
    """So many a second. An empty text is no limit."""
    if not text.strip():
        return None
    rate = re.fullmatch(r"\s*([0-9]{1,9}(?:\.[0-9]{1,9})?)\s*/\s*([smh])\s*", text.lower())
    if rate is None or not float(rate[1]):
        raise ConfigurationError(f"The rate limit is {text!r}. Give a number and a unit, as in 10/s, 10/m or 10/h.")
    return float(rate[1]) * 1e6 / _MICROSECONDS[rate[2]]
