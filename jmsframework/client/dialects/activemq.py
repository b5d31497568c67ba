"""ActiveMQ Classic over OpenWire and STOMP, and the embedded broker, which is made to behave as it does."""

import math
import re
from collections.abc import Sequence

from jmsframework.client.messages import CRON_PROPERTY
from jmsframework.concurrency.io_thread import IoThread
from jmsframework.model.destination import DEAD_LETTER_QUEUE, Destination, Queue, Topic
from jmsframework.model.errors import InvalidPropertyError, InvalidSelectorError, JmsError
from jmsframework.transport.link import Link
from jmsframework.wire.commands import ConsumerInfo, WireMessage
from jmsframework.wire.primitives import decode_properties

RESCHEDULED_PROPERTY = "redeliveryDelay"
# `Consumer.*.VirtualTopic.>`, and what brokers rename that to.
_VIRTUAL_TOPIC_QUEUE = re.compile("consumer|virtual", re.IGNORECASE)
_CRON_FIELD = r"([*?]|[0-9][0-9,-]*)(/0*[1-9][0-9]*)?"
_CRON = re.compile(rf"\s*({_CRON_FIELD}\s+){{4}}{_CRON_FIELD}\s*|", re.ASCII)


class Dialect:
    """ActiveMQ Classic over OpenWire. Each other dialect says how it differs from this one. For any thread."""

    #: The kind of broker, as `jms doctor` names it.
    product = "ActiveMQ Classic"
    #: Whether it checks a login's rights before all else, so that a command which must fail tries them with no effect.
    checks_rights_first = True
    #: Whether it can have ActiveMQ's policies: for prefetch, idle queues and dead letters.
    has_destination_policies = True
    #: Whether a client can remove a queue or a topic.
    can_remove_destinations = True
    dead_letter_queue: Destination = DEAD_LETTER_QUEUE
    #: Whether a consumer with no prefetch can ask for one message, and hear that there is none.
    can_pull = True
    #: Whether a consumer can change its prefetch, and make room in it for messages that it has not yet acknowledged.
    can_move_prefetch = True
    #: Whether the messages that a closing consumer has not used count as never delivered.
    takes_back_unmarked = True
    #: Whether a closing consumer's messages go behind an earlier one's, unless the policy has `strictOrderDispatch`.
    takes_back_at_tail = True
    #: Whether Map, Stream and Object messages arrive with their bodies. Statistics and advisories need that too.
    carries_every_body = True
    #: Whether `consumer.retroactive` can have an effect.
    recovers_topic_messages = True
    #: Whether a browse and a selector see all of a queue, and the statistics list durable subscriptions.
    shows_everything = False
    #: Whether its scheduler lists the delayed messages for a client.
    lists_delayed = True
    #: Whether a transaction's sends are faster with no sign of acceptance, and still safe: a full queue then blocks
    #: the link, and a refusal fails the commit.
    can_send_blind = True
    #: Where nothing else is fast, since there is no ProducerAck to count.
    needs_blind_sends: tuple[type[Destination], ...] = (Topic,)
    #: Whether a queue may be one that forwards to several, so that a send to it earns several ProducerAcks.
    forwards_unseen = True
    #: Whether a send that is repeated on a new link keeps its id, so that the broker drops the second copy.
    drops_repeated_sends = True
    #: Whether a new link ends the one that it replaces, so that the messages which that one holds come free at once.
    evicts_old_link = True
    #: Whether a message that waits for room in a full queue can be passed by a later one.
    reorders_when_full = True
    #: Whether such a message outlasts its transaction's rollback, and may then take up the queue's memory for good.
    holds_rolled_back_sends = True
    #: At this count of deliveries a listener stores a message anew, since the broker will soon give up on it.
    most_deliveries = math.inf
    #: Whether concurrent sends must share a transaction to share a disk sync.
    needs_group_commit = True
    #: Whether figures come from Artemis's management address, and not from ActiveMQ's statistics plugin.
    has_management_address = False

    def adapt(self, link: Link, io: IoThread, connection_id: str, client_id: str) -> Link:
        """The link for the client to use once it has logged in. For the I/O thread."""
        return link

    def choose_prefetch(self, size: int, info: ConsumerInfo) -> int:
        """ActiveMQ takes Java's default sizes to mean "as the policy says", and a policy of 0 would stop a consumer."""
        if not self.has_destination_policies:
            return size
        if info.browser:
            return size - (size == 500)
        if info.subscription_name:
            return size - (size in (100, 1000))
        return size - (size == (32767 if info.destination.is_topic else 1000))

    def must_keep_in_use(self, queue: Destination) -> bool:
        """With `gcInactiveDestinations`, ActiveMQ removes an idle queue. A send brings it back, an event does not."""
        return self.has_destination_policies and _VIRTUAL_TOPIC_QUEUE.search(queue.name) is not None

    def own_dead_letter_queues(self, source: Destination) -> list[Destination]:
        """The usual names under `individualDeadLetterStrategy`. The first is its default."""
        kind, name = "Topic" if source.is_topic else "Queue", source.name
        names = f"ActiveMQ.DLQ.{kind}.{name}", f"DLQ.{name}", f"{name}.DLQ"
        return list(map(Queue, names)) if self.has_destination_policies else []

    def was_rescheduled(self, message: WireMessage) -> bool:
        """Whether `redeliveryPlugin` has answered a poison ack by scheduling the message again."""
        return RESCHEDULED_PROPERTY.encode() in (message.marshalled_properties or b"")

    def keeps_poisoned(self, message: WireMessage) -> bool:
        """Whether a poison ack puts a persistent message on the dead letter queue, along with its cause.

        ActiveMQ discards a message whose id it has dead-lettered before. That happens when two consumers of one
        topic or virtual topic fail on the same event.
        """
        return type(message.destination) is Queue and message.original_destination is None

    def check_in_transaction(self, message: WireMessage) -> None:
        """ActiveMQ reads a cron expression midway through the commit, and a bad one leaves that commit half done."""
        if message.may_be_scheduled():
            cron = decode_properties(message.marshalled_properties).get(CRON_PROPERTY)
            if cron is not None and not _CRON.fullmatch(str(cron)):
                raise InvalidPropertyError(
                    f"ActiveMQ cannot read the {CRON_PROPERTY} {cron!r}. Write five fields of numbers, with no "
                    "seconds and no names, such as '*/15 8-17 * * 1-5'."
                )

    def select_ids(self, message_ids: Sequence[str]) -> str:
        """A selector for the messages that our receivers know by these ids."""
        return f"JMSMessageID IN ({', '.join(map(_quoted, message_ids))})"

    def is_dropped_send(self, error: BaseException | None) -> bool:
        """ActiveMQ holds a transaction's message while its queue is full, and may drop it once there is room."""
        return "Send transaction completed while waiting for space" in str(error)

    def is_refused_ack(self, error: JmsError) -> bool:
        return "Unmatched acknowledge" in str(error)

    def is_about(self, error: JmsError, destination: Destination) -> bool:
        """Whether a refusal that names no command names this destination."""
        return re.search(rf"{re.escape(str(destination))}(?![\w-]|\.\w)", str(error)) is not None

    def explain_refused_consumer(self, error: JmsError, selector: str | None) -> JmsError:
        if isinstance(error, InvalidSelectorError) and str(error) == selector:  # ActiveMQ only quotes it
            return InvalidSelectorError(
                f"The broker cannot read the selector {selector!r}. Write an SQL condition on "
                "properties, with text in single quotes, such as: region = 'eu' AND total > 100."
            )
        return error


