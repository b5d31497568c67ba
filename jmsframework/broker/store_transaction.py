"""Additions and removals that take effect together: first on disk, then for clients. I/O thread only."""

from jmsframework.broker.context import Context
from jmsframework.broker.duplicate_filter import DuplicateFilter, SendKey, producer_digest
from jmsframework.broker.entry import ID_BITS, ID_MASK, Entry
from jmsframework.broker.message_log import MessageLog
from jmsframework.broker.store.records import Changes, Row
from jmsframework.broker.store.store import OnOutcome
from jmsframework.model.errors import JmsError
from jmsframework.wire.commands import WireMessage
from jmsframework.wire.openwire import encode_message


class StoreTransaction:
    def __init__(self, context: Context, duplicates: DuplicateFilter | None = None) -> None:
        """With a duplicate filter, a message that its log has had before is left out."""
        self._context = context
        self._duplicates = duplicates
        self._changes = Changes()
        self._added: list[tuple[MessageLog, Entry]] = []
        self._removed: list[tuple[MessageLog, Entry]] = []
        self._recorded: list[SendKey] = []
        self._done: OnOutcome

    def add(self, log: MessageLog, message: WireMessage, rank: int, *, expiration: int = 0) -> None:
        message_id = message.message_id
        producer, sequence = producer_digest(message_id.producer_id), message_id.producer_sequence_id
        if self._duplicates is not None:
            send = log.id, producer, sequence
            if not self._duplicates.record(send):
                return
            self._recorded.append(send)
        id_ = next(self._context.ids)
        stored = message.persistent and log.stored
        if stored:
            frame = encode_message(message)
            self._changes.added.append(Row(id_, log.id, rank, expiration, producer, sequence, frame))
        self._added.append((log, Entry(rank << ID_BITS | id_, message, message.size, stored)))

    def remove(self, log: MessageLog, taken: Entry) -> None:
        self._removed.append((log, taken))
        if taken.stored:
            self._changes.removed.append(taken.key & ID_MASK)

    def commit(self, done: OnOutcome) -> None:
        self._done = done
        self._context.store.commit(self._changes, self._finish)

    def abandon(self) -> None:
        """Take the added messages out of the duplicate filter, so that they can be sent again."""
        if self._duplicates is not None:
            for send in self._recorded:
                self._duplicates.remove(send)

    def _finish(self, error: JmsError | None) -> None:
        if error is not None:
            self.abandon()
        else:
            for log, entry in self._removed:
                log.forget(entry)
            for log, entry in self._added:
                if not log.deleted:
                    log.add(entry)
        self._done(error)
