"""Everything that shapes a connection, from the broker URL and from the caller."""

import math
import random
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from jmsframework.model.destination import Destination
from jmsframework.model.errors import ConfigurationError
from jmsframework.model.retry import Retry
from jmsframework.transport.socket_link import HANDSHAKE_SECONDS
from jmsframework.transport.sockets import SocketDialer
from jmsframework.transport.tls import TlsOptions
from jmsframework.transport.url import BrokerAddress, BrokerUrl, UrlOptions, parse_broker_url
from jmsframework.transport.vm import VmDialer

Dialer = SocketDialer | VmDialer
#: A user and a password.
Login = tuple[str | None, str | None]

MAX_TRANSACTION_BYTES = 256 * 1024 * 1024
_LOOPBACK = {"localhost", "127.0.0.1", "::1"}


@dataclass(frozen=True, slots=True, kw_only=True)
class ReconnectPolicy:
    """An attempt tries each broker once. A limit of -1 is none."""

    initial_delay: float
    max_delay: float
    multiplier: float
    max_attempts: int
    max_attempts_at_start: int
    randomize: bool
    #: The brokers that each attempt tries first.
    preferred: tuple[BrokerAddress, ...]

    @classmethod
    def from_url(cls, url: BrokerUrl) -> "ReconnectPolicy":
        options = url.options
        max_attempts = options.integer("maxReconnectAttempts", -1)
        at_start = options.integer("startupMaxReconnectAttempts", -1)
        multiplier = 1.0
        if options.flag("useExponentialBackOff", True):
            multiplier = options.number("backOffMultiplier", 2.0, least=1)
            multiplier = options.number("reconnectDelayExponent", multiplier, least=1)
        return cls(
            initial_delay=options.seconds("initialReconnectDelay", 0.01, least=0),
            # ActiveMQ's 30 s would outlast a send's deadline.
            max_delay=options.seconds("maxReconnectDelay", 2.0),
            multiplier=multiplier,
            max_attempts=max_attempts,
            max_attempts_at_start=max_attempts if at_start == -1 else at_start,
            randomize=options.flag("randomize", True),
            preferred=_preferred_brokers(url),
        )

    def in_order(self, dialers: Sequence[Dialer]) -> list[Dialer]:
        """For one attempt."""
        dialers = random.sample(dialers, len(dialers)) if self.randomize else dialers
        return sorted(dialers, key=lambda dialer: dialer.endpoint not in self.preferred)

    def delays(self) -> Iterator[float]:
        delay = max(self.initial_delay, 0.001)
        while True:
            yield delay * random.uniform(0.75, 1.25)  # so that clients do not all return at once
            delay = max(self.initial_delay, 0.001, min(delay * self.multiplier, self.max_delay))


def _preferred_brokers(url: BrokerUrl) -> tuple[BrokerAddress, ...]:
    is_wanted, listed = url.options.flag("priorityBackup", False), url.options.text("priorityURIs")
    if not (is_wanted and listed):
        return url.endpoints[:1] if is_wanted else ()
    names = {str(each) for each in parse_broker_url(f"failover:({listed})").endpoints}
    if unknown := names.difference(map(str, url.endpoints)):
        raise ConfigurationError(f"priorityURIs names {min(unknown)}, which is not among the brokers of {url}.")
    return tuple(each for each in url.endpoints if str(each) in names)


@dataclass(frozen=True, slots=True, kw_only=True)
class PrefetchPolicy:
    """The sizes that the user fixed. None leaves the choice to the consumer."""

    queue: int | None
    topic: int | None
    durable: int | None
    browser: int | None

    @classmethod
    def from_url(cls, options: UrlOptions) -> "PrefetchPolicy":
        def size(name: str, default: int | None) -> int | None:
            return options.integer(f"jms.prefetchPolicy.{name}", default, least=0)

        every = size("all", None)
        return cls(
            queue=size("queuePrefetch", every),
            topic=size("topicPrefetch", every),
            durable=size("durableTopicPrefetch", every),
            browser=size("queueBrowserPrefetch", every),
        )

    def size_for(self, destination: Destination, *, durable: bool) -> int | None:
        if not destination.is_topic:
            return self.queue
        return self.durable if durable else self.topic


def _retry_from_url(options: UrlOptions) -> Retry:
    """Read `jms.redeliveryPolicy.*`. What the URL leaves out keeps our default, not ActiveMQ's."""
    prefix, defaults = "jms.redeliveryPolicy.", Retry()
    later = options.seconds(prefix + "redeliveryDelay", None, least=0)
    backs_off = options.flag(prefix + "useExponentialBackOff", later is None)
    initial = options.seconds(prefix + "initialRedeliveryDelay", 1.0 if later is None else later, least=0)
    # A back-off cannot grow from zero, so ActiveMQ goes on from `redeliveryDelay`.
    initial = initial or (later or 0 if backs_off else 0)
    longest = options.seconds(prefix + "maximumRedeliveryDelay", None)
    return Retry(
        options.integer(prefix + "maximumRedeliveries", defaults.max_redeliveries),
        initial,
        options.number(prefix + "backOffMultiplier", defaults.multiplier, least=1) if backs_off else 1,
        None if longest is None else max(longest, initial),  # as in Java, the first wait is never cut short
        later_delay=None if backs_off else later,
    )


def _choose_login(*sources: Login) -> Login:
    """The first user, and the first password that was not written for another user."""
    user = next((name for name, _ in sources if name), None)
    return user, next((password for name, password in sources if password and (not name or name == user)), None)


