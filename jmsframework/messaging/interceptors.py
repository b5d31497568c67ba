"""The two hooks on which tracing, metrics and the like sit."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

from jmsframework.model.destination import Destination
from jmsframework.model.message import Message


class Interceptor:
    """Override either method, most easily with `@contextmanager`.

    Both run in the thread or task of the call that they surround, and see its exception.
    """

    def sending(self, destination: Destination, message: Message) -> AbstractContextManager[object]:
        """Surrounds one send. `message.properties` may be changed on the way in; on the way out it has its id.

        It also surrounds `Outbox.send`, after which `message_id` is still None: the relay's send comes later.
        """
        return nullcontext()

    def handling(self, listener_id: str, messages: Sequence[Message]) -> AbstractContextManager[object]:
        """Surrounds one call of a handler. Only a batch listener has more than one message."""
        return nullcontext()
