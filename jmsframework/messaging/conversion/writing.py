"""From a payload to JSON that holds the same values.

pydantic and orjson do the writing. Where they would lose a value or write one that Java misreads, their result is
gone through beside the payload, and corrected or refused.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import orjson
from pydantic import Secret, SecretBytes, SecretStr
from pydantic_core import from_json, to_json, to_jsonable_python

from jmsframework.messaging.conversion.jackson_values import write_bytes, write_duration
from jmsframework.messaging.conversion.layouts import Layout, layout_of
from jmsframework.messaging.conversion.naming import PropertyNaming
from jmsframework.model.errors import ConversionError

_MASK = "**********"
_YEAR = timedelta(days=365)
_HARMLESS = frozenset({str, int, bool, type(None), datetime, date, Decimal, UUID})
_COLLECTIONS = list, tuple, set, frozenset, deque
_OPTIONS = orjson.OPT_NON_STR_KEYS | orjson.OPT_PASSTHROUGH_DATACLASS
#: In place of what pydantic wrote for a value, where it has not been asked yet.
_UNWRITTEN: Any = object()


class _LossError(ValueError):
    """The payload cannot arrive as it is."""


class JsonWriter:
    def __init__(self, naming: PropertyNaming | None = None) -> None:
        self._is_camel_case = naming == "camelCase"

    def write(self, payload: Any) -> str:
        """Raises ConversionError."""
        try:
            return self._write_quickly(payload) or to_json(self._plain(payload)).decode()
        except _LossError as error:
            raise ConversionError(f"This {type(payload).__name__} {error}") from None
        except (TypeError, ValueError, RecursionError) as error:
            raise ConversionError(
                f"This {type(payload).__name__} cannot be sent as JSON: {error}. Send a pydantic model, a dataclass, "
                "plain data, str or bytes, or give the template a converter."
            ) from None

    def _write_quickly(self, payload: Any) -> str | None:
        """None if the result needs a closer look. That also finds the cause of an error."""
        layout = layout_of(type(payload))  # type: ignore[arg-type]
        try:
            if layout is None or layout.serializer is None:
                text = orjson.dumps(payload, default=self._for_orjson, option=_OPTIONS).decode()
                return None if "null" in text and _contains(payload, _is_not_finite) else text
            if self._is_camel_case:
                return None
            for kind in layout.nested:
                if kind.__subclasses__():
                    return None
            # By alias, since that is what the receiving model reads.
            text = layout.serializer.to_json(payload, by_alias=True).decode()
        except (TypeError, ValueError):
            return None
        if layout.doubtful:
            for name in layout.doubtful if "null" in text else layout.doubtful_without_null:
                value = getattr(payload, name, None)
                if not math.isfinite(value) if type(value) is float else _contains(value, _is_doubtful):
                    return None
        # A search for one character is far quicker, and mostly settles it.
        return None if "*" in text and _MASK in text else text

    def _for_orjson(self, value: Any) -> Any:
        layout = layout_of(type(value))  # type: ignore[arg-type]
        if layout is None:
            return self._plain(value)
        if layout.serializer is not None:
            return orjson.Fragment(self.write(value))
        return {
            each.camel_key if self._is_camel_case else each.key: getattr(value, each.name)
            for each in layout.fields
            if not each.is_excluded
        }

    def _plain(self, value: Any, written: Any = _UNWRITTEN, has_own_form: bool = False) -> Any:
        """The value as JSON's data. `written` is what pydantic made of it, as part of the model that holds it."""
        if type(value) in _HARMLESS:
            return to_jsonable_python(value) if written is _UNWRITTEN else written
        if layout := layout_of(type(value)):  # type: ignore[arg-type]
            return self._record(value, layout, written, has_own_form)
        if isinstance(value, Mapping):
            if written is _UNWRITTEN:
                written = dict.fromkeys(to_jsonable_python(dict.fromkeys(value)), _UNWRITTEN)
                if len(written) != len(value):
                    raise _LossError("holds a dict with two keys that are the same as text. Give them one type.")
            if isinstance(written, dict) and len(written) == len(value):
                pairs = zip(written.items(), value.values(), strict=True)
                return {key: self._plain(each, part, has_own_form) for (key, part), each in pairs}
        elif isinstance(value, _COLLECTIONS):
            if written is _UNWRITTEN:
                return [self._plain(each) for each in value]
            if isinstance(written, list) and len(written) == len(value):
                return [self._plain(each, part, has_own_form) for each, part in zip(value, written, strict=True)]
        else:
            return _scalar(value, written, has_own_form)
        return written

    def _record(self, value: Any, layout: Layout, written: Any, has_own_form: bool) -> Any:
        has_own_form = has_own_form or layout.has_own_form
        unwritten: set[str] = set()
        if written is _UNWRITTEN:
            unwritten = _left_to_us(value, layout)
            if layout.is_root and unwritten:
                return self._plain(value.root)
            written = {}
            if layout.serializer is not None:
                written = layout.serializer.to_python(value, mode="json", by_alias=True, exclude=unwritten or None)
        if layout.writes_nan_as_text:
            written = from_json(to_json(written, inf_nan_mode="strings"))
        if layout.is_root:
            return self._plain(value.root, written, has_own_form or layout.fields[0].has_own_form)
        if not isinstance(written, dict):
            return written
        result, rest = {}, dict(written)
        for field in layout.fields:
            if field.name in unwritten or field.key in rest:
                part = rest.pop(field.key, _UNWRITTEN)
                key = field.camel_key if self._is_camel_case else field.key
                if key in result or key in rest:
                    raise _LossError(f"has two fields that would both be sent as {key!r}. Give one an alias.")
                result[key] = self._plain(getattr(value, field.name), part, has_own_form or field.has_own_form)
            elif not (has_own_form or field.is_excluded or field.is_computed) and hasattr(value, field.name):
                raise _LossError(
                    f"holds a {type(value).__name__} where a base class is declared, so {field.name!r} would be lost. "
                    "Declare a union or pydantic's SerializeAsAny[...] there, or give it the base class."
                )
        extras = getattr(value, "__pydantic_extra__", None) or {}
        return result | {key: self._plain(extras.get(key), part, has_own_form) for key, part in rest.items()}


