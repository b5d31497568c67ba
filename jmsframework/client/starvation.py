"""Notices when a listener's selector cannot see its messages. For the I/O thread.

ActiveMQ tries selectors only on the first page of a queue. Once that page is full of messages that nobody takes,
all behind them wait, and the broker says nothing. So a listener that is idle has a look at its queue. Each browse also
makes the broker read one page more, which often ends the wait. The looks grow rare, since those pages stay in memory.
"""

import math
import time
from contextlib import suppress

from jmsframework.client.conditions import Conditions
from jmsframework.client.receiving.config import ConsumerConfig
from jmsframework.client.sending.acceptance import AcceptanceTracker
from jmsframework.client.subscription import Subscription
from jmsframework.concurrency.waiting import follow
from jmsframework.model.errors import JmsError

#: ActiveMQ's default `maxPageSize`.
_PAGE = 200
_BROWSER_PREFETCH = 10
_IDLE_SECONDS = 2.0
# Between looks at a queue that is short or moving, and at most between those at one that is stuck.
_USUAL_SECONDS, _LONGEST_SECONDS = 20.0, 900.0
_CAUSE = "selector"


class StarvationWatch:
    def __init__(self, tracker: AcceptanceTracker, subscription: Subscription, conditions: Conditions) -> None:
        self._tracker = tracker
        self._subscription = subscription
        self._conditions = conditions
        # The id of the queue's first message at the last look.
        self._head: str | None = None
        self._next_look, self._pause = -math.inf, _IDLE_SECONDS

    async def run(self) -> None:
        """Until the subscription ends."""
        subscription, consumer = self._subscription, self._subscription.consumer
        while True:
            arrived = consumer.count_arrived
            if await self._tracker.connection.io.within(subscription.ended, time.monotonic() + _IDLE_SECONDS):
                return
            is_busy = consumer.count_arrived != arrived or consumer.acks.unacknowledged_bytes
            if is_busy or consumer.channel is None or consumer.channel.dialect.shows_everything:
                self._conditions.leave(_CAUSE)
                self._head, self._pause = None, _IDLE_SECONDS
                self._next_look = min(self._next_look, time.monotonic() + _USUAL_SECONDS)
            elif time.monotonic() >= self._next_look:
                self._next_look = time.monotonic() + _USUAL_SECONDS
                with suppress(JmsError):
                    await self._look()

    async def _look(self) -> None:
        is_first_look, stuck = self._head is None, await self._count_stuck()
        if stuck < _PAGE:
            self._conditions.leave(_CAUSE)
            if is_first_look and self._head is not None:
                self._next_look = time.monotonic()
            return
        self._conditions.enter(
            _CAUSE,
            "held back",
            f"{_PAGE} or more messages that nobody takes are first on {self._subscription.destination}, and its "
            "selector sees no further than the broker's maxPageSize. Consume or delete them, or raise that.",
        )
        self._pause = min(2 * self._pause, _LONGEST_SECONDS)
        self._next_look = time.monotonic() + self._pause

    async def _count_stuck(self) -> int:
        """Up to a page. It is 0, with little fetched, unless the first message is the same as at the last look."""
        config = ConsumerConfig(
            destination=self._subscription.destination,
            browser=True,
            prefetch=_BROWSER_PREFETCH,
            user_may_fix_prefetch=False,
        )
        browser, options = Subscription(self._tracker, config, None), self._tracker.connection.options
        earlier_head, self._head, count = self._head, None, 0
        try:
            await browser.open_by(options.deadline())
            while count < _PAGE and (taken := await browser.receive(options.send_timeout, follow)):
                self._head = self._head or str(taken[0].id)
                if self._head != earlier_head:
                    break
                taken[0].ack()  # consumes nothing, but makes room for the next
                count += 1
        finally:
            browser.close()
        return count