@dataclass(frozen=True, kw_only=True)
class ConnectionOptions:
    """Times are seconds, and infinite where the user asked for no limit."""

    #: While the test kit sets this, every new connection in the process goes to that broker instead of its own.
    detour: ClassVar["ConnectionOptions | None"] = None
    #: The test kit's brokers for the connections that have these names in `broker_name`.
    named_detours: ClassVar[dict[str, "ConnectionOptions"]] = {}
    #: Gives the detour for a test that has no test kit, where a web framework can tell that a test is running.
    find_detour: ClassVar[Callable[[], "ConnectionOptions | None"]] = lambda: None

    url: BrokerUrl
    dialers: tuple[Dialer, ...] = field(repr=False)
    #: For all of the brokers. `login_at` adds what an address says.
    user: str | None
    password: str | None = field(repr=False)
    client_id: str | None
    #: For the broker's greeting, and for its answer to the login.
    login_timeout: float
    send_timeout: float
    #: How long a send waits for a lost connection to come back.
    hold_timeout: float
    close_timeout: float
    reconnect: ReconnectPolicy
    prefetch: PrefetchPolicy
    retry: Retry
    non_blocking_redelivery: bool
    async_send: bool
    always_sync_send: bool
    compress: bool
    max_transaction_bytes: int
    #: Created on each new link before anything is sent on it.
    declared_queues: tuple[Destination, ...] = ()
    #: Whether to keep trying a broker that has never been reached, rather than fail.
    waits_for_broker: bool
    #: Whether to keep trying while another connection has the client id, rather than fail.
    stands_by: bool = False
    #: The broker's name in the settings, if it comes from there.
    broker_name: str = ""

    @classmethod
    def parse(
        cls,
        url: str,
        user: str | None = None,
        password: str | None = None,
        *,
        tls: TlsOptions | None = None,
        data_dir: Path | None = None,
        send_timeout: float = 25.0,
        close_timeout: float = 15.0,
        non_blocking_redelivery: bool = False,
        max_transaction_bytes: int = MAX_TRANSACTION_BYTES,
    ) -> "ConnectionOptions":
        """An option in the URL beats the argument of the same meaning, but for the login."""
        parsed = parse_broker_url(url)
        options = parsed.options
        if any(each.scheme == "vm" and each.options.text("brokerConfig") is not None for each in parsed.endpoints):
            raise ConfigurationError(
                "The broker URL has a brokerConfig, which the embedded broker cannot read. Run that broker and give "
                "its tcp:// URL, or leave brokerConfig out and use the broker.* options."
            )
        user, password = _choose_login((user, password), (options.text("jms.userName"), options.text("jms.password")))
        login_timeout = options.seconds("jms.connectResponseTimeout", HANDSHAKE_SECONDS) or math.inf
        dialers = tuple(
            VmDialer(endpoint, data_dir, login_timeout)
            if endpoint.scheme == "vm"
            else SocketDialer(endpoint, tls or TlsOptions(), login_timeout)
            for endpoint in parsed.endpoints
        )
        # The process that serves an embedded broker may leave in the middle of our login.
        takes_over = any(isinstance(dialer, VmDialer) and dialer.can_take_over for dialer in dialers)
        return cls(
            url=parsed,
            dialers=dialers,
            user=user,
            password=password,
            client_id=options.text("jms.clientID"),
            login_timeout=login_timeout,
            send_timeout=options.seconds("jms.sendTimeout", send_timeout) or math.inf,
            hold_timeout=options.seconds("timeout", math.inf) or math.inf,
            close_timeout=options.seconds("jms.closeTimeout", close_timeout) or math.inf,
            reconnect=ReconnectPolicy.from_url(parsed),
            prefetch=PrefetchPolicy.from_url(options),
            retry=_retry_from_url(options),
            non_blocking_redelivery=options.flag("jms.nonBlockingRedelivery", non_blocking_redelivery),
            async_send=options.flag("jms.useAsyncSend", False),
            always_sync_send=options.flag("jms.alwaysSyncSend", False),
            compress=not all(each.is_stomp for each in parsed.endpoints) and options.flag("jms.useCompression", False),
            max_transaction_bytes=options.integer("jms.maxTransactionSize", max_transaction_bytes, least=1),
            waits_for_broker=parsed.failover or takes_over or options.text("startupMaxReconnectAttempts") is not None,
        )

    @property
    def keeps_broker_alive(self) -> bool:
        """An embedded broker stops with its last connection, and one in memory takes its messages along."""
        return any(isinstance(dialer, VmDialer) for dialer in self.dialers)

    def with_detour(self) -> "ConnectionOptions":
        detour = self.named_detours.get(self.broker_name) or self.detour or ConnectionOptions.find_detour()
        return self if detour is None else replace(self, url=detour.url, dialers=detour.dialers)

    def login_at(self, endpoint: BrokerAddress) -> Login:
        """An address with no login of its own takes the first that another has."""
        source = next((each for each in (endpoint, *self.url.endpoints) if each.user or each.password), endpoint)
        return _choose_login((self.user, self.password), (source.user, source.password))

    def has_same_login(self, other: "ConnectionOptions") -> bool:
        """Whether both lead to one broker as one user, so that a connection of either can do the other's work."""
        if other is self:
            return True
        if self.detour is not None:
            return self.named_detours.get(self.broker_name) is self.named_detours.get(other.broker_name)
        return not self._accounts.isdisjoint(other._accounts)

    @cached_property
    def _accounts(self) -> set[tuple[str, int, str | None]]:
        return {
            ("localhost" if each.host in _LOOPBACK else each.host, each.port, self.login_at(each)[0])
            for each in self.url.endpoints
        }

    def deadline(self) -> float:
        """When a call that starts now must have its answer."""
        return time.monotonic() + self.send_timeout
