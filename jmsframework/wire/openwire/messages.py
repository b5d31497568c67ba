"""A message, its dispatch, acks and answers: the commands that set the speed, and so are laid out by hand.

Most fields of a message are null. Then a run of them is one struct, and filling the slots of a bare instance
in place of passing two dozen keywords takes less than half the time that the table in `control.py` would.
"""

from collections.abc import Callable
from contextvars import ContextVar
from functools import lru_cache
from struct import Struct
from typing import Any

from jmsframework.model.errors import MessageFormatError, ProtocolError
from jmsframework.wire.commands import (
    AckType,
    BlobLink,
    BodyKind,
    Command,
    MessageAck,
    MessageDispatch,
    ProducerAck,
    Response,
    WireMessage,
)
from jmsframework.wire.ids import MessageId
from jmsframework.wire.openwire.control import CONTROL_COMMANDS
from jmsframework.wire.openwire.fields import (
    BOOL,
    LONG_LENGTH,
    NULL,
    PRESENT,
    TEXT,
    THROWABLE,
    Structure,
    enumerated,
    read_bytes,
    read_text,
    recurring,
    slot,
    structure,
    write_bytes,
    write_text,
)
from jmsframework.wire.openwire.identifiers import (
    BROKER_PATH,
    CONSUMER_ID,
    DESTINATION,
    MESSAGE_ID_ORIGIN,
    OPTIONAL_CONSUMER_ID,
    OPTIONAL_DESTINATION,
    OPTIONAL_MESSAGE_ID,
    OPTIONAL_TRANSACTION_ID,
    PRODUCER_ID,
    SENDER,
    SEQUENCE_IDS,
)

#: What comes before a message's body, the body, and the rest: apart, so that the body need not be copied.
Pieces = tuple[bytes, bytes, bytes]

MAX_NESTING = 8

DISPATCH_CODE = 21
_HEADER = Struct(">i?")
_CODE_AND_HEADER = Struct(">Bi?")
_RESPONSE = Struct(">i?i")
_I32 = Struct(">i")
_I64 = Struct(">q")
_DELIVERY = Struct(">?qb")
_HISTORY = Struct(">?i")
_BROKER_STAMPS = Struct(">qq?")
# The headers and the trailer of a message whose optional fields are all null. Each H reads two null flags at once.
_PLAIN_HEADERS = Struct(">qqHi??qb?q??I")
_PLAIN_TRAILER = Struct(">H?i?8x?2x?qq?")
# The blanks are targetConsumerId, brokerPath and arrival; then two flags and cluster.
_HISTORY_AMID_BLANKS = Struct(">x?i9x")
_BLANKS_AND_STAMPS = Struct(">3xqq?")
_BLANK_TRAILER = bytes(_PLAIN_TRAILER.size)
_ACK_TYPE = enumerated(AckType)
_BLOB = structure(BodyKind.BLOB, BlobLink, url=TEXT, mime_type=TEXT, deleted_by_broker=BOOL)
_KINDS = {kind.value: kind for kind in BodyKind if kind is not BodyKind.MISSING}
_BLOB_KIND = BodyKind.BLOB
_ADDRESSES = recurring(SENDER, DESTINATION, OPTIONAL_TRANSACTION_ID, OPTIONAL_DESTINATION, MESSAGE_ID_ORIGIN)
_RECIPIENT = recurring(CONSUMER_ID, OPTIONAL_DESTINATION)

_nesting = ContextVar("nesting", default=0)


