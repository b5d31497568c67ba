"""Payloads to messages and back."""

import codecs
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from types import UnionType
from typing import Any, Protocol, Union, get_args, get_origin

import orjson
from pydantic import BaseModel, PydanticUserError, Secret, SecretBytes, SecretStr, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from jmsframework.model.errors import ConversionError
from jmsframework.model.message import BytesMessage, Message, TextMessage

_MOST_PROBLEMS_SHOWN = 5
_BINARY = bytes, bytearray, memoryview
_MASKED_SECRET = '"**********"'
# More digits than a float is sure to keep.
_MANY_DIGITS = re.compile(r"[\d.]{17}")
_STRING_OR_FRACTION = re.compile(r'"(?:[^"\\]|\\.)*+"?|(-?\d++\.\d++(?:[eE][+-]?\d{1,4})?+)|\d++', re.DOTALL)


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
        if not isinstance(payload, BaseModel):  # the usual payload, on which the checks that fail are slow
            if isinstance(payload, str) and not isinstance(payload, Enum):
                return TextMessage(payload)
            if isinstance(payload, _BINARY):
                return BytesMessage(bytes(payload))
        text = _to_json(payload).decode()
        # A search for one character is far quicker, and mostly settles it.
        if "*" in text and _MASKED_SECRET in text and _holds_secret(TypeAdapter(Any).dump_python(payload)):
            raise ConversionError(
                f"This {type(payload).__name__} holds a pydantic secret, which would arrive as asterisks. "
                "Exclude the field, or give it a serializer that calls get_secret_value()."
            )
        message = TextMessage(text)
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
        except PydanticUserError:
            raise ConversionError(
                f"A message does not convert to {name_of(target)}. Ask for a pydantic model, a dataclass or plain data."
            ) from None

    def _type_id(self, kind: type) -> str:
        names = (kind, f"{kind.__module__}.{kind.__qualname__}", kind.__name__)
        return next((self._type_ids[name] for name in names if name in self._type_ids), kind.__name__)


def read_payload(converter: MessageConverter, message: Message, target: Any) -> Any:
    if is_message(target):
        if not isinstance(message, target):
            raise ConversionError(f"The message is a {type(message).__name__}, not a {name_of(target)}.")
        return message
    return converter.from_message(message, target)


def is_message(target: Any) -> bool:
    """Also for a union, such as `TextMessage | BytesMessage` or `Message | None`."""
    if isinstance(target, type):
        return issubclass(target, Message)
    choices = get_args(target) if get_origin(target) in (Union, UnionType) else [target]
    return all(isinstance(each, type) and issubclass(each, Message | None) for each in choices)


@lru_cache(maxsize=1024)
def reader_for(target: Any) -> Callable[[Any], Any]:
    """From a body of any kind to the target. Raises if pydantic cannot validate that type."""
    if target is Any or target is object:
        return lambda body: body
    adapter: TypeAdapter[Any] = TypeAdapter(target)
    adapter.rebuild(raise_errors=True)
    kinds = _kinds_in(adapter.core_schema)
    validate_json, validate_python = adapter.validator.validate_json, adapter.validator.validate_python
    has_decimals = "'type': 'decimal'" in repr(adapter.core_schema)

    def read_raw(body: Any) -> Any:
        if not isinstance(body, str | bytes | None):
            body = _to_json(body)
        if isinstance(body, bytes) and "bytes" not in kinds:
            body = body.decode("utf-8-sig")
        return validate_python(body)

    def read_json(body: Any) -> Any:
        if isinstance(body, str):
            body = body.removeprefix("\ufeff")
        elif isinstance(body, bytes):
            body = body.removeprefix(codecs.BOM_UTF8)
        else:
            return validate_python(body)
        try:
            return validate_json(_with_exact_fractions(body) if has_decimals else body)
        except ValidationError:
            # Other programs send a UUID, a date or an enum's value as bare text, without JSON's quotes.
            with suppress(Exception):  # a user's validator may not expect a text
                return validate_python(_as_text(body))
            raise

    return read_raw if kinds <= {"str", "bytes"} else read_json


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


def _as_text(body: str | bytes) -> str:
    return body if isinstance(body, str) else body.decode()


def _with_exact_fractions(body: str | bytes) -> str:
    """pydantic reads a JSON number through a float, which would round a Java BigDecimal. A quoted one stays exact."""

    def quote_if_rounded(token: re.Match[str]) -> str:
        number = token[1]
        return f'"{number}"' if number and Decimal(number) != Decimal(str(float(number))) else token[0]

    text = _as_text(body)
    return _STRING_OR_FRACTION.sub(quote_if_rounded, text) if _MANY_DIGITS.search(text) else text


def _holds_secret(value: object) -> bool:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple | set | frozenset):
        return any(map(_holds_secret, value))
    return isinstance(value, SecretStr | SecretBytes | Secret)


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
