"""Finds the charset that a message declares for a body of bytes."""

from email.message import Message as MimeHeaders
from functools import lru_cache

from jmsframework.model.errors import ConversionError
from jmsframework.model.message import Message

# As STOMP, HTTP bridges, Spring's message headers and AMQP bridges spell it.
_CONTENT_TYPE_PROPERTIES = ("content-type", "Content-Type", "contentType", "content_type")


def declared_charset(message: Message, encoding_property: str | None) -> str:
    """UTF-8 if it declares none. Raises ConversionError for one that Python does not know."""
    properties = message.properties
    if not properties:
        return "utf-8"
    if encoding_property and properties.get(encoding_property):
        return _checked(str(properties[encoding_property]))
    content_type = next((properties[name] for name in _CONTENT_TYPE_PROPERTIES if name in properties), None)
    return _charset_in(content_type) if isinstance(content_type, str) else "utf-8"


@lru_cache(maxsize=64)
def _charset_in(content_type: str) -> str:
    headers = MimeHeaders()
    headers["content-type"] = content_type
    return _checked(headers.get_content_charset() or "utf-8")


def _checked(charset: str) -> str:
    try:
        "".encode(charset)
    except (LookupError, ValueError):
        raise ConversionError(
            f"The message declares the charset {charset[:50]!r}, which Python does not know. Ask for bytes instead."
        ) from None
    return charset
