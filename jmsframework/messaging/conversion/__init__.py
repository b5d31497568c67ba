"""Payloads to messages and back."""

from jmsframework.messaging.conversion.annotations import is_message, name_of
from jmsframework.messaging.conversion.converters import (
    JsonMessageConverter,
    MessageConverter,
    payload_reader,
    read_payload,
    type_ids_of,
    with_type_ids,
)
from jmsframework.messaging.conversion.reading import reader_for
from jmsframework.messaging.conversion.type_ids import TypeIds

__all__ = [
    "JsonMessageConverter",
    "MessageConverter",
    "TypeIds",
    "is_message",
    "name_of",
    "payload_reader",
    "read_payload",
    "reader_for",
    "type_ids_of",
    "with_type_ids",
]
