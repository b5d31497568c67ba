"""What the JDK's own classes mean, given what they write: their fields, then bytes and further objects."""

import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from jmsframework.wire.java_objects.java_time import EPOCH, read_java_time

_IMMUTABLE_MAP = 3
# Turning a longer one into decimal digits takes quadratic time.
_MAX_INTEGER_BYTES = 1024


@dataclass(slots=True)
class Written:
    """One instance. Values are converted on request, since a field that is not needed may be a cycle."""

    convert: Callable[[Any], Any]
    fields: dict[str, Any] = field(default_factory=dict)
    block: bytes = b""
    objects: list[Any] = field(default_factory=list)

    def __getitem__(self, name: str) -> Any:
        return self.convert(self.fields[name])

    def items(self, start: int = 0, stop: int | None = None) -> list[Any]:
        return [self.convert(each) for each in self.objects[start:stop]]


def _pairs(items: list[Any]) -> dict[Any, Any]:
    pairs = {_key(key): value for key, value in zip(items[::2], items[1::2], strict=True)}
    if 2 * len(pairs) != len(items):
        raise ValueError("a map has two keys that are equal in Python, such as 1 and 1L")
    return pairs


def _key(key: Any) -> Any:
    if isinstance(key, list | dict):
        raise ValueError("a map has an object or a collection as a key")
    # Big numbers can be picked to share one hash, which makes a dict quadratic. As text they cannot.
    is_big = isinstance(key, Decimal | UUID) or (isinstance(key, int) and key.bit_length() > 64)
    return str(key) if is_big else key


def _immutable_collection(written: Written) -> Any:
    return _pairs(written.items()) if written["tag"] & 0xFF == _IMMUTABLE_MAP else written.items()


def _big_integer(written: Written) -> int:
    magnitude = written["magnitude"]
    if len(magnitude) > _MAX_INTEGER_BYTES:
        raise ValueError(f"a number takes more than {_MAX_INTEGER_BYTES} bytes")
    return int.from_bytes(magnitude) * (-1 if written["signum"] < 0 else 1)


def _date(written: Written) -> datetime:
    (milliseconds,) = struct.unpack(">q", written.block)
    return EPOCH + timedelta(milliseconds=milliseconds)


def _each(package: str, names: str, read: Callable[[Written], Any]) -> dict[str, Callable[[Written], Any]]:
    return {package + name: read for name in names.split()}


BOXES = _each("java.lang.", "Boolean Byte Character Short Integer Long Float Double", lambda w: w["value"])
#: A subclass reads like its nearest ancestor here. Sets become lists, which validate into a Python set.
JDK_CLASSES: dict[str, Callable[[Written], Any]] = {
    **BOXES,
    **_each("java.util.concurrent.atomic.", "AtomicInteger AtomicLong", lambda w: w["value"]),
    "java.math.BigInteger": _big_integer,
    "java.math.BigDecimal": lambda w: Decimal(f"{w['intVal']:d}E{-w['scale']:d}"),
    "java.util.UUID": lambda w: UUID(bytes=struct.pack(">qq", w["mostSigBits"], w["leastSigBits"])),
    "java.util.Date": _date,
    "java.sql.Timestamp": lambda w: _date(w) + timedelta(microseconds=w["nanos"] // 1000),
    "java.util.Calendar": lambda w: EPOCH + timedelta(milliseconds=w["time"]),
    "java.time.Ser": lambda w: read_java_time(w.block),
    **_each("java.util.", "ArrayList LinkedList ArrayDeque PriorityQueue HashSet", Written.items),
    "java.util.concurrent.CopyOnWriteArrayList": Written.items,
    "java.util.TreeSet": lambda w: w.items(start=1),  # After the comparator.
    "java.util.Vector": lambda w: w["elementData"][: w["elementCount"]],
    "java.util.Arrays$ArrayList": lambda w: w["a"],
    "java.util.EnumSet$SerializationProxy": lambda w: w["elements"],
    **_each("java.util.", "HashMap TreeMap Hashtable EnumMap", lambda w: _pairs(w.items())),
    "java.util.concurrent.ConcurrentHashMap": lambda w: _pairs(w.items(stop=-2)),  # Two nulls end it.
    "java.util.CollSer": _immutable_collection,
    **_each("java.util.Collections$", "EmptyList EmptySet", lambda _: []),
    "java.util.Collections$EmptyMap": lambda _: {},
    **_each("java.util.Collections$", "SingletonList SingletonSet", lambda w: [w["element"]]),
    "java.util.Collections$SingletonMap": lambda w: _pairs([w["k"], w["v"]]),
    **_each("java.util.Collections$", "UnmodifiableCollection SynchronizedCollection", lambda w: w["c"]),
    **_each("java.util.Collections$", "UnmodifiableMap SynchronizedMap", lambda w: w["m"]),
}
