"""Lets the work of several callers share a commit. For the I/O thread.

ActiveMQ syncs its disk for each of a connection's sends in turn, but only once for a commit. So while one group
is being committed, the parts that arrive gather for the next. A group that fails is broken up and each part goes
alone, so that a refusal or a full queue concerns only its own caller.
"""

import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from jmsframework.client.delivery import Delivery
from jmsframework.client.sending.acceptance import AcceptanceTracker
from jmsframework.client.sending.transaction import BrokerTransaction
from jmsframework.concurrency.future import Future, drive, first_of
from jmsframework.model.errors import CommitRefusedError, JmsError, TransactionInDoubtError
from jmsframework.wire.commands import WireMessage

#: A larger one gains little from sharing.
LARGEST_PART_BYTES = 128 * 1024
# A queue that has not accepted its sends by then may be full. Its sends go alone for a while, so that others go on.
_PATIENCE_SECONDS = 0.25
_ALONE_SECONDS = 5.0


@dataclass(slots=True, eq=False, kw_only=True)
class Part:
    """What one caller wants to take effect: all of it, or none."""

    messages: list[WireMessage]
    deliveries: Sequence[Delivery] = ()
    goes_alone: bool = False


P = TypeVar("P", bound=Part)


class GroupCommit(ABC, Generic[P]):
    """With `keeps_order`, no part begins before all earlier ones have ended."""

    #: How long a group waits for its sends to be accepted, in seconds.
    patience = _PATIENCE_SECONDS
    #: An open transaction takes up its queue's memory, so one that is larger than the room there is never accepted.
    #: This fits a memoryLimit of 1 MB, of which ActiveMQ's cache may keep 70%.
    most_bytes = 256 * 1024

    def __init__(self, tracker: AcceptanceTracker, *, keeps_order: bool = False) -> None:
        self._tracker = tracker
        self._connection = tracker.connection
        self._io = tracker.connection.io
        self._keeps_order = keeps_order
        self._waiting: deque[P] = deque()
        self._is_busy = False
        #: The outcome of the latest part that went alone and took so long that its queue may be full.
        self._overdue: Future[None] = Future.of(None)

    def add(self, part: P) -> None:
        self._waiting.append(part)
        if not self._is_busy:
            self._is_busy = True
            self._go_on()

    @abstractmethod
    def _can_share(self, part: P) -> bool: ...

    @abstractmethod
    def _is_wanted(self, part: P) -> bool:
        """Whether it is still to be committed, now that its turn has come."""

    @abstractmethod
    def _deadline_for(self, group: list[P]) -> float: ...

    @abstractmethod
    def _commit_alone(self, part: P) -> Future[None]: ...

    @abstractmethod
    def _note_outcome(self, part: P, error: TransactionInDoubtError | None) -> None:
        """Its group was committed, or may have been."""

    def _go_on(self) -> None:
        self._io.after_batch(self._commit_next)

    def _commit_next(self) -> None:
        group = self._take_group()
        if not group:
            self._is_busy = False
        elif len(group) > 1:
            drive(self._commit_together(group)).on_done(self._go_on)
        elif self._keeps_order:
            first_of(self._commit_alone(group[0])).on_done(self._go_on)
        else:
            drive(self._commit_only_part(group[0])).on_done(self._go_on)

    async def _commit_only_part(self, part: P) -> None:
        committed = self._commit_alone(part)
        if not await self._io.within(committed, time.monotonic() + self.patience):
            self._overdue = committed

    def _take_group(self) -> list[P]:
        group, size = list[P](), 0
        while self._waiting and size < self.most_bytes:
            part = self._waiting.popleft()
            if not self._is_wanted(part):
                continue
            if not part.goes_alone and self._can_share(part):
                group.append(part)
                for message in part.messages:
                    size += message.size
            elif not self._keeps_order:
                self._commit_alone(part)
            elif group:
                self._waiting.appendleft(part)
                break
            else:
                return [part]
        return group

    async def _commit_together(self, group: list[P]) -> None:
        deliveries = [each for part in group for each in part.deliveries]
        transaction = BrokerTransaction(self._tracker, deliveries, keeps_order=self._keeps_order)
        transaction.write([message for part in group for message in part.messages])
        if not deliveries:  # a link on which plain sends go blind serves one destination, so all would wait anyway
            transaction.waive_proof()
        doubt = None
        try:
            await transaction.catch_up(time.monotonic() + self.patience, _ALONE_SECONDS)
            await transaction.commit(self._deadline_for(group))
        except TransactionInDoubtError as error:
            doubt = error
        except JmsError as error:
            # A store that saw an id in a failed commit might drop it as a duplicate.
            return await self._break_up(group, needs_new_ids=isinstance(error, CommitRefusedError))
        for part in group:
            self._note_outcome(part, doubt)
        return None

    async def _break_up(self, group: list[P], *, needs_new_ids: bool) -> None:
        for part in group:
            part.goes_alone = True
            part.messages = [
                replace(
                    message,
                    message_id=self._connection.new_message_id() if needs_new_ids else message.message_id,
                    response_required=False,
                )
                for message in part.messages
            ]
        if self._keeps_order:
            self._waiting.extendleft(reversed(group))
            return
        for part in filter(self._is_wanted, group):
            self._commit_alone(part)
        # The next group would queue behind their syncs, miss its own time, and be broken up in turn.
        await self._io.within(drive(self._connection.round_trip()), time.monotonic() + _ALONE_SECONDS)
