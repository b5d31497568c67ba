"""`jms dlq`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer

from jmsframework.admin.dead_letters import DeadLetter, DeadLetters
from jmsframework.admin.display import as_line, as_time, body_text, header_rows, message_fields
from jmsframework.admin.moving import Moved
from jmsframework.cli.changes import Yes, carry_out, confirm, note_if_new
from jmsframework.cli.options import Json, connect
from jmsframework.cli.output import show, show_json, show_table, tell
from jmsframework.client import Cause
from jmsframework.model.destination import parse_destination
from jmsframework.model.errors import JmsError

_CAUSE_WIDTH = 200

Dlq = Annotated[str | None, typer.Option(metavar="QUEUE", help="One dead letter queue. All by default.")]
Ids = Annotated[list[str] | None, typer.Argument(metavar="ID", help="As `jms dlq list` or the log shows them.")]
Origin = Annotated[str | None, typer.Option("--from", metavar="DESTINATION", help="Those that failed here.")]


def list_letters(context: typer.Context, origin: Origin = None, dlq: Dlq = None, as_json: Json = False) -> None:
    """List dead letters, with where and why they failed."""
    with _open(context, dlq) as store:
        letters = _choose(store, None, origin)
    if as_json:
        for letter in letters:
            show_json(_fields(letter))
    elif sys.stdout.isatty():  # columns would fold the ids, which people copy
        for *heading, cause in map(_row, letters):
            show(f"{'  '.join(map(as_line, heading))}\n    {cause}")
    elif letters:
        show_table(("ID", "SENT", "FROM", "CAUSE"), map(_row, letters))


def show_letter(
    context: typer.Context,
    letter_id: Annotated[str, typer.Argument(metavar="ID")],
    dlq: Dlq = None,
    as_json: Json = False,
) -> None:
    """Show one in full: cause, headers and body."""
    with _open(context, dlq) as store:
        letters = _choose(store, [letter_id], None)
    if as_json:
        for letter in letters:
            show_json(_fields(letter))
    else:
        show("\n\n".join(map(_in_full, letters)))


def replay(
    context: typer.Context,
    ids: Ids = None,
    every: Annotated[bool, typer.Option("--all", help="Every dead letter.")] = False,
    origin: Origin = None,
    to: Annotated[str | None, typer.Option(metavar="QUEUE", help="Move them here instead.")] = None,
    yes: Yes = False,
    dlq: Dlq = None,
    as_json: Json = False,
) -> None:
    """Move dead letters back to where they failed.

    Each moves in one transaction. One that came from a topic stays, unless --to names a queue.
    """
    if (ids and every) or not (ids or every or origin is not None):
        raise typer.BadParameter("Say which: by ids, --from, or else --all.")

    def show_move(moved: Moved) -> None:
        if as_json:
            show_json({"message_id": moved.id, "queue": moved.queue, "new_message_id": moved.new_id})
        else:
            show(as_line(f"Replayed {moved.id} to {moved.queue}"))

    target = None if to is None else parse_destination(to)
    with _open(context, dlq) as store:
        if every and origin is None:
            if not (choices := store.choose_all()):
                tell(f"There are no dead letters on {store.place}.")
        else:
            choices = store.choose(_choose(store, ids, origin))
        if choices and target and not yes and sys.stdin.isatty() and (note := note_if_new(store.template, target)):
            confirm(f"{note}Replay them there?")
        total = sum(choice.count for choice in choices.values())
        is_complete = carry_out(store.replay_chosen(choices, target), total, "replayed", show_move)
    raise typer.Exit(0 if is_complete else 1)


def purge(
    context: typer.Context,
    ids: Ids = None,
    origin: Origin = None,
    yes: Yes = False,
    dlq: Dlq = None,
) -> None:
    """Delete dead letters, after asking. All by default."""
    with _open(context, dlq) as store:
        doomed = _choose(store, ids, origin)  # now, so that one that arrives during the question is not among them
        if doomed and not yes:
            confirm(f"Delete {len(doomed)} dead letter(s) from {store.place} for good?")
        is_complete = carry_out(store.delete(doomed), len(doomed), "deleted", "dead letter(s)")
    raise typer.Exit(0 if is_complete else 1)


@contextmanager
def _open(context: typer.Context, name: str | None) -> Iterator[DeadLetters]:
    with connect(context) as template:
        store = DeadLetters(template, None if name is None else parse_destination(name))
        try:
            yield store
        finally:
            if store.notice:
                tell(store.notice)


def _choose(store: DeadLetters, ids: list[str] | None, origin: str | None) -> list[DeadLetter]:
    letters, where = store.read(), f"on {store.place}"
    if origin is not None:
        wanted = {parse_destination(origin, bare_is_topic=is_topic) for is_topic in (False, True)}
        letters, where = [each for each in letters if each.origin in wanted], f"{where} from {origin}"
    if not ids:
        if not letters:
            tell(f"There are no dead letters {where}.")
        return letters
    listed = {each.id for each in letters}
    logged = set(ids) - listed
    if unknown := logged - {each.first_id for each in letters}:
        raise JmsError(f"{min(unknown)} is not {where}, so nothing was done. `jms dlq list` shows the ids.")
    listed.intersection_update(ids)
    return [each for each in letters if each.id in listed or each.first_id in logged]


def _in_full(letter: DeadLetter) -> str:
    rows = [("failed on", as_line(letter.origin or "-"))]
    rows += [(name.replace("_", " "), str(value)) for name, value in _fate(letter).items() if value is not None]
    # The two counts are those of the dead letter queue, and say nothing of the tries.
    rows += [row for row in header_rows(letter.message) if row[0] not in ("delivery_count", "redelivered")]
    width = max(len(name) for name, _ in rows)
    return "\n".join([*(f"{name:{width}}  {value}" for name, value in rows), "", body_text(letter.message)])


def _row(letter: DeadLetter) -> list[object]:
    cause = (letter.cause or "-").partition("\n")[0]
    return [letter.id, as_time(letter.message.timestamp), letter.origin or "-", as_line(cause, _CAUSE_WIDTH)]


def _fields(letter: DeadLetter) -> dict[str, Any]:
    return {"origin": letter.origin, "cause": letter.cause} | _fate(letter) | message_fields(letter.message)


def _fate(letter: DeadLetter) -> dict[str, Any]:
    """None for what the letter does not say, as when the broker or a Java consumer gave it up."""
    failure = letter.failure or Cause("")
    return {
        "failed_at": failure.failed_at and failure.failed_at.isoformat(),
        "tries": failure.tries,
        "replayed_at": letter.replayed_at and letter.replayed_at.isoformat(),
    }
