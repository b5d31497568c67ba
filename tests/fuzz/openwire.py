"""Any frame is refused with a ProtocolError, or gives a command that survives being written and read."""

from contextlib import suppress

from jmsframework.model.errors import MessageFormatError, ProtocolError
from jmsframework.wire.codec import WireOptions
from jmsframework.wire.openwire import OpenWireCodec
from tests.wire.samples import FRAMES, connected, decode, encode, framed


def seeds():
    return [frame[4:] for frame in FRAMES.values() if len(frame) < 2000]


def check(data):
    # The size is added here, or nearly every change of length would be refused at the door.
    for first_bytes in (data, framed(data)):
        with suppress(ProtocolError):
            OpenWireCodec(WireOptions()).receive(first_bytes)
    codec = connected()
    with suppress(ProtocolError):
        codec.receive(framed(data))
    for command in codec.incoming:
        # A string can outgrow its field, since the modified form of UTF-8 is the longer one.
        with suppress(MessageFormatError):
            first = encode(command)
            assert encode(decode(first)) == first
