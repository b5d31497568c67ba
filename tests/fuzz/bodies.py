"""Any body or properties are refused with a MessageFormatError, or give a value that can be sent on."""

from jmsframework.model.errors import MessageFormatError
from jmsframework.wire.bodies import decode_body, encode_body
from jmsframework.wire.commands import BodyKind, WireMessage
from tests.wire.samples import COMMAND_FRAMES, decode

# Properties are written as a map is.
_KINDS = (BodyKind.MAP, BodyKind.STREAM, BodyKind.TEXT, BodyKind.BYTES)


def seeds():
    for sent in map(decode, COMMAND_FRAMES.values()):
        if isinstance(sent, WireMessage) and sent.kind in _KINDS and sent.content:
            yield bytes([_KINDS.index(sent.kind), sent.compressed]) + sent.content
            yield bytes(2) + (sent.marshalled_properties or b"")[:2000]


def check(data):
    if len(data) < 2:
        return
    kind = _KINDS[data[0] % len(_KINDS)]
    try:
        body = decode_body(kind, data[2:], bool(data[1] % 2))
    except MessageFormatError:
        return
    content = encode_body(kind, body)
    assert encode_body(kind, decode_body(kind, content, False)) == content
