"""A queue's messages: paged, searched, moved and deleted."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice

from starlette.exceptions import HTTPException
from starlette.responses import Response

from jmsframework.admin.queues import Choice, ManagedQueue
from jmsframework.admin.search import mentions
from jmsframework.admin.statistics import list_destinations, read_depth
from jmsframework.console.questions import CHANGED, agreement, count_agreed, queue_names, unsettled_doubt
from jmsframework.console.tasks import Task, Tasks
from jmsframework.console.visit import PAGE_LENGTH, Banner, Visit, counted
from jmsframework.model.destination import DEAD_LETTER_QUEUE, Queue, parse_destination
from jmsframework.model.errors import InvalidDestinationError, InvalidSelectorError
from jmsframework.model.message import Message

_NONE_CHOSEN = Banner("Nothing was changed, since no message was selected or none is left.", "warn")


def queue(visit: Visit, tasks: Tasks) -> Response:
    managed, page = _existing_queue(visit), visit.number("page") or 1
    search, selector = visit.get("search").strip(), visit.get("selector").strip()
    start, errors, messages = (page - 1) * PAGE_LENGTH, [], []
    try:
        with _matching(visit, tasks, managed) as matches:
            messages = list(islice(matches, start, start + PAGE_LENGTH + 1))
    except InvalidSelectorError as error:
        errors = [error]
    return visit.page(
        "queue",
        400 if errors else 200,
        queue=managed.queue,
        depth=read_depth(visit.template, managed.queue),
        search=search,
        selector=selector,
        messages=messages[:PAGE_LENGTH],
        page=page,
        has_next=len(messages) > PAGE_LENGTH,
        notice=managed.notice,
        errors=errors,
    )


def message(visit: Visit, tasks: Tasks) -> Response:
    managed = _existing_queue(visit)
    with _matching(visit, tasks, managed) as matches:
        found = next((each for each in matches if each.message_id == visit.get("id")), None)
    if found is not None:
        return visit.page("message", queue=managed.queue, message=found, back=visit.back)
    if managed.notice:
        raise HTTPException(404, f"This message is not among those that the broker shows. {managed.notice}")
    raise HTTPException(404, "This message has left the queue.")


def move(visit: Visit, tasks: Tasks) -> Response:
    managed = _existing_queue(visit)
    choice, agreed, is_agreed = _choose(visit, tasks, managed)
    if not choice.count:
        return visit.go_back(_NONE_CHOSEN)
    typed, problem, verb = visit.get("to").strip(), None, "Move"
    if "count" in visit.form and not is_agreed:
        problem = CHANGED
    elif typed:
        try:
            managed.check_target(to := parse_destination(typed))
        except InvalidDestinationError as error:
            problem = str(error)
        else:
            if not (problem := unsettled_doubt(visit, to)) and is_agreed:
                task = Task("Moved", "message", choice.count, visit.back, f" from {managed.queue.name}")
                return tasks.run(visit, task, managed.queue, managed.move(choice, to))
            agreed, verb = agreed | {"create": to}, "Move anyway"
    question = f"Move {_describe(choice)} from {managed.queue.name}?"
    return visit.ask(question, verb, agreed, target=typed, queues=queue_names(visit), notice=problem or managed.notice)


def delete(visit: Visit, tasks: Tasks) -> Response:
    managed = _existing_queue(visit)
    choice, agreed, is_agreed = _choose(visit, tasks, managed)
    if not choice.count:
        return visit.go_back(_NONE_CHOSEN)
    if is_agreed:
        task = Task("Deleted", "message", choice.count, visit.back, f" from {managed.queue.name}")
        return tasks.run(visit, task, managed.queue, managed.delete(choice))
    question = f"Delete {_describe(choice)} from {managed.queue.name}?"
    notice = CHANGED if "count" in visit.form else managed.notice
    return visit.ask(question, "Delete", agreed, is_final=True, notice=notice)


def _choose(visit: Visit, tasks: Tasks, managed: ManagedQueue) -> tuple[Choice, dict[str, object], bool]:
    """The messages that a form means, the fields by which to agree to them, and whether it has those."""
    if not visit.get("all"):
        ids = visit.get_all("id")
    elif visit.get("search").strip() or visit.get("selector").strip():
        with _matching(visit, tasks, managed) as matches:
            ids = [managed.key(each) for each in matches]
    else:
        # Consumers may be at work, so a whole queue is agreed to by its depth and not by each message.
        if count := visit.number("count"):
            choice = Choice(count, is_at_least=bool(visit.get("or_more")))
        else:
            with tasks.turn(managed.queue):
                choice = managed.choose()
        return choice, {"count": choice.count, "or_more": "1" if choice.is_at_least else ""}, bool(count)
    count = count_agreed(visit, ids)
    ids = ids[: count or None]
    return Choice.of(ids), agreement(ids), bool(count)


@contextmanager
def _matching(visit: Visit, tasks: Tasks, managed: ManagedQueue) -> Iterator[Iterator[Message]]:
    search = visit.get("search").strip()
    with tasks.turn(managed.queue), closing(managed.read(visit.get("selector").strip() or None)) as messages:
        yield (each for each in messages if not search or mentions(each, search))


def _existing_queue(visit: Visit) -> ManagedQueue:
    """Browsing a queue would create it, and a GET must change nothing."""
    template, wanted = visit.template, Queue(visit.get("name"))
    known = list_destinations(template)
    if wanted in (*(known or [DEAD_LETTER_QUEUE]), *template.context.pool.options.declared_queues):
        return ManagedQueue(template, wanted)
    if known is None:
        raise HTTPException(404, "This broker does not list its queues. Name this one in spring.jms.declare-queues.")
    raise HTTPException(404, "The broker has no such queue.")


def _describe(choice: Choice) -> str:
    return f"{'at least ' if choice.is_at_least else ''}{counted(choice.count, 'message')}"
