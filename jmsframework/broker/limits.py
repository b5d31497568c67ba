"""How much one broker accepts before senders must wait or are refused. Plain data, for any thread."""

from dataclasses import dataclass, fields

from jmsframework.model.errors import ConfigurationError

MIB = 1024 * 1024


@dataclass(frozen=True, slots=True, kw_only=True)
class BrokerLimits:
    """A message counts as its body and properties plus 1 KiB, as on ActiveMQ."""

    #: Network connections that are logged in.
    connections: int = 1000
    #: From connecting to a successful login.
    login_seconds: float = 10.0
    #: Queues, topics and durable subscriptions together.
    destinations: int = 100_000
    consumers_per_connection: int = 10_000
    #: Messages that are not on disk. One queue may take half. Past it, sends wait.
    memory_bytes: int = 512 * MIB
    #: What the open transactions of one connection have sent.
    transaction_bytes: int = 512 * MIB
    #: What waits for one non-durable topic consumer. Past it, the oldest messages are discarded.
    topic_backlog_bytes: int = 256 * MIB

    def __post_init__(self) -> None:
        for limit in fields(self):
            value = getattr(self, limit.name)
            if not isinstance(value, int | float) or not value > 0:
                raise ConfigurationError(f"The broker limit {limit.name} is {value!r}. Give a number above zero.")
