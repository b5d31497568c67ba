"""What the names in a selector stand for: a message's headers and properties."""

from collections.abc import Callable
from typing import Any

from jmsframework.model.destination import Destination
from jmsframework.model.java_types import Long
from jmsframework.wire.commands import WireMessage
from jmsframework.wire.ids import LocalTransactionId
from jmsframework.wire.primitives import decode_properties


class Scope:
    """One evaluation against one message. Its properties are decoded when the first is read."""

    __slots__ = ("_properties", "converts_strings", "message")

    def __init__(self, message: WireMessage, converts_strings: bool) -> None:
        self.message = message
        self.converts_strings = converts_strings
        self._properties: dict[str, Any] | None = None

    def property(self, name: str) -> Any:
        if self._properties is None:
            self._properties = decode_properties(self.message.marshalled_properties)
        return self._properties.get(name)


#: Gives a value, or None for SQL's NULL and UNKNOWN.
Evaluate = Callable[[Scope], Any]


def look_up(name: str) -> Evaluate:
    if name == "JMSXUserID":
        return lambda scope: scope.message.user_id or scope.property(name)
    if header := _HEADERS.get(name):
        return lambda scope: header(scope.message)
    return lambda scope: scope.property(name)


def _qualified_name(destination: Destination | None) -> str | None:
    return None if destination is None else str(destination)


def _transaction(message: WireMessage) -> str | None:
    match message.transaction_id:
        case LocalTransactionId(connection_id, value):
            return f"TX:{connection_id.value}:{value}"
    return None


_HEADERS: dict[str, Callable[[WireMessage], Any]] = {
    "JMSActiveMQBrokerInTime": lambda message: Long(message.broker_in_time),
    "JMSActiveMQBrokerOutTime": lambda message: Long(message.broker_out_time),
    "JMSCorrelationID": lambda message: message.correlation_id,
    "JMSDeliveryMode": lambda message: "PERSISTENT" if message.persistent else "NON_PERSISTENT",
    "JMSDestination": lambda message: _qualified_name(message.original_destination or message.destination),
    "JMSExpiration": lambda message: Long(message.expiration),
    "JMSMessageID": lambda message: str(message.message_id),
    "JMSPriority": lambda message: message.priority,
    "JMSRedelivered": lambda message: message.redelivery_counter > 0,
    "JMSReplyTo": lambda message: _qualified_name(message.reply_to),
    "JMSTimestamp": lambda message: Long(message.timestamp),
    "JMSType": lambda message: message.type,
    "JMSXDeliveryCount": lambda message: message.redelivery_counter + 1,
    "JMSXGroupFirstForConsumer": lambda message: message.group_first_for_consumer,
    "JMSXGroupID": lambda message: message.group_id,
    "JMSXGroupSeq": lambda message: message.group_sequence,
    "JMSXProducerTXID": _transaction,
}
