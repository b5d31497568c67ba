"""A connection borrowed from a template, for what JMS has no call for. Its calls block."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from jmsframework.client import LARGEST_PREFETCH, Delivery, Lease, OutgoingMessage, Purpose, Session, Subscription
from jmsframework.concurrency.future import Future
from jmsframework.concurrency.waiting import block, run_blocking
from jmsframework.messaging.template import JmsTemplate
from jmsframework.model.destination import Destination, TemporaryQueue
from jmsframework.model.errors import JmsTimeoutError
from jmsframework.model.message import Message

_BATCH = 1000
_END = "jmsframework.end"


class Reader:
    """Gives messages that no other consumer gets until it is closed."""

    def __init__(self, subscription: Subscription) -> None:
        self._subscription = subscription

    def receive(self, seconds: float) -> list[Delivery]:
        """What has come, or comes within this time."""
        return run_blocking(self._subscription.receive(seconds, block, _BATCH))

    def until_silent(self, seconds: float) -> Iterator[Delivery]:
        """Messages, until none has come for this long."""
        while taken := self.receive(seconds):
            yield from taken

    def take(self, seconds: float = 0) -> list[Delivery]:
        """Like `receive`, but it also gives a message whose delay is not over, and never asks the broker."""
        subscription = self._subscription
        if seconds and not subscription.queue.ready:
            subscription.notify(arrival := Future[bool](), seconds)
            arrival.result()
        return subscription.queue.take(_BATCH)

    def make_room(self) -> None:
        """Let more messages come, although those that were taken are not consumed."""
        self._subscription.keep_all()


class AdminSession:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.dialect = session.connected().result()
        #: How long a broker may take over an answer that is certain to come.
        self.patience = session.options.send_timeout

    @contextmanager
    def reader(self, source: Destination, *, selector: str | None = None, prefetch: int = 0) -> Iterator[Reader]:
        """What is not consumed by the end goes back, and does not count as redelivered."""
        subscription = self._session.pull(source, selector, prefetch)
        try:
            subscription.open_by(self._session.options.deadline()).result()
            yield Reader(subscription)
        finally:
            subscription.close().result()

    @contextmanager
    def temporary_queue(self) -> Iterator[TemporaryQueue]:
        queue = self._session.create_temporary(TemporaryQueue).result()
        try:
            yield queue
        finally:
            self._session.delete_destination(queue).result()

    def send(self, destination: Destination, message: Message) -> None:
        """Returns once the broker has dealt with the message. No interceptor sees it."""
        run_blocking(self._session.send(OutgoingMessage(destination, message), self._session.options.deadline(), block))

    def ask(
        self, subjects: Sequence[Destination], properties: Mapping[str, str] | None = None, most: float = math.inf
    ) -> list[Message]:
        """What ActiveMQ's plugins answer to a message for each of these. There is none without the plugin."""
        answers: list[Message] = []
        with self.temporary_queue() as queue, self.reader(queue, prefetch=LARGEST_PREFETCH) as reader:
            for subject in subjects:
                self.send(subject, Message(properties=properties, reply_to=queue))
            # The broker has answered by now, if it ever will. So this marks the end, and no time-out has to.
            self.send(queue, Message(type=_END))
            while batch := reader.take(self.patience):
                for held in batch:
                    held.ack()
                    if (answer := held.read()).type == _END or len(answers) == most:
                        return answers
                    answers.append(answer)
        raise JmsTimeoutError("The broker's answer did not arrive in time. Try again.")

    def consume(self, deliveries: Sequence[Delivery]) -> None:
        """All of them or none."""
        self._session.transaction(deliveries).commit().result()

    def move(self, deliveries: Sequence[Delivery], messages: Sequence[OutgoingMessage]) -> list[str]:
        """Consume messages and send others in their place, in one transaction. Gives the new ids."""
        transaction = self._session.transaction(deliveries)
        try:
            new_ids = run_blocking(transaction.send_all(messages, block))
        except BaseException:
            transaction.rollback()
            raise
        transaction.commit().result()
        return new_ids


@contextmanager
def open_session(template: JmsTemplate) -> Iterator[AdminSession]:
    context = template.context
    lease = Lease(context.pool)
    try:
        run_blocking(lease.acquire(block, context.options.deadline()))
        session = lease.session(Purpose.TRANSFER)
        run_blocking(context.pool.flush(block, but=session))
        yield AdminSession(session)
    finally:
        lease.release()
