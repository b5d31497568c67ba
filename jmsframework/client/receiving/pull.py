"""Ends the wait of a caller of `receive`: by asking the broker if there is no prefetch, or else by the clock."""

import math
import time
from dataclasses import replace

from jmsframework.client.receiving.consumer import Consumer
from jmsframework.client.receiving.prefetch import Prefetch
from jmsframework.concurrency.future import Future
from jmsframework.model.errors import JmsConnectionError, JmsTimeoutError
from jmsframework.wire.commands import PULL_FOREVER, PULL_NO_WAIT, MessagePull
from jmsframework.wire.ids import ConsumerId

# The broker times a pull. If it stays silent this much longer, it is frozen.
_PULL_GRACE_SECONDS = 10.0
_PULL_AGAIN_SECONDS = 0.5
_MOST_READ_AHEAD_BYTES = 1024 * 1024
# A broker that takes no pulls cannot say that a queue is empty, so "do not wait" waits this long for a message.
_LEAST_WAIT_WITHOUT_PULL = 0.3


class PullConsumer(Consumer):
    """For the I/O thread."""

    _taker: Future[bool] = Future.of(False)
    _deadline = 0.0
    _has_browsed_all = False
    _last_pull_was_empty = False

    def limit_wait(self, taker: Future[bool], seconds: float) -> None:
        """Give False to a taker that waits on the dispatch queue, once no message has come in this time.

        It gets an error instead if there is no broker to ask, since "none" would then be a guess.
        """
        if self._has_browsed_all:
            taker.succeed(False)
        if taker.done:
            return
        if self._prefetch.is_zero and self.channel and not self.channel.dialect.can_pull:
            seconds = max(seconds, _LEAST_WAIT_WITHOUT_PULL)
        self._taker, self._deadline = taker, time.monotonic() + seconds
        self._pull()
        if self._asks_broker:
            self._io.unless_done(taker, self._deadline + _PULL_GRACE_SECONDS, lambda: self._time_out(taker))
        elif seconds != math.inf:
            timer = self._io.call_later(seconds, self._time_out, taker)
            taker.on_done(lambda: self._io.post(timer.cancel))

    def read_ahead(self, count: int) -> None:
        """Have messages come unasked from now on, and fewer if they are large."""
        ahead = Prefetch(replace(self._config, prefetch=count, most_bytes=_MOST_READ_AHEAD_BYTES), None)
        ahead.bytes_each, self._prefetch = self._prefetch.bytes_each, ahead
        self.adjust_prefetch()

    def link_lost(self) -> None:
        super().link_lost()
        if self.info.browser and not self._has_browsed_all:
            self._end(JmsConnectionError("The link to the broker was lost during a browse. Browse again."))

    def consumer_closed(self, consumer_id: ConsumerId) -> None:
        if not self.info.browser:
            super().consumer_closed(consumer_id)
        elif consumer_id == self.info.consumer_id and not self._has_browsed_all:
            self._unsubscribe(math.inf)
            self._end(JmsConnectionError("The broker ended the browse as too slow. Browse again."))

    @property
    def _asks_broker(self) -> bool:
        return self.info.prefetch_size == 0 and self.is_subscribed and not self.queue.is_blocked

    def _note_subscribed(self) -> None:
        self._pull()

    def _note_nothing_more(self) -> None:
        self._has_browsed_all, self._last_pull_was_empty = self.info.browser, True
        if self._has_browsed_all or self._deadline - time.monotonic() < 0.01:
            self._taker.succeed(False)
        self._pull()

    def _pull(self) -> None:
        if self._taker.done or self.channel is None or not self._asks_broker:
            return
        left, info = self._deadline - time.monotonic(), self.info
        timeout_ms = PULL_FOREVER if left == math.inf else PULL_NO_WAIT if left < 0.001 else int(left * 1000)
        self.channel.tell(
            MessagePull(consumer_id=info.consumer_id, destination=info.destination, timeout_ms=timeout_ms)
        )
        if self._last_pull_was_empty:
            # ActiveMQ clears up after an empty pull only once it has answered, which can cancel the next one.
            self._last_pull_was_empty = False
            self._io.unless_done(self._taker, time.monotonic() + _PULL_AGAIN_SECONDS, self._pull)

    def _time_out(self, taker: Future[bool]) -> None:
        channel = self.connection.channel
        is_overdue = self._asks_broker and time.monotonic() - self._deadline > _PULL_GRACE_SECONDS / 2
        if channel is None:
            taker.fail(JmsConnectionError(f"Cannot receive from {self.info.destination}. {self.connection.problem}"))
        elif self.info.browser or is_overdue:
            taker.fail(JmsTimeoutError(f"The broker at {channel.endpoint} did not answer. It is frozen."))
        else:
            taker.succeed(False)
