"""JMS's MessageConsumer."""

import inspect
import math
import threading
from collections.abc import Callable
from typing import Any, Protocol

from jmsframework.client import Delivery, Subscription
from jmsframework.concurrency.waiting import block, run_blocking
from jmsframework.jms.dispatcher import Dispatcher
from jmsframework.jms.resource import Resource
from jmsframework.jms.state import SessionState
from jmsframework.model.durations import Duration, to_seconds
from jmsframework.model.errors import ClosedError, ConfigurationError, IllegalStateError, UnsupportedError
from jmsframework.model.message import Message


class MessageListener(Protocol):
    def on_message(self, message: Message, /) -> object: ...


def as_callback(listener: object, method: str) -> Callable[[Any], object]:
    """A listener is a function, or an object with the method that its Java interface names."""
    callback = getattr(listener, method, listener)
    if not callable(callback) or inspect.iscoroutinefunction(callback):
        raise ConfigurationError(
            f"This {type(listener).__name__} cannot be a listener. Give a plain function, or an object with an "
            f"{method} method. For async def, use @jms_listener."
        )
    return callback


class MessageConsumer(Resource):
    """Receives from one destination, on request or through a listener. A Session creates it."""

    def __init__(
        self, session: Resource, state: SessionState, dispatcher: Dispatcher, subscription: Subscription
    ) -> None:
        super().__init__(session)
        self.destination = subscription.destination
        self.message_selector = subscription.selector
        self._state = state
        self._dispatcher = dispatcher
        self._subscription = subscription
        self._receiving = threading.Lock()

    def receive(self, timeout: Duration | None = None) -> Message | None:
        """The next message, or None after `timeout` or once another thread closes this.

        With no time-out it waits for ever, and with 0 not at all. If the time runs out while the broker
        cannot be reached, it raises JmsConnectionError.
        """
        self._check_open()
        seconds = math.inf if timeout is None else to_seconds(timeout, "timeout")
        self._check_can_receive()
        taken: list[Delivery] = []
        try:
            with self._receiving:
                taken = run_blocking(self._subscription.receive(seconds, block))
            with self._state.delivering:
                if not taken or self.closed:
                    return None
                message = self._state.hand_out(self._subscription, taken[0])
                self._state.handled(taken[0])
                return message
        except ClosedError:
            if self.closed:
                return None
            raise
        except BaseException:  # such as KeyboardInterrupt
            self._state.take_back(self._subscription, taken)
            raise

    def receive_no_wait(self) -> Message | None:
        """A message that has already arrived, or None. With prefetch 0 it asks the broker."""
        return self.receive(0)

    def set_message_listener(self, listener: Callable[[Message], object] | MessageListener | None) -> None:
        """Have the session's delivery thread call this for each message. None ends that."""
        self._check_open()
        if listener is None:
            self._dispatcher.remove(self._subscription)
        else:
            self._dispatcher.add(self._subscription, as_callback(listener, "on_message"))

    def close(self) -> None:
        """Wait for a running listener, then give back what is not acknowledged.

        What an open transaction has received stays in it, until its commit or rollback.
        """
        if self.closed or self._state.engine.is_inherited:
            return
        self._dispatcher.remove(self._subscription)
        self._dispatcher.finish_own_delivery(self._subscription)
        with self._state.between_deliveries():
            self._closed = True
        self._state.unsubscribe(self._subscription)

    def _check_can_receive(self) -> None:
        if self._subscription in self._dispatcher.listeners:
            raise IllegalStateError("This consumer has a message listener. Set that to None before you receive.")
        if self._receiving.locked():
            raise IllegalStateError("Another thread is receiving from this consumer. Give each thread its own.")
        if self._subscription.is_full:  # and a wait would look like an empty destination
            raise UnsupportedError(
                f"Over STOMP a consumer can hold only its prefetch of {self._subscription.prefetch} unacknowledged "
                "messages. Commit or acknowledge sooner, raise jms.prefetchPolicy.all, or use a tcp:// URL."
            )
