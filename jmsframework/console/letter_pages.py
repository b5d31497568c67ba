"""Dead letters: grouped, searched, replayed and deleted."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from starlette.exceptions import HTTPException
from starlette.responses import Response

from jmsframework.admin.dead_letters import DeadLetter, DeadLetters
from jmsframework.admin.display import as_line
from jmsframework.admin.search import mentions
from jmsframework.console.questions import CHANGED, agreement, count_agreed, queue_names, unsettled_doubt
from jmsframework.console.tasks import Task, Tasks
from jmsframework.console.visit import PAGE_LENGTH, Banner, Visit, counted
from jmsframework.model.destination import parse_destination

_NONE_CHOSEN = Banner("Nothing was changed. No dead letter was selected, or it has been replayed or deleted.", "warn")


def dead_letters(visit: Visit, tasks: Tasks) -> Response:
    store, letters = _read(visit, tasks)
    matches = _matching(visit, letters)[::-1]
    last_page = max(0, len(matches) - 1) // PAGE_LENGTH + 1
    page = min(visit.number("page") or 1, last_page)
    return visit.page(
        "dead-letters",
        letters=matches[(page - 1) * PAGE_LENGTH :][:PAGE_LENGTH],
        groups=_groups(matches),
        filters={name: visit.get(name).strip() for name in ("search", "origin", "kind")},
        total=len(letters),
        matching=len(matches),
        page=page,
        last_page=last_page,
        notice=store.notice,
    )


def dead_letter(visit: Visit, tasks: Tasks) -> Response:
    for letter in _read(visit, tasks)[1]:
        if letter.key == visit.get("key"):
            return visit.page("dead-letter", letter=letter, back=visit.back or "dead-letters")
    raise HTTPException(404, "This dead letter has been replayed or deleted.")


def replay(visit: Visit, tasks: Tasks) -> Response:
    store, letters, is_agreed = _choose(visit, tasks)
    if not letters:
        return visit.go_back(_NONE_CHOSEN)
    typed, agreed = visit.get("to").strip(), agreement([each.key for each in letters])
    to = parse_destination(typed) if typed else None
    notice = CHANGED if "count" in visit.form and not is_agreed else None
    question = f"Replay {counted(len(letters), 'dead letter')}?"
    if to is not None and (doubt := unsettled_doubt(visit, to)):
        agreed["create"] = to
        return visit.ask(question, "Replay anyway", agreed, target=typed, queues=queue_names(visit), notice=doubt)
    if to is None and all(each.obstacle for each in letters):
        return visit.ask(question, "Replay", agreed, target="", queues=queue_names(visit), notice=letters[0].obstacle)
    if visit.get("all") and not is_agreed:
        return visit.ask(question, "Replay", agreed, groups=_groups(letters), notice=notice)
    task = Task("Replayed", "dead letter", len(letters), visit.back)
    return tasks.run(visit, task, None, store.replay(letters, to))


def discard(visit: Visit, tasks: Tasks) -> Response:
    store, letters, is_agreed = _choose(visit, tasks)
    if not letters:
        return visit.go_back(_NONE_CHOSEN)
    if is_agreed:
        return tasks.run(visit, Task("Deleted", "dead letter", len(letters), visit.back), None, store.delete(letters))
    return visit.ask(
        f"Delete {counted(len(letters), 'dead letter')}?",
        "Delete",
        agreement([each.key for each in letters]),
        groups=_groups(letters),
        is_final=True,
        notice=CHANGED if "count" in visit.form else None,
    )


def _read(visit: Visit, tasks: Tasks) -> tuple[DeadLetters, list[DeadLetter]]:
    with tasks.turn(None):
        store = DeadLetters(visit.template)
        return store, store.read()


def _choose(visit: Visit, tasks: Tasks) -> tuple[DeadLetters, list[DeadLetter], bool]:
    """The letters that a form means, and whether the user has agreed to just those."""
    store, letters = _read(visit, tasks)
    if visit.get("all"):
        letters = _matching(visit, letters)
    else:
        keys = set(visit.get_all("key"))
        letters = [each for each in letters if each.key in keys]
    count = count_agreed(visit, [each.key for each in letters])
    return store, letters[: count or None], bool(count)


def _matching(visit: Visit, letters: list[DeadLetter]) -> list[DeadLetter]:
    search, origin, kind = (visit.get(name).strip() for name in ("search", "origin", "kind"))
    return [
        each
        for each in letters
        if (not origin or _origin_of(each) == origin)
        and (not kind or each.kind == kind)
        and (not search or mentions(each.message, search))
    ]


def _groups(letters: Sequence[DeadLetter]) -> list[tuple[str, int, list[tuple[str, int]]]]:
    """Each origin with its count, and with those of its kinds of cause. The largest come first."""
    kinds = defaultdict[str, Counter[str]](Counter)
    for letter in letters:
        kinds[_origin_of(letter)][letter.kind] += 1
    groups = [(origin, counts.total(), counts.most_common()) for origin, counts in kinds.items()]
    return sorted(groups, key=lambda group: (-group[1], group[0]))


def _origin_of(letter: DeadLetter) -> str:
    return as_line(letter.origin or "an unknown destination").strip()
