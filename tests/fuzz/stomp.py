"""Either end refuses any bytes with a JmsError or understands them, and how they are split makes no difference.

What the broker's end understands can go on to an OpenWire client, and back out as well-formed frames.
"""

from contextlib import suppress

from jmsframework.model.errors import JmsError, ProtocolError
from jmsframework.wire.codec import WireOptions
from jmsframework.wire.commands import ConsumerInfo, MessageDispatch, Response, WireMessage
from jmsframework.wire.openwire.frames import encode_frame
from jmsframework.wire.stomp import StompServerCodec
from jmsframework.wire.stomp.frames import FrameParser
from tests.wire.stomp.ends import subscribed_client

_CONVERSATIONS = [
    b"SUBSCRIBE\nid:1\ndestination:/queue/a\nack:client\nselector:n > 1\nreceipt:r\n\n\0"
    b"SEND\ndestination:/queue/a,/topic/b\nreply-to:/temp-queue/r\npriority:7\nk:a\\cb\\n\n\n\xf0\x9f\x98\x80\0"
    b"BEGIN\ntransaction:t\n\n\0ACK\nid:8\nmessage-id:m\ntransaction:t\n\n\0ABORT\ntransaction:t\n\n\0"
    b"NACK\nid:8\n\n\0UNSUBSCRIBE\nid:1\n\n\0DISCONNECT\nreceipt:bye\n\n\0",
    b"SUBSCRIBE\r\nid:1\r\ndestination:/topic/a\r\nactivemq.subscriptionName:d\r\nactivemq.prefetchSize:2\r\n\r\n\0"
    b"BEGIN\ntransaction:t\n\n\0SEND\ndestination:/remote-temp-topic/x\ntransaction:t\ncontent-length:2\n"
    b"amq-msg-type:text\nJMSXGroupID:g\nJMSXGroupSeq:1\nAMQ_SCHEDULED_DELAY:5\nexpires:9\n\n\0a\0\n"
    b"COMMIT\ntransaction:t\n\n\0UNSUBSCRIBE\nid:1\nactivemq.subscriptionName:d\n\n\0",
]
_ANSWERS = [
    b"MESSAGE\nsubscription:1\nmessage-id:m\nack:a\ndestination:/queue/a\nreply-to:/temp-queue/x\ntimestamp:5\n"
    b'redelivered:true\noriginal-destination:/topic/b\njmsframeworkOrigin:["id","g",1,"5 queue\\c//a"]\n\nhi\0\n',
    b"RECEIPT\nreceipt-id:1\n\n\0ERROR\nreceipt-id:1\nmessage:no\n\njavax.jms.InvalidSelectorException: no\0",
    b"ERROR\nmessage:The maximum frame size was exceeded\ncontent-length:1\n\n\0\0",
    b"CONNECTED\nversion:1.1\nheart-beat:10,10\nmax-frame-size:9\n\n\0",
]


def seeds():
    logins = [
        b"CONNECT\n\n\0",
        b"STOMP\naccept-version:1.1\n\n\0",
        b"CONNECT\naccept-version:1.2\nheart-beat:1,1\n\n\0",
    ]
    return [login + frames for login in logins for frames in _CONVERSATIONS] + _ANSWERS


def check(data):
    assert _parse([data]) == _parse(data[at : at + 3] for at in range(0, len(data), 3))
    for is_connected in (True, False):
        with suppress(JmsError):
            subscribed_client(is_connected=is_connected).receive(data)
    _serve(data)


def _parse(pieces):
    parser, frames = FrameParser(10_000), []
    with suppress(ProtocolError):
        for piece in pieces:
            for frame in parser.parse(piece):
                frames.append(frame)
    return frames


def _serve(data):
    server, consumers = StompServerCodec(WireOptions()), []
    with suppress(ProtocolError):
        for piece in data.split(b"\0"):
            server.receive(piece + b"\0")
            commands, server.incoming = server.incoming, []
            for command in commands:
                encode_frame(command)
                if command.response_required:
                    server.send(Response(correlation_id=command.command_id))
                if isinstance(command, ConsumerInfo):
                    consumers.append(command.consumer_id)
                if isinstance(command, WireMessage) and consumers:
                    server.send(MessageDispatch(consumer_id=consumers[-1], destination=None, message=command))
    for written in server.outgoing:
        assert len(list(FrameParser(len(written)).parse(written))) == 1
