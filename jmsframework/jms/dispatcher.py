"""The thread that calls a session's message listeners, one message at a time."""

import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context

from jmsframework.client import Delivery, Subscription
from jmsframework.concurrency.future import Future
from jmsframework.concurrency.waiting import block, run_blocking
from jmsframework.jms.state import SessionState
from jmsframework.model.errors import JmsError
from jmsframework.model.message import Message


class Dispatcher:
    """Takes a message only when it is free to deliver it, so a rollback or a stop finds none in between."""

    def __init__(self, state: SessionState) -> None:
        self.listeners: dict[Subscription, Callable[[Message], object]] = {}
        self._state = state
        self._thread: threading.Thread | None = None
        self._is_stopped = False
        self._current: tuple[Subscription, Delivery] | None = None
        self._has_work: Future[bool] = Future()

    def add(self, subscription: Subscription, listener: Callable[[Message], object]) -> None:
        if self._thread is None:
            thread = threading.Thread(target=self._run, name="jms-session", daemon=True)
            thread.start()
            self._thread = thread
        self.listeners[subscription] = listener
        self._has_work.succeed(True)

    def remove(self, subscription: Subscription) -> None:
        self.listeners.pop(subscription, None)
        self._has_work.succeed(True)

    def stop(self) -> None:
        self._is_stopped = True
        self._has_work.succeed(True)

    def finish_own_delivery(self, subscription: Subscription | None = None) -> None:
        """A listener that closes its own consumer or session is done with its message."""
        if threading.current_thread() is self._thread and self._current and subscription in (None, self._current[0]):
            self._state.handled(self._current[1])

    def _run(self) -> None:
        while True:
            has_work = self._has_work = Future()  # first, so that no change from here on goes unnoticed
            if self._is_stopped or self._state.engine.ended.done:
                return
            subscriptions = list(self.listeners)
            # One message from each, so that a busy consumer does not starve the others.
            if not sum(map(self._deliver_next, subscriptions)):
                for subscription in subscriptions:
                    with suppress(JmsError):  # it is closed
                        subscription.notify(has_work)
                if not self._state.engine.ended.done:
                    has_work.wait()

    def _deliver_next(self, subscription: Subscription) -> bool:
        with self._state.delivering:
            listener = self.listeners.get(subscription)
            if listener is None or self._is_stopped or not (taken := run_blocking(subscription.take(block))):
                return False
            message = self._state.hand_out(subscription, taken[0])
            self._current = subscription, taken[0]
            try:
                Context().run(listener, message)  # so that no variable set for one message reaches the next
            except BaseException as error:
                self._state.failed(taken[0], error)
            else:
                self._state.handled(taken[0])
            finally:
                self._current = None
            return True
