"""A tick as a job sees it, and as the broker carries it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime, tzinfo
from typing import Any

from jmsframework.listener.binding import Binder, Binding
from jmsframework.model.errors import ConversionError
from jmsframework.model.message import Message, TextMessage


@dataclass(frozen=True, slots=True)
class Tick:
    """A job gets it in a parameter of this type."""

    #: The time that the schedule names, in the job's zone. It is the same in every process and on every try.
    due: datetime
    #: Whether an earlier try of this tick may have begun.
    redelivered: bool = False


def tick_message(due: datetime) -> Message:
    return TextMessage(due.astimezone(UTC).isoformat())


def read_due(message: Message) -> datetime:
    try:
        return datetime.fromisoformat(message.body).astimezone(UTC)
    except (TypeError, ValueError, OverflowError):
        raise ConversionError("The message is no tick: its text must be a time, such as 2030-01-31T03:00Z.") from None


def bind_job(binder: Binder, function: Callable[..., Any], zone: tzinfo) -> Binding:
    """A job has no payload, so it is bound as a hook is. Only its Tick comes from the message."""

    def read_tick(message: Message) -> Tick:
        return Tick(read_due(message).astimezone(zone), message.redelivered)

    binding = replace(binder, by_type={**binder.by_type, Tick: read_tick}).bind_services(function)
    for name in [name for name, value in binding.constants.items() if value is read_tick]:
        binding.readers[name] = binding.constants.pop(name)
    return binding
