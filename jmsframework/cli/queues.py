"""`jms move`, `jms delete` and `jms purge`."""

from collections.abc import Generator
from typing import Annotated

import typer

from jmsframework.admin.moving import Outcome
from jmsframework.admin.queues import Choice, ManagedQueue
from jmsframework.admin.statistics import list_destinations
from jmsframework.cli.changes import Yes, carry_out, confirm, note_if_new
from jmsframework.cli.messages import Selector
from jmsframework.cli.options import connect
from jmsframework.cli.output import tell
from jmsframework.messaging.template import JmsTemplate
from jmsframework.model.destination import parse_destination
from jmsframework.model.errors import InvalidDestinationError

QueueName = Annotated[str, typer.Argument(metavar="QUEUE", help="A name, or queue://NAME.")]
_IDS = "As `jms browse --json` shows them."


def move(
    context: typer.Context,
    source: Annotated[str, typer.Argument(metavar="FROM", help="A queue.")],
    target: Annotated[str, typer.Argument(metavar="TO", help="Another queue.")],
    ids: Annotated[list[str] | None, typer.Argument(metavar="ID", help=_IDS)] = None,
    selector: Selector = None,
    every: Annotated[bool, typer.Option("--all", help="Every message.")] = False,
    yes: Yes = False,
) -> None:
    """Move messages to another queue, after asking.

    They keep their order. Each leaves one queue and joins the other in one transaction.
    """
    if sum(map(bool, (ids, selector and selector.strip(), every))) != 1:
        raise typer.BadParameter("Say which: by ids, --selector, or else --all.")
    with connect(context) as template:
        queue, to = _existing(template, source), parse_destination(target)
        queue.check_target(to)
        choice = _named(ids) if ids else queue.choose(selector)
        if choice.count and not yes:
            confirm(f"{note_if_new(template, to)}Move {_count(choice)} from {queue.place} to {to.name}?")
        _carry_out(queue, choice, queue.move(choice, to), "moved")


def delete(
    context: typer.Context,
    queue: QueueName,
    ids: Annotated[list[str], typer.Argument(metavar="ID", help=_IDS)],
    yes: Yes = False,
) -> None:
    """Delete messages by their ids, after asking."""
    with connect(context) as template:
        _delete(_existing(template, queue), _named(ids), yes)


def purge(context: typer.Context, queue: QueueName, yes: Yes = False) -> None:
    """Empty a queue, after asking."""
    with connect(context) as template:
        managed = _existing(template, queue)
        _delete(managed, managed.choose(), yes)


def _delete(queue: ManagedQueue, choice: Choice, yes: bool) -> None:
    if choice.count and not yes:
        confirm(f"Delete {_count(choice)} from {queue.place} for good?")
    _carry_out(queue, choice, queue.delete(choice), "deleted")


def _carry_out(queue: ManagedQueue, choice: Choice, outcomes: Generator[Outcome, None, None], verb: str) -> None:
    is_complete = carry_out(outcomes, choice.count, verb, "message(s)")
    if choice.selector and queue.notice:
        tell(queue.notice)
    raise typer.Exit(0 if is_complete else 1)


def _existing(template: JmsTemplate, name: str) -> ManagedQueue:
    """To look at a mistyped queue would create it."""
    managed, known = ManagedQueue(template, parse_destination(name)), list_destinations(template)
    if known is not None and managed.queue not in known:
        raise InvalidDestinationError(f"There is no queue {managed.place}. `jms stats` lists the queues.")
    return managed


def _named(ids: list[str]) -> Choice:
    return Choice.of(list(dict.fromkeys(ids)))


def _count(choice: Choice) -> str:
    return f"{choice.count}{' or more' if choice.is_at_least else ''} message(s)"
