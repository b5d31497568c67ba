"""`jms dlq`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer

from jmsframework.admin.dead_letters import DeadLetter, DeadLetters, Refused
from jmsframework.admin.display import as_line, as_time, body_text, header_rows, message_fields
from jmsframework.cli.options import Json, connect
from jmsframework.cli.output import show, show_json, show_table, tell
from jmsframework.model.destination import DEAD_LETTER_QUEUE, parse_destination
from jmsframework.model.errors import InvalidDestinationError, JmsError

_CAUSE_WIDTH = 200

Dlq = Annotated[str, typer.Option(metavar="QUEUE", help="The dead letter queue, if the broker has several.")]
Ids = Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="As `jms dlq list` shows them.")]
Origin = Annotated[str | None, typer.Option("--from", metavar="DESTINATION", help="Those that failed here.")]


def list_letters(
    context: typer.Context, origin: Origin = None, dlq: Dlq = DEAD_LETTER_QUEUE.name, as_json: Json = False
) -> None:
    """List dead letters, with where and why they failed."""
    with _open(context, dlq) as store:
        letters = _from(store, origin)
    if as_json:
        for letter in letters:
            show_json(_fields(letter))
    elif letters:
        show_table(("ID", "SENT", "FROM", "CAUSE"), map(_row, letters))
    else:
        tell("There are no dead letters.")


def show_letter(
    context: typer.Context,
    letter_id: Annotated[str, typer.Argument(metavar="ID")],
    dlq: Dlq = DEAD_LETTER_QUEUE.name,
    as_json: Json = False,
) -> None:
    """Show one in full: cause, headers and body."""
    with _open(context, dlq) as store:
        (letter,) = _with_ids(store, [letter_id])
    if as_json:
        show_json(_fields(letter))
        return
    rows = [("failed on", as_line(letter.origin or "-")), *header_rows(letter.message)]
    width = max(len(name) for name, _ in rows)
    for name, value in rows:
        show(f"{name:{width}}  {value}")
    show(f"\n{body_text(letter.message)}")


def replay(
    context: typer.Context,
    ids: Ids = None,
    every: Annotated[bool, typer.Option("--all", help="Every dead letter.")] = False,
    origin: Origin = None,
    to: Annotated[str | None, typer.Option(metavar="QUEUE", help="Move them here instead.")] = None,
    dlq: Dlq = DEAD_LETTER_QUEUE.name,
    as_json: Json = False,
) -> None:
    """Move dead letters back to where they failed.

    Each moves in one transaction. One that came from a topic stays, unless --to names a queue.
    """
    if bool(ids) == (every or origin is not None):
        raise typer.BadParameter("Give ids, or else --from or --all.")
    refusals = 0
    with _open(context, dlq) as store:
        ids = ids or [letter.id for letter in _from(store, origin)]
        for outcome in store.replay(ids, None if to is None else parse_destination(to)):
            if isinstance(outcome, Refused):
                tell(f"error: {outcome.id} was not replayed. {outcome.reason}")
                refusals += 1
            elif as_json:
                show_json({"message_id": outcome.id, "queue": outcome.queue, "new_message_id": outcome.new_id})
            else:
                show(as_line(f"Replayed {outcome.id} to {outcome.queue}"))
    if not ids:
        tell("There are no dead letters to replay.")
    raise typer.Exit(1 if refusals else 0)


def purge(
    context: typer.Context,
    ids: Ids = None,
    origin: Origin = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    dlq: Dlq = DEAD_LETTER_QUEUE.name,
) -> None:
    """Delete dead letters, after asking. All by default."""
    if ids and origin is not None:
        raise typer.BadParameter("Give either ids or --from.")
    with _open(context, dlq) as store:
        # By id, so that one that arrives during the question is not among them.
        doomed = [letter.id for letter in (_with_ids(store, ids) if ids else _from(store, origin))]
        if doomed and not yes:
            question = f"Delete {len(doomed)} dead letter(s) from {store.queue.name} for good?"
            typer.confirm(as_line(question), abort=True, err=True)
        show(f"Deleted {store.purge(doomed)} dead letter(s).")


@contextmanager
def _open(context: typer.Context, name: str) -> Iterator[DeadLetters]:
    queue = parse_destination(name)
    if queue.is_topic:
        raise InvalidDestinationError(f"--dlq takes a queue, and {queue} is a topic.")
    with connect(context) as template:
        store = DeadLetters(template, queue)
        try:
            yield store
        finally:
            if store.notice:
                tell(store.notice)


def _from(store: DeadLetters, origin: str | None) -> list[DeadLetter]:
    if origin is None:
        return store.read()
    wanted = {parse_destination(origin, bare_is_topic=is_topic) for is_topic in (False, True)}
    return [letter for letter in store.read() if letter.origin in wanted]


def _with_ids(store: DeadLetters, ids: list[str]) -> list[DeadLetter]:
    letters = {letter.id: letter for letter in store.read()}
    for each in ids:
        if each not in letters:
            raise JmsError(f"{each} is not on {store.queue.name}. `jms dlq list` shows the ids.")
    return [letters[each] for each in dict.fromkeys(ids)]


def _row(letter: DeadLetter) -> list[object]:
    cause = (letter.cause or "-").partition("\n")[0]
    return [letter.id, as_time(letter.message.timestamp), letter.origin or "-", as_line(cause, _CAUSE_WIDTH)]


def _fields(letter: DeadLetter) -> dict[str, Any]:
    return {"origin": letter.origin, "cause": letter.cause} | message_fields(letter.message)
