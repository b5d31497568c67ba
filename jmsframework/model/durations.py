"""The public API takes a time as a `timedelta` or as seconds."""

from datetime import timedelta

from jmsframework.model.errors import ConfigurationError

Duration = timedelta | float


def to_seconds(value: Duration, name: str) -> float:
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    if not isinstance(seconds, int | float) or not seconds >= 0:
        raise ConfigurationError(f"{name} is {value!r}. Give a timedelta or seconds, zero or more.")
    return seconds
