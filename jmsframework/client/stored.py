"""A message in encoded parts, for those who keep it outside a broker. For any thread."""

from dataclasses import dataclass
from typing import Any, Self

from jmsframework.client.messages import OutgoingMessage, Received, decode_message
from jmsframework.model.destination import Destination
from jmsframework.model.message import Message, ObjectMessage
from jmsframework.wire.bodies import inflate_body
from jmsframework.wire.commands import BodyKind, WireMessage
from jmsframework.wire.ids import MessageId, ProducerId

_NOT_SENT = MessageId(ProducerId("outbox", 0, 0), 0)


@dataclass(frozen=True, slots=True, kw_only=True)
class StoredMessage:
    """The body and properties are in OpenWire's encoding. `kind` is `text`, `bytes`, `map` and so on."""

    kind: str
    body: bytes | None
    compressed: bool
    properties: bytes | None
    correlation_id: str | None
    type: str | None
    group: str | None
    group_sequence: int

    @classmethod
    def of(cls, outgoing: OutgoingMessage) -> Self:
        """Encodes as a send does, and so raises for whatever JMS cannot carry."""
        wire = outgoing.encode(_NOT_SENT)
        return cls(
            kind=wire.kind.name.lower(),
            body=wire.content,
            compressed=wire.compressed,
            properties=wire.marshalled_properties,
            correlation_id=wire.correlation_id,
            type=wire.type,
            group=wire.group_id,
            group_sequence=wire.group_sequence,
        )

    def to_message(self, destination: Destination) -> Message:
        """Raises KeyError for a kind that does not exist."""
        wire = WireMessage(
            kind=BodyKind[self.kind.upper()],
            producer_id=_NOT_SENT.producer_id,
            message_id=_NOT_SENT,
            destination=destination,
            correlation_id=self.correlation_id,
            type=self.type,
            group_id=self.group,
            group_sequence=self.group_sequence,
            content=self.body,
            compressed=self.compressed,
            marshalled_properties=self.properties,
        )
        return decode_message(wire, 0)


def body_as_received(message: Message) -> Any:
    """Whatever has been done to `message.body` since. An ObjectMessage gives its bytes, which decoding can lose."""
    if not isinstance(message.encoded, Received):
        return message.body
    wire = message.encoded.wire
    if isinstance(message, ObjectMessage):
        return inflate_body(wire.kind, wire.content, wire.compressed)
    return message.encoded.read_body()
