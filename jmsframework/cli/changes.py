"""What the commands that move or delete messages share: the question, the progress and the count."""

import sys
import time
from collections.abc import Callable, Generator
from contextlib import closing
from typing import Annotated

import typer

from jmsframework.admin.display import as_line
from jmsframework.admin.moving import Moved, Outcome, Refused
from jmsframework.admin.statistics import doubt_about
from jmsframework.cli.output import show, tell
from jmsframework.messaging.template import JmsTemplate
from jmsframework.model.destination import Destination

Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]

_PROGRESS_SECONDS = 2.0


def confirm(question: str) -> None:
    typer.confirm(as_line(question), abort=True, err=True)


def note_if_new(template: JmsTemplate, target: Destination) -> str:
    """To go before a question."""
    doubt = doubt_about(template, target)
    return f"{doubt} " if doubt else ""


def carry_out(
    outcomes: Generator[Outcome, None, None], total: int, verb: str, each: str | Callable[[Moved], None]
) -> bool:
    """Gives whether all were done. `each` is what to call them in the count, or else shows each move."""
    done, refused, told_at = 0, 0, time.monotonic()
    try:
        with closing(outcomes):
            for outcome in outcomes:
                if isinstance(outcome, Refused):
                    tell(f"error: {outcome.id} was not {verb}. {outcome.reason}")
                    refused += 1
                    continue
                done += 1
                if callable(each) and isinstance(outcome, Moved):
                    each(outcome)
                elif time.monotonic() > told_at + _PROGRESS_SECONDS and sys.stderr.isatty():
                    told_at = time.monotonic()
                    tell(f"{done:,} of {max(done, total):,} {verb}...")
    finally:  # after an error or Ctrl-C too, since what was committed stands
        if isinstance(each, str):
            show(f"{verb.capitalize()} {done} {each}.")
    if (left := total - done - refused) > 0:
        tell(f"error: {left} were out of reach. Consumers hold them or have taken them, or they have expired.")
    return not refused and left <= 0
