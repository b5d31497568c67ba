"""The wire layout of ids and destinations, and the fields that hold them."""

from struct import Struct

from jmsframework.model.destination import Queue, TemporaryQueue, TemporaryTopic, Topic
from jmsframework.wire.ids import (
    BrokerId,
    ConnectionId,
    ConsumerId,
    LocalTransactionId,
    MessageId,
    ProducerId,
    SessionId,
    XATransactionId,
)
from jmsframework.wire.openwire.fields import (
    BYTES,
    I32,
    I64,
    NAME,
    Field,
    Structure,
    cached,
    dropped_array,
    read_text,
    slot,
    structure,
    write_text,
    written_once,
)

_DESTINATIONS = [
    structure(code, kind, name=NAME)
    for code, kind in {100: Queue, 101: Topic, 102: TemporaryQueue, 103: TemporaryTopic}.items()
]
_CONNECTION = structure(120, ConnectionId, value=NAME)
_SESSION = structure(121, SessionId, connection_id=NAME, value=I64)
_CONSUMER = structure(122, ConsumerId, connection_id=NAME, session_id=I64, value=I64)
# The two numbers really are in the opposite order here.
_PRODUCER = structure(123, ProducerId, connection_id=NAME, value=I64, session_id=I64)
_BROKER = structure(124, BrokerId, value=NAME)

DESTINATION = cached(slot("a destination", _DESTINATIONS))
OPTIONAL_DESTINATION = cached(slot("a destination", _DESTINATIONS, optional=True))
CONNECTION_ID = cached(slot("a connection id", [_CONNECTION]))
OPTIONAL_CONNECTION_ID = slot("a connection id", [_CONNECTION], optional=True)
SESSION_ID = slot("a session id", [_SESSION])
CONSUMER_ID = cached(slot("a consumer id", [_CONSUMER]), bytes_after_name=16)
OPTIONAL_CONSUMER_ID = slot("a consumer id", [_CONSUMER], optional=True)
PRODUCER_ID = cached(slot("a producer id", [_PRODUCER]), bytes_after_name=16)
OPTIONAL_BROKER_ID = slot("a broker id", [_BROKER], optional=True)
REMOVABLE_ID = slot("the id of what to remove", [_CONNECTION, _SESSION, _CONSUMER, _PRODUCER])
BROKER_PATH = dropped_array(OPTIONAL_BROKER_ID)

_TRANSACTIONS = [
    structure(111, LocalTransactionId, value=I64, connection_id=CONNECTION_ID),
    structure(112, XATransactionId, format_id=I32, global_transaction_id=BYTES, branch_qualifier=BYTES),
]
OPTIONAL_TRANSACTION_ID = written_once(slot("a transaction id", _TRANSACTIONS, optional=True))

_UNKNOWN_PRODUCER = ProducerId("unknown", 0, 0)


def _read_sender(data: bytes, at: int) -> tuple[ProducerId, int]:
    return PRODUCER_ID.read(data, at) if data[at] else (_UNKNOWN_PRODUCER, at + 1)


#: A message's producer. Artemis has none for a message that came to it over another protocol.
SENDER = Field(_read_sender, PRODUCER_ID.write)
SEQUENCE_IDS = Struct(">qq")

#: What a message id has before its two sequence ids: its text view and its producer.
_Origin = tuple[str | None, ProducerId]


def _read_origin(data: bytes, at: int) -> tuple[_Origin, int]:
    text_view, at = read_text(data, at) if data[at] else (None, at + 1)
    producer_id, at = PRODUCER_ID.read(data, at)
    return (text_view, producer_id), at


def _write_origin(origin: _Origin) -> bytes:
    text_view, producer_id = origin
    return write_text(text_view) + PRODUCER_ID.write(producer_id)


def _read_message_id(data: bytes, at: int) -> tuple[MessageId, int]:
    (text_view, producer_id), at = _read_origin(data, at)
    producer_sequence_id, broker_sequence_id = SEQUENCE_IDS.unpack_from(data, at)
    return MessageId(producer_id, producer_sequence_id, broker_sequence_id, text_view), at + 16


def _write_message_id(value: MessageId) -> bytes:
    origin = _write_origin((value.text_view, value.producer_id))
    return origin + SEQUENCE_IDS.pack(value.producer_sequence_id, value.broker_sequence_id)


_MESSAGE_ID_CODE = 110
MESSAGE_ID_ORIGIN = slot("a message id", [Structure(_MESSAGE_ID_CODE, tuple, _read_origin, _write_origin)])
OPTIONAL_MESSAGE_ID = slot(
    "a message id", [Structure(_MESSAGE_ID_CODE, MessageId, _read_message_id, _write_message_id)], optional=True
)
