"""JMS's QueueBrowser."""

from collections.abc import Iterator

from jmsframework.client.connection import Connection
from jmsframework.client.consumer import describe_consumer
from jmsframework.client.envelope import unseal
from jmsframework.client.jms.resource import Resource
from jmsframework.client.receiver import BROWSER_PREFETCH, Receiver
from jmsframework.model.destination import Destination
from jmsframework.model.message import Message


class QueueBrowser(Resource):
    """Each iteration shows the queue's messages as they are then, and consumes none. A Session creates it."""

    def __init__(self, session: Resource, connection: Connection, queue: Destination, selector: str | None) -> None:
        super().__init__(session)
        self.queue = queue
        self.message_selector = selector
        self._connection = connection

    def __iter__(self) -> Iterator[Message]:
        self._check_open()
        connection, io = self._connection, self._connection.io
        info, fixed = describe_consumer(connection, self.queue, selector=self.message_selector, browser=True)
        info.prefetch_size = fixed or BROWSER_PREFETCH
        receiver = Receiver(connection, info)
        try:
            io.drive(receiver.consumer.open_by(connection.options.deadline())).result()
            while taken := io.drive(receiver.take(connection.options.send_timeout, BROWSER_PREFETCH)).result():
                for delivery in taken:
                    yield unseal(delivery.message, delivery.count)
                    self._check_open()
        finally:
            io.drive(receiver.close())

    def get_enumeration(self) -> Iterator[Message]:
        return iter(self)

    def close(self) -> None:
        self._closed = True
