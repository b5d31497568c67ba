"""The two faces of `Operations`: one that blocks and one that is awaited."""

from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from contextvars import copy_context
from typing import Any, ClassVar, Self, TypeVar, Unpack, overload

from jmsframework.client import ConnectionOptions, PoolStats
from jmsframework.concurrency.waiting import Wait, block, iterate_blocking, run_blocking, suspend
from jmsframework.config import Settings
from jmsframework.config.sections import DEFAULT_BROKER
from jmsframework.messaging.context import MessagingContext, connection_options
from jmsframework.messaging.conversion import MessageConverter
from jmsframework.messaging.interceptors import Interceptor
from jmsframework.messaging.operations import Operations, Where
from jmsframework.messaging.outgoing import RequestOptions, SendOptions
from jmsframework.messaging.scope import OutsideTransaction
from jmsframework.model.durations import Duration
from jmsframework.model.errors import ConfigurationError
from jmsframework.model.message import Message

T = TypeVar("T")
Timeout = Duration | None


class _Template:
    """It connects on first use, and is safe from any thread, event loop or forked child."""

    _wait: ClassVar[Wait]

    def __init__(self, context: MessagingContext | None = None, *, owns_pool: bool = True) -> None:
        if not isinstance(context, MessagingContext):
            name = type(self).__name__
            raise ConfigurationError(f"Make a template with {name}.from_url(url) or {name}.from_settings().")
        self._operations = Operations(context, self._wait)
        self._owns_pool = owns_pool

    @classmethod
    def from_url(
        cls,
        url: str,
        user: str | None = None,
        password: str | None = None,
        *,
        converter: MessageConverter | None = None,
        interceptors: Sequence[Interceptor] = (),
    ) -> Self:
        """With default settings: no file and no environment variable is read."""
        options = ConnectionOptions.parse(url, user, password)
        return cls(MessagingContext(Settings.of(), options, converter, interceptors))

    @classmethod
    def from_settings(
        cls,
        settings: Settings | None = None,
        *,
        broker: str = DEFAULT_BROKER,
        converter: MessageConverter | None = None,
        interceptors: Sequence[Interceptor] = (),
    ) -> Self:
        """From `application.yaml` and the environment, unless settings are given.

        `broker` is a name under `spring.jms.brokers`.
        """
        settings = settings or Settings.load()
        return cls(MessagingContext(settings, connection_options(settings, broker), converter, interceptors))

    @property
    def context(self) -> MessagingContext:
        """Its settings, converter and interceptors, for packages that build on a template."""
        return self._operations.context

    def pool_stats(self) -> PoolStats:
        """A snapshot of the connection pool's counters."""
        return self._operations.context.pool.stats()

    def outside_transaction(self) -> OutsideTransaction:
        """A block whose sends and receives take effect at once, even inside a handler or a transaction."""
        return OutsideTransaction(self._operations.context.options)

    async def _close(self) -> None:
        if self._owns_pool:
            await self._operations.close()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._operations.context.options.url}>"


