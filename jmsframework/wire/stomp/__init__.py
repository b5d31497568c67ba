"""STOMP, as a translation between its frames and our commands."""

from jmsframework.wire.stomp.client import StompClientCodec
from jmsframework.wire.stomp.server import StompServerCodec

__all__ = ["StompClientCodec", "StompServerCodec"]
