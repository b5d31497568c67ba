"""A STOMP client's subscription on our broker, with the deliveries that it has yet to acknowledge."""

from dataclasses import dataclass, field
from itertools import takewhile

from jmsframework.model.destination import Destination
from jmsframework.model.errors import InvalidDestinationError, MessageFormatError
from jmsframework.wire.commands import AckType, ConsumerInfo, MessageAck, MessageDispatch
from jmsframework.wire.ids import ConsumerId, MessageId, TransactionId
from jmsframework.wire.stomp.frames import Frame, parse_number

# ActiveMQ's defaults.
_QUEUE_PREFETCH, _BROWSER_PREFETCH, _DURABLE_PREFETCH, _TOPIC_PREFETCH = 1000, 500, 100, 32767


@dataclass(slots=True)
class Delivery:
    subscription: "Subscription"
    #: What an ACK calls it: the `ack` header in version 1.2, and before that the message id.
    token: str
    number: int
    message_id: MessageId
    destination: Destination | None

    def ack(self, ack_type: AckType, transaction: TransactionId | None = None) -> MessageAck:
        return MessageAck(
            consumer_id=self.subscription.info.consumer_id,
            destination=self.destination,
            ack_type=ack_type,
            first_message_id=self.message_id,
            last_message_id=self.message_id,
            transaction_id=transaction,
        )


@dataclass(slots=True, eq=False)
class Subscription:
    #: Version 1.0 lets a subscription go without one.
    id: str | None
    ack_mode: str
    info: ConsumerInfo
    #: Dispatches that wait for the SUBSCRIBE's receipt, which must reach the client first.
    early: list[MessageDispatch] | None = field(default_factory=list)
    open: dict[str, Delivery] = field(default_factory=dict)

    def take(self, token: str, *, cumulative: bool) -> list[Delivery]:
        earlier = takewhile(lambda each: each != token, self.open) if cumulative else ()
        return [self.open.pop(each) for each in (*earlier, token)]


def reopen(deliveries: list[Delivery]) -> None:
    """After a rollback, let these deliveries be acknowledged again, in their old order."""
    for delivery in deliveries:
        delivery.subscription.open[delivery.token] = delivery
    for subscription in {delivery.subscription for delivery in deliveries}:
        subscription.open = dict(sorted(subscription.open.items(), key=lambda item: item[1].number))


def durable_name(frame: Frame) -> str | None:
    if "activemq.subcriptionName" in frame.headers and "activemq.subscriptionName" not in frame.headers:
        raise MessageFormatError(
            "The header 'activemq.subcriptionName' is misspelt. ActiveMQ ignores it, and keeps nothing for the "
            "subscription. Write 'activemq.subscriptionName'."
        )
    return frame.headers.get("activemq.subscriptionName")


def read_subscribe(frame: Frame, consumer_id: ConsumerId, destination: Destination) -> Subscription:
    headers, durable = frame.headers, durable_name(frame)

    def flag(name: str) -> bool:
        return headers.get(name, "").lower() == "true"

    def number(name: str, bits: int, default: int) -> int:
        value = parse_number(headers.get(name, str(default)), bits)
        if value is None:
            raise MessageFormatError(f"The header {name!r} must be a whole number below {2 ** (bits - 1)}.")
        return value

    # ActiveMQ takes a misspelt mode for `auto`, which loses each message that the client fails on.
    ack_mode = headers.get("ack", "auto")
    if ack_mode not in ("auto", "client", "client-individual"):
        raise MessageFormatError("The header 'ack' must be auto, client or client-individual.")
    if destination.is_topic:
        prefetch = _DURABLE_PREFETCH if durable else _TOPIC_PREFETCH
    elif durable:
        raise InvalidDestinationError("Only a topic has durable subscriptions. A queue keeps its messages anyway.")
    else:
        prefetch = _BROWSER_PREFETCH if flag("browser") else _QUEUE_PREFETCH
    info = ConsumerInfo(
        consumer_id=consumer_id,
        destination=destination,
        prefetch_size=max(1, number("activemq.prefetchSize", 32, prefetch)),
        browser=flag("browser"),
        # Every property that a STOMP client sends is a string, so `total > 5` must convert it.
        selector=f"convert_string_expressions:{headers['selector']}" if headers.get("selector") else None,
        subscription_name=durable,
        no_local=flag("activemq.noLocal"),
        exclusive=flag("activemq.exclusive"),
        retroactive=flag("activemq.retroactive"),
        priority=number("activemq.priority", 8, 0),
    )
    return Subscription(headers.get("id"), ack_mode, info)
