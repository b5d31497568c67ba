"""Builds the message for one send from its payload, its options and the defaults."""

import copy
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from typing import Any, TypedDict, TypeVar

from jmsframework.client.envelope import Envelope
from jmsframework.messaging.context import MessagingContext
from jmsframework.model.destination import Destination
from jmsframework.model.durations import Duration, to_seconds
from jmsframework.model.message import Message
from jmsframework.wire.commands import WireMessage

T = TypeVar("T")

_CHUNK_BYTES = 64 * 1024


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


_OPTION_NAMES = SendOptions.__annotations__.keys()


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
        if name not in _OPTION_NAMES:
            raise TypeError(f"There is no send option {name!r}. Use {', '.join(_OPTION_NAMES)}.")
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


def in_chunks(messages: Iterable[WireMessage]) -> Iterator[list[WireMessage]]:
    """The first alone. Then enough to spread the cost of a hand-over, but not so many that the broker waits."""
    chunk, size = [], _CHUNK_BYTES
    for message in messages:
        chunk.append(message)
        size += message.size
        if size >= _CHUNK_BYTES:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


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
