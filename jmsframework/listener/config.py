"""A listener's declaration, completed from the settings and checked."""

import math
import re
from dataclasses import dataclass, replace

from pydantic import TypeAdapter, ValidationError

from jmsframework.listener.declaration import Declaration
from jmsframework.messaging.context import MessagingContext
from jmsframework.messaging.conversion import MessageConverter
from jmsframework.model.ack_mode import AckMode
from jmsframework.model.destination import Destination, parse_destination
from jmsframework.model.durations import Duration, parse_rate, to_seconds
from jmsframework.model.errors import ConfigurationError
from jmsframework.model.retry import Retry

_MOST_WORKERS = 10_000
_LARGEST_BATCH = 10_000


@dataclass(frozen=True, slots=True, kw_only=True)
class ListenerConfig:
    id: str
    #: Its name in the settings.
    broker: str
    destination: Destination
    selector: str | None
    concurrency: int
    subscription: str | None
    ack: AckMode
    send_to: Destination | None
    retry: Retry
    batch_size: int | None
    batch_wait: float
    auto_startup: bool
    #: None for the application's.
    converter: MessageConverter | None
    #: In seconds.
    timeout: float | None = None
    #: In messages a second.
    rate_limit: float | None = None
    brake_after: int = 0


def resolve_config(declared: Declaration, listener_id: str, context: MessagingContext) -> ListenerConfig:
    """`context` is that of the listener's broker."""
    resolve = context.settings.resolve
    jms = context.settings.spring.jms
    defaults = jms.listener

    def destination_of(value: Destination | str, *, bare_is_topic: bool) -> Destination:
        value = replace(value, name=resolve(value.name)) if isinstance(value, Destination) else resolve(value)
        return parse_destination(value, bare_is_topic=bare_is_topic)

    subscription = resolve(declared.subscription or "") or None
    destination = destination_of(
        declared.destination, bare_is_topic=bool(subscription) or jms.subscription_durable or jms.pub_sub_domain
    )
    if subscription and not destination.is_topic:
        raise ConfigurationError(f"A durable subscription needs a topic, and {destination} is a queue.")
    if jms.subscription_durable and destination.is_topic:
        subscription = subscription or listener_id

    concurrency = defaults.max_concurrency or defaults.min_concurrency or 1
    if declared.concurrency is not None:
        concurrency = _parse_concurrency(resolve(str(declared.concurrency)))

    if declared.ack is not None:
        ack = _parse_ack(resolve(declared.ack))
    elif defaults.session.transacted:
        ack = AckMode.TRANSACTED
    else:
        unset = AckMode.TRANSACTED if defaults.session.transacted is None else AckMode.AUTO
        ack = defaults.session.acknowledge_mode or unset

    auto_startup = defaults.auto_startup if declared.auto_startup is None else declared.auto_startup
    if not isinstance(declared.retry, Retry | None):
        raise ConfigurationError(f"retry is {declared.retry!r}. Give a Retry, such as Retry(max_redeliveries=3).")
    converter = declared.converter
    if converter is not None and (isinstance(converter, type) or not hasattr(converter, "from_message")):
        raise ConfigurationError(f"converter is {converter!r}. Give an object with to_message and from_message.")
    timeout = defaults.timeout if declared.timeout is None else declared.timeout
    rate_limit = defaults.rate_limit if declared.rate_limit is None else declared.rate_limit
    return ListenerConfig(
        id=listener_id,
        broker=context.broker,
        destination=destination,
        selector=resolve(declared.selector or "") or None,
        concurrency=concurrency,
        subscription=subscription,
        # A listener's `acknowledge()` covers one message in either mode.
        ack=AckMode.CLIENT if ack is AckMode.INDIVIDUAL else ack,
        send_to=destination_of(declared.send_to, bare_is_topic=jms.pub_sub_domain) if declared.send_to else None,
        retry=declared.retry or _default_retry(context),
        batch_size=None if declared.batch_size is None else _parse_batch_size(resolve(str(declared.batch_size))),
        batch_wait=to_seconds(declared.batch_wait, "batch_wait"),
        auto_startup=_parse_auto_startup(resolve(auto_startup)) if isinstance(auto_startup, str) else auto_startup,
        converter=converter,
        timeout=parse_timeout(resolve(timeout) if isinstance(timeout, str) else timeout),
        rate_limit=parse_rate(resolve(str(rate_limit))) if rate_limit is not None else None,
        brake_after=defaults.brake_after,
    )


def _default_retry(context: MessagingContext) -> Retry:
    given = context.settings.spring.jms.listener.retry.model_dump(exclude_none=True)
    if given.keys() & {"initial_delay", "multiplier", "max_delay"}:
        given["later_delay"] = None
    return replace(context.options.retry, **given)


def parse_timeout(timeout: Duration | None) -> float | None:
    """Zero is none, so that one listener can do without the time-out in the settings."""
    seconds = None if timeout is None else to_seconds(timeout, "timeout")
    return seconds if seconds and seconds != math.inf else None


def _parse_concurrency(text: str) -> int:
    if match := re.fullmatch(r"\s*(?:([0-9]{1,9})\s*-\s*)?([0-9]{1,9})\s*", text):
        least, most = int(match[1] or 1), int(match[2])
        if least <= most and 1 <= most <= _MOST_WORKERS:
            return most
    raise ConfigurationError(
        f'concurrency is {text!r}. Give a number from 1 to {_MOST_WORKERS}, or a range like "3-10".'
    )


def _parse_batch_size(text: str) -> int:
    if re.fullmatch(r"\s*[0-9]{1,9}\s*", text) and 1 <= int(text) <= _LARGEST_BATCH:
        return int(text)
    raise ConfigurationError(f"batch_size is {text!r}. Give a number from 1 to {_LARGEST_BATCH}.")


def _parse_auto_startup(text: str) -> bool:
    try:
        return TypeAdapter(bool).validate_python(text.strip())
    except ValidationError:
        raise ConfigurationError(f"auto_startup is {text!r}. Give true or false.") from None


def _parse_ack(text: str) -> AckMode:
    try:
        return AckMode(text.strip().lower().replace("-", "_"))
    except ValueError:
        raise ConfigurationError(f"ack is {text!r}. Give transacted, auto, client or dups_ok.") from None
