"""Tells what a parked or delayed message is waiting for. For any thread."""

from dataclasses import dataclass

from jmsframework.client.messages import Received, due_time
from jmsframework.client.parked import unpack
from jmsframework.model.destination import Destination
from jmsframework.model.message import Message


@dataclass(frozen=True, slots=True)
class Postponement:
    #: In epoch milliseconds.
    due: int
    #: Where it was sent.
    destination: Destination
    #: For a parked message: how many tries have failed, and why the last one did.
    failures: int = 0
    cause: str = ""


def read_postponement(message: Message) -> Postponement | None:
    """For a message that was browsed. None if it is neither parked nor delayed."""
    if not isinstance(message.encoded, Received):
        return None
    wire = message.encoded.wire
    original, record = unpack(wire)
    if original is not wire:
        return Postponement(record.due, original.destination, record.failures, record.cause)
    due = due_time(wire)
    return Postponement(due, wire.original_destination or wire.destination) if due else None
