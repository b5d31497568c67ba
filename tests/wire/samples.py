"""Bytes that Java wrote, and small tools for the tests of the codec."""

import json
from pathlib import Path

from jmsframework.model.destination import Queue
from jmsframework.wire.codec import WireOptions
from jmsframework.wire.commands import BodyKind, WireMessage
from jmsframework.wire.ids import MessageId, ProducerId
from jmsframework.wire.openwire import OpenWireCodec


def _load(name):
    return json.loads(Path(__file__).with_name(name).read_bytes())


_CAPTURES = _load("openwire_frames.json")["frames"]
FRAMES = {name: bytes.fromhex(capture["hex"]) for name, capture in _CAPTURES.items()}
EXPECTED = {name: capture["expected"] for name, capture in _CAPTURES.items()}
#: The frames that give a command. Stack traces are never negotiated, so that capture is not valid here.
COMMAND_FRAMES = {
    name: frame
    for name, frame in FRAMES.items()
    if not name.startswith(("wireformat", "keep-alive", "exception-response-with-stack-trace"))
}
#: What ObjectOutputStream wrote; the file says what each object was.
JAVA_OBJECTS = {name: bytes.fromhex(sample["hex"]) for name, sample in _load("java_objects.json").items()}

PRODUCER = ProducerId("ID:test-1", 2, 3)
_GREETING = OpenWireCodec(WireOptions()).outgoing[0]


def connected(**options):
    """A codec whose handshake is done."""
    codec = OpenWireCodec(WireOptions(**options))
    codec.receive(_GREETING)
    codec.outgoing.clear()
    return codec


def encode(command):
    codec = connected()
    codec.send(command)
    return b"".join(codec.outgoing)


def decode(frame):
    codec = connected()
    codec.receive(frame)
    (command,) = codec.incoming
    return command


def framed(data):
    return len(data).to_bytes(4) + data


def message(**fields):
    defaults = {"kind": BodyKind.BYTES, "destination": Queue("orders"), "message_id": MessageId(PRODUCER, 1)}
    return WireMessage(producer_id=PRODUCER, **defaults | fields)
