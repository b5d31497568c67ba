"""Brings what a handler has sent to the listener's shared commits, and keeps the other commits from passing those."""

import time
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from jmsframework.client import Delivery, HeldSends, ListenerSubscription, Output
from jmsframework.concurrency.future import Future
from jmsframework.concurrency.waiting import Wait
from jmsframework.listener.handler import Handler
from jmsframework.messaging.scope import TransactionScope

#: A full queue holds a handler's commit back for this long. Then the handler runs again, which uses up no try.
COMMIT_PATIENCE_SECONDS = 300.0

#: What a worker does about a commit that has failed. It also gets the time at which the handler began.
Recovery = Callable[[Delivery, float, BaseException], Coroutine[Any, Any, None]]


class Committer:
    """For the workers of one handler."""

    def __init__(self, handler: Handler, subscription: ListenerSubscription, wait: Wait, recover: Recovery) -> None:
        self._handler = handler
        self._subscription = subscription
        self._wait = wait
        self._recover = recover
        self._last_lost_link: object = None

    def share(self, deliveries: list[Delivery], held: HeldSends, started: float) -> Future[None] | None:
        """The worker goes on while its message's sends and ack are committed, unless this gives a future to wait for.

        Nothing else of the call is kept meanwhile, since the garbage collector would take a fifth of the time.
        """
        output = Output(
            messages=held,
            deliveries=deliveries,
            on_outcome=self._note_outcome,
            patience=COMMIT_PATIENCE_SECONDS,
            started=started,
            ended=time.monotonic(),
        )
        return self._subscription.commits.submit(output)

    async def wait_for_turn(self, deliveries: list[Delivery], scope: TransactionScope) -> bool:
        """Before a commit that is not shared. False if an earlier one failed: the call is undone, to be made later."""
        if self._subscription.commits.has_earlier:
            await self._wait(self._subscription.commits.all_over())
        if not deliveries[0].is_overtaking:
            return True
        scope.rollback()
        self._subscription.queue.put_back(deliveries)
        return False

    def _note_outcome(self, output: Output, error: BaseException | None) -> None:
        """For the I/O thread, so a worker has to see to a failure."""
        queue, delivery = self._subscription.queue, output.deliveries[0]
        if error is None:
            self._subscription.note_success()
            self._handler.counters.note_call(output.ended - output.started, 1)
        elif delivery.is_stale and delivery.channel is self._last_lost_link:
            queue.finish(delivery)  # a lost link is reported once, and not for each message that it took along
        else:
            self._last_lost_link = delivery.channel if delivery.is_stale else None
            delivery.sequel = partial(self._recover, delivery, output.started, error)
            queue.put_back([delivery])
