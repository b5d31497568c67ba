"""JMS's MessageProducer."""

from enum import IntEnum
from typing import TypedDict, Unpack, overload

from jmsframework.client import OutgoingMessage, check_priority, copy_for_sending
from jmsframework.jms.resource import Resource
from jmsframework.jms.state import SessionState
from jmsframework.model.destination import Destination, parse_destination
from jmsframework.model.durations import Duration, to_seconds
from jmsframework.model.errors import ConfigurationError, InvalidDestinationError, MessageFormatError
from jmsframework.model.message import DEFAULT_PRIORITY, Message


class DeliveryMode(IntEnum):
    """Whether the broker writes a message to its disk, so that it survives a restart."""

    NON_PERSISTENT = 1
    PERSISTENT = 2


class Overrides(TypedDict, total=False):
    """The keywords of `send`. Each replaces the producer's attribute of that name for one message."""

    delivery_mode: DeliveryMode
    priority: int
    time_to_live: Duration
    delivery_delay: Duration


class MessageProducer(Resource):
    """Sends to its destination or, if it has none, to the one that each send names. A Session creates it."""

    def __init__(self, session: Resource, state: SessionState, destination: Destination | None) -> None:
        super().__init__(session)
        self.destination = destination
        self.delivery_mode = DeliveryMode.PERSISTENT
        self.priority = DEFAULT_PRIORITY
        #: 0 is for ever.
        self.time_to_live: Duration = 0
        self.delivery_delay: Duration = 0
        self._state = state

    def set_delivery_mode(self, delivery_mode: DeliveryMode) -> None:
        """Choose whether later messages are persistent, as they are by default."""
        self.delivery_mode = _check_mode(delivery_mode)

    def set_priority(self, priority: int) -> None:
        """Set the priority of later messages, from 0 to 9."""
        self.priority = check_priority(priority)

    def set_time_to_live(self, time_to_live: Duration) -> None:
        """Set how long later messages live. A number is seconds, and 0 is for ever."""
        self.time_to_live = to_seconds(time_to_live, "time_to_live")

    def set_delivery_delay(self, delivery_delay: Duration) -> None:
        """Set how long the broker holds later messages back. A number is seconds."""
        self.delivery_delay = to_seconds(delivery_delay, "delivery_delay")

    @overload
    def send(self, message: Message, /, **overrides: Unpack[Overrides]) -> None: ...

    @overload
    def send(self, destination: Destination | str, message: Message, /, **overrides: Unpack[Overrides]) -> None: ...

    def send(
        self, first: Message | Destination | str, second: Message | None = None, /, **overrides: Unpack[Overrides]
    ) -> None:
        """Send a message, and set its id, destination, timestamp, expiration, priority and `persistent`.

        Outside a transaction, a persistent message is on the broker's disk when this returns.
        """
        self._check_open()
        if unknown := overrides.keys() - Overrides.__annotations__:
            raise ConfigurationError(f"send takes {', '.join(Overrides.__annotations__)}, not {', '.join(unknown)}.")
        named, message = (None, first) if second is None else (first, second)
        if not isinstance(message, Message) or isinstance(named, Message):
            raise MessageFormatError(
                "Call send(message) or send(destination, message), with a Message such as "
                "session.create_text_message(text), and any options by keyword."
            )
        if message.reply_to is not None:
            message.reply_to = parse_destination(message.reply_to)
        outgoing = OutgoingMessage(
            self._choose_destination(named),
            message if message.encoded is None else copy_for_sending(message),
            persistent=_check_mode(overrides.get("delivery_mode", self.delivery_mode)) is DeliveryMode.PERSISTENT,
            priority=overrides.get("priority", self.priority),
            time_to_live=to_seconds(overrides.get("time_to_live", self.time_to_live), "time_to_live"),
            delay=to_seconds(overrides.get("delivery_delay", self.delivery_delay), "delivery_delay"),
        )
        message.message_id = self._state.send(outgoing)
        message.destination = outgoing.destination
        message.timestamp = outgoing.timestamp
        message.expiration = outgoing.expiration
        message.priority = outgoing.priority
        message.persistent = outgoing.persistent

    def close(self) -> None:
        self._closed = True

    def _choose_destination(self, named: Destination | str | None) -> Destination:
        destination = self.destination if named is None else parse_destination(named)
        if destination is None:
            raise InvalidDestinationError("This producer has no destination. Call send(destination, message).")
        if self.destination not in (None, destination):
            raise InvalidDestinationError(
                f"This producer sends only to {self.destination}. For {destination}, use create_producer(None)."
            )
        return destination


def _check_mode(mode: object) -> DeliveryMode:
    # True equals 1, and would mean the opposite of what it seems to.
    if isinstance(mode, bool) or not isinstance(mode, int) or mode not in tuple(DeliveryMode):
        raise ConfigurationError(f"The delivery mode is {mode!r}. Give DeliveryMode.PERSISTENT or NON_PERSISTENT.")
    return DeliveryMode(mode)
