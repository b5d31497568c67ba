"""A transaction as those above the client have it. For any thread, and several may send in one."""

import threading
from collections.abc import Iterable, Iterator, Sequence

from jmsframework.client.delivery import Delivery
from jmsframework.client.handler_commit import HandlerCommit
from jmsframework.client.link.connection import WINDOW_BYTES
from jmsframework.client.messages import OutgoingMessage
from jmsframework.client.sending.acceptance import AcceptanceTracker
from jmsframework.client.sending.group_commit import LARGEST_PART_BYTES
from jmsframework.client.sending.transaction import BrokerTransaction
from jmsframework.concurrency.future import Future
from jmsframework.concurrency.waiting import Wait
from jmsframework.model.errors import IllegalStateError, MessageTooLargeError, TransactionRolledBackError
from jmsframework.wire.commands import WireMessage

# Enough to spread the cost of a hand-over to the I/O thread, but not so much that the broker waits.
_CHUNK_BYTES = 64 * 1024

HeldSends = list[WireMessage]


class Transaction:
    """A Session makes it, for one use. The commit acknowledges its deliveries, and a rollback leaves them in flight.

    Given a listener's `commits`, it keeps its messages in memory while they are few, so that they can go in those.
    """

    def __init__(
        self, tracker: AcceptanceTracker, deliveries: Sequence[Delivery], commits: HandlerCommit | None
    ) -> None:
        self._tracker = tracker
        self._connection = tracker.connection
        self._io = tracker.connection.io
        self._deliveries = deliveries
        self._broker_side: BrokerTransaction | None = None
        self._lock = threading.RLock()
        self._is_over = False
        self._commits = commits
        self._held: list[WireMessage] | None = None if commits is None else []
        self._bytes = self._unchecked_bytes = 0

    async def send(self, outgoing: OutgoingMessage, wait: Wait) -> str:
        """Gives the message id. It waits only when the link or the broker has to catch up."""
        message = outgoing.encode(self._connection.new_message_id(), self._connection.options.compress)
        if caught_up := self._write([message], message.size, must_wait=False):
            await wait(caught_up)
        return str(message.message_id)

    async def send_all(self, messages: Iterable[OutgoingMessage], wait: Wait) -> list[str]:
        connection, ids = self._connection, list[str]()
        encoded = (each.encode(connection.new_message_id(), connection.options.compress) for each in messages)
        for chunk, size in _in_chunks(encoded):
            # Until a queue has accepted one message, each would cost a sync of the broker's disk.
            if caught_up := self._write(chunk, size, must_wait=not (ids or self._tracker.needs_no_response(chunk[0]))):
                await wait(caught_up)
            ids += [str(message.message_id) for message in chunk]
        return ids

    def take_held(self) -> HeldSends | None:
        """If it is small and the broker has seen nothing of it, end it and give its messages."""
        with self._lock:
            if not self._held or self._bytes > LARGEST_PART_BYTES:
                return None
            self._is_over = True
            return self._held

    def limit_wait_for_room(self, seconds: float) -> None:
        """Have it roll back if a full queue holds its sends back for this long. Call this before the first send."""
        self._on_broker.longest_wait_for_room = seconds

    def commit(self, deliveries: Sequence[Delivery] = (), *, patience: float = 0) -> Future[None]:
        """Also acknowledges these. Fails with TransactionRolledBackError or TransactionInDoubtError.

        With `patience`, it waits this many seconds longer than a send would for room in a full queue.
        """
        with self._lock:
            self._is_over = True
            if self._held:
                self._io.post(self._on_broker.write, self._held)
            return self._io.drive(_commit(self._on_broker, deliveries, self._connection.options.deadline(), patience))

    def rollback(self) -> None:
        with self._lock:
            self._is_over = True
            self._io.post(self._on_broker.rollback)

    @property
    def _on_broker(self) -> BrokerTransaction:
        """Made when it is needed, which it is not if the messages go in a shared commit."""
        with self._lock:
            self._broker_side = self._broker_side or BrokerTransaction(self._tracker, self._deliveries)
            return self._broker_side

    def _write(self, messages: list[WireMessage], size: int, *, must_wait: bool) -> Future[None] | None:
        with self._lock:
            if self._is_over:
                raise IllegalStateError("The transaction has ended on another thread, so the message was not sent.")
            has_no_link = self._connection.channel is None
            self._bytes += size
            self._unchecked_bytes += size
            if self._bytes > self._connection.options.max_transaction_bytes:
                self._held = None
                self._refuse()
            if self._held is not None:
                self._held += messages
                # On the broker they could fill a queue that an earlier commit needs, and then each waits for the other.
                if self._bytes <= LARGEST_PART_BYTES or (self._commits and self._commits.has_earlier):
                    return None
                messages, size, self._held = self._held, self._bytes, None
            if must_wait or has_no_link or self._unchecked_bytes > WINDOW_BYTES:
                self._unchecked_bytes = 0
                deadline = self._connection.options.deadline()
                return self._io.drive(self._on_broker.write_and_catch_up(messages, deadline))
            return self._io.hand_over(size, self._on_broker.write, messages)

    def _refuse(self) -> None:
        cause = MessageTooLargeError(
            f"Its messages pass the limit of {self._connection.options.max_transaction_bytes // 1024} KiB, each "
            "counting 1 KiB more than its size, and the broker keeps them all in memory until the commit. "
            "Send fewer at a time, or raise spring.activemq.max-transaction-size."
        )
        self._io.post(self._on_broker.abandon, cause)
        raise TransactionRolledBackError(
            f"The transaction was rolled back; nothing of it took effect. {cause}"
        ) from cause


async def _commit(on_broker: BrokerTransaction, more: Sequence[Delivery], deadline: float, patience: float) -> None:
    """For the I/O thread."""
    on_broker.deliveries += more
    await on_broker.commit(deadline, patience=patience)


def _in_chunks(messages: Iterable[WireMessage]) -> Iterator[tuple[list[WireMessage], int]]:
    """With their sizes. The first message goes alone."""
    chunk, size, limit = [], 0, 0
    for message in messages:
        chunk.append(message)
        size += message.size
        if size >= limit:
            yield chunk, size
            chunk, size, limit = [], 0, _CHUNK_BYTES
    if chunk:
        yield chunk, size