def _left_to_us(value: Any, layout: Layout) -> set[str]:
    """The fields that pydantic is not asked to write. It would write bytes as text, where Jackson reads Base64."""
    fields = [each for each in layout.fields if not each.is_excluded]
    if layout.serializer is None:
        return {each.name for each in fields}
    if layout.has_own_form or layout.has_own_bytes_format:
        return set()
    return {
        each.name
        for each in fields
        if each.name in layout.doubtful_without_null
        and not each.has_own_form
        and _contains(getattr(value, each.name, None), lambda part: isinstance(part, bytes | bytearray))
    }


def _scalar(value: Any, written: Any, has_own_form: bool) -> Any:
    if isinstance(value, Iterator):
        raise _LossError("holds an iterator, which can be read only once. Make it a list.")
    if written is _UNWRITTEN:
        written = write_bytes(value) if isinstance(value, bytes | bytearray) else to_jsonable_python(value)
    if _is_not_finite(written) or (written is None and _is_not_finite(value) and not has_own_form):
        raise _LossError("holds NaN or infinity, which JSON cannot carry. Send None or a string in its place.")
    if written == _MASK and isinstance(value, SecretStr | SecretBytes | Secret):
        raise _LossError(
            "holds a pydantic secret, which would arrive as asterisks. "
            "Exclude the field, or give it a serializer that calls get_secret_value()."
        )
    if isinstance(value, timedelta) and abs(value) >= _YEAR and isinstance(written, str) and not has_own_form:
        return write_duration(value)
    return written


def _is_not_finite(value: Any) -> bool:
    return isinstance(value, float) and not math.isfinite(value)


def _is_doubtful(value: Any) -> bool:
    if isinstance(value, float):
        return not math.isfinite(value)
    return isinstance(value, bytes | bytearray) or (isinstance(value, timedelta) and abs(value) >= _YEAR)


def _contains(value: Any, test: Callable[[Any], bool]) -> bool:
    """Whether the test holds for the value, or for a part of it at any depth."""
    kind = type(value)
    parts: Iterable[Any]
    if kind in _HARMLESS:
        return False
    if kind is float:
        return test(value)
    if kind is dict:
        parts = value.values()
    elif isinstance(value, _COLLECTIONS):
        parts = value
    elif layout := layout_of(kind):  # type: ignore[arg-type]
        parts = [getattr(value, name, None) for name in layout.doubtful]
    elif isinstance(value, Mapping):
        parts = value.values()
    else:
        return test(value)
    for part in parts:  # noqa: SIM110 (a generator would double the cost)
        if type(part) not in _HARMLESS and _contains(part, test):
            return True
    return False
