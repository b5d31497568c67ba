"""`jms receive` and `jms browse`."""

import time
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from itertools import islice
from typing import Annotated

import typer

from jmsframework.admin import display
from jmsframework.admin.browsing import DEEP_SELECTOR, SELECTOR_LIMIT, may_hold_more
from jmsframework.admin.display import body_text, message_fields
from jmsframework.admin.queues import ManagedQueue, is_plain_queue
from jmsframework.admin.session import AdminSession, open_session
from jmsframework.cli.options import Json, connect
from jmsframework.cli.output import show, tell, watch_reader
from jmsframework.client import Delivery
from jmsframework.model.destination import Destination
from jmsframework.model.durations import to_seconds
from jmsframework.model.errors import JmsError, JmsTimeoutError, MessageFormatError
from jmsframework.model.message import Message

_DRAIN_SECONDS = 1.0
_DRAIN_PREFETCH, _DRAIN_GAP_SECONDS = 999, 0.1
# A kill repeats what was printed in this much time.
_ACK_SECONDS = 0.02

_Batches = Generator[list[Delivery], None, None]

Selector = Annotated[str | None, typer.Option("--selector", "-s", help="Such as \"region = 'EU' AND total > 100\".")]


def receive(
    context: typer.Context,
    destination: Annotated[str, typer.Argument(help="A name, queue://NAME or topic://NAME.")],
    count: Annotated[int | None, typer.Option("--count", "-n", min=1, help="How many. One by default.")] = None,
    take_all: Annotated[bool, typer.Option("--all", help="Go on until none comes in time.")] = False,
    timeout: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="The wait for each: the template's, or 1 with --all. inf never ends."),
    ] = None,
    selector: Selector = None,
    as_json: Json = False,
) -> None:
    """Consume messages and print their bodies.

    Each is acknowledged only after it has been written out.
    """
    if take_all and count:
        raise typer.BadParameter("Give either --count or --all.")
    wanted, received = None if take_all else count or 1, 0
    with connect(context) as template, open_session(template) as session:
        defaults = template.context
        source = defaults.destination(destination)
        if timeout is None:
            timeout = _DRAIN_SECONDS if take_all else defaults.receive_timeout
        seconds = to_seconds(timeout, "--timeout")
        # Over STOMP, what was fetched ahead and not consumed would go back marked as redelivered.
        may_fetch_ahead = take_all and session.dialect.can_pull and not source.is_topic
        with closing((_drain if may_fetch_ahead else _one_by_one)(session, source, selector, seconds)) as batches:
            for batch in islice(batches, wanted):
                _hand_out(batch, as_json)
                received += len(batch)
        if received != wanted:
            is_deep = selector and not source.is_topic and may_hold_more(template, source, SELECTOR_LIMIT)
            advice = DEEP_SELECTOR if is_deep else ""
            if wanted:
                raise JmsTimeoutError(
                    f"Got {received} of {wanted} from {source}: none came in {timeout:g}s. {advice}".strip()
                )
            if advice:
                tell(advice)


def browse(
    context: typer.Context,
    queue: Annotated[str, typer.Argument(help="A name, or queue://NAME.")],
    count: Annotated[int | None, typer.Option("--count", "-n", min=1, help="Stop after this many.")] = None,
    selector: Selector = None,
    as_json: Json = False,
) -> None:
    """Print a queue's messages and leave them there."""
    with connect(context) as template:
        source = template.context.destination(queue)
        # A wildcard names several queues, which only the broker's own browse can go through.
        managed = ManagedQueue(template, source) if is_plain_queue(source) else None
        with ExitStack() as stack:
            if managed:
                messages: Iterator[Message] = stack.enter_context(closing(managed.read(selector)))
            else:
                messages = template.browse(source, selector=selector)
            for message in islice(messages, count):
                show(_as_text(message, as_json))
        if managed and managed.notice:
            tell(managed.notice)


def _one_by_one(session: AdminSession, source: Destination, selector: str | None, seconds: float) -> _Batches:
    with session.reader(source, selector=selector) as reader:
        for held in reader.until_silent(seconds):
            yield [held]


def _drain(session: AdminSession, queue: Destination, selector: str | None, seconds: float) -> _Batches:
    """Fetches ahead while there is a backlog. It ends with a pull, since only the broker can say that none is left."""
    while True:
        with closing(_one_by_one(session, queue, selector, seconds)) as pulled:
            if (first := next(pulled, None)) is None:
                return
            yield first
        with session.reader(queue, selector=selector, prefetch=_DRAIN_PREFETCH) as reader:
            while batch := reader.receive(_DRAIN_GAP_SECONDS):
                yield batch


def _hand_out(batch: list[Delivery], as_json: bool) -> None:
    """Print each message, and then acknowledge it. Acks that follow each other closely go to the broker as one."""
    printed, ack_at = deque[Delivery](), time.monotonic() + _ACK_SECONDS
    wait_until_read = watch_reader()

    def acknowledge() -> None:
        while printed:
            printed.popleft().ack()

    try:
        for held in batch:
            show(_as_text(_read_whole(held), as_json))
            wait_until_read()
            printed.append(held)
            if time.monotonic() > ack_at:
                acknowledge()
                ack_at = time.monotonic() + _ACK_SECONDS
    finally:
        acknowledge()


def _read_whole(held: Delivery) -> Message:
    held.check_readable()
    message = held.read()
    try:
        _ = message.properties, message.body
    except JmsError as error:
        raise MessageFormatError(f"Message {message.message_id} stays where it is. {error}") from error
    return message


def _as_text(message: Message, as_json: bool) -> str:
    return display.as_json(message_fields(message)) if as_json else body_text(message)
