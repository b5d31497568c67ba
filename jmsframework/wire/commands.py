"""OpenWire's commands as plain data: the one vocabulary of the client and the broker, on every transport.

Over `vm://` both ends hold the same object, so a command that was received is never changed.
"""

from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import TypeVar, dataclass_transform

from jmsframework.model.destination import Destination
from jmsframework.wire.ids import (
    BrokerId,
    ConnectionId,
    ConsumerId,
    MessageId,
    ProducerId,
    SessionId,
    TransactionId,
)

T = TypeVar("T")

#: How the name of each property that schedules a message begins.
SCHEDULE_MARK = b"AMQ_SCHEDULED_"


@dataclass_transform(kw_only_default=True, field_specifiers=(field,))
def command(cls: type[T]) -> type[T]:
    return dataclass(slots=True, kw_only=True)(cls)


class AckType(IntEnum):
    DELIVERED = 0
    POISON = 1
    STANDARD = 2
    REDELIVERED = 3
    INDIVIDUAL = 4
    UNMATCHED = 5
    EXPIRED = 6


class TransactionStep(IntEnum):
    BEGIN = 0
    PREPARE = 1
    COMMIT = 2
    COMMIT_TWO_PHASE = 3
    ROLLBACK = 4
    RECOVER = 5
    FORGET = 6
    END = 7


class DestinationOperation(IntEnum):
    ADD = 0
    REMOVE = 1


class BodyKind(IntEnum):
    """The values are OpenWire's type codes."""

    #: Not in OpenWire: the sender's body did not reach us. Reading it raises, so that it never passes for an empty one.
    MISSING = 0
    NONE = 23
    BYTES = 24
    MAP = 25
    OBJECT = 26
    STREAM = 27
    TEXT = 28
    BLOB = 29


# RemoveInfo.last_delivered_sequence_id, where it is not a broker sequence id.
NONE_DELIVERED = -1
ALL_DELIVERED = -2

# MessagePull.timeout_ms, where it is not a time.
PULL_FOREVER = 0
PULL_NO_WAIT = -1


@dataclass(frozen=True, slots=True)
class Throwable:
    """A Java exception as two strings. The class name is only ever text to us."""

    class_name: str
    message: str | None


@dataclass(frozen=True, slots=True)
class BlobLink:
    """Where a BlobMessage's body is kept. It is passed on, never fetched."""

    url: str | None = None
    mime_type: str | None = None
    deleted_by_broker: bool = False


@command
class Command:
    command_id: int = 0
    response_required: bool = False


@command
class BrokerInfo(Command):
    broker_id: BrokerId | None = None
    broker_url: str | None = None
    broker_name: str | None = None
    #: Not in OpenWire: the `server` header of STOMP's CONNECTED frame, such as "ActiveMQ/6.1.4", or "" without one.
    stomp_server: str | None = None


@command
class ConnectionInfo(Command):
    connection_id: ConnectionId
    client_id: str | None = None
    user_name: str | None = None
    password: str | None = field(default=None, repr=False)
    failover_reconnect: bool = False


@command
class SessionInfo(Command):
    session_id: SessionId


@command
class ConsumerInfo(Command):
    consumer_id: ConsumerId
    destination: Destination
    prefetch_size: int
    browser: bool = False
    dispatch_async: bool = True
    selector: str | None = None
    client_id: str | None = None
    subscription_name: str | None = None
    no_local: bool = False
    exclusive: bool = False
    retroactive: bool = False
    priority: int = 0


@command
class ProducerInfo(Command):
    producer_id: ProducerId
    destination: Destination | None = None
    window_size: int = 0


@command
class TransactionInfo(Command):
    connection_id: ConnectionId
    transaction_id: TransactionId | None
    type: TransactionStep


@command
class DestinationInfo(Command):
    connection_id: ConnectionId | None
    destination: Destination
    operation_type: DestinationOperation
    #: With any but 0, ActiveMQ removes a destination that still has consumers.
    timeout: int = 0


@command
class RemoveSubscriptionInfo(Command):
    connection_id: ConnectionId
    subscription_name: str | None
    client_id: str | None