class JmsTemplate(_Template):
    """Sends and receives. A destination of None is `spring.jms.template.default-destination`.

    A `timeout` of None is `spring.jms.template.receive-timeout`, 0 does not wait, and `math.inf` waits for ever.
    """

    _wait = staticmethod(block)

    def send(self, destination: Where, payload: Any, **options: Unpack[SendOptions]) -> str:
        """Returns the message id once the message is on the broker's disk, or is part of the transaction.

        Otherwise it raises within the send time-out; SendTimeoutError says whether the message may have arrived.
        """
        return run_blocking(self._operations.send(destination, payload, options))

    convert_and_send = send

    def send_all(self, destination: Where, payloads: Iterable[Any], **options: Unpack[SendOptions]) -> list[str]:
        """Send all of them or none, in one transaction."""
        # In a copy, so that no exception from a signal handler can leave its transaction in the caller's context.
        return copy_context().run(run_blocking, self._operations.send_all(destination, payloads, options))

    def receive(
        self, destination: Where = None, *, selector: str | None = None, timeout: Timeout = None
    ) -> Message | None:
        """Consume one message, or give None on time-out."""
        return self.receive_and_convert(destination, Message, selector=selector, timeout=timeout)

    @overload
    def receive_and_convert(
        self, destination: Where, type: type[T], *, selector: str | None = None, timeout: Timeout = None
    ) -> T | None: ...
    @overload
    def receive_and_convert(
        self, destination: Where = ..., type: Any = ..., *, selector: str | None = None, timeout: Timeout = None
    ) -> Any: ...
    def receive_and_convert(
        self, destination: Where = None, type: Any = Any, *, selector: str | None = None, timeout: Timeout = None
    ) -> Any:
        """Consume one payload. A message that does not convert raises, and stays on the broker."""
        return run_blocking(self._operations.receive(destination, type, selector, timeout))

    @overload
    def send_and_receive(
        self, destination: Where, payload: Any, reply_type: None = None, **options: Unpack[RequestOptions]
    ) -> Message: ...
    @overload
    def send_and_receive(
        self, destination: Where, payload: Any, reply_type: type[T], **options: Unpack[RequestOptions]
    ) -> T: ...
    @overload
    def send_and_receive(
        self, destination: Where, payload: Any, reply_type: Any, **options: Unpack[RequestOptions]
    ) -> Any: ...
    def send_and_receive(
        self, destination: Where, payload: Any, reply_type: Any = None, **options: Unpack[RequestOptions]
    ) -> Any:
        """Send a request and give its reply, or raise JmsTimeoutError. This never joins a transaction."""
        return run_blocking(self._operations.send_and_receive(destination, payload, reply_type, **options))

    def browse(self, destination: Where = None, *, selector: str | None = None) -> Iterator[Message]:
        """The messages on a queue, without consuming them."""
        return iterate_blocking(self._operations.browse(destination, selector))

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """The sends and receives inside commit together at the end, or not at all if it raises.

        Inside a transacted listener or another such block for the same broker and user, it joins that one.
        """
        transaction = self._operations.transaction()
        run_blocking(transaction.__aenter__())
        try:
            yield
        except BaseException as error:
            run_blocking(transaction.__aexit__(type(error), error, error.__traceback__))
            raise
        run_blocking(transaction.__aexit__(None, None, None))

    def close(self) -> None:
        """Finish the sends under way and disconnect. An application's template is closed by the application."""
        run_blocking(self._close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncJmsTemplate(_Template):
    """JmsTemplate's methods, awaited. A cancelled send may still arrive; a cancelled receive consumes nothing."""

    _wait = staticmethod(suspend)

    async def send(self, destination: Where, payload: Any, **options: Unpack[SendOptions]) -> str:
        """Returns the message id once the message is on the broker's disk, or is part of the transaction."""
        return await self._operations.send(destination, payload, options)

    convert_and_send = send

    async def send_all(self, destination: Where, payloads: Iterable[Any], **options: Unpack[SendOptions]) -> list[str]:
        """Send all of them or none, in one transaction."""
        return await self._operations.send_all(destination, payloads, options)

    async def receive(
        self, destination: Where = None, *, selector: str | None = None, timeout: Timeout = None
    ) -> Message | None:
        """Consume one message, or give None on time-out."""
        return await self.receive_and_convert(destination, Message, selector=selector, timeout=timeout)

    @overload
    async def receive_and_convert(
        self, destination: Where, type: type[T], *, selector: str | None = None, timeout: Timeout = None
    ) -> T | None: ...
    @overload
    async def receive_and_convert(
        self, destination: Where = ..., type: Any = ..., *, selector: str | None = None, timeout: Timeout = None
    ) -> Any: ...
    async def receive_and_convert(
        self, destination: Where = None, type: Any = Any, *, selector: str | None = None, timeout: Timeout = None
    ) -> Any:
        """Consume one payload. A message that does not convert raises, and stays on the broker."""
        return await self._operations.receive(destination, type, selector, timeout)

    @overload
    async def send_and_receive(
        self, destination: Where, payload: Any, reply_type: None = None, **options: Unpack[RequestOptions]
    ) -> Message: ...
    @overload
    async def send_and_receive(
        self, destination: Where, payload: Any, reply_type: type[T], **options: Unpack[RequestOptions]
    ) -> T: ...
    @overload
    async def send_and_receive(
        self, destination: Where, payload: Any, reply_type: Any, **options: Unpack[RequestOptions]
    ) -> Any: ...
    async def send_and_receive(
        self, destination: Where, payload: Any, reply_type: Any = None, **options: Unpack[RequestOptions]
    ) -> Any:
        """Send a request and give its reply, or raise JmsTimeoutError. This never joins a transaction."""
        return await self._operations.send_and_receive(destination, payload, reply_type, **options)

    def browse(self, destination: Where = None, *, selector: str | None = None) -> AsyncIterator[Message]:
        """The messages on a queue, without consuming them. Use it with `async for`."""
        return self._operations.browse(destination, selector)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[None]:
        """The sends and receives inside commit together at the end, or not at all if the block raises."""
        async with self._operations.transaction():
            yield

    async def close(self) -> None:
        """Finish the sends under way and disconnect. An application's template is closed by the application."""
        await self._close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
