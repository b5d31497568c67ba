"""Messages, as users build and read them."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

from jmsframework.model.destination import Destination

DEFAULT_PRIORITY = 4


class EncodedParts(Protocol):
    """The body and properties of a received message, left as bytes until they are asked for."""

    def read_body(self) -> Any: ...

    def read_properties(self) -> dict[str, Any]: ...


_UNREAD: Any = object()


class Message:
    """Headers and properties. Its subclasses add a body.

    `timestamp` and `expiration` are epoch milliseconds, as in JMS; an expiration of 0 means never.
    Reading `body` or `properties` of a damaged message raises MessageFormatError.
    """

    # Set when the message is received.
    message_id: str | None = None
    destination: Destination | None = None
    original_destination: Destination | None = None
    priority: int = DEFAULT_PRIORITY
    persistent: bool = True
    expiration: int = 0
    timestamp: int = 0
    delivery_count: int = 0
    encoded: EncodedParts | None = None
    on_acknowledge: Callable[[], None] | None = None
    _body_was_set = False

    def __init__(
        self,
        body: Any = None,
        *,
        properties: Mapping[str, Any] | None = None,
        correlation_id: str | None = None,
        reply_to: Destination | None = None,
        type: str | None = None,
        group: str | None = None,
        group_sequence: int = 0,
    ) -> None:
        self._body = body
        self._properties = dict(properties) if properties else {}
        self.correlation_id = correlation_id
        self.reply_to = reply_to
        self.type = type
        self.group = group
        self.group_sequence = group_sequence

    @classmethod
    def from_encoded(cls, encoded: EncodedParts) -> "Message":
        """Start a received message; the caller fills in its headers."""
        message = cls.__new__(cls)
        message.encoded = encoded
        message._body = message._properties = _UNREAD
        return message

    @property
    def body(self) -> Any:
        """The content, whose type depends on the kind of message. It is decoded when it is first read."""
        if self._body is _UNREAD and self.encoded is not None:
            self._body = self.encoded.read_body()
        return self._body

    @body.setter
    def body(self, value: Any) -> None:
        self._body = value
        self._body_was_set = True

    @property
    def body_is_as_received(self) -> bool:
        """Whether the bytes that arrived can be sent on as they are."""
        return self._body is _UNREAD

    @property
    def properties(self) -> dict[str, Any]:
        """The sender's named values, which selectors can test."""
        if self._properties is _UNREAD and self.encoded is not None:
            self._properties = self.encoded.read_properties()
        return self._properties

    @properties.setter
    def properties(self, value: Mapping[str, Any]) -> None:
        self._properties = dict(value)

    @property
    def redelivered(self) -> bool:
        """Whether the message has been delivered before, so that its work may already be done."""
        return self.delivery_count > 1

    def acknowledge(self) -> None:
        """Consume the message, in the client and individual ack modes. Otherwise this does nothing."""
        if self.on_acknowledge is not None:
            self.on_acknowledge()

    def __repr__(self) -> str:
        # No body and no properties: they end up in logs, and may hold secrets.
        return f"<{self.__class__.__name__} {self.message_id or '(not sent)'} to {self.destination}>"


class TextMessage(Message):
    """The body is a `str`, or `None`."""


class BytesMessage(Message):
    """The body is `bytes`."""


class MapMessage(Message):
    """The body is a `dict` from names to primitive values, lists and dicts."""


class StreamMessage(Message):
    """The body is a `list` of primitive values."""


class ObjectMessage(Message):
    """A serialized Java object.

    To send one, give a `str` or already serialized `bytes`. A received body is plain data: strings,
    numbers, lists and dicts. No class is loaded and nothing runs.
    """

    @property
    def body_is_as_received(self) -> bool:
        # Plain data cannot be turned back into the object, so reading it does not count as a change.
        return self.encoded is not None and not self._body_was_set