class Embedded(Dialect):
    product = "The embedded broker"
    recovers_topic_messages = False
    shows_everything = True
    lists_delayed = False
    can_send_blind = forwards_unseen = False
    reorders_when_full = holds_rolled_back_sends = takes_back_at_tail = False
    has_destination_policies = False


class Stomp(Dialect):
    product = "ActiveMQ Classic or its like, over STOMP"
    checks_rights_first = False
    can_remove_destinations = False
    drops_repeated_sends = False
    evicts_old_link = False
    can_pull = False
    lists_delayed = False
    can_move_prefetch = False
    takes_back_unmarked = takes_back_at_tail = False
    carries_every_body = False
    can_send_blind = forwards_unseen = False

    def keeps_poisoned(self, message: WireMessage) -> bool:
        # A NACK has no room for the cause. But a map or an object shows as an empty body, which a copy would lose.
        return message.content in (None, b"", bytes(4))

    def select_ids(self, message_ids: Sequence[str]) -> str:
        from jmsframework.wire.stomp.client_messages import ORIGIN_HEADER  # most programs never need STOMP's codec

        # The broker has an id of its own for a message that we sent over STOMP.
        ours = (f"{ORIGIN_HEADER} LIKE " + _quoted(f'["{each}"%') for each in message_ids)
        return " OR ".join([super().select_ids(message_ids), *ours])


class ActiveMqStomp(Stomp):
    can_send_blind = True
    needs_blind_sends = (Topic, Queue)


def _quoted(text: str) -> str:
    return "'{}'".format(text.replace("'", "''"))
