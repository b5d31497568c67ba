"""The data that passes between the I/O thread and the store's thread. The file format calls a log a backlog."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Row(NamedTuple):
    """A new message."""

    id: int
    log: int
    rank: int
    expiration: int
    producer: int
    sequence: int
    frame: bytes


@dataclass(slots=True)
class Changes:
    """Written as a whole or not at all."""

    added: list[Row] = field(default_factory=list)
    #: Message ids.
    removed: list[int] = field(default_factory=list)
    #: By message id.
    redeliveries: dict[int, int] = field(default_factory=dict)
    #: By log id. None deletes the log with its messages.
    definitions: dict[int, str | None] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.added or self.removed or self.redeliveries or self.definitions)

    def extend(self, later: "Changes") -> None:
        self.added += later.added
        self.removed += later.removed
        self.redeliveries |= later.redeliveries
        self.definitions |= later.definitions


class Loaded(NamedTuple):
    """A message that was read back. Its frame is None if it failed its checksum."""

    key: int
    redeliveries: int
    frame: bytes | None


@dataclass(slots=True)
class StoredLog:
    keys: list[int] = field(default_factory=list)
    #: The `expiry_key` of each message that can expire.
    expiring: list[int] = field(default_factory=list)


@dataclass(slots=True)
class Recovered:
    """All that a broker needs to start. It holds no message bodies."""

    definitions: dict[int, str] = field(default_factory=dict)
    logs: dict[int, StoredLog] = field(default_factory=dict)
    #: (log, producer, sequence) of the latest consumed and the newest stored messages, oldest first.
    recent_sends: list[tuple[int, int, int]] = field(default_factory=list)
    highest_id: int = 0
    #: Whether the last process to use the store ended without closing it.
    crashed: bool = False
