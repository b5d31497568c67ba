"""JMS's QueueBrowser."""

from collections.abc import Iterator
from contextlib import closing

from jmsframework.client import Session as Engine
from jmsframework.concurrency.waiting import block, iterate_blocking
from jmsframework.jms.resource import Resource
from jmsframework.model.destination import Destination
from jmsframework.model.message import Message


class QueueBrowser(Resource):
    """Each iteration shows the queue's messages as they are then, and consumes none. A Session creates it."""

    def __init__(self, session: Resource, engine: Engine, queue: Destination, selector: str | None) -> None:
        super().__init__(session)
        self.queue = queue
        self.message_selector = selector
        self._engine = engine

    def __iter__(self) -> Iterator[Message]:
        self._check_open()
        with closing(iterate_blocking(self._engine.browse(self.queue, self.message_selector, block))) as messages:
            for message in messages:
                yield message
                self._check_open()

    def get_enumeration(self) -> Iterator[Message]:
        """Java's name for iterating over the browser."""
        return iter(self)

    def close(self) -> None:
        self._closed = True
