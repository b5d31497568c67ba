"""The thread that calls a session's message listeners, one message at a time."""

import logging
import math
import threading
from collections.abc import Callable
from contextlib import suppress

from jmsframework.client.consumer import Delivery
from jmsframework.client.jms.inbox import Inbox, Taken, take_first
from jmsframework.client.jms.work import Work
from jmsframework.concurrency.future import Future
from jmsframework.model.errors import JmsError
from jmsframework.model.message import Message

logger = logging.getLogger(__name__)


class Dispatcher:
    """Takes a message only when it is free to deliver it, so a rollback or a stop finds none in between."""

    def __init__(self, work: Work) -> None:
        self.listeners: dict[Inbox, Callable[[Message], object]] = {}
        self._work = work
        self._thread: threading.Thread | None = None
        self._is_stopped = False
        self._current: Taken | None = None
        self._wait: Future[Taken | None] = Future()
        self._turns = 0

    def add(self, inbox: Inbox, listener: Callable[[Message], object]) -> None:
        self.listeners[inbox] = listener
        self._wake()
        if self._thread is None:
            self._thread = threading.Thread(target=self._run, name="jms-session", daemon=True)
            self._thread.start()

    def remove(self, inbox: Inbox) -> None:
        if self.listeners.pop(inbox, None) is not None:
            self._wake()

    def stop(self) -> None:
        self._is_stopped = True
        self._wake()

    def finish_own_delivery(self, inbox: Inbox | None = None) -> None:
        """A listener that closes its own consumer or session is done with its message."""
        if threading.current_thread() is self._thread and self._current and inbox in (None, self._current[0]):
            self._work.handled(*self._current)

    def _wake(self) -> None:
        self._work.io.post(lambda: self._wait.succeed(None))

    def _run(self) -> None:
        with suppress(JmsError):  # the connection has ended, which is for its exception listener to report
            while not self._is_stopped:
                wait: Future[Taken | None] = Future()
                self._work.io.post(self._take, wait)
                if taken := wait.result():
                    with self._work.delivering:
                        self._deliver(*taken)

    def _take(self, wait: Future[Taken | None]) -> None:
        self._wait = wait
        if self._is_stopped:
            wait.succeed(None)
        elif inboxes := list(self.listeners):
            self._turns += 1  # so that a busy consumer does not starve the others
            first = self._turns % len(inboxes)
            take_first(inboxes[first:] + inboxes[:first], math.inf, wait)

    def _deliver(self, inbox: Inbox, delivery: Delivery) -> None:
        work, listener = self._work, self.listeners.get(inbox)
        if listener is None or self._is_stopped or not work.is_started:
            work.io.post(inbox.put_back, [delivery])
            return
        message = work.hand_out(inbox, delivery)
        self._current = inbox, delivery
        try:
            listener(message)
        except BaseException as error:
            logger.exception("The message listener failed on %r", message)
            work.failed(inbox, delivery, f"{type(error).__name__}: {error}")
        else:
            work.handled(inbox, delivery)
        finally:
            self._current = None
