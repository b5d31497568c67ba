"""JMS's Session."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Final

from jmsframework.client import ConsumerConfig
from jmsframework.concurrency.future import Future
from jmsframework.jms.browser import QueueBrowser
from jmsframework.jms.consumer import MessageConsumer
from jmsframework.jms.dispatcher import Dispatcher
from jmsframework.jms.producer import MessageProducer
from jmsframework.jms.resource import Resource
from jmsframework.jms.state import SessionState
from jmsframework.model.ack_mode import AckMode
from jmsframework.model.destination import Destination, Queue, TemporaryQueue, TemporaryTopic, Topic, parse_destination
from jmsframework.model.errors import IllegalStateError, InvalidClientIdError, InvalidDestinationError
from jmsframework.model.message import BytesMessage, MapMessage, Message, ObjectMessage, StreamMessage, TextMessage


class Session(Resource):
    """One order of delivery and one transaction, for one thread at a time. A Connection creates it."""

    SESSION_TRANSACTED: Final = AckMode.TRANSACTED
    AUTO_ACKNOWLEDGE: Final = AckMode.AUTO
    CLIENT_ACKNOWLEDGE: Final = AckMode.CLIENT
    DUPS_OK_ACKNOWLEDGE: Final = AckMode.DUPS_OK
    INDIVIDUAL_ACKNOWLEDGE: Final = AckMode.INDIVIDUAL

    def __init__(
        self, connection: Resource, state: SessionState, client_id: str | None, on_close: Callable[["Session"], None]
    ) -> None:
        super().__init__(connection)
        self.acknowledge_mode: Final = state.mode
        self.transacted: Final = state.mode is AckMode.TRANSACTED
        self._client_id = client_id
        self._on_close = on_close
        self._engine = state.engine
        self._state = state
        self._dispatcher = Dispatcher(state)

    def create_queue(self, name: str) -> Queue:
        """Name a queue. The broker creates it when it is first used."""
        queue = parse_destination(name)
        if not isinstance(queue, Queue):
            raise InvalidDestinationError(f"{queue} is a topic, but a queue is needed here.")
        return queue

    def create_topic(self, name: str) -> Topic:
        """Name a topic. The broker creates it when it is first used."""
        topic = parse_destination(name, bare_is_topic=True)
        if not isinstance(topic, Topic):
            raise InvalidDestinationError(f"{topic} is a queue, but a topic is needed here.")
        return topic

    def create_temporary_queue(self) -> TemporaryQueue:
        """A queue that only this connection can consume from, and that ends with the connection."""
        self._check_open()
        return self._engine.create_temporary(TemporaryQueue).result()

    def create_temporary_topic(self) -> TemporaryTopic:
        """A topic that only this connection can consume from, and that ends with the connection."""
        self._check_open()
        return self._engine.create_temporary(TemporaryTopic).result()

    def delete_temporary(self, destination: TemporaryQueue | TemporaryTopic) -> None:
        """Delete a temporary queue or topic of this connection, with its messages. Java calls this `delete`."""
        self._check_open()
        self._check_own_temporary(destination)
        self._engine.delete_destination(destination).result()

    def create_message(self) -> Message:
        """A message with no body."""
        return Message()

    def create_text_message(self, text: str | None = None) -> TextMessage:
        """A message whose body is text."""
        return TextMessage(text)

    def create_bytes_message(self, content: bytes = b"") -> BytesMessage:
        """A message whose body is bytes."""
        return BytesMessage(content)

    def create_map_message(self, entries: Mapping[str, Any] | None = None) -> MapMessage:
        """A message whose body is a copy of these named values."""
        return MapMessage(dict(entries or {}))

    def create_stream_message(self, values: Iterable[Any] = ()) -> StreamMessage:
        """A message whose body is a list of these values."""
        return StreamMessage(list(values))

    def create_object_message(self, content: str | bytes | None = None) -> ObjectMessage:
        """From a string, or from bytes that Java has serialized."""
        return ObjectMessage(content)

    def create_producer(self, destination: Destination | str | None = None) -> MessageProducer:
        """A producer for this destination. With None, each send names its own."""
        self._check_open()
        return MessageProducer(self, self._state, None if destination is None else parse_destination(destination))

    def create_consumer(
        self, destination: Destination | str, selector: str | None = None, no_local: bool = False
    ) -> MessageConsumer:
        """`no_local` hides what this connection itself publishes to a topic."""
        return self._subscribe(parse_destination(destination), selector, no_local, None)

    def create_durable_subscriber(
        self, topic: Topic | str, name: str, selector: str | None = None, no_local: bool = False
    ) -> MessageConsumer:
        """The broker keeps the topic's messages under the client id and this name, until `unsubscribe`."""
        destination = parse_destination(topic, bare_is_topic=True)
        if type(destination) is not Topic:
            raise InvalidDestinationError(f"A durable subscription needs a lasting topic, and {destination} is none.")
        self._check_subscription(name)
        return self._subscribe(destination, selector, no_local, name)

    def unsubscribe(self, name: str) -> None:
        """Delete a durable subscription and its messages. Its consumer must be closed."""
        self._check_subscription(name)
        self._engine.delete_subscription(name).result()

    def create_browser(self, queue: Queue | str, selector: str | None = None) -> QueueBrowser:
        """A view of a queue's messages, which consumes none of them."""
        self._check_open()
        destination = parse_destination(queue)
        if destination.is_topic:
            raise InvalidDestinationError(f"Only a queue can be browsed, and {destination} is a topic.")
        return QueueBrowser(self, self._engine, destination, selector)

    def commit(self) -> None:
        """Make the sends and receives since the last commit or rollback take effect together.

        Raises TransactionRolledBackError if none did, and TransactionInDoubtError if the broker gave no
        answer. Either way a new transaction has begun.
        """
        self._check_transacted()
        self._state.commit()

    def rollback(self) -> None:
        """Drop the transaction's sends, and deliver what it received again, by the redelivery policy."""
        self._check_transacted()
        self._state.roll_back("The transaction was rolled back.")

    def recover(self) -> None:
        """Deliver all that is not acknowledged again, by the redelivery policy."""
        self._check_open()
        if self.transacted:
            raise IllegalStateError("A transacted session cannot recover. Call rollback.")
        self._state.roll_back("The session was recovered.")

    def close(self) -> None:
        """Wait for a running listener, roll back an open transaction, and give back what is not acknowledged."""
        if not (self._closed or self._engine.is_inherited):
            self.begin_closing().result()

    def begin_closing(self) -> Future[None]:
        """For its connection, which then waits for the broker once for all its sessions."""
        self._dispatcher.stop()
        self._dispatcher.finish_own_delivery()
        with self._state.between_deliveries():
            self._closed = True
        self._on_close(self)
        return self._state.close()

    def _subscribe(
        self, destination: Destination, selector: str | None, no_local: bool, subscription: str | None
    ) -> MessageConsumer:
        self._check_open()
        if destination.is_temporary:
            self._check_own_temporary(destination)
        no_local = no_local and destination.is_topic
        config = ConsumerConfig(
            destination=destination, selector=selector, subscription=subscription, no_local=no_local
        )
        return MessageConsumer(self, self._state, self._dispatcher, self._state.subscribe(config))

    def _check_own_temporary(self, destination: Destination) -> None:
        if not self._engine.owns(destination):
            raise InvalidDestinationError(
                f"{destination} is not a temporary destination of this connection. Use the connection that created it."
            )

    def _check_subscription(self, name: str) -> None:
        self._check_open()
        if self._client_id is None:
            raise InvalidClientIdError("A durable subscription needs a client id. Give create_connection a client_id.")
        if not isinstance(name, str) or not name:
            raise InvalidDestinationError(f"{name!r} is not a subscription's name. Give a string such as 'billing'.")

    def _check_transacted(self) -> None:
        self._check_open()
        if not self.transacted:
            raise IllegalStateError("This session is not transacted. Use create_session(transacted=True).")
