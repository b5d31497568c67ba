"""What a subscription is asked to be, and how the broker is told of it. For any thread."""

from collections.abc import Callable
from dataclasses import dataclass

from jmsframework.client.link.connection import Connection
from jmsframework.concurrency.logs import get_logger
from jmsframework.model.destination import Destination
from jmsframework.model.errors import InvalidDestinationError, InvalidSelectorError
from jmsframework.transport.url import UrlOptions
from jmsframework.wire.commands import ConsumerInfo

#: The most that ActiveMQ allows. A plain topic needs it, since the broker discards what a consumer has no room for.
LARGEST_PREFETCH = 32767

logger = get_logger(__name__)


@dataclass(frozen=True, slots=True, kw_only=True)
class Workers:
    """Those who take a listener's messages, each as soon as it is free."""

    concurrency: int
    batch_size: int
    #: How long a batch may take to fill, in seconds.
    batch_wait: float
    #: Gives the totals so far of tries, and of the seconds that they took. It is called on the I/O thread.
    progress: Callable[[], tuple[int, float]]
    #: Messages a second.
    rate: float | None = None
    #: How many different messages must fail in a row to slow the listener down, or 0 for never.
    brake_after: int = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class ConsumerConfig:
    #: Options may follow its name, as in `orders?consumer.exclusive=true`.
    destination: Destination
    selector: str | None = None
    #: The name of a durable subscription.
    subscription: str | None = None
    no_local: bool = False
    browser: bool = False
    #: Unless the user has fixed one, or there are `workers`. With 0, each receive asks the broker for one message.
    prefetch: int = 1000
    #: Whether a prefetch in the URL or after the destination's name counts.
    user_may_fix_prefetch: bool = True
    workers: Workers | None = None
    #: What the prefetch may take up, unless the user has fixed it.
    most_bytes: int = 256 * 1024 * 1024
    #: Whether its messages are parked copies.
    unpacks: bool = False

    @property
    def broker_redelivers(self) -> bool:
        return not self.destination.is_topic or self.subscription is not None


def describe_consumer(connection: Connection, config: ConsumerConfig) -> tuple[ConsumerInfo, int | None]:
    """A ConsumerInfo that lacks its prefetch, and the size that the user fixed for that, if any."""
    destination, is_durable = config.destination, config.subscription is not None
    name, _, query = destination.name.partition("?")
    if not name.strip():
        raise InvalidDestinationError(f"{destination} has options but no name. Write the name before the ?.")
    if not isinstance(config.selector, str | None):
        raise InvalidSelectorError(f"The selector is {config.selector!r}. Give a str, such as 'total > 100'.")
    options, policy = UrlOptions(query), connection.options.prefetch
    fixed = policy.browser if config.browser else policy.size_for(destination, durable=is_durable)
    fixed = options.integer("consumer.prefetchSize", fixed, least=0)
    info = ConsumerInfo(
        consumer_id=connection.new_consumer_id(),
        destination=type(destination)(name),
        prefetch_size=0,
        browser=config.browser,
        # Without it ActiveMQ tells of what exists before it confirms the consumer, so no time-out must mark the end.
        dispatch_async=not name.startswith("ActiveMQ.Advisory."),
        selector=_all_of(config.selector, options.text("consumer.selector")),
        client_id=connection.client_id if is_durable else None,
        subscription_name=config.subscription,
        no_local=options.flag("consumer.noLocal", config.no_local),
        exclusive=options.flag("consumer.exclusive", False),
        retroactive=options.flag("consumer.retroactive", False),
        priority=min(127, options.integer("consumer.priority", 0, least=0)),
    )
    for notice in options.notices():
        logger.warning("On %s: %s", info.destination, notice)
    return info, None if fixed is None or not config.user_may_fix_prefetch else min(fixed, LARGEST_PREFETCH)


def _all_of(*selectors: str | None) -> str | None:
    given = [each.strip() for each in selectors if each and each.strip()]
    return given[0] if len(given) == 1 else " AND ".join(f"({each})" for each in given) or None
