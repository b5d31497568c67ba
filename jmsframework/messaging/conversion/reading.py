"""From a message's body to the type that is asked for."""

from contextlib import suppress
from functools import lru_cache
from types import NoneType
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from jmsframework.messaging.conversion.annotations import members_of, name_of
from jmsframework.messaging.conversion.core_schemas import Schema
from jmsframework.messaging.conversion.jackson import Translation, UnreadableValueError
from jmsframework.messaging.conversion.jackson_values import EpochUnit
from jmsframework.messaging.conversion.screening import count_simple_fields, screen_for
from jmsframework.messaging.conversion.writing import JsonWriter
from jmsframework.model.errors import ConversionError


class Reader:
    """Its methods raise pydantic's ValidationError, or ConversionError."""

    def __init__(self, target: Any, epoch_unit: EpochUnit | None) -> None:
        adapter: TypeAdapter[Any] = TypeAdapter(Any if target is object else target)
        adapter.rebuild(raise_errors=True)
        kinds = _kinds_in(adapter.core_schema)
        #: Whether a body of bytes is wanted as it is, and not as text.
        self.takes_bytes = target in (Any, object) or (kinds <= {"str", "bytes"} and "bytes" in kinds)
        self._is_raw = kinds <= {"str", "bytes"}
        self._is_untyped = target is Any or target is object
        self._is_optional = NoneType in members_of(target)
        self._name = name_of(target)
        self._epoch_unit = epoch_unit
        self._schema = Schema(adapter.core_schema)
        self._may_need_translating = screen_for(self._schema)
        self._simple_fields = self._may_need_translating and count_simple_fields(self._schema)
        self._validate_json = adapter.validator.validate_json
        self._validate_python = adapter.validator.validate_python

    def read(self, body: Any) -> Any:
        if self._simple_fields and type(body) is str:  # counting the fields is quicker than screening the text
            try:
                model = self._validate_json(body)
            except ValidationError:
                pass  # it may be Jackson's
            else:
                if len(model.__pydantic_fields_set__) == self._simple_fields:
                    return model
                if self._may_need_translating is None or not self._may_need_translating(body):
                    return model
        if self._is_untyped:
            return body
        if self._is_raw:
            return self._validate_python(body if isinstance(body, str | bytes | None) else JsonWriter().write(body))
        if not isinstance(body, str):
            return self.read_data(body)
        text = body.removeprefix("\ufeff")
        try:
            if self._may_need_translating is not None and self._may_need_translating(text):
                return self._read_translated(text)
            return self._validate_json(text)
        except ValidationError:
            if self._is_optional and not text.strip():
                return self._validate_python(None)
            # Other programs send a UUID, a date or an enum's value as bare text, without JSON's quotes.
            with suppress(Exception):  # a user's validator may not expect a text
                return self.read_data(text)
            raise

    def read_data(self, data: Any) -> Any:
        """For what is not JSON: the body of a map, stream or object message, or a property."""
        if self._may_need_translating is not None:
            data = self._translate(Translation(self._schema, self._epoch_unit), data)
        return self._validate_python(data)

    def _read_translated(self, text: str) -> Any:
        translation = Translation(self._schema, self._epoch_unit)
        try:
            data = translation.parse(text)
        except (ValueError, RecursionError):
            return self._validate_json(text)  # pydantic says what is wrong with it
        translated = self._translate(translation, data)
        if translated is data:
            return self._validate_json(text)
        self._simple_fields = None  # its senders write as Jackson does, so trying pydantic first only costs time
        if translation.needs_objects:
            return self._validate_objects(translated)
        # As JSON again, since pydantic's strict mode and some types take other input from JSON than from Python.
        return self._validate_json(_as_json(translated))

    def _validate_objects(self, data: Any) -> Any:
        try:
            return self._validate_python(data)
        except ValidationError:
            # Strict mode takes a UUID or a date as a string only from JSON. So JSON is judged, and the objects used.
            self._validate_json(_as_json(data))
            return self._validate_python(data, strict=False)

    def _translate(self, translation: Translation, data: Any) -> Any:
        try:
            return translation.translate(data)
        except UnreadableValueError as error:
            raise ConversionError(f"The value is not a valid {self._name}: {error}.") from None
        except RecursionError:
            raise ConversionError("The payload nests too deep.") from None


@lru_cache(maxsize=1024)
def reader_for(target: Any, epoch_unit: EpochUnit | None = None) -> Reader:
    """Raises if pydantic cannot validate that type."""
    return Reader(target, epoch_unit)


def _as_json(data: Any) -> bytes:
    try:
        return to_json(data, bytes_mode="base64")
    except ValueError:
        raise ConversionError("The payload's JSON nests too deep, or holds half of a surrogate pair.") from None


def _kinds_in(schema: Any) -> set[str]:
    """What pydantic's schema yields at its top, apart from None."""
    match schema:
        case (choice, _) | {"type": "nullable" | "function-before" | "function-after", "schema": choice}:
            return _kinds_in(choice)
        case {"type": "union", "choices": choices}:
            return {kind for choice in choices for kind in _kinds_in(choice)}
        case {"type": "literal", "expected": expected} if all(type(each) is str for each in expected):
            return {"str"}
    return {schema["type"]}
