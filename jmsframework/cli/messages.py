"""`jms receive` and `jms browse`."""

from itertools import islice
from typing import Annotated

import typer

from jmsframework.admin.browsing import DEEP_SELECTOR, SELECTOR_LIMIT, may_hold_more
from jmsframework.admin.display import body_text, message_fields
from jmsframework.admin.session import open_session
from jmsframework.admin.statistics import BROWSE_LIMIT
from jmsframework.cli.options import Json, connect
from jmsframework.cli.output import show, show_json, tell, wait_until_read
from jmsframework.model.durations import to_seconds
from jmsframework.model.errors import JmsTimeoutError, MessageFormatError
from jmsframework.model.message import Message

_DRAIN_SECONDS = 1.0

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
        with session.reader(source, selector=selector) as reader:
            for held in islice(reader.until_silent(to_seconds(timeout, "--timeout")), wanted):
                held.check_readable()
                if problem := message_fields(message := held.read()).get("problem"):
                    raise MessageFormatError(f"Message {message.message_id} stays where it is. {problem}")
                _show(message, as_json)
                wait_until_read()
                held.ack()
                received += 1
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
        source, shown = template.context.destination(queue), 0
        for message in islice(template.browse(source, selector=selector), count):
            _show(message, as_json)
            shown += 1
        if shown != count and may_hold_more(template, source, max(shown, BROWSE_LIMIT) if selector else shown):
            tell("There may be more: ActiveMQ can end a browse after the first few hundred messages of a queue.")


def _show(message: Message, as_json: bool) -> None:
    if as_json:
        show_json(message_fields(message))
    else:
        show(body_text(message))
