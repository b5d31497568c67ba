"""What our own requesters and responders add to JMS's request and reply: a time limit, and word of a failure.

A request without the limit comes from another client, and gets no reply that this client would not expect.
"""

import math
from contextlib import suppress
from dataclasses import replace

from jmsframework.client.delivery import Delivery
from jmsframework.client.link.connection import Connection
from jmsframework.client.messages import OutgoingMessage
from jmsframework.model.errors import JmsError, MessageFormatError, RemoteError
from jmsframework.model.message import Message, TextMessage

#: On a request: how many milliseconds its sender waits for the reply, or 0 for no end.
REPLY_TIMEOUT_PROPERTY = "jmsframeworkReplyTimeout"
#: On a reply that stands for a failure: the name of the exception's class. The body is its text.
ERROR_PROPERTY = "jmsframeworkError"
_LONGEST_TEXT = 4000


def reply_timeout(request: Message) -> float | None:
    """In seconds. None for a message that is not one of our requests. For any thread."""
    if request.reply_to is not None:
        with suppress(MessageFormatError, KeyError, TypeError, ValueError, OverflowError):
            return int(request.properties[REPLY_TIMEOUT_PROPERTY]) / 1000 or math.inf
    return None


def seconds_left_to_reply(delivery: Delivery) -> float:
    """For any thread."""
    wire, timeout = delivery.wire, reply_timeout(delivery.read())
    if timeout is None:
        return math.inf
    sent_at = wire.timestamp if delivery.was_parked else wire.broker_in_time or wire.timestamp
    return timeout - (delivery.channel.clock.now_ms() - sent_at) / 1000


async def report_failure(connection: Connection, delivery: Delivery, kind: str, cause: str) -> None:
    """Tell the requester, if it is one of ours and still there. For the I/O thread."""
    request = delivery.read()
    if request.reply_to is None or (timeout := reply_timeout(request)) is None:
        return
    reply = TextMessage(
        cause[:_LONGEST_TEXT].encode(errors="replace").decode(),
        properties={ERROR_PROPERTY: kind},
        correlation_id=request.correlation_id or request.message_id,
    )
    outgoing = OutgoingMessage(request.reply_to, reply, persistent=False, time_to_live=timeout)
    with suppress(JmsError):
        wire = outgoing.encode(connection.new_message_id())
        await connection.ask(lambda: replace(wire), connection.options.deadline())


def raise_if_failure(reply: Message) -> None:
    """For any thread."""
    if kind := reply.properties.get(ERROR_PROPERTY):
        raise RemoteError(str(kind), str(reply.body).removeprefix(f"{kind}: "))
