"""Jackson's forms of dates, times, durations and bytes.

Each function returns a value that is not in such a form as it is, for pydantic to judge. Python keeps microseconds.
"""

import base64
import re
from datetime import UTC, datetime, time, timedelta
from decimal import ROUND_FLOOR, Context, Decimal
from typing import Any, Literal

EpochUnit = Literal["milliseconds", "seconds"]

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# As seconds these are the years 2001 to 2099, and as milliseconds only five weeks of 1970.
_LIKELY_SECONDS = range(1_000_000_000, 4_102_444_800)
# As seconds this is past the year 9999, so a number with a fraction that is this large counts milliseconds.
_MOST_SECONDS = 253_402_300_800
_DIGITS = re.compile(r"-?\d{1,19}(\.\d{1,9})?", re.ASCII)
_SHORTEST_QUOTED_TIMESTAMP = 10
_ZONE_NAME = re.compile(r"(.+T.+(?:Z|[+-]\d\d:\d\d))\[[^\]]+\]")
_SIGNED_DURATION = re.compile(r"PT(?=.*-)(?:(-?\d+)H)?(?:(-?\d+)M)?(?:(-?\d+(?:\.\d+)?)S)?", re.ASCII)
_MONTHS = re.compile(r"-?P[^T]*M")
# The thread's own context may have been given a low precision.
_EXACT = Context(prec=40, rounding=ROUND_FLOOR)


def read_datetime(value: Any, unit: EpochUnit | None) -> Any:
    """A number with a fraction must come as a Decimal. Raises ValueError or ArithmeticError."""
    if isinstance(value, str):
        if zoned := _ZONE_NAME.fullmatch(value):
            return zoned[1]
        if not (digits := _DIGITS.fullmatch(value)):
            return value
        if len(value) < _SHORTEST_QUOTED_TIMESTAMP:
            raise ValueError("a few digits are neither an ISO 8601 date nor a timestamp")
        value = Decimal(value) if digits[1] else int(value)
    if isinstance(value, Decimal):
        if value.as_tuple().exponent == -9 and value < 0:
            # Jackson joins an Instant's seconds and nanoseconds with a point, and the nanoseconds count forwards.
            return _EPOCH + timedelta(seconds=int(value)) + _seconds(_EXACT.subtract(int(value), value))
        return _EPOCH + _seconds(value if abs(value) < _MOST_SECONDS else value.scaleb(-3, _EXACT))
    if isinstance(value, int) and not isinstance(value, bool):
        is_seconds = unit == "seconds" if unit else int(value) in _LIKELY_SECONDS
        return _EPOCH + (timedelta(seconds=value) if is_seconds else timedelta(milliseconds=value))
    if _are_numbers(value) and len(value) in (3, 5, 6, 7):
        return datetime.combine(datetime(*value[:3]), _time(*value[3:]))
    return value


def read_time(value: Any) -> Any:
    if not isinstance(value, list) or not value:
        return value
    parts, offset = (value[:-1], value[-1]) if isinstance(value[-1], str) else (value, "")
    if not _are_numbers(parts) or len(parts) not in (2, 3, 4):
        return value
    return _time(*parts).isoformat() + offset


def read_duration(value: Any) -> Any:
    if isinstance(value, Decimal):
        return _seconds(value)
    if not isinstance(value, str):
        return value
    if _MONTHS.match(value):
        raise ValueError("a period of months has no fixed length")
    # Java gives each part of a negative duration its own sign.
    if signed := _SIGNED_DURATION.fullmatch(value):
        hours, minutes, seconds = signed.groups("0")
        return timedelta(hours=int(hours), minutes=int(minutes)) + _seconds(Decimal(seconds))
    return value


def write_duration(value: timedelta) -> str:
    """In days at most, since Java's Duration refuses the years that pydantic writes."""
    length = abs(value)
    seconds = f"{length.seconds}.{length.microseconds:06}".rstrip("0").rstrip(".")
    return f"{'-' if value < timedelta(0) else ''}P{length.days}DT{seconds}S"


def read_bytes(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    try:
        return base64.b64decode(value, validate=True)
    except ValueError:
        raise ValueError("bytes in JSON must be Base64") from None


def write_bytes(value: bytes | bytearray) -> str:
    return base64.b64encode(value).decode()


def _are_numbers(value: Any) -> bool:
    return isinstance(value, list) and all(type(each) is int for each in value)


def _time(hour: int = 0, minute: int = 0, second: int = 0, nanosecond: int = 0) -> time:
    return time(hour, minute, second, nanosecond // 1000)


def _seconds(number: Decimal) -> timedelta:
    return timedelta(microseconds=int(number.scaleb(6, _EXACT).quantize(Decimal(1), context=_EXACT)))
