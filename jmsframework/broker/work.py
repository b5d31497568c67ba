"""Arrivals and departures that take effect together: on the disk first, and only then where clients see them."""

from jmsframework.broker.audit import Audit, Send, producer_digest
from jmsframework.broker.backlog import Backlog
from jmsframework.broker.context import Context
from jmsframework.broker.entry import ID_BITS, ID_MASK, Entry
from jmsframework.broker.store.records import Changes, Row
from jmsframework.broker.store.store import Done
from jmsframework.model.errors import JmsError
from jmsframework.wire.commands import WireMessage
from jmsframework.wire.openwire import encode_message


class Work:
    __slots__ = ("_arrivals", "_audit", "_changes", "_context", "_departures", "_done", "_recorded")

    def __init__(self, context: Context, audit: Audit | None = None) -> None:
        """With an audit, a message that its backlog has had before is left out."""
        self._context = context
        self._audit = audit
        self._changes = Changes()
        self._arrivals: list[tuple[Backlog, Entry]] = []
        self._departures: list[tuple[Backlog, Entry]] = []
        self._recorded: list[Send] = []
        self._done: Done

    def add(self, backlog: Backlog, message: WireMessage, rank: int, *, expiration: int = 0) -> None:
        message_id = message.message_id
        producer, sequence = producer_digest(message_id.producer_id), message_id.producer_sequence_id
        if self._audit is not None:
            send = backlog.id, producer, sequence
            if not self._audit.record(send):
                return
            self._recorded.append(send)
        id_ = next(self._context.ids)
        stored = message.persistent and backlog.stored
        if stored:
            frame = encode_message(message)
            self._changes.added.append(Row(id_, backlog.id, rank, expiration, producer, sequence, frame))
        self._arrivals.append((backlog, Entry(rank << ID_BITS | id_, message, message.size, stored)))

    def remove(self, backlog: Backlog, taken: Entry) -> None:
        self._departures.append((backlog, taken))
        if taken.stored:
            self._changes.removed.append(taken.key & ID_MASK)

    def commit(self, done: Done) -> None:
        self._done = done
        self._context.store.commit(self._changes, self._finish)

    def abandon(self) -> None:
        """Let the same messages be sent again."""
        if self._audit is not None:
            for send in self._recorded:
                self._audit.forget(send)

    def _finish(self, error: JmsError | None) -> None:
        if error is not None:
            self.abandon()
        else:
            for backlog, entry in self._departures:
                backlog.forget(entry)
            for backlog, entry in self._arrivals:
                if not backlog.deleted:
                    backlog.add(entry)
        self._done(error)