def _read_message(data: bytes, at: int) -> tuple[WireMessage, int]:
    m = object.__new__(WireMessage)
    m.kind = kind = _KINDS[data[at - 1]]  # the type code
    m.unreadable = None
    m.command_id, m.response_required = _HEADER.unpack_from(data, at)
    addresses, at = _ADDRESSES.read(data, at + 5)
    m.producer_id, m.destination, m.transaction_id, m.original_destination, origin = addresses
    m.message_id = message_id = object.__new__(MessageId)
    message_id.text_view, message_id.producer_id = origin
    # Assume that the optional fields are null, as in most messages. If one is not, read that part field by field.
    (
        message_id.producer_sequence_id,
        message_id.broker_sequence_id,
        has_transaction_or_group,
        m.group_sequence,
        has_correlation_id,
        m.persistent,
        m.expiration,
        m.priority,
        has_reply_to,
        m.timestamp,
        has_type,
        has_content,
        length,
    ) = _PLAIN_HEADERS.unpack_from(data, at)
    if has_transaction_or_group or has_correlation_id or has_reply_to or has_type or not has_content:
        m.content, at = read_bytes(data, _read_headers(m, data, at + SEQUENCE_IDS.size))
    else:
        m.group_id = m.correlation_id = m.reply_to = m.type = None
        start = at + _PLAIN_HEADERS.size
        m.content = data[start : (at := start + length)]
    m.marshalled_properties, at = read_bytes(data, at) if data[at] else (None, at + 1)
    (
        has_structure_or_target,
        m.compressed,
        m.redelivery_counter,
        has_path,
        has_user_id,
        has_cluster,
        m.broker_in_time,
        m.broker_out_time,
        m.group_first_for_consumer,
    ) = _PLAIN_TRAILER.unpack_from(data, at)
    if has_structure_or_target or has_path or has_user_id or has_cluster or kind is _BLOB_KIND:
        return m, _read_trailer(m, data, at)
    m.data_structure = m.user_id = m.blob = None
    return m, at + _PLAIN_TRAILER.size


def _read_headers(m: WireMessage, data: bytes, at: int) -> int:
    _, at = OPTIONAL_TRANSACTION_ID.read(data, at)  # originalTransactionId
    m.group_id, at = read_text(data, at)
    (m.group_sequence,) = _I32.unpack_from(data, at)
    m.correlation_id, at = read_text(data, at + 4)
    m.persistent, m.expiration, m.priority = _DELIVERY.unpack_from(data, at)
    m.reply_to, at = OPTIONAL_DESTINATION.read(data, at + 10)
    (m.timestamp,) = _I64.unpack_from(data, at)
    m.type, at = read_text(data, at + 8)
    return at


def _read_trailer(m: WireMessage, data: bytes, at: int) -> int:
    m.data_structure, at = _read_data_structure(data, at) if data[at] else (None, at + 1)
    _, at = OPTIONAL_CONSUMER_ID.read(data, at)  # targetConsumerId
    m.compressed, m.redelivery_counter = _HISTORY.unpack_from(data, at)
    _, at = BROKER_PATH.read(data, at + 5)
    m.user_id, at = read_text(data, at + 8)  # after arrival
    _, at = BROKER_PATH.read(data, at + 2)  # two flags, then cluster
    m.broker_in_time, m.broker_out_time, m.group_first_for_consumer = _BROKER_STAMPS.unpack_from(data, at)
    m.blob, at = _BLOB.read(data, at + 17) if m.kind is _BLOB_KIND else (None, at + 17)
    return at


def _write_message(m: WireMessage) -> Pieces:
    id_, content = m.message_id, m.content
    origin = id_.text_view, id_.producer_id
    addresses = _ADDRESSES.write((m.producer_id, m.destination, m.transaction_id, m.original_destination, origin))
    properties = NULL if m.marshalled_properties is None else write_bytes(m.marshalled_properties)
    is_plain = m.group_id is None and m.correlation_id is None and m.reply_to is None and m.type is None
    if content is None or not is_plain:
        return _write_head(m, addresses), content or b"", properties + _write_trailer(m)
    head = _plain_head(len(addresses))(
        m.kind,
        m.command_id,
        m.response_required,
        addresses,
        id_.producer_sequence_id,
        id_.broker_sequence_id,
        m.group_sequence,
        m.persistent,
        m.expiration,
        m.priority,
        m.timestamp,
        True,
        len(content),
    )
    return head, content, properties + _write_trailer(m)


@lru_cache(maxsize=256)
def _plain_head(length_of_addresses: int) -> Callable[..., bytes]:
    """What `_write_head` gives for a message with a body, no text among its headers and no reply-to.

    The pad bytes are its nulls: originalTransactionId and groupId, correlationId, replyTo, type.
    """
    return Struct(f">Bi?{length_of_addresses}sqq2xix?qbxqx?I").pack


