"""The decorator. It only marks the function; an application finds the marks and runs them."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, update_wrapper
from types import MethodType
from typing import Any, TypeVar, cast

from jmsframework.messaging.conversion import MessageConverter
from jmsframework.model.destination import Destination
from jmsframework.model.durations import Duration
from jmsframework.model.errors import ConfigurationError
from jmsframework.model.retry import Retry

F = TypeVar("F", bound=Callable[..., Any])

_MARKS = "__jms_marks__"


@dataclass(frozen=True, slots=True)
class Header:
    """`Annotated[T, Header()]` binds a property or a header, by default the one with the parameter's name."""

    name: str | None = None


@dataclass(frozen=True, slots=True)
class Qualifier:
    """`Annotated[JmsTemplate, Qualifier("NAME")]` binds the template of the broker with that name."""

    name: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Declaration:
    destination: Destination | str
    id: str | None
    selector: str | None
    concurrency: int | str | None
    subscription: str | None
    ack: str | None
    send_to: Destination | str | None
    retry: Retry | None
    batch_size: int | str | None
    batch_wait: Duration
    auto_startup: bool | str | None
    converter: MessageConverter | None
    timeout: Duration | None
    rate_limit: str | None
    broker: str | None = None


def jms_listener(
    destination: Destination | str,
    *,
    id: str | None = None,
    broker: str | None = None,
    selector: str | None = None,
    concurrency: int | str | None = None,
    subscription: str | None = None,
    ack: str | None = None,
    send_to: Destination | str | None = None,
    retry: Retry | None = None,
    timeout: Duration | None = None,
    rate_limit: str | None = None,
    batch_size: int | str | None = None,
    batch_wait: Duration = 0.05,
    auto_startup: bool | str | None = None,
    converter: MessageConverter | None = None,
) -> Callable[[F], F]:
    """Have a function or method, `def` or `async def`, handle the messages of a destination.

    Strings take `${key:default}`, and what is left out comes from `spring.jms.listener.*`. A `subscription`
    is durable. A result other than None is sent to the message's reply-to, or else to `send_to`.
    `ack` is transacted, auto, client or dups_ok. With `batch_size`, the payload parameter is a list,
    filled for at most `batch_wait`. A `converter` replaces the application's, for the payload and the result.
    A call that runs longer than `timeout` fails. `rate_limit` is for each process, as in "10/s", "10/m" or "10/h".
    `broker` is a name under `spring.jms.brokers`. The destination, `send_to` and replies are then on that broker.
    """
    if not isinstance(destination, str | Destination):
        raise ConfigurationError('@jms_listener needs a destination, as in @jms_listener("orders").')
    declaration = Declaration(
        destination=destination,
        id=id,
        selector=selector,
        concurrency=concurrency,
        subscription=subscription,
        ack=ack,
        send_to=send_to,
        retry=retry,
        batch_size=batch_size,
        batch_wait=batch_wait,
        auto_startup=auto_startup,
        converter=converter,
        timeout=timeout,
        rate_limit=rate_limit,
        broker=broker,
    )
    return lambda function: add_mark(function, declaration)


def add_mark(function: F, mark: object) -> F:
    if isinstance(function, MethodType):
        # On the class's own function, the mark would count for every object of that class.
        own = update_wrapper(partial(function.__func__), function.__func__)
        function = cast(F, MethodType(own, function.__self__))
    # A new tuple each time, since `functools.wraps` shares the old one with the function that it wraps.
    setattr(_inner(function), _MARKS, (mark, *marks_of(function)))
    return function


def marks_of(value: object) -> tuple[object, ...]:
    marks: tuple[object, ...] = inspect.getattr_static(_inner(value), _MARKS, ())
    return marks


def _inner(value: Any) -> object:
    return value.__func__ if type(value) in (MethodType, staticmethod, classmethod) else value
