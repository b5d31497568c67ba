"""A connection borrowed from a template, for the one thing that JMS has no call for. Its calls block.

A JMS transaction consumes all that it has received. Here each message is looked at first, and then consumed,
moved or left. That is how to get at a message behind the few hundred that ActiveMQ lets a selector see.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from jmsframework.client import LARGEST_PREFETCH, Delivery, Lease, OutgoingMessage, Purpose, Session, Subscription
from jmsframework.concurrency.waiting import block, run_blocking
from jmsframework.messaging.template import JmsTemplate
from jmsframework.model.destination import Destination, TemporaryQueue
from jmsframework.model.message import Message

# A pull is timed by the broker. Without pulls, silence is all there is to go by.
_PULL_SECONDS, _SILENCE_SECONDS = 0.1, 1.0
_PATIENT_SILENCE_SECONDS = 5.0
_HALF_A_PAGE = 100


class Reader:
    """Gives messages that no other consumer gets until it is closed."""

    def __init__(self, subscription: Subscription) -> None:
        self._subscription = subscription

    def until_silent(self, seconds: float) -> Iterator[Delivery]:
        """Messages, until none has come for this long."""
        while taken := run_blocking(self._subscription.receive(seconds, block)):
            yield taken[0]


class AdminSession:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.dialect = session.connected().result()
        #: How long a broker may take over an answer that is certain to come.
        self.patience = session.options.send_timeout

    @contextmanager
    def reader(self, source: Destination, *, selector: str | None = None, prefetch: int = 0) -> Iterator[Reader]:
        """What is not consumed by the end goes back, in order and unmarked."""
        subscription = self._session.pull(source, selector, prefetch)
        try:
            subscription.open_by(self._session.options.deadline()).result()
            yield Reader(subscription)
        finally:
            subscription.close().result()

    @contextmanager
    def holding(self, queue: Destination, *, expects_more: bool) -> Iterator[Iterator[Delivery]]:
        """A queue's messages from first to last, with no need to consume one to get the next.

        With `expects_more`, the caller stops by itself once it has what it knows to be there.
        """
        can_pull, silence = self.dialect.can_pull, _PATIENT_SILENCE_SECONDS if expects_more else _SILENCE_SECONDS
        with self.reader(queue, prefetch=0 if can_pull else LARGEST_PREFETCH) as reader:
            yield reader.until_silent(_PULL_SECONDS) if can_pull else self._without_pulls(reader, queue, silence)

    def _without_pulls(self, reader: Reader, queue: Destination, silence: float) -> Iterator[Delivery]:
        for number, delivery in enumerate(reader.until_silent(silence), 1):
            yield delivery
            if number % _HALF_A_PAGE == 0:
                # ActiveMQ reads its next page only when stirred: by a pull, an ack, or a new consumer.
                with self.reader(queue, selector="1 = 0"):
                    pass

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

    def consume(self, deliveries: Sequence[Delivery]) -> None:
        """All of them or none."""
        self._session.transaction(deliveries).commit().result()

    def move(self, delivery: Delivery, message: Message, destination: Destination) -> str:
        """Consume one message and send another in its place, in one transaction. Gives the new id."""
        transaction = self._session.transaction([delivery])
        outgoing = OutgoingMessage(destination, message, message.priority, timestamp=message.timestamp)
        new_id = run_blocking(transaction.send(outgoing, block))
        transaction.commit().result()
        return new_id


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
