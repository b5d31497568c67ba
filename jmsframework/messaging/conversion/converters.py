"""The converter's protocol, the JSON converter, and type ids for a converter of the user's own."""

import copy
from collections.abc import Callable, Mapping
from contextlib import suppress
from enum import Enum
from functools import partial
from typing import Any, Protocol

import orjson
from pydantic import BaseModel, PydanticUserError, ValidationError

from jmsframework.messaging.conversion.annotations import is_message, members_of, name_of, narrow
from jmsframework.messaging.conversion.charsets import declared_charset
from jmsframework.messaging.conversion.jackson_values import EpochUnit
from jmsframework.messaging.conversion.naming import PropertyNaming
from jmsframework.messaging.conversion.reading import reader_for
from jmsframework.messaging.conversion.type_ids import JAVA_STRING, TypeIds
from jmsframework.messaging.conversion.writing import JsonWriter
from jmsframework.model.causes import summarize
from jmsframework.model.errors import ConfigurationError, ConversionError
from jmsframework.model.message import BytesMessage, Message, TextMessage

_BINARY = bytes, bytearray, memoryview


class MessageConverter(Protocol):
    """Turns payloads into messages and back. Any object with these two methods is one.

    Both run on the caller's thread. A payload that already is a Message never reaches them.
    """

    def to_message(self, payload: Any) -> Message:
        """Make the message that carries this payload."""

    def from_message(self, message: Message, target: Any) -> Any:
        """`target` is the annotation that was asked for, and `Any` if there is none."""


class JsonMessageConverter:
    """`str` goes as a TextMessage, `bytes` as a BytesMessage, and all else as JSON text.

    The arguments are the keys of `spring.jms.converter`. With `type_id_property`, a `str` goes as JSON too,
    since Spring's Jackson converter reads nothing else.
    """

    def __init__(
        self,
        type_id_property: str | None = None,
        type_id_mappings: Mapping[Any, str] | None = None,
        *,
        property_naming: PropertyNaming | None = None,
        encoding_property: str | None = None,
        epoch_unit: EpochUnit | None = None,
    ) -> None:
        if property_naming not in (None, "camelCase"):
            raise ConfigurationError(f"property_naming is {property_naming!r}. Give 'camelCase', or leave it out.")
        if epoch_unit not in (None, "milliseconds", "seconds"):
            raise ConfigurationError(f"epoch_unit is {epoch_unit!r}. Give 'milliseconds' or 'seconds'.")
        self.type_ids = TypeIds(type_id_property, type_id_mappings) if type_id_property else None
        self.property_naming = property_naming
        self._encoding_property = encoding_property
        self._reader_for = partial(reader_for, epoch_unit=epoch_unit) if epoch_unit else reader_for
        self._writer = JsonWriter(property_naming)

    def to_message(self, payload: Any) -> Message:
        """Raises ConversionError if the payload cannot be written without losing a value."""
        if not isinstance(payload, BaseModel):  # the usual payload, on which the checks that fail are slow
            if isinstance(payload, str) and not isinstance(payload, Enum):
                if self.type_ids is None:
                    return TextMessage(payload)
                payload = str.__str__(payload)  # a subclass would go under its own name
            if isinstance(payload, _BINARY):
                return BytesMessage(bytes(payload))
        message = TextMessage(self._writer.write(payload))
        if self.type_ids is not None:
            message.properties[self.type_ids.property_name] = self.type_ids.id_for(type(payload))
        return message

    def from_message(self, message: Message, target: Any) -> Any:
        """Read the body as `target`, or raise ConversionError."""
        if self.type_ids is not None:
            target = self.type_ids.target_for(message, target)
        body = message.body
        try:
            reader = self._reader_for(target)
            if type(body) is str and body and body[0] != '"':  # the usual body, which needs none of the checks below
                return reader.read(body)
            if isinstance(body, bytes):
                if reader.takes_bytes and (target is bytes or not self._is_java_string(message)):
                    return reader.read(body)
                body = body.decode(declared_charset(message, self._encoding_property)).removeprefix("\ufeff")
            if isinstance(body, str) and body and body[0] == '"' and self._is_java_string(message):
                with suppress(orjson.JSONDecodeError):
                    body = orjson.loads(body)
                if str in members_of(target):
                    reader = self._reader_for(narrow(target, lambda member: member is str))
            return reader.read(body)
        except ValidationError as error:
            raise ConversionError(f"The payload is not a valid {name_of(target)}: {summarize(error)}") from None
        except UnicodeDecodeError as error:
            raise ConversionError(
                f"The payload is not {error.encoding.upper()} text ({error.reason} at byte {error.start}). "
                "Have the sender declare its charset in the property content-type, or ask for bytes."
            ) from None
        except PydanticUserError:
            raise ConversionError(
                f"A message does not convert to {name_of(target)}. Ask for a pydantic model, a dataclass or plain data."
            ) from None

    def _is_java_string(self, message: Message) -> bool:
        if self.type_ids is not None:
            return message.properties.get(self.type_ids.property_name) in (JAVA_STRING, self.type_ids.id_for(str))
        # Receiving needs no setting, so the id may be in a property of any name.
        return JAVA_STRING in message.properties.values()


class _ConverterWithTypeIds:
    """Adds the id to what the user's converter writes, and asks it only for the class that a received id picks."""

    def __init__(self, converter: MessageConverter, type_ids: TypeIds) -> None:
        self.type_ids = type_ids
        self._converter = converter

    def to_message(self, payload: Any) -> Message:
        message = self._converter.to_message(payload)
        # Text and bytes that pass through unconverted are not what an id would promise.
        if not (isinstance(payload, (str, *_BINARY)) and message.body == payload):
            message.properties.setdefault(self.type_ids.property_name, self.type_ids.id_for(type(payload)))
        return message

    def from_message(self, message: Message, target: Any) -> Any:
        return self._converter.from_message(message, self.type_ids.target_for(message, target))


def with_type_ids(converter: MessageConverter, type_ids: TypeIds | None) -> MessageConverter:
    """A converter that writes and obeys these ids, unless it has ids of its own. The given one is not changed."""
    if type_ids is None or type_ids_of(converter) is not None:
        return converter
    if type(converter) is not JsonMessageConverter:
        return _ConverterWithTypeIds(converter, type_ids)
    converter = copy.copy(converter)
    converter.type_ids = type_ids
    return converter


def type_ids_of(converter: MessageConverter) -> TypeIds | None:
    type_ids = getattr(converter, "type_ids", None)
    return type_ids if isinstance(type_ids, TypeIds) else None


def read_payload(converter: MessageConverter, message: Message, target: Any) -> Any:
    if is_message(target):
        if not isinstance(message, target):
            raise ConversionError(f"The message is a {type(message).__name__}, not a {name_of(target)}.")
        return message
    return converter.from_message(message, target)


def payload_reader(converter: MessageConverter, target: Any) -> Callable[[Message], Any]:
    """For a listener's parameter. Makes its classes known, and raises now if pydantic cannot read its type."""
    if is_message(target):
        return lambda message: read_payload(converter, message, target)
    if type(converter) is JsonMessageConverter:
        reader_for(target)
    if type_ids := type_ids_of(converter):
        type_ids.register(type_ids.classes_in(target))
    return lambda message: converter.from_message(message, target)
