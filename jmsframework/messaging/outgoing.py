"""Builds the message for one send from its payload, its options and the defaults."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypedDict, TypeVar

from jmsframework.client import OutgoingMessage, copy_for_sending
from jmsframework.concurrency.managers import ManagerStack
from jmsframework.concurrency.waiting import Wait
from jmsframework.messaging.context import MessagingContext
from jmsframework.messaging.conversion import MessageConverter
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


_OPTION_NAMES = SendOptions.__annotations__.keys()


class RequestOptions(SendOptions, total=False):
    timeout: Duration | None


def prepare(
    context: MessagingContext,
    destination: Destination | str | None,
    payload: Any,
    options: SendOptions,
    converter: MessageConverter | None = None,
) -> OutgoingMessage:
    """Its message is ours to change: never the caller's own object."""
    if isinstance(payload, Message):
        message = copy_for_sending(payload)
    else:
        message = (converter or context.converter).to_message(payload)
    priority = message.priority if context.priority is None else context.priority
    outgoing = OutgoingMessage(
        context.destination(destination), message, priority, context.persistent, context.time_to_live, context.delay
    )
    if message.expiration and options.get("time_to_live") is None:
        outgoing.expiration = message.expiration  # a message that is sent on does not get a new life
    if options:
        _apply(outgoing, options)
    if message.reply_to:
        message.reply_to = context.destination(message.reply_to)
    return outgoing


def _apply(outgoing: OutgoingMessage, options: Mapping[str, Any]) -> None:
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


async def intercept(
    context: MessagingContext, outgoing: OutgoingMessage, send: Callable[[], Awaitable[T]], wait: Wait
) -> T:
    """Send inside the interceptors' hooks."""
    async with ManagerStack(context.loop, wait) as hooks:
        for interceptor in context.interceptors:
            await hooks.enter(interceptor.sending(outgoing.destination, outgoing.message))
        return await send()
