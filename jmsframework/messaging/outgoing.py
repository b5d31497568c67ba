"""Builds the message for one send from its payload, its options and the defaults."""

import copy
from collections.abc import Awaitable, Callable, Mapping
from contextlib import ExitStack
from typing import Any, TypedDict, TypeVar

from jmsframework.client.envelope import Envelope
from jmsframework.messaging.context import MessagingContext
from jmsframework.model.destination import Destination
from jmsframework.model.durations import Duration, to_seconds
from jmsframework.model.message import Message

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


def prepare(
    context: MessagingContext, destination: Destination | str | None, payload: Any, options: SendOptions
) -> Envelope:
    """Its message is ours to change: never the caller's own object."""
    if isinstance(payload, Message):
        message = copy.copy(payload)
        message.properties = payload.properties
    else:
        message = context.converter.to_message(payload)
    priority = message.priority if context.priority is None else context.priority
    outgoing = Envelope(
        context.destination(destination), message, priority, context.persistent, context.time_to_live, context.delay
    )
    if options:
        _apply(outgoing, options)
    if message.reply_to:
        message.reply_to = context.destination(message.reply_to)
    return outgoing


def _apply(outgoing: Envelope, options: Mapping[str, Any]) -> None:
    for name, value in options.items():
        if name not in SendOptions.__annotations__:
            raise TypeError(f"There is no send option {name!r}. Use {', '.join(SendOptions.__annotations__)}.")
        if value is None:
            continue
        match name:
            case "persistent":
                outgoing.persistent = bool(value)
            case "priority":
                outgoing.priority = value
            case "time_to_live" | "delay":
                setattr(outgoing, name, to_seconds(value, name))
            case "correlation_id" | "group":
                setattr(outgoing.message, name, value)
            case "reply_to":
                outgoing.message.reply_to = value or outgoing.message.reply_to
            case "properties":
                outgoing.message.properties.update(value)


async def intercept(context: MessagingContext, outgoing: Envelope, send: Callable[[], Awaitable[T]]) -> T:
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
