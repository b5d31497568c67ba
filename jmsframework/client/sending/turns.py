"""Two ways in which a link's transactions make way for each other. For the I/O thread."""

import time
from collections.abc import Callable, Collection, Hashable
from functools import partial

from jmsframework.concurrency.future import Future, drive, first_of
from jmsframework.concurrency.io_thread import IoThread

# A turn that takes longer keeps nobody waiting any more.
_LONGEST_TURN_SECONDS = 2.0
_LONGEST_PAUSE_SECONDS, _LOOK_SECONDS = 0.1, 0.002


class Turns:
    """Has those who name the same key go one after another."""

    def __init__(self, io: IoThread) -> None:
        self._io = io
        self._latest: dict[Hashable, Future[None]] = {}

    def line_up(self, keys: Collection[Hashable], is_over: Future[None]) -> Future[None]:
        """Gives the start of a turn, which lasts until `is_over` is settled."""
        earlier = [self._latest[key] for key in keys if key in self._latest]
        passed_on = Future[None]()
        self._latest |= dict.fromkeys(keys, passed_on)

        def pass_on() -> None:
            for key in keys:
                if self._latest[key] is passed_on:
                    del self._latest[key]
            passed_on.succeed(None)

        async def wait_for_earlier() -> None:
            for turn in earlier:
                await turn
            ended = self._io.within(is_over, time.monotonic() + _LONGEST_TURN_SECONDS)
            # After the batch, so that a commit is written first, and a long line does not unwind in one deep call.
            ended.on_done(partial(self._io.after_batch, pass_on))

        return drive(wait_for_earlier())


class RollbackPause:
    """ActiveMQ keeps a send that waits for room even after its rollback, which may itself make the room.

    If the link is in another transaction's send just then, the message takes up the queue's memory until the broker
    restarts. So after a rollback with sends unanswered, no transaction writes for a moment.
    """

    def __init__(self, io: IoThread) -> None:
        self.is_over: Future[None] = Future.of(None)
        self._io = io
        self._rollbacks = 0

    async def last_while(self, rolled_back: Future[None], is_unanswered: Callable[[], bool]) -> None:
        if not self._rollbacks:
            self.is_over = Future()
        self._rollbacks += 1
        await first_of(rolled_back)
        ends = time.monotonic() + _LONGEST_PAUSE_SECONDS
        while is_unanswered() and time.monotonic() < ends:
            await self._io.sleep(_LOOK_SECONDS)
        self._rollbacks -= 1
        if not self._rollbacks:
            self.is_over.succeed(None)
