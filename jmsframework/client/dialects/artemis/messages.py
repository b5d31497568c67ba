"""Artemis stores a message in a form of its own. This keeps from it what would not survive, and tidies what returns."""

import zlib
from contextlib import suppress
from dataclasses import replace

from jmsframework.client.dialects.artemis.names import belongs_to_scheduler, from_artemis, to_target, virtual_topic_of
from jmsframework.model.destination import DEAD_LETTER_QUEUE, Destination, Queue
from jmsframework.model.errors import MessageFormatError, UnsupportedError
from jmsframework.wire.bodies import MAX_INFLATED_SIZE, inflate_body
from jmsframework.wire.commands import BodyKind, WireMessage
from jmsframework.wire.primitives import decode_map, decode_properties, encode_properties

_DUPLICATE_ID = "_AMQ_DUPL_ID"
_REPEATS = ("AMQ_SCHEDULED_CRON", "AMQ_SCHEDULED_PERIOD", "AMQ_SCHEDULED_REPEAT")
_SENDERS_CLIENT_ID = "__AMQ_CID"


def prepare(message: WireMessage) -> WireMessage:
    """The copy to send. Raises UnsupportedError for what Artemis would drop or change."""
    properties = decode_properties(message.marshalled_properties)
    # A message that came from Artemis passes anyway, and a dead letter that was refused would come back for ever.
    if message.destination != DEAD_LETTER_QUEUE:
        _check_properties(properties)
    # It cuts a compressed text short when it delivers it.
    content = inflate_body(message.kind, message.content, message.compressed)
    _check_body(message.kind, content)
    if message.response_required and message.transaction_id is None and not message.destination.is_temporary:
        properties.setdefault(_DUPLICATE_ID, str(message.message_id))  # the next link may repeat this send
    return replace(
        message,
        destination=to_target(message.destination),
        group_id="exclusive" if belongs_to_scheduler(message.destination) else message.group_id,
        content=content,
        compressed=False,
        marshalled_properties=encode_properties(properties),
    )


def restore(message: WireMessage, source: Destination) -> None:
    """Make a message that came to a consumer of `source` look as it would from Classic."""
    if type(source) is Queue and "," not in source.name:
        message.destination = from_artemis(source)  # Artemis names the address, which a queue need not be called
        message.original_destination = message.original_destination or virtual_topic_of(message.destination)
    if message.compressed and message.kind is BodyKind.TEXT and message.content:
        # Artemis leaves out the end of the compressed stream. The text states its length, so damage still shows.
        with suppress(zlib.error):
            message.content = zlib.decompressobj().decompress(message.content, MAX_INFLATED_SIZE)
            message.compressed = False
    with suppress(MessageFormatError):
        properties = decode_properties(message.marshalled_properties)
        if properties.pop(_SENDERS_CLIENT_ID, None) is not None:
            message.marshalled_properties = encode_properties(properties)


def _check_properties(properties: dict[str, object]) -> None:
    for name, value in properties.items():
        if name in _REPEATS:
            raise UnsupportedError(f"Artemis ignores {name}, and would deliver the message once. Use @scheduled.")
        if isinstance(value, bytes | list | dict):
            raise UnsupportedError(
                f"Artemis would turn the {type(value).__name__} in the property {name!r:.80} into text. "
                "Put it in the body, or send a str."
            )


def _check_body(kind: BodyKind, content: bytes | None) -> None:
    if kind is BodyKind.BLOB:
        raise UnsupportedError("Artemis has no BlobMessage. Send a BytesMessage.")
    if kind is BodyKind.MAP and content:
        for name, value in decode_map(content).items():
            if isinstance(value, list | dict):
                raise UnsupportedError(
                    f"Artemis cannot store the {type(value).__name__} in the map entry {name!r:.80}. "
                    "Send the dict as JSON, or flatten it."
                )
