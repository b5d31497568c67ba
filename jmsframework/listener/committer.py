"""Brings what a handler has sent to the listener's shared commits, and keeps the other commits from passing those."""

import time
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from jmsframework.client import Delivery, HeldSends, ListenerSubscription, Output
from jmsframework.concurrency.waiting import Wait
from jmsframework.listener.handler import Handler
from jmsframework.messaging.scope import TransactionScope

#: A full queue holds a handler's commit back for this long. Then the handler runs again, which uses up no try.
COMMIT_PATIENCE_SECONDS = 300.0

#: What a worker does about a commit that has failed.
Recovery = Callable[[BaseException], Coroutine[Any, Any, None]]


class Committer:
    """For the workers of one handler."""

    def __init__(self, handler: Handler, subscription: ListenerSubscription, wait: Wait) -> None:
        self._handler = handler
        self._subscription = subscription
        self._wait = wait
        self._last_lost_link: object = None

    async def share(self, delivery: Delivery, held: HeldSends, started: float, recover: Recovery) -> None:
        """The worker goes on to its next message while this one's sends and acknowledgement are committed."""
        output = Output(
            messages=held,
            deliveries=[delivery],
            on_outcome=partial(self._note_outcome, delivery, time.monotonic() - started, recover),
            patience=COMMIT_PATIENCE_SECONDS,
            started=started,
        )
        if caught_up := self._subscription.commits.submit(output):
            await self._wait(caught_up)

    async def wait_for_turn(self, deliveries: list[Delivery], scope: TransactionScope) -> bool:
        """Before a commit that is not shared. False if an earlier one failed: the call is undone, to be made later."""
        if self._subscription.commits.has_earlier:
            await self._wait(self._subscription.commits.all_over())
        if not deliveries[0].is_overtaking:
            return True
        scope.rollback()
        self._subscription.queue.put_back(deliveries)
        return False

    def _note_outcome(self, delivery: Delivery, seconds: float, recover: Recovery, error: BaseException | None) -> None:
        """For the I/O thread, so a worker has to see to a failure."""
        queue = self._subscription.queue
        if error is None:
            self._subscription.note_success()
            self._handler.counters.note_call(seconds, 1)
        elif delivery.is_stale and delivery.channel is self._last_lost_link:
            queue.finish(delivery)  # a lost link is reported once, and not for each message that it took along
        else:
            self._last_lost_link = delivery.channel if delivery.is_stale else None
            delivery.sequel = partial(recover, error)
            queue.put_back([delivery])
