"""The sends and transactions of one connection, with producer flow control."""

import logging
from collections import deque
from collections.abc import Callable
from functools import partial

from jmsframework.broker.context import Context
from jmsframework.broker.limits import MIB
from jmsframework.broker.router import Router
from jmsframework.broker.transaction import Transaction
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

# Past this much in sends that wait for memory or for the disk, a connection must wait or is refused.
_UNFINISHED_BYTES = 32 * MIB
_MOST_TRANSACTIONS = 10_000

logger = logging.getLogger(__name__)


class Intake:
    def __init__(self, context: Context, router: Router, link: Link, answer: Answer) -> None:
        #: The producers that want a ProducerAck for each send that asks for no Response.
        self.windowed_producers: set[ProducerId] = set()
        self._context = context
        self._router = router
        self._link = link
        self._answer = answer
        self._transactions: dict[int, Transaction] = {}
        self._transaction_bytes = 0
        #: Sends that wait for memory. A full destination holds up no other.
        self._held: dict[Destination, deque[WireMessage]] = {}
        self._held_bytes = 0
        self._held_commits: list[TransactionInfo] = []
        self._unfinished_bytes = 0
        self._paused = False

    def transaction(self, transaction_id: TransactionId | None) -> Transaction:
        found = self._transactions.get(_local(transaction_id))
        if found is None:
            raise TransactionRolledBackError("The transaction has not been started, or has ended.")
        return found

    def send(self, message: WireMessage) -> None:
        try:
            self._router.check(message)
            if (self._held and message.destination in self._held) or not self._router.has_room(message):
                self._hold(message)
            else:
                self._take(message)
        except JmsError as error:
            self._refuse(message, error)

    def confirm(self, message: WireMessage) -> None:
        if message.response_required:
            self._answer(message, None)
        elif message.producer_id in self.windowed_producers:
            self._link.send(ProducerAck(producer_id=message.producer_id, size=message.size))

    def control(self, command: TransactionInfo) -> None:
        number = _local(command.transaction_id)
        if command.type is TransactionStep.BEGIN:
            if len(self._transactions) >= _MOST_TRANSACTIONS:
                raise ResourceAllocationError(f"The connection has {_MOST_TRANSACTIONS} open transactions. End some.")
            self._transactions.setdefault(number, Transaction())
            self._answer(command, None)
        elif command.type is TransactionStep.ROLLBACK:
            self._end(command).roll_back()
            if self._held:
                self._drop_held(lambda message: message.transaction_id == command.transaction_id)
            self._answer(command, None)
        elif command.type is not TransactionStep.COMMIT:
            raise IllegalStateError(f"A local transaction has no step {command.type.name}. Commit it or roll it back.")
        elif self._held and self._holds_part_of(command):
            self._held_commits.append(command)
        else:
            transaction = self._end(command)
            self._count_unfinished(transaction.size)
            transaction.commit(self._router, partial(self._end_commit, command, transaction.size))

    def close(self) -> JmsError | None:
        """The error, if sends are lost whose sender counts them as sent."""
        for transaction in self._transactions.values():
            transaction.roll_back()
        self._transactions.clear()
        self._held_commits.clear()
        context, lost = self._context, []
        for message in [message for held in self._held.values() for message in held if not _can_refuse(message)]:
            # Nobody is left to hold back, so a queue may pass its half of the memory.
            if context.running and context.memory_bytes < context.limits.memory_bytes:
                self._take(message)
            else:
                lost.append(message)
        self._drop_held(lambda _: True)
        if not lost:
            return None
        error = ResourceAllocationError(f"{len(lost)} messages that waited for room are dropped. {_no_room(lost[0])}")
        logger.warning("%s has left. %s", self._link.peer, error)
        return error

    def _take(self, message: WireMessage) -> None:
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

    def _end(self, command: TransactionInfo) -> Transaction:
        transaction = self.transaction(command.transaction_id)
        del self._transactions[_local(command.transaction_id)]
        self._transaction_bytes -= transaction.size
        return transaction

    def _holds_part_of(self, commit: TransactionInfo) -> bool:
        return any(message.transaction_id == commit.transaction_id for held in self._held.values() for message in held)

    def _hold(self, message: WireMessage) -> None:
        if self._held_bytes > _UNFINISHED_BYTES and _can_refuse(message):
            raise _no_room(message)
        self._held.setdefault(message.destination, deque()).append(message)
        self._count_held(message, message.size)
        self._context.waiting_for_memory.add(self._release_held)

    def _count_held(self, message: WireMessage, size: int) -> None:
        self._held_bytes += size
        # Not reading is the last resort, since it also stops the acks that would make room.
        if not _can_refuse(message):
            self._count_unfinished(size)

    def _release_held(self) -> None:
        for held in self._held.values():
            while held and self._context.running:
                message = held[0]
                try:
                    if not self._router.has_room(message):
                        break
                    self._take(message)
                except JmsError as error:
                    self._refuse(message, error)
                self._count_held(held.popleft(), -message.size)
        self._held = {destination: held for destination, held in self._held.items() if held}
        if self._held:
            self._context.waiting_for_memory.add(self._release_held)
        commits, self._held_commits = self._held_commits, []
        for commit in commits:
            try:
                self.control(commit)
            except JmsError as error:
                self._answer(commit, error)

    def _drop_held(self, is_dropped: Callable[[WireMessage], bool]) -> None:
        for held in self._held.values():
            for message in [held.popleft() for _ in range(len(held))]:
                if not is_dropped(message):
                    held.append(message)
                    continue
                self._count_held(message, -message.size)
                if message.response_required:
                    self._answer(message, _no_room(message))
        self._release_held()

    def _count_unfinished(self, size: int) -> None:
        self._unfinished_bytes += size
        if self._paused != (self._unfinished_bytes > _UNFINISHED_BYTES):
            self._paused = not self._paused
            if self._paused:
                self._link.pause_reading()
            else:
                self._link.resume_reading()


def _can_refuse(message: WireMessage) -> bool:
    """Whether its sender would learn of a refusal."""
    return message.response_required or message.transaction_id is not None


def _no_room(message: WireMessage) -> JmsError:
    return ResourceAllocationError(
        f"{message.destination} is full. Consume from it, or raise the broker's limit `memory_bytes`."
    )


def _local(transaction_id: TransactionId | None) -> int:
    if not isinstance(transaction_id, LocalTransactionId):
        raise UnsupportedError("The embedded broker has no XA transactions. Use a transacted session, or ActiveMQ.")
    return transaction_id.value
