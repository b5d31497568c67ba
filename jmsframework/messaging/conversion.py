"""Payloads to messages and back."""

import codecs
from collections.abc import Callable, Mapping
from enum import Enum
from functools import lru_cache
from typing import Any, Protocol

import orjson
from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from jmsframework.model.errors import ConversionError
from jmsframework.model.message import BytesMessage, Message, TextMessage

_MOST_PROBLEMS_SHOWN = 5
_BINARY = bytes, bytearray, memoryview


class MessageConverter(Protocol):
    """Both methods run on the caller's thread. A payload that already is a Message never reaches them."""

    def to_message(self, payload: Any) -> Message: ...

    def from_message(self, message: Message, target: Any) -> Any:
        """`target` is the annotation that was asked for, and `Any` if there is none."""


class JsonMessageConverter:
    """`str` goes as a TextMessage, `bytes` as a BytesMessage, and all else as JSON text.

    With `type_id_property`, JSON is sent with the id that Spring's Jackson converter needs: the entry of
    `type_id_mappings` for the payload's class or class name, or else that name. A received id is never used.
    """

    def __init__(self, type_id_property: str | None = None, type_id_mappings: Mapping[Any, str] | None = None) -> None:
        self._type_id_property = type_id_property
        self._type_ids = dict(type_id_mappings or {})

    def to_message(self, payload: Any) -> Message:
        if isinstance(payload, str) and not isinstance(payload, Enum):
            return TextMessage(payload)
        if isinstance(payload, _BINARY):
            return BytesMessage(bytes(payload))
        message = TextMessage(_to_json(payload).decode())
        if self._type_id_property:
            message.properties[self._type_id_property] = self._type_id(type(payload))
        return message

    def from_message(self, message: Message, target: Any) -> Any:
        try:
            return reader_for(target)(message.body)
        except ValidationError as error:
            raise ConversionError(f"The payload is not a valid {name_of(target)}: {summarize(error)}") from None
        except UnicodeError as error:
            raise ConversionError(f"The payload is not UTF-8 text ({error}). Ask for bytes instead.") from None

    def _type_id(self, kind: type) -> str:
        names = (kind, f"{kind.__module__}.{kind.__qualname__}", kind.__name__)
        return next((self._type_ids[name] for name in names if name in self._type_ids), kind.__name__)


def read_payload(converter: MessageConverter, message: Message, target: Any) -> Any:
    if isinstance(target, type) and issubclass(target, Message):
        if not isinstance(message, target):
            raise ConversionError(f"The message is a {type(message).__name__}, not a {target.__name__}.")
        return message
    return converter.from_message(message, target)


@lru_cache(maxsize=1024)
def reader_for(target: Any) -> Callable[[Any], Any]:
    """From a body of any kind to the target. Raises if pydantic cannot validate that type."""
    if target is Any or target is object:
        return lambda body: body
    adapter: TypeAdapter[Any] = TypeAdapter(target)
    adapter.rebuild(raise_errors=True)
    schema: Any = adapter.core_schema
    while schema["type"] in ("nullable", "function-before", "function-after") and "schema" in schema:
        schema = schema["schema"]
    is_raw = schema["type"] in ("str", "bytes") or (
        schema["type"] == "literal" and all(type(each) is str for each in schema["expected"])
    )
    validate_json, validate_python = adapter.validator.validate_json, adapter.validator.validate_python

    def read_raw(body: Any) -> Any:
        if not isinstance(body, str | bytes | None):
            body = _to_json(body)
        if isinstance(body, bytes) and schema["type"] != "bytes":
            body = body.decode("utf-8-sig")
        return validate_python(body)

    def read_json(body: Any) -> Any:
        if isinstance(body, str):
            return validate_json(body.removeprefix("\ufeff"))
        if isinstance(body, bytes):
            return validate_json(body.removeprefix(codecs.BOM_UTF8))
        return validate_python(body)

    return read_raw if is_raw else read_json


def summarize(error: ValidationError) -> str:
    """What is wrong and where, without the values: this ends up in logs, and a payload may hold secrets."""
    problems = [
        f"{'.'.join(map(str, each['loc']))}: {each['msg']}".removeprefix(": ")
        for each in error.errors(include_input=False, include_url=False)[:_MOST_PROBLEMS_SHOWN]
    ]
    if error.error_count() > len(problems):
        problems.append(f"and {error.error_count() - len(problems)} more")
    return "; ".join(problems)


def name_of(target: Any) -> str:
    return target.__name__ if isinstance(target, type) else str(target)


def _to_json(payload: Any) -> bytes:
    try:
        if isinstance(payload, BaseModel):
            # By alias, since that is what the receiving model reads.
            return payload.__pydantic_serializer__.to_json(payload, by_alias=True)
        return orjson.dumps(payload, default=to_jsonable_python, option=_JSON_OPTIONS)
    except (TypeError, ValueError) as error:
        raise ConversionError(
            f"This {type(payload).__name__} cannot be sent as JSON: {error}. Send a pydantic model, a dataclass, "
            "plain data, str or bytes, or give the template a converter."
        ) from None


# Dataclasses go through pydantic, which honours their aliases.
_JSON_OPTIONS = orjson.OPT_NON_STR_KEYS | orjson.OPT_PASSTHROUGH_DATACLASS
