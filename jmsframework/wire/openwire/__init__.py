"""ActiveMQ's own protocol: version 12, in loose encoding, with no cache and no stack traces."""

from jmsframework.wire.openwire.codec import OpenWireCodec
from jmsframework.wire.openwire.frames import decode_message, encode_message

__all__ = ["OpenWireCodec", "decode_message", "encode_message"]
