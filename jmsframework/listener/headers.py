"""Reads one property or header of a message as the type that a parameter asks for."""

import inspect
from collections.abc import Callable
from typing import Any

from pydantic import TypeAdapter, ValidationError

from jmsframework.messaging.conversion import summarize
from jmsframework.model.destination import Destination
from jmsframework.model.errors import ConversionError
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


def _relaxed(name: str) -> str:
    return name.replace("_", "").replace("-", "").lower()


# Ours, and as JMS and Spring spell them: `correlation_id`, `JMSCorrelationID`, `jms_correlationId`.
_HEADERS = {prefix + _relaxed(name): name for name in _ATTRIBUTES for prefix in ("", "jms")} | {
    "jmsxdeliverycount": "delivery_count",
    "jmsxgroupid": "group",
    "jmsxgroupseq": "group_sequence",
}


def is_standard_header(name: str) -> bool:
    return _relaxed(name) in _HEADERS


def header_reader(given_name: str | None, parameter_name: str, target: Any, default: Any) -> Callable[[Message], Any]:
    """A property of exactly that name wins, then a header. A parameter's name also finds `tenantId` as `tenant_id`."""
    name = given_name or parameter_name
    relaxed = _relaxed(name)
    attribute = _HEADERS.get(relaxed)
    adapter: TypeAdapter[Any] = TypeAdapter(target)

    def find(message: Message) -> Any:
        properties = message.properties
        if name in properties:
            return properties[name]
        if attribute is not None:
            return getattr(message, attribute)
        if given_name is None:
            return next((value for key, value in properties.items() if _relaxed(key) == relaxed), None)
        return None

    def read(message: Message) -> Any:
        value = find(message)
        if value is None and default is not inspect.Parameter.empty:
            return default
        try:
            return adapter.validate_python(value)
        except ValidationError as error:
            if value is None:
                raise ConversionError(f"The message has no property {name!r}, which the handler needs.") from None
            if isinstance(value, int | float | Destination) and error.errors()[0]["type"] == "string_type":
                return adapter.validate_python(str(value))  # as JMS reads any property as a string
            raise ConversionError(f"The property {name!r} is not valid: {summarize(error)}") from None

    return read
