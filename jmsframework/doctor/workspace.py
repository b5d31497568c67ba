"""The doctor's connection, and the destinations of its own that it tries things on. Its calls block."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

from jmsframework.client import ConnectionOptions, Delivery, OutgoingMessage, Session, Subscription
from jmsframework.concurrency.waiting import block, run_blocking
from jmsframework.model.destination import Destination, Queue, TemporaryQueue
from jmsframework.model.errors import (
    JmsError,
    JmsSecurityError,
    JmsTimeoutError,
    TransactionRolledBackError,
    UnsupportedError,
)
from jmsframework.model.message import Message, TextMessage

D = TypeVar("D", bound=Destination)

#: The start of the names of the doctor's queues.
PREFIX = "jmsframework.doctor"
#: The longest wait for anything that a healthy broker does at once.
PATIENCE_SECONDS = 10.0


class Workspace:
    """Making one connects, or raises. `close` removes what was created."""

    def __init__(self, options: ConnectionOptions) -> None:
        # A session takes no client id from its options, so a running application keeps its own.
        self.session = Session(
            replace(
                options,
                waits_for_broker=False,
                always_sync_send=True,
                send_timeout=min(options.send_timeout, PATIENCE_SECONDS),
                close_timeout=1,
            )
        )
        try:
            self.session.first_attempt.result()
            self.dialect = self.session.connected().result()
        except BaseException:
            self.session.close().result()
            raise
        self.inspector = self.session.inspector
        #: Part of every name of this run, so that no destination of anybody else is ever removed.
        self.token = uuid.uuid4().hex[:12]
        self._own: list[Destination] = []
        self._known_to_exist: set[Destination] = set()

    @cached_property
    def existing_queues(self) -> frozenset[Destination]:
        """Empty if the broker does not tell."""
        return self.inspector.queues().result()

    def claim(self, destination: D) -> D:
        """Have a destination removed at the end. The broker creates it when it is first used."""
        assert self.token in destination.name
        if not self.dialect.can_remove_destinations:
            raise UnsupportedError("It takes a destination of the doctor's own, which STOMP could not remove.")
        self._own.append(destination)
        return destination

    def new_queue(self, prefix: str = PREFIX) -> Queue:
        """An empty queue that this login may create and read. Raises JmsSecurityError if it may not."""
        queue = self.claim(Queue(f"{prefix}.{self.token}.{len(self._own)}"))
        with self.consumer(queue):
            return queue

    def new_temporary_queue(self) -> Queue:
        return self.session.create_temporary(TemporaryQueue).result()

    def any_new_queue(self) -> Queue:
        """For a check that no destination policy bears on."""
        try:
            return self.new_temporary_queue()
        except JmsSecurityError:
            return self.new_queue()

    def send(self, destination: Destination, message: Message | None = None, **options: Any) -> None:
        """Not persistent unless asked, so that no dead letter can come of it."""
        outgoing = OutgoingMessage(destination, message or TextMessage("jms doctor"), **{"persistent": False} | options)
        run_blocking(self.session.send(outgoing, self.session.options.deadline(), block))

    def send_and_roll_back(self, destination: Destination) -> None:
        """Raises the broker's refusal. No consumer gets the message, not even one with a wildcard."""
        transaction = self.session.transaction()
        try:
            run_blocking(transaction.send_all([OutgoingMessage(destination, TextMessage("jms doctor"))], block))
        except TransactionRolledBackError as error:
            raise error.__cause__ or error from None
        finally:
            transaction.rollback()

    @contextmanager
    def consumer(self, source: Destination, selector: str | None = None) -> Iterator[Subscription]:
        subscription = self.session.pull(source, selector, prefetch=10)
        try:
            subscription.open_by(self.session.options.deadline()).result()
            self._known_to_exist.add(source)
            yield subscription
        finally:
            subscription.close().result()

    def take(self, consumer: Subscription) -> Delivery:
        if taken := run_blocking(consumer.receive(PATIENCE_SECONDS, block)):
            return taken[0]
        raise JmsTimeoutError(f"A message to {consumer.destination} did not come back within {PATIENCE_SECONDS:g}s.")

    def receive(self, consumer: Subscription) -> Message:
        delivery = self.take(consumer)
        delivery.ack()
        return delivery.read()

    def reconnect(self) -> None:
        self.session.close().result()
        self.session = Session(self.session.options)
        self.inspector = self.session.inspector

    def close(self) -> dict[Destination, JmsError]:
        """Gives what could not be removed, and why."""
        removals = {each: self.session.delete_destination(each) for each in dict.fromkeys(self._own)}
        left = {}
        for destination, removal in removals.items():
            try:
                removal.result()
            except JmsError as error:
                # A broker also refuses to remove what it has refused to create.
                if destination in self._known_to_exist or isinstance(error, JmsTimeoutError):
                    left[destination] = error
        self.session.close().result()
        return left
