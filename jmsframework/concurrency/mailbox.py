"""Carries calls from any thread into an event loop."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from typing import Any, TypeVarTuple

import anyio
from anyio.lowlevel import EventLoopToken

from jmsframework.concurrency.logs import get_logger
from jmsframework.model.errors import ClosedError

Args = TypeVarTuple("Args")

logger = get_logger(__name__)


class Mailbox:
    """Wakes the loop once for a batch of calls, since waking it costs more than most calls do."""

    def __init__(self, token: EventLoopToken) -> None:
        #: True in a forked child, where the loop's thread does not exist.
        self.inherited = False
        self._token = token
        self._calls: deque[tuple[Callable[..., object], tuple[Any, ...]]] = deque()
        self._is_woken = False
        self._is_collecting = False

    def is_up_to_date(self) -> bool:
        """Whether every call that was posted before now has been made."""
        return not (self._calls or self._is_collecting or self.inherited)

    def post(self, function: Callable[[*Args], object], *args: *Args) -> None:
        """Have the loop call `function` soon, in the order of posting. Raises ClosedError in a forked child."""
        if self.inherited:
            raise ClosedError("This was opened before the process forked. Open a new one in the child.")
        self._calls.append((function, args))
        if not self._is_woken:
            try:
                self._is_woken = True
                self._wake()
            except BaseException:
                # Ctrl-C can strike between the two lines, and then no later call would wake the loop either.
                self._wake()
                raise

    def _wake(self) -> None:
        with suppress(anyio.RunFinishedError):  # then nobody is left to wait for the call
            # In an empty context, or the whole batch would run with the variables of whoever posted first.
            Context().run(self._token.try_run_sync_soon, self._collect)

    def _collect(self) -> None:
        self._is_woken, self._is_collecting = False, True
        calls = self._calls
        for _ in range(len(calls)):
            function, args = calls.popleft()
            try:
                function(*args)
            except Exception:
                logger.exception("Internal error in %r", function)
        self._is_collecting = False