def _write_head(m: WireMessage, addresses: bytes) -> bytes:
    fields = (
        _CODE_AND_HEADER.pack(m.kind or BodyKind.NONE, m.command_id, m.response_required),  # MISSING has no code
        addresses,
        SEQUENCE_IDS.pack(m.message_id.producer_sequence_id, m.message_id.broker_sequence_id),
        NULL,  # originalTransactionId
        write_text(m.group_id),
        _I32.pack(m.group_sequence),
        write_text(m.correlation_id),
        _DELIVERY.pack(m.persistent, m.expiration, m.priority),
        OPTIONAL_DESTINATION.write(m.reply_to),
        _I64.pack(m.timestamp),
        write_text(m.type),
        NULL if m.content is None else LONG_LENGTH.pack(True, len(m.content)),
    )
    return b"".join(fields)


def _write_trailer(m: WireMessage) -> bytes:
    has_history = m.broker_in_time or m.broker_out_time or m.redelivery_counter or m.group_first_for_consumer
    if not (has_history or m.compressed or m.data_structure or m.user_id is not None or m.kind is _BLOB_KIND):
        return _BLANK_TRAILER
    fields = (
        NULL if m.data_structure is None else PRESENT + b"".join(write_command(m.data_structure)),
        _HISTORY_AMID_BLANKS.pack(m.compressed, m.redelivery_counter),
        NULL if m.user_id is None else write_text(m.user_id),
        _BLANKS_AND_STAMPS.pack(m.broker_in_time, m.broker_out_time, m.group_first_for_consumer),
        _BLOB.write(m.blob or BlobLink()) if m.kind is _BLOB_KIND else b"",
    )
    return b"".join(fields)


def _read_data_structure(data: bytes, at: int) -> tuple[Any, int]:
    """An advisory holds a command, which may be another message, so the depth needs a limit."""
    if _nesting.get() >= MAX_NESTING:
        raise ProtocolError(f"messages nest more than {MAX_NESTING} deep")
    token = _nesting.set(_nesting.get() + 1)
    try:
        return _ANY_COMMAND.read(data, at)
    finally:
        _nesting.reset(token)


def _read_dispatch(data: bytes, at: int) -> tuple[MessageDispatch, int]:
    dispatch = object.__new__(MessageDispatch)
    dispatch.command_id, dispatch.response_required = _HEADER.unpack_from(data, at)
    (dispatch.consumer_id, dispatch.destination), at = _RECIPIENT.read(data, at + 5)
    dispatch.message, at = _OPTIONAL_MESSAGE.read(data, at)
    (dispatch.redelivery_counter,) = _I32.unpack_from(data, at)
    return dispatch, at + 4


def read_dispatch_head(data: bytes) -> tuple[MessageDispatch, int | None, int]:
    """From the type code to the body: the dispatch so far, the body's size if it has one, and where that starts."""
    (consumer_id, queue), at = _RECIPIENT.read(data, _CODE_AND_HEADER.size)
    if not data[at] or data[at + 1] not in _KINDS:
        raise ProtocolError("a large dispatch holds no message")
    kind = _KINDS[data[at + 1]]
    addresses, at = _ADDRESSES.read(data, at + 1 + _CODE_AND_HEADER.size)
    producer_id, destination, transaction_id, original_destination, (text_view, sender) = addresses
    sequence, broker_sequence = SEQUENCE_IDS.unpack_from(data, at)
    message_id = MessageId(sender, sequence, broker_sequence, text_view)
    message = WireMessage(kind, producer_id, destination, message_id, transaction_id, original_destination)
    dispatch = MessageDispatch(consumer_id=consumer_id, destination=queue, message=message)
    at = _read_headers(message, data, at + SEQUENCE_IDS.size)
    if not data[at]:
        return dispatch, None, at + 1
    return dispatch, LONG_LENGTH.unpack_from(data, at)[1], at + LONG_LENGTH.size


def read_dispatch_tail(dispatch: MessageDispatch, data: bytes) -> None:
    """Complete what `read_dispatch_head` gave, from the bytes that follow the body."""
    assert dispatch.message is not None
    dispatch.message.marshalled_properties, at = read_bytes(data, 0)
    (dispatch.redelivery_counter,) = _I32.unpack(data[_read_trailer(dispatch.message, data, at) :])


