"""The sends and transactions of one connection. A send waits while its destination is full. I/O thread only."""

from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import filterfalse

from jmsframework.broker.client_transaction import ClientTransaction
from jmsframework.broker.limits import MIB
from jmsframework.broker.router import Router
from jmsframework.concurrency.logs import get_logger
from jmsframework.model.destination import Destination
from jmsframework.model.errors import (
    IllegalStateError,
    JmsError,
    ResourceAllocationError,
    TransactionRolledBackError,
    UnsupportedError,
)
from jmsframework.transport.link import Link
from jmsframework.wire.commands import Command, ProducerAck, TransactionInfo, TransactionStep, WireMessage
from jmsframework.wire.ids import LocalTransactionId, ProducerId, TransactionId

Answer = Callable[[Command, JmsError | None], None]

# Once this many bytes of a connection's sends wait for memory or the disk, further sends are refused or left unread.
_UNFINISHED_BYTES = 32 * MIB
_MOST_TRANSACTIONS = 10_000

logger = get_logger(__name__)


class ProducerFlowControl:
    def __init__(self, router: Router, link: Link, answer: Answer) -> None:
        #: The producers that want a ProducerAck for each send that asks for no Response.
        self.windowed_producers: set[ProducerId] = set()
        self._context = router.context
        self._router = router
        self._link = link
        self._answer = answer
        self._transactions: dict[int, ClientTransaction] = {}
        self._transaction_bytes = 0
        #: Sends that wait for memory, by destination, so that a full destination blocks no other.
        self._blocked: dict[Destination, deque[WireMessage]] = {}
        self._blocked_bytes = 0
        self._blocked_commits: list[TransactionInfo] = []
        self._unfinished_bytes = 0
        self._paused = False

    @property
    def has_transactions(self) -> bool:
        return bool(self._transactions)

    def transaction(self, transaction_id: TransactionId | None) -> ClientTransaction:
        found = self._transactions.get(_local(transaction_id))
        if found is None:
            raise TransactionRolledBackError("The transaction has not been started, or has ended.")
        return found

    def send(self, message: WireMessage) -> None:
        try:
            self._router.check(message)
            if (self._blocked and message.destination in self._blocked) or not self._router.has_room(message):
                self._block(message)
            else:
                self._accept(message)
        except JmsError as error:
            self._refuse(message, error)

    def confirm(self, message: WireMessage) -> None:
        if message.response_required:
            self._answer(message, None)
        elif message.producer_id in self.windowed_producers:
            self._link.send(ProducerAck(producer_id=message.producer_id, size=message.size))

    def begin_or_end(self, command: TransactionInfo) -> None:
        number = _local(command.transaction_id)
        if command.type is TransactionStep.BEGIN:
            if len(self._transactions) >= _MOST_TRANSACTIONS:
                raise ResourceAllocationError(f"The connection has {_MOST_TRANSACTIONS} open transactions. End some.")
            self._transactions.setdefault(number, ClientTransaction())
            self._answer(command, None)
        elif command.type is TransactionStep.ROLLBACK:
            self._pop_transaction(command).roll_back()
            if self._blocked:
                self._drop_blocked(lambda message: message.transaction_id == command.transaction_id)
            self._answer(command, None)
        elif command.type is not TransactionStep.COMMIT:
            raise IllegalStateError(f"A local transaction has no step {command.type.name}. Commit it or roll it back.")
        elif self._blocked and any(sent.transaction_id == command.transaction_id for sent in self._blocked_sends()):
            self._blocked_commits.append(command)
        else:
            transaction = self._pop_transaction(command)
            self._count_unfinished(transaction.size)
            transaction.commit(self._router, partial(self._end_commit, command, transaction.size))

    def close(self) -> JmsError | None:
        """Roll back. Gives an error if it drops blocked sends that the sender believes to be sent."""
        for transaction in self._transactions.values():
            transaction.roll_back()
        self._transactions.clear()
        self._blocked_commits.clear()
        context, lost = self._context, []
        for message in filterfalse(_can_refuse, self._blocked_sends()):
            # The sender has left and cannot wait, so its queue may take more than the usual half of the memory.
            if context.running and context.memory_bytes < context.limits.memory_bytes:
                self._accept(message)
            else:
                lost.append(message)
        self._drop_blocked(lambda _: True)
        if not lost:
            return None
        error = ResourceAllocationError(f"{len(lost)} messages that waited for room are dropped. {_no_room(lost[0])}")
        logger.warning("%s has left. %s", self._link.peer, error)
        return error

    def _accept(self, message: WireMessage) -> None:
        size = message.size
        if message.transaction_id is None:
            self._count_unfinished(size)
            self._router.commit((message,), partial(self._end_send, message, size))
            return
        transaction, limit = self.transaction(message.transaction_id), self._context.limits.transaction_bytes
        if self._transaction_bytes + size > limit:
            raise ResourceAllocationError(
                f"The open transactions of this connection would hold more than {limit} bytes. "
                "Commit more often, or raise the broker's limit `transaction_bytes`."
            )
        transaction.sent.append(message)
        transaction.size += size
        self._transaction_bytes += size
        self.confirm(message)

    def _end_send(self, message: WireMessage, size: int, error: JmsError | None) -> None:
        self._count_unfinished(-size)
        if error is None:
            self.confirm(message)
        else:
            self._refuse(message, error)

    def _refuse(self, message: WireMessage, error: JmsError) -> None:
        if not message.response_required and isinstance(message.transaction_id, LocalTransactionId):
            transaction = self._transactions.get(message.transaction_id.value)
            if transaction is not None:
                transaction.failure = error
        self._answer(message, error)

    def _end_commit(self, command: TransactionInfo, size: int, error: JmsError | None) -> None:
        self._count_unfinished(-size)
        self._answer(command, error)

    def _pop_transaction(self, command: TransactionInfo) -> ClientTransaction:
        transaction = self.transaction(command.transaction_id)
        del self._transactions[_local(command.transaction_id)]
        self._transaction_bytes -= transaction.size
        return transaction

    def _blocked_sends(self) -> list[WireMessage]:
        return [message for sends in self._blocked.values() for message in sends]

    def _block(self, message: WireMessage) -> None:
        if self._blocked_bytes > _UNFINISHED_BYTES and _can_refuse(message):
            raise _no_room(message)
        self._blocked.setdefault(message.destination, deque()).append(message)
        self._count_blocked(message, message.size)
        self._context.waiting_for_memory.add(self._unblock)

    def _count_blocked(self, message: WireMessage, size: int) -> None:
        self._blocked_bytes += size
        # Only sends that cannot be refused may pause the link, since a pause also stops the acks that make room.
        if not _can_refuse(message):
            self._count_unfinished(size)

    def _unblock(self) -> None:
        for sends in self._blocked.values():
            while sends and self._context.running:
                message = sends[0]
                try:
                    if not self._router.has_room(message):
                        break
                    self._accept(message)
                except JmsError as error:
                    self._refuse(message, error)
                self._count_blocked(sends.popleft(), -message.size)
        self._blocked = {destination: sends for destination, sends in self._blocked.items() if sends}
        if self._blocked:
            self._context.waiting_for_memory.add(self._unblock)
        commits, self._blocked_commits = self._blocked_commits, []
        for commit in commits:
            try:
                self.begin_or_end(commit)
            except JmsError as error:
                self._answer(commit, error)

    def _drop_blocked(self, is_dropped: Callable[[WireMessage], bool]) -> None:
        for sends in self._blocked.values():
            for message in [sends.popleft() for _ in range(len(sends))]:
                if not is_dropped(message):
                    sends.append(message)
                    continue
                self._count_blocked(message, -message.size)
                if message.response_required:
                    self._answer(message, _no_room(message))
        self._unblock()

    def _count_unfinished(self, size: int) -> None:
        self._unfinished_bytes += size
        if self._paused != (self._unfinished_bytes > _UNFINISHED_BYTES):
            self._paused = not self._paused
            if self._paused:
                self._link.pause_reading()
            else:
                self._link.resume_reading()


def _can_refuse(message: WireMessage) -> bool:
    """Whether the sender would learn of a refusal, from a Response or from a failed commit."""
    return message.response_required or message.transaction_id is not None


def _no_room(message: WireMessage) -> JmsError:
    return ResourceAllocationError(
        f"{message.destination} is full. Consume from it, or raise the broker's limit `memory_bytes`."
    )


def _local(transaction_id: TransactionId | None) -> int:
    if not isinstance(transaction_id, LocalTransactionId):
        raise UnsupportedError("The embedded broker has no XA transactions. Use a transacted session, or ActiveMQ.")
    return transaction_id.value
