"""Codecs that are ready to talk, and what they write."""

from jmsframework.model.destination import Queue
from jmsframework.wire.codec import WireOptions
from jmsframework.wire.commands import ConnectionInfo, ConsumerInfo
from jmsframework.wire.ids import ConnectionId, ConsumerId
from jmsframework.wire.stomp import StompClientCodec
from jmsframework.wire.stomp.frames import FrameParser

CONNECTION = ConnectionId("ID:test")
CONSUMER = ConsumerId(CONNECTION.value, 1, 1)


def subscribed_client(version="1.2", *, server="other", is_connected=True, **options):
    client = StompClientCodec(WireOptions(**options))
    client.send(ConnectionInfo(connection_id=CONNECTION, response_required=True))
    if is_connected:
        client.receive(f"CONNECTED\nversion:{version}\nserver:{server}\n\n\0".encode())
        client.send(ConsumerInfo(consumer_id=CONSUMER, destination=Queue("a"), prefetch_size=10))
    client.incoming.clear()
    client.outgoing.clear()
    return client


def written(codec):
    """The frames since the last call."""
    data, codec.outgoing = b"".join(codec.outgoing), []
    parser = FrameParser(len(data))
    parser.version = codec.version
    return list(parser.parse(data))