@command
class KeepAliveInfo(Command):
    pass


@command
class ShutdownInfo(Command):
    pass


@command
class FlushCommand(Command):
    """Asks for nothing but its Response."""


@command
class ControlCommand(Command):
    """An instruction in words from an old broker, which today's Java client ignores too."""


@command
class RemoveInfo(Command):
    object_id: ConnectionId | SessionId | ConsumerId | ProducerId
    last_delivered_sequence_id: int = NONE_DELIVERED


@command
class ConnectionFault(Command):
    """OpenWire's ConnectionError: a command that asked for no Response failed. It does not say which."""

    exception: Throwable | None
    connection_id: ConnectionId | None = None


@command
class ConsumerControl(Command):
    consumer_id: ConsumerId
    destination: Destination | None
    prefetch: int
    close: bool = False


@command
class ConnectionControl(Command):
    fault_tolerant: bool = False


@command
class ProducerAck(Command):
    producer_id: ProducerId
    size: int
    #: Not on the wire: how many more acks for this producer followed at once. The codec only counts those.
    followers: int = 0


@command
class MessagePull(Command):
    """Asks for one message on behalf of a consumer with prefetch 0."""

    consumer_id: ConsumerId
    destination: Destination
    timeout_ms: int


# Not keyword-only: passing two dozen keywords would cost more than encoding the message.
@dataclass(slots=True)
class WireMessage(Command):
    """A message of any kind, with its body and properties in OpenWire's encoding."""

    kind: BodyKind
    producer_id: ProducerId
    destination: Destination
    message_id: MessageId
    transaction_id: TransactionId | None = None
    original_destination: Destination | None = None
    group_id: str | None = None
    group_sequence: int = 0
    correlation_id: str | None = None
    persistent: bool = False
    expiration: int = 0
    priority: int = 0
    reply_to: Destination | None = None
    timestamp: int = 0
    type: str | None = None
    content: bytes | None = field(default=None, repr=False)
    marshalled_properties: bytes | None = field(default=None, repr=False)
    data_structure: Command | None = None
    compressed: bool = False
    redelivery_counter: int = 0
    user_id: str | None = None
    broker_in_time: int = 0
    broker_out_time: int = 0
    group_first_for_consumer: bool = False
    blob: BlobLink | None = field(default=None, repr=False)
    #: Not on the wire: why the codec skipped this message's body, and perhaps its properties, as a sentence.
    #: The kind is then MISSING. The broker has the whole message, so a poison ack keeps it and a copy does not.
    unreadable: str | None = None

    def for_resending(self, message_id: MessageId, destination: Destination) -> "WireMessage":
        """A copy of a received message that the broker will keep: persistent, and with no expiry."""
        return replace(
            self,
            response_required=False,
            message_id=message_id,
            destination=destination,
            transaction_id=None,
            persistent=True,
            expiration=0,
            redelivery_counter=0,
            data_structure=None,
            group_first_for_consumer=False,
            unreadable=None,
        )

    @property
    def size(self) -> int:
        """The size as ActiveMQ counts it, for producer windows and memory limits."""
        return 1024 + len(self.content or b"") + len(self.marshalled_properties or b"")

    def may_be_scheduled(self) -> bool:
        """Without decoding its properties."""
        properties = self.marshalled_properties
        return properties is not None and properties.find(SCHEDULE_MARK) >= 0  # `in` is several times slower on bytes


@command
class MessageDispatch(Command):
    """A message for a consumer. A dispatch with no message ends a browse or a pull."""

    consumer_id: ConsumerId
    destination: Destination | None
    message: WireMessage | None
    redelivery_counter: int = 0


@command
class MessageAck(Command):
    consumer_id: ConsumerId
    destination: Destination | None
    ack_type: AckType
    first_message_id: MessageId | None = None
    last_message_id: MessageId | None
    message_count: int = 1
    transaction_id: TransactionId | None = None
    poison_cause: Throwable | None = None


@command
class Response(Command):
    correlation_id: int


@command
class ExceptionResponse(Response):
    exception: Throwable | None
