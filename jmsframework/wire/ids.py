"""The names that commands give to connections, sessions, consumers, producers, messages and transactions."""

from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class ConnectionId:
    value: str


@dataclass(frozen=True, slots=True)
class BrokerId:
    value: str


@dataclass(frozen=True, slots=True)
class SessionId:
    connection_id: str
    value: int


@dataclass(frozen=True, slots=True)
class ConsumerId:
    connection_id: str
    session_id: int
    value: int

    def __str__(self) -> str:
        return f"{self.connection_id}:{self.session_id}:{self.value}"


@dataclass(frozen=True, slots=True)
class ProducerId:
    connection_id: str
    session_id: int
    value: int
    #: Built once, since the id of each of the producer's messages starts with this text.
    text: str = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "text", f"{self.connection_id}:{self.session_id}:{self.value}")

    def __str__(self) -> str:
        return self.text


# Treat it as frozen. A frozen dataclass takes three times as long to make, and every message makes one.
@dataclass(unsafe_hash=True, slots=True)
class MessageId:
    producer_id: ProducerId
    producer_sequence_id: int
    broker_sequence_id: int = field(default=0, compare=False)
    text_view: str | None = field(default=None, compare=False)

    def __str__(self) -> str:
        return self.text_view or f"{self.producer_id.text}:{self.producer_sequence_id}"


@dataclass(frozen=True, slots=True)
class LocalTransactionId:
    connection_id: ConnectionId
    value: int


@dataclass(frozen=True, slots=True)
class XATransactionId:
    format_id: int
    global_transaction_id: bytes | None
    branch_qualifier: bytes | None


TransactionId = LocalTransactionId | XATransactionId