def _write_dispatch(dispatch: MessageDispatch) -> Pieces:
    before, body, after = (b"", b"", b"") if dispatch.message is None else _write_message(dispatch.message)
    head = (
        _CODE_AND_HEADER.pack(DISPATCH_CODE, dispatch.command_id, dispatch.response_required),
        _RECIPIENT.write((dispatch.consumer_id, dispatch.destination)),
        NULL if dispatch.message is None else PRESENT,
        before,
    )
    return b"".join(head), body, after + _I32.pack(dispatch.redelivery_counter)


def _read_ack(data: bytes, at: int) -> tuple[MessageAck, int]:
    ack = object.__new__(MessageAck)
    ack.command_id, ack.response_required = _HEADER.unpack_from(data, at)
    ack.destination, at = OPTIONAL_DESTINATION.read(data, at + 5)
    ack.transaction_id, at = OPTIONAL_TRANSACTION_ID.read(data, at)
    ack.consumer_id, at = CONSUMER_ID.read(data, at)
    ack.ack_type, at = _ACK_TYPE.read(data, at)
    ack.first_message_id, at = OPTIONAL_MESSAGE_ID.read(data, at)
    ack.last_message_id, at = OPTIONAL_MESSAGE_ID.read(data, at)
    (ack.message_count,) = _I32.unpack_from(data, at)
    ack.poison_cause, at = THROWABLE.read(data, at + 4)
    return ack, at


def _write_ack(ack: MessageAck) -> bytes:
    return b"".join(
        (
            _HEADER.pack(ack.command_id, ack.response_required),
            OPTIONAL_DESTINATION.write(ack.destination),
            OPTIONAL_TRANSACTION_ID.write(ack.transaction_id),
            CONSUMER_ID.write(ack.consumer_id),
            _ACK_TYPE.write(ack.ack_type),
            OPTIONAL_MESSAGE_ID.write(ack.first_message_id),
            OPTIONAL_MESSAGE_ID.write(ack.last_message_id),
            _I32.pack(ack.message_count),
            THROWABLE.write(ack.poison_cause),
        )
    )


def _read_producer_ack(data: bytes, at: int) -> tuple[ProducerAck, int]:
    ack = object.__new__(ProducerAck)
    ack.command_id, ack.response_required = _HEADER.unpack_from(data, at)
    ack.producer_id, at = PRODUCER_ID.read(data, at + 5)
    (ack.size,) = _I32.unpack_from(data, at)
    ack.followers = 0
    return ack, at + 4


def _write_producer_ack(ack: ProducerAck) -> bytes:
    header = _HEADER.pack(ack.command_id, ack.response_required)
    return header + PRODUCER_ID.write(ack.producer_id) + _I32.pack(ack.size)


def _read_response(data: bytes, at: int) -> tuple[Response, int]:
    response = object.__new__(Response)
    response.command_id, response.response_required, response.correlation_id = _RESPONSE.unpack_from(data, at)
    return response, at + _RESPONSE.size


def _write_response(response: Response) -> bytes:
    return _RESPONSE.pack(response.command_id, response.response_required, response.correlation_id)


_MESSAGES = [Structure(kind, WireMessage, _read_message) for kind in _KINDS.values()]
COMMANDS = [
    *CONTROL_COMMANDS,
    Structure(19, ProducerAck, _read_producer_ack, _write_producer_ack),
    Structure(DISPATCH_CODE, MessageDispatch, _read_dispatch),
    Structure(22, MessageAck, _read_ack, _write_ack),
    Structure(30, Response, _read_response, _write_response),
    *_MESSAGES,
]
_OPTIONAL_MESSAGE = slot("a message", _MESSAGES, optional=True)
_ANY_COMMAND = slot("a command", COMMANDS)
_BY_CLASS = {each.cls: each for each in COMMANDS}  # a class is written with the last row that names it


def write_command(command: Command) -> Pieces:
    """The type code, then the fields."""
    if isinstance(command, WireMessage):
        return _write_message(command)
    if isinstance(command, MessageDispatch):
        return _write_dispatch(command)
    layout = _BY_CLASS.get(type(command))
    if layout is None:
        raise MessageFormatError(f"OpenWire has no {type(command).__name__} command.")
    return layout.code.to_bytes(), b"", layout.write(command)
