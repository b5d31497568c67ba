"""Runs each move, replay or deletion in a thread, and shows its progress if it takes long."""

import secrets
import threading
from collections import Counter, OrderedDict
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from weakref import WeakValueDictionary

from starlette.responses import Response

from jmsframework.admin.dead_letters import is_named_for_dead_letters
from jmsframework.admin.display import as_line
from jmsframework.admin.moving import Moved, Outcome, Refused
from jmsframework.concurrency.logs import get_logger
from jmsframework.console.visit import Banner, Visit, address, counted
from jmsframework.model.destination import Destination
from jmsframework.model.errors import JmsError

# An action that ends within this time needs no progress page.
_QUICK_SECONDS = 2.0
_REMEMBERED = 50

logger = get_logger(__name__)


class Task:
    def __init__(self, verb: str, noun: str, total: int, back: str, source: str = "") -> None:
        """`verb` is as in `Moved`, and `source` as in ` from orders`."""
        self.id = secrets.token_urlsafe(9)
        self.address = address("progress", id=self.id, back=back)
        self.verb, self.noun, self.total, self.back, self.source = verb, noun, total, back, source
        self.done = self.refused = 0
        self.finished = threading.Event()
        self._targets = Counter[Destination]()
        self._first_refusal = self._error = ""

    def run(self, outcomes: Generator[Outcome, None, None]) -> None:
        try:
            with closing(outcomes):
                for outcome in outcomes:
                    self._count(outcome)
        except JmsError as error:
            self._error = f"Then it failed: {error}"
        except Exception:
            logger.exception("An action of the console failed.")
            self._error = "Then it failed. The log says why."

    def banner(self) -> Banner:
        names = [each.name for each, _ in self._targets.most_common()]
        where = f" to {' and '.join(names) if len(names) < 3 else counted(len(names), 'queue')}" if names else ""
        text = f"{self.verb} {counted(self.done, self.noun)}{self.source}{where}."
        problems = [self._error] if self._error else []
        if self.refused:
            problems.append(f"{self.refused:,} could not be {self.verb.lower()}. {self._first_refusal}")
        if (left := self.total - self.done - self.refused) > 0 and not self._error:
            problems.append(f"{left:,} were out of reach. Consumers hold them or took them, or they have expired.")
        text, tone = " ".join([text, *problems]), "bad" if problems else "good"
        if len(names) == 1:
            return Banner(text, tone, address("queue", name=names[0]), f"Open {as_line(names[0], 80)}")
        return Banner(text, tone, *(["?", "See the queues"] if names else []))

    def _count(self, outcome: Outcome) -> None:
        if isinstance(outcome, Refused):
            self.refused += 1
            self._first_refusal = self._first_refusal or f"{outcome.id}: {outcome.reason}"
            return
        self.done += 1
        if isinstance(outcome, Moved):
            self._targets[outcome.queue] += 1


class BusyError(Exception):
    def __init__(self, task: Task) -> None:
        self.task = task


class _Turn:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.task: Task | None = None


class Tasks:
    """Looks and actions on one queue take turns, since each may hold messages that the other would then miss.

    All dead letter queues share one turn. Where a method takes a queue, None stands for those.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._turns = WeakValueDictionary[Destination | None, _Turn]()
        self._tasks = OrderedDict[str, Task]()

    def find(self, task_id: str) -> Task | None:
        return self._tasks.get(task_id)

    @contextmanager
    def turn(self, queue: Destination | None) -> Iterator[None]:
        """Raises BusyError if a long action has the turn."""
        turn = self._turn_of(queue)
        while not turn.lock.acquire(timeout=_QUICK_SECONDS):
            if task := turn.task:
                raise BusyError(task)
        try:
            yield
        finally:
            turn.lock.release()

    def run(
        self, visit: Visit, task: Task, queue: Destination | None, outcomes: Generator[Outcome, None, None]
    ) -> Response:
        turn = self._turn_of(queue)

        def work() -> None:
            with turn.lock:
                turn.task = task
                task.run(outcomes)
                turn.task = None
            logger.info("In the console: %s", as_line(task.banner().text))
            task.finished.set()

        with self._lock:
            self._tasks[task.id] = task
            if len(self._tasks) > _REMEMBERED:
                self._tasks.popitem(last=False)
        threading.Thread(target=work, name="jms-console-task", daemon=True).start()
        return visit.go_back(task.banner()) if task.finished.wait(_QUICK_SECONDS) else visit.redirect(task.address)

    def _turn_of(self, queue: Destination | None) -> _Turn:
        with self._lock:
            return self._turns.setdefault(None if queue and is_named_for_dead_letters(queue) else queue, _Turn())


def progress(visit: Visit, tasks: Tasks) -> Response:
    task = tasks.find(visit.get("id"))
    if task is not None and task.finished.is_set():
        return visit.redirect(task.back, task.banner())
    return visit.page("progress", task=task, back=visit.back)
