"""The classes of `java.time`, which serialize as a tag and a few numbers. Python keeps microseconds."""

import io
import struct
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta, timezone
from typing import Any

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

_OFFSET_IN_SECONDS = 127
_QUARTER_HOUR = 900


def read_java_time(data: bytes) -> Any:
    if data[0] not in _READERS:
        raise ValueError("it holds a kind of java.time value that Python has no type for")
    return _READERS[data[0]](io.BytesIO(data[1:]))


def _take(source: io.BytesIO, layout: str) -> tuple[int, ...]:
    return struct.unpack(layout, source.read(struct.calcsize(layout)))


def _duration(source: io.BytesIO) -> timedelta:
    seconds, nanoseconds = _take(source, ">qi")
    return timedelta(seconds=seconds, microseconds=nanoseconds // 1000)


def _date(source: io.BytesIO) -> date:
    return date(*_take(source, ">ibb"))


def _time(source: io.BytesIO) -> time:
    parts = [0, 0, 0]
    for index in range(3):
        (part,) = _take(source, ">b")
        # An inverted part is the last: all after it are zero.
        parts[index] = ~part if part < 0 else part
        if part < 0:
            nanoseconds = 0
            break
    else:
        (nanoseconds,) = _take(source, ">i")
    hour, minute, second = parts
    return time(hour, minute, second, nanoseconds // 1000)


def _local(source: io.BytesIO) -> datetime:
    return datetime.combine(_date(source), _time(source))


def _offset(source: io.BytesIO) -> timezone:
    (quarters,) = _take(source, ">b")
    seconds = _take(source, ">i")[0] if quarters == _OFFSET_IN_SECONDS else quarters * _QUARTER_HOUR
    return timezone(timedelta(seconds=seconds))


def _with_offset(source: io.BytesIO) -> datetime:
    return _local(source).replace(tzinfo=_offset(source))


_READERS: dict[int, Callable[[io.BytesIO], Any]] = {
    1: _duration,
    2: lambda source: EPOCH + _duration(source),
    3: _date,
    4: _time,
    5: _local,
    6: _with_offset,  # A ZonedDateTime: the offset fixes the instant, and the zone's name is left.
    9: lambda source: _time(source).replace(tzinfo=_offset(source)),
    10: _with_offset,
}
