"""Remembers which messages have had their effect."""

import hashlib
import json
import time
from collections.abc import Callable
from datetime import timedelta

from jmsframework.client import ORIGINAL_ID_PROPERTY, OUTBOX_ID_PROPERTY, body_as_received
from jmsframework.model.durations import Duration, to_seconds
from jmsframework.model.errors import ConfigurationError, MessageFormatError
from jmsframework.model.message import BytesMessage, MapMessage, Message, ObjectMessage, StreamMessage, TextMessage
from jmsframework.outbox.store import LONGEST_KEY, InboxTable, Values, epoch_ms

KEEP_FOR = timedelta(days=30)
_PRUNE_EVERY_SECONDS = 60.0
_PRUNE_ROWS = 200


class BaseInbox:
    """A subclass adds `first_time`, which finds the caller's transaction."""

    def __init__(self, keep_for: Duration) -> None:
        self._keep_seconds = to_seconds(keep_for, "keep_for")
        if not self._keep_seconds:
            raise ConfigurationError("keep_for must be more than zero, or the inbox would remember nothing.")
        self._prune_at = 0.0

    def _prepare(self, consumer: str, message: Message) -> Callable[[InboxTable], bool]:
        """Gives the work that records the message, and tells whether it is new."""
        if not (isinstance(consumer, str) and 0 < len(consumer) <= LONGEST_KEY):
            raise ConfigurationError(
                f"Name the consumer with a str of 1 to {LONGEST_KEY} characters, such as 'points'."
            )
        row = {
            "consumer": consumer,
            "message_id": _stable_id(message),
            "body_hash": _body_hash(message),
            "keep_until_ms": epoch_ms(self._keep_seconds),
        }

        def record(table: InboxTable) -> bool:
            is_new = _insert_if_new(table, row)
            if time.monotonic() >= self._prune_at:
                self._prune(table)
            return is_new

        return record

    def _prune(self, table: InboxTable) -> None:
        """A few rows at a time, since a handler's transaction pays for it."""
        self._prune_at = time.monotonic() + min(_PRUNE_EVERY_SECONDS, self._keep_seconds)
        if table.delete_expired(_PRUNE_ROWS) == _PRUNE_ROWS:
            self._prune_at = 0.0


def _insert_if_new(table: InboxTable, row: Values) -> bool:
    names = (row["consumer"], row["message_id"])
    is_inserted = table.insert_if_new(row)
    if table.compares_exactly or (is_inserted and all(name.isascii() for name in names)):
        return is_inserted
    if names in table.stored_names(row):
        return is_inserted
    # The row under this key is not this message's, which is therefore kept under a digest that any column holds.
    # That row must not be pruned first, or a repeat would take its place and count as new.
    table.keep_as_long(row)
    digest = hashlib.sha256(json.dumps(names).encode()).hexdigest()
    return table.insert_if_new({**row, "consumer": "sha256", "message_id": digest})


def _stable_id(message: Message) -> str:
    if not isinstance(message, Message):
        raise ConfigurationError(
            f"The inbox takes the Message, not this {type(message).__name__}. "
            "Give the handler a parameter `message: Message`."
        )
    properties = message.properties
    carried = properties.get(OUTBOX_ID_PROPERTY) or properties.get(ORIGINAL_ID_PROPERTY)
    found = str(carried or message.message_id or "")
    if not 0 < len(found) <= LONGEST_KEY:
        raise MessageFormatError(
            f"The inbox needs an id of 1 to {LONGEST_KEY} characters, and this message's has {len(found)}. "
            f"Pass a message that was received, or set its property {OUTBOX_ID_PROPERTY}."
        )
    return found


def _body_hash(message: Message) -> int:
    """Tells a repeat from a new message that merely inherited the id, with properties that a handler copied."""
    has_body = isinstance(message, TextMessage | BytesMessage | MapMessage | StreamMessage | ObjectMessage)
    body = body_as_received(message) if has_body else None
    if isinstance(body, dict | list | tuple):  # sorted, since Java may reorder a map that it replays
        body = json.dumps(body, sort_keys=True, default=repr)
    data = body.encode(errors="surrogatepass") if isinstance(body, str) else body or b""
    return int.from_bytes(hashlib.sha256(data).digest()[:8], signed=True)
