"""JMS's MessageConsumer."""

import inspect
import math
from collections.abc import Callable
from typing import Any, Protocol

from jmsframework.client.jms.dispatcher import Dispatcher
from jmsframework.client.jms.inbox import Inbox, Taken, take_first
from jmsframework.client.jms.resource import Resource
from jmsframework.client.jms.work import Work
from jmsframework.concurrency.future import Future
from jmsframework.model.durations import Duration, to_seconds
from jmsframework.model.errors import ClosedError, ConfigurationError, IllegalStateError, JmsError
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

    def __init__(self, session: Resource, work: Work, dispatcher: Dispatcher, inbox: Inbox) -> None:
        super().__init__(session)
        self.destination = inbox.consumer.info.destination
        self.message_selector = inbox.consumer.info.selector
        self._work = work
        self._dispatcher = dispatcher
        self._inbox = inbox

    def receive(self, timeout: Duration | None = None) -> Message | None:
        """The next message, or None after `timeout` or once another thread closes this.

        With no time-out it waits for ever, and with 0 not at all. If the time runs out while the broker
        cannot be reached, it raises JmsConnectionError.
        """
        self._check_open()
        if self._inbox in self._dispatcher.listeners:
            raise IllegalStateError("This consumer has a message listener. Set that to None before you receive.")
        seconds = math.inf if timeout is None else to_seconds(timeout, "timeout")
        work, wait = self._work, Future[Taken | None]()
        try:
            work.io.post(self._take, seconds, wait)
            taken = wait.result()
            with work.delivering:
                if taken is None or self.closed:
                    return None
                message = work.hand_out(*taken)
                work.handled(*taken)
                return message
        except JmsError as error:
            if self.closed and isinstance(error, ClosedError):
                return None
            raise
        except BaseException:  # such as KeyboardInterrupt
            work.io.post(self._abandon, wait)
            raise

    def receive_no_wait(self) -> Message | None:
        """A message that has already arrived, or None. With prefetch 0 it asks the broker."""
        return self.receive(0)

    def set_message_listener(self, listener: Callable[[Message], object] | MessageListener | None) -> None:
        """Have the session's delivery thread call this for each message. None ends that."""
        self._check_open()
        if listener is None:
            self._dispatcher.remove(self._inbox)
        else:
            self._dispatcher.add(self._inbox, as_callback(listener, "on_message"))

    def close(self) -> None:
        """Wait for a running listener, then give back what is not acknowledged.

        What an open transaction has received stays in it, until its commit or rollback.
        """
        if self.closed or self._work.io.inherited:
            return
        self._dispatcher.remove(self._inbox)
        self._dispatcher.finish_own_delivery(self._inbox)
        with self._work.between_deliveries():
            self._closed = True
        self._work.close_inbox(self._inbox)

    def _take(self, seconds: float, wait: Future[Taken | None]) -> None:
        try:
            self._inbox.check_room()
        except JmsError as error:
            wait.fail(error)
        else:
            take_first([self._inbox], seconds, wait)

    def _abandon(self, wait: Future[Taken | None]) -> None:
        wait.succeed(None)
        if wait.error is None and (taken := wait.result()):
            inbox, delivery = taken
            inbox.held.pop(delivery, None)
            inbox.put_back([delivery])
