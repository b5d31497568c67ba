"""The group commit for handlers: each part is a message's acknowledgement, with what its handler has sent."""

import threading
import time
from collections import Counter, OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from jmsframework.client.receiving.dispatch_queue import DispatchQueue
from jmsframework.client.sending.acceptance import AcceptanceTracker
from jmsframework.client.sending.group_commit import GroupCommit, Part
from jmsframework.client.sending.transaction import BrokerTransaction
from jmsframework.concurrency.future import Future, drive

# Workers go on while the oldest uncommitted call began less than this long ago. A crash repeats that much work.
_RUN_AHEAD_SECONDS = 0.02


@dataclass(slots=True, eq=False, kw_only=True)
class Output(Part):
    #: Called on the I/O thread, with this and the error or None.
    on_outcome: Callable[["Output", BaseException | None], object]
    #: How long a full queue may hold it back, beyond the send time-out.
    patience: float = 0
    #: When its handler began and ended, by `time.monotonic()`.
    started: float = 0
    ended: float = 0


class HandlerCommit(GroupCommit[Output]):
    """The properties, `submit` and `all_over` are for any thread, the rest for the I/O thread.

    `queue` is the one that the handlers' messages come from, if workers take them.
    """

    def __init__(self, tracker: AcceptanceTracker, queue: DispatchQueue | None = None) -> None:
        super().__init__(tracker, keeps_order=queue is not None and queue.keeps_order)
        self._queue = queue
        self._lock = threading.Lock()
        # With a future, if somebody waits until it has an outcome or is given back.
        self._open: OrderedDict[Output, Future[None] | None] = OrderedDict()
        # Where the parts of a broken group are still waiting to be accepted, and so perhaps full.
        self._held_up = Counter[str]()

    @property
    def is_idle(self) -> bool:
        return not self._open

    @property
    def has_earlier(self) -> bool:
        """Whether a handler that is running now must let other commits go first."""
        return self._keeps_order and bool(self._open)

    def submit(self, output: Output) -> Future[None] | None:
        """If this gives a future, the worker has run far enough ahead, and waits for it."""
        with self._lock:
            now, oldest = time.monotonic(), next(iter(self._open), output)
            is_over = self._open[output] = Future() if now - oldest.started > _RUN_AHEAD_SECONDS else None
        is_behind_but_not_stuck = _RUN_AHEAD_SECONDS / 2 < now - oldest.ended < self.patience
        if is_over and is_behind_but_not_stuck and self._queue:
            self._queue.pause(self)  # until the next group, or each further worker would handle one message and wait
        self._io.post(self.add, output)
        self._io.give_way()
        return is_over

    def all_over(self) -> Future[None]:
        """For all that was submitted so far."""

        async def wait_for_each() -> None:
            for is_over in futures:
                await is_over

        with self._lock:
            futures = [is_over or Future() for is_over in self._open.values()]
            self._open = OrderedDict(zip(self._open, futures, strict=True))
        return drive(wait_for_each())

    def _take_group(self) -> list[Output]:
        if self._queue is not None:
            self._queue.resume(self)
        return super()._take_group()

    def _is_wanted(self, part: Output) -> bool:
        """Where order is kept, an output goes back behind a message whose commit has failed."""
        if self._queue is None or not part.deliveries[0].is_overtaking:
            return True
        is_over = self._remove(part)  # first, since a worker may submit it anew at once
        part.deliveries[0].sequel = partial(self._submit_again, part)
        self._queue.put_back(part.deliveries)
        if is_over is not None:
            is_over.succeed(None)
        return False

    async def _submit_again(self, output: Output) -> None:
        """For the worker that takes its message next. The handler need not run again."""
        self.submit(output)

    def _can_share(self, part: Output) -> bool:
        return not (self._held_up and any(message.destination.name in self._held_up for message in part.messages))

    def _deadline_for(self, group: list[Output]) -> float:
        return self._connection.options.deadline()  # from now, since they may have waited long behind a full queue

    def _commit_alone(self, part: Output) -> Future[None]:
        names = Counter(message.destination.name for message in part.messages if part.goes_alone)

        def note_outcome() -> None:
            self._held_up -= names
            self._note_outcome(part, committed.error)

        self._held_up += names
        committed = drive(self._commit(part))
        committed.on_done(note_outcome)
        return committed

    async def _commit(self, part: Output) -> None:
        transaction, options = BrokerTransaction(self._tracker, part.deliveries), self._connection.options
        await transaction.wait_for_link(options.deadline())
        transaction.write(part.messages)
        await transaction.commit(options.deadline(), patience=part.patience)

    def _note_outcome(self, part: Output, error: BaseException | None) -> None:
        try:
            part.on_outcome(part, error)
        finally:
            if is_over := self._remove(part):
                is_over.succeed(None)

    def _remove(self, part: Output) -> Future[None] | None:
        with self._lock:
            return self._open.pop(part)
