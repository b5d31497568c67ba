"""Reads one property or header of a message as the type that a parameter asks for."""

import inspect
from array import array
from collections.abc import Callable
from typing import Any

from pydantic import ValidationError

from jmsframework.messaging.conversion.naming import relaxed
from jmsframework.messaging.conversion.reading import Reader
from jmsframework.model.causes import summarize
from jmsframework.model.destination import Destination
from jmsframework.model.errors import ConversionError
from jmsframework.model.java_types import Float
from jmsframework.model.message import Message

_ATTRIBUTES = (
    "message_id",
    "correlation_id",
    "reply_to",
    "destination",
    "priority",
    "persistent",
    "expiration",
    "timestamp",
    "type",
    "group",
    "redelivered",
    "delivery_count",
)


# Ours, and as JMS and Spring spell them: `correlation_id`, `JMSCorrelationID`, `jms_correlationId`.
_HEADERS = {prefix + relaxed(name): name for name in _ATTRIBUTES for prefix in ("", "jms")} | {
    "jmsxdeliverycount": "delivery_count",
    "jmsxgroupid": "group",
    "jmsxgroupseq": "group_sequence",
}


def is_standard_header(name: str) -> bool:
    return relaxed(name) in _HEADERS


def header_reader(given_name: str | None, parameter_name: str, target: Any, default: Any) -> Callable[[Message], Any]:
    """A property of exactly that name wins, then a header. A parameter's name also finds `tenantId` as `tenant_id`."""
    name = given_name or parameter_name
    attribute = _HEADERS.get(relaxed(name))
    convert = Reader(target, epoch_unit=None).read_data

    def find(message: Message) -> Any:
        properties = message.properties
        if name in properties:
            return properties[name]
        if attribute is not None:
            return getattr(message, attribute)
        if given_name is not None:
            return None
        similar = {key: value for key, value in properties.items() if relaxed(key) == relaxed(name)}
        first = next(iter(similar.values()), None)
        if any(value != first for value in similar.values()):
            raise ConversionError(f"The properties {sorted(similar)} differ, and each fits {name!r}. Use Header(name).")
        return first

    def read(message: Message) -> Any:
        value = find(message)
        if value is None and default is not inspect.Parameter.empty:
            return default
        try:
            try:
                return convert(value)
            except ValidationError as error:
                if not isinstance(value, int | float | Destination) or error.errors()[0]["type"] != "string_type":
                    raise
                return convert(_as_text(value))  # as JMS reads any property as a string
        except ValidationError as error:
            if value is None:
                raise ConversionError(f"The message has no property {name!r}, which the handler needs.") from None
            raise ConversionError(f"The property {name!r} is not valid: {summarize(error)}") from None

    return read


def _as_text(value: object) -> str:
    """As Java's `getStringProperty` gives it."""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, Float):
        # The fewest digits that give the same 32 bits: 0.1, and not 0.10000000149011612.
        candidates = (float(f"{value:.{digits}g}") for digits in range(1, 10))
        return str(next((each for each in candidates if array("f", [each]) == array("f", [value])), value))
    return str(value)
