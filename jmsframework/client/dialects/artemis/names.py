"""Classic's names for destinations, as Artemis has them."""

import re

from jmsframework.client.parked import DUE, LEVELS, QUEUE_PREFIX
from jmsframework.model.destination import DEAD_LETTER_QUEUE, Destination, Queue, Topic
from jmsframework.model.errors import InvalidDestinationError, UnsupportedError

MANAGEMENT_ADDRESS = Queue("activemq.management")
_DEAD_LETTERS = Queue("DLQ")
_VIRTUAL_TOPIC_QUEUE = re.compile(r"Consumer\.[^.,]+\.(VirtualTopic\.[^,]+)")
_WILDCARDS = {"*", ">", "#"}
_SCHEDULER_PREFIXES = ("jmsframework.clock.", "jmsframework.ticks.")


def virtual_topic_of(destination: Destination) -> Topic | None:
    found = _VIRTUAL_TOPIC_QUEUE.fullmatch(destination.name) if type(destination) is Queue else None
    return Topic(found[1]) if found else None


def to_artemis(destination: Destination) -> Destination:
    """A virtual topic's queue is a queue on the topic's address, named as `virtualTopicConsumerWildcards` does."""
    if topic := virtual_topic_of(destination):
        return Queue(f"{topic.name}::{destination.name}")
    return _DEAD_LETTERS if destination == DEAD_LETTER_QUEUE else destination


def from_artemis(destination: Destination) -> Destination:
    if type(destination) is not Queue:
        return destination
    queue = Queue(destination.name.rpartition("::")[2])
    if virtual_topic_of(queue):
        return queue
    return DEAD_LETTER_QUEUE if destination == _DEAD_LETTERS else destination


def to_target(destination: Destination) -> Destination:
    """The name to create or send to. A virtual topic's queue is multicast, and Artemis drops a queue's sends to it."""
    name = to_artemis(destination)
    return Topic(name.name) if virtual_topic_of(destination) else name


def is_plain_queue(destination: Destination) -> bool:
    """Whether Artemis is to have one queue of this name, on an address of the same name."""
    is_special = destination == MANAGEMENT_ADDRESS or "," in destination.name or "::" in to_artemis(destination).name
    return type(destination) is Queue and not is_special


def explain_missing_queue(queue: Destination) -> InvalidDestinationError:
    name = to_artemis(queue).name
    return InvalidDestinationError(
        f"Artemis has no queue {name}, and creates none: auto-create-queues is off, or a topic or another queue has "
        f"that address. Define the queue in broker.xml, choose another name, or write {name}::QUEUE."
    )


def belongs_to_scheduler(destination: Destination) -> bool:
    """Artemis ignores `exclusive`. On these queues all messages are ours, so one message group does that job."""
    return destination.name.startswith(_SCHEDULER_PREFIXES)


def to_source(destination: Destination) -> Destination:
    """The name to consume from. Raises UnsupportedError where Artemis would not consume."""
    if destination.is_topic:
        return destination
    if destination.name.startswith(QUEUE_PREFIX) and destination.name.endswith(".*"):
        # The one wildcard whose queues are known beforehand.
        return Queue(",".join(destination.name.removesuffix("*") + level for level in (*LEVELS, DUE)))
    parts = [Queue(name.strip()) for name in destination.name.split(",")]
    if any(_WILDCARDS.intersection(part.name.split(".")) for part in parts):
        raise UnsupportedError(
            f"On Artemis a consumer of {destination} would get copies, and leave the messages on their queues. "
            "Name each queue, with commas between them."
        )
    if len(parts) > 1 and any(to_artemis(part) != part for part in parts):
        raise UnsupportedError(
            f"On Artemis one consumer cannot serve all of {destination}. "
            "Give a virtual topic's queue, or the dead letter queue, a consumer of its own."
        )
    return to_artemis(destination)
