"""Builds the message for one send from its payload, its options and the defaults."""

import copy
from collections.abc import Awaitable, Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, TypedDict, TypeVar

from jmsframework.client.connection import Connection
from jmsframework.client.envelope import seal
from jmsframework.messaging.context import MessagingContext
from jmsframework.model.destination import Destination
from jmsframework.model.durations import Duration, to_seconds
from jmsframework.model.message import Message
from jmsframework.wire.commands import WireMessage

T = TypeVar("T")


class SendOptions(TypedDict, total=False):
    """The keywords of `send`. One that is left out, or None, takes the template's default."""

    properties: Mapping[str, Any] | None
    priority: int | None
    time_to_live: Duration | None
    delay: Duration | None
    persistent: bool | None
    correlation_id: str | None
    reply_to: Destination | str | None
    group: str | None


class RequestOptions(SendOptions, total=False):
    timeout: Duration | None


@dataclass(slots=True)
class Outgoing:
    destination: Destination
    #: Ours to change: never the caller's own object.
    message: Message
    priority: int
    persistent: bool
    time_to_live: float
    delay: float

    def seal(self, connection: Connection) -> WireMessage:
        return seal(
            self.message,
            self.destination,
            connection.new_message_id(),
            persistent=self.persistent,
            priority=self.priority,
            time_to_live=self.time_to_live,
            delay=self.delay,
            compress=connection.options.compress,
        )


def prepare(
    context: MessagingContext,
    destination: Destination | str | None,
    payload: Any,
    *,
    properties: Mapping[str, Any] | None = None,
    priority: int | None = None,
    time_to_live: Duration | None = None,
    delay: Duration | None = None,
    persistent: bool | None = None,
    correlation_id: str | None = None,
    reply_to: Destination | str | None = None,
    group: str | None = None,
) -> Outgoing:
    if isinstance(payload, Message):
        message = copy.copy(payload)
        message.properties = payload.properties
    else:
        message = context.converter.to_message(payload)
    if properties:
        message.properties.update(properties)
    if correlation_id is not None:
        message.correlation_id = correlation_id
    if group is not None:
        message.group = group
    if reply_to := reply_to or message.reply_to:
        message.reply_to = context.destination(reply_to)
    if priority is None:
        priority = message.priority if context.priority is None else context.priority
    return Outgoing(
        context.destination(destination),
        message,
        priority,
        context.persistent if persistent is None else bool(persistent),
        context.time_to_live if time_to_live is None else to_seconds(time_to_live, "time_to_live"),
        context.delay if delay is None else to_seconds(delay, "delay"),
    )


async def intercept(context: MessagingContext, outgoing: Outgoing, send: Callable[[], Awaitable[T]]) -> T:
    """Send inside the interceptors' hooks."""
    with ExitStack() as hooks:
        for interceptor in context.interceptors:
            hooks.enter_context(interceptor.sending(outgoing.destination, outgoing.message))
        try:
            return await send()
        except BaseException as error:
            failure = error
            raise
    raise failure  # an interceptor swallowed it, but a failed send must never look like a sent one
