"""Queues and topics, and the ways to spell them."""

from dataclasses import dataclass
from typing import ClassVar

from jmsframework.model.errors import InvalidDestinationError


@dataclass(frozen=True, slots=True)
class Destination:
    """Where messages go. Two are equal when their kind and name are."""

    scheme: ClassVar[str]
    is_topic: ClassVar[bool] = False
    is_temporary: ClassVar[bool] = False

    name: str

    def __hash__(self) -> int:
        return hash(self.name)  # quicker than the dataclass's own

    def __str__(self) -> str:
        return f"{self.scheme}://{self.name}"


class Queue(Destination):
    """Keeps each message until one consumer has handled it."""

    __slots__ = ()
    scheme = "queue"


class Topic(Destination):
    """Gives each message to every subscriber."""

    __slots__ = ()
    scheme = "topic"
    is_topic = True


class TemporaryQueue(Queue):
    """A queue that ends with the connection that made it."""

    __slots__ = ()
    scheme = "temp-queue"
    is_temporary = True


class TemporaryTopic(Topic):
    """A topic that ends with the connection that made it."""

    __slots__ = ()
    scheme = "temp-topic"
    is_temporary = True


DEAD_LETTER_QUEUE = Queue("ActiveMQ.DLQ")

_PREFIXES = {
    prefix: kind
    for kind in (Queue, Topic, TemporaryQueue, TemporaryTopic)
    for prefix in (f"{kind.scheme}://", f"/{kind.scheme}/")
}


def parse_destination(value: Destination | str, *, bare_is_topic: bool = False) -> Destination:
    """Read `queue://a`, `/topic/a` or a bare name."""
    if isinstance(value, str):
        text = value.strip()
        prefix = next((prefix for prefix in _PREFIXES if text.startswith(prefix)), None)
        if prefix is not None:
            value = _PREFIXES[prefix](text.removeprefix(prefix))
        elif "://" in text.partition(",")[0]:  # the later names of a composite may have their own prefix
            raise InvalidDestinationError(
                f"{text!r} is not a destination. Write queue://NAME, topic://NAME or a bare name."
            )
        else:
            value = Topic(text) if bare_is_topic else Queue(text)
    if not isinstance(value, Destination) or not value.name:
        raise InvalidDestinationError(
            f"{value!r} is not a destination. Give a name such as 'orders', a Queue or a Topic."
        )
    return value
