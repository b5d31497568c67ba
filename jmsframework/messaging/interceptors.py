"""The two hooks on which tracing, metrics and the like sit."""

import inspect
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, nullcontext
from typing import Any

from jmsframework.model.destination import Destination
from jmsframework.model.errors import ConfigurationError
from jmsframework.model.message import Message

Manager = AbstractContextManager[object] | AbstractAsyncContextManager[object]


class Interceptor:
    """Override either method, most easily with `@contextmanager` or `@asynccontextmanager`.

    Both run in the thread or task of the call that they surround, and see its exception. Swallowing
    that exception changes nothing: the send still raises, and the handler's try has still failed.
    Around a blocking call, an async one runs on the application's event loop.
    """

    def sending(self, destination: Destination, message: Message) -> Manager:
        """Surrounds one send. `message.properties` may be changed on the way in; on the way out it has its id.

        It also surrounds `Outbox.send`, after which `message_id` is still None: the relay's send comes later.
        """
        return nullcontext()

    def handling(self, listener_id: str, messages: Sequence[Message]) -> Manager:
        """Surrounds one call of a handler. Only a batch listener has more than one message."""
        return nullcontext()


def check_interceptor(interceptor: object) -> None:
    """Raise for one whose hooks would never run, or would fail on every message."""
    name = interceptor.__name__ if isinstance(interceptor, type) else type(interceptor).__name__
    if isinstance(interceptor, type):
        raise ConfigurationError(f"The interceptor {name} is a class. Pass an object of it: {name}().")
    hooks = {each: getattr(interceptor, each, None) for each in ("sending", "handling")}
    for hook_name, hook in hooks.items():
        if problem := _problem_with(hook):
            raise ConfigurationError(f"The interceptor {name} cannot work: its method {hook_name} {problem}.")
    if all(getattr(hook, "__func__", None) is getattr(Interceptor, each) for each, hook in hooks.items()):
        raise ConfigurationError(f"The interceptor {name} would do nothing. Override its sending or handling method.")


def _problem_with(hook: Any) -> str | None:
    if not callable(hook):
        return "is missing. Derive the class from Interceptor"
    if inspect.iscoroutinefunction(hook):
        return "does not yield. Have it yield once, and put @asynccontextmanager on it"
    if inspect.isasyncgenfunction(hook):
        return "is a bare async generator. Put @asynccontextmanager on it"
    if inspect.isgeneratorfunction(hook):
        return "is a bare generator. Put @contextmanager on it"
    try:
        inspect.signature(hook).bind(None, None)
    except TypeError:
        return "must take two arguments after self, as the one in Interceptor does"
    return None
