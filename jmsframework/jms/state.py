"""A session's unsettled sends and receives, and what each ack mode does with them. For the application's threads."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from jmsframework.client import ConsumerConfig, Delivery, OutgoingMessage, RedeliveryPolicy, Subscription
from jmsframework.client import Session as Engine
from jmsframework.concurrency.future import Future
from jmsframework.concurrency.logs import get_logger
from jmsframework.concurrency.waiting import block, run_blocking
from jmsframework.model.ack_mode import AckMode
from jmsframework.model.errors import ClosedError, JmsConnectionError, JmsError
from jmsframework.model.message import Message

# Why a subscription is paused.
_STOPPED, _ROLLING_BACK = object(), object()

logger = get_logger("jmsframework.jms")


class SessionState:
    def __init__(self, engine: Engine, mode: AckMode) -> None:
        self.engine = engine
        self.mode = mode
        #: Held while a message is handed to the application, so that a stop or a close can wait for that.
        self.delivering = threading.RLock()
        self._acknowledges_itself = mode in (AckMode.AUTO, AckMode.DUPS_OK)
        self._is_started = False
        self._transaction = engine.transaction()
        self._lock = threading.RLock()
        self._subscriptions: list[Subscription] = []
        # Closed by the application, but kept subscribed for the transaction that has their messages.
        self._retired: list[Subscription] = []
        # Handed to the application and not yet settled, in that order.
        self._unsettled: dict[Delivery, Subscription] = {}

    @contextmanager
    def between_deliveries(self) -> Iterator[bool]:
        """Wait for a running listener, and tell whether it ended within the close time-out."""
        is_idle = self.delivering.acquire(timeout=min(self.engine.options.close_timeout, threading.TIMEOUT_MAX))
        try:
            yield is_idle
        finally:
            if is_idle:
                self.delivering.release()

    def set_started(self, started: bool) -> None:
        with self._lock:
            self._is_started = started
            for subscription in self._subscriptions:
                (subscription.queue.resume if started else subscription.queue.pause)(_STOPPED)

    def send(self, outgoing: OutgoingMessage) -> str:
        if self.mode is AckMode.TRANSACTED:
            return run_blocking(self._transaction.send(outgoing, block))
        return run_blocking(self.engine.send(outgoing, self.engine.options.deadline(), block))

    def subscribe(self, config: ConsumerConfig) -> Subscription:
        policy = RedeliveryPolicy(self.engine.options.retry, f"The consumer of {config.destination}", logger)
        subscription = self.engine.subscribe(config, lambda _: policy)
        with self._lock:
            self._subscriptions.append(subscription)
            self.set_started(self._is_started)
        try:
            subscription.open_by(self.engine.options.deadline()).result()
        except BaseException:
            self._close([subscription])
            raise
        return subscription

    def unsubscribe(self, subscription: Subscription) -> None:
        with self._lock:
            if self.mode is AckMode.TRANSACTED and subscription in self._unsettled.values():
                subscription.stop_taking()
                self._retired.append(subscription)
                return
        self._close([subscription]).result()

    def hand_out(self, subscription: Subscription, delivery: Delivery) -> Message:
        message = delivery.read()
        if self.mode in (AckMode.CLIENT, AckMode.INDIVIDUAL):
            message.on_acknowledge = partial(self._acknowledge, subscription, delivery)
        self._unsettled[delivery] = subscription
        delivery.seen = True
        if not self._acknowledges_itself:
            subscription.keep(delivery)
        return message

    def take_back(self, subscription: Subscription, deliveries: list[Delivery]) -> None:
        """The application never got these."""
        for delivery in deliveries:
            self._unsettled.pop(delivery, None)
        subscription.queue.put_back(deliveries)

    def handled(self, delivery: Delivery) -> None:
        """`receive` is about to return this message, or its listener has returned, and has not called `recover`."""
        if self._acknowledges_itself and self._unsettled.pop(delivery, None) is not None:
            delivery.ack()

    def failed(self, delivery: Delivery, error: BaseException) -> None:
        """Its listener raised. Whatever acknowledged or committed next would consume the message, unhandled."""
        if delivery not in self._unsettled:
            logger.error("The message listener failed on %r, which it had settled", delivery.read(), exc_info=error)
        if self.mode is AckMode.TRANSACTED:  # also after the listener's own commit, since it may have sent more
            self.roll_back("The transaction was rolled back, since a listener failed.", (delivery, error))
        elif self._unsettled.pop(delivery, None):
            run_blocking(delivery.fail(error, block))

    def commit(self) -> None:
        received, transaction = self._take_unsettled(), self._transaction
        self._transaction = self.engine.transaction()
        try:
            transaction.commit(received).result()
        except JmsError as error:
            self._redeliver(received, str(error))
            raise
        finally:
            self._close_retired()

    def roll_back(self, reason: str, culprit: tuple[Delivery, BaseException] | None = None) -> None:
        self._transaction.rollback()
        self._transaction = self.engine.transaction()
        self._redeliver(self._take_unsettled(), reason, culprit)
        self._close_retired()

    def close(self) -> Future[None]:
        self._transaction.rollback()
        return self._close(self._subscriptions.copy())

    def _acknowledge(self, subscription: Subscription, delivery: Delivery) -> None:
        if subscription not in self._subscriptions:
            raise ClosedError(
                "The message's consumer is closed, which gave back what was not acknowledged. Acknowledge first."
            )
        if self.mode is AckMode.CLIENT:
            covered = self._take_unsettled()
        else:
            covered = [delivery] if self._unsettled.pop(delivery, None) else []
        for each in covered:
            each.ack()
        if lost := _count_lost(covered):
            raise JmsConnectionError(
                f"{lost} message(s) could not be acknowledged, because the link that they came on was lost. "
                "The broker delivers them again."
            )

    def _take_unsettled(self) -> list[Delivery]:
        unsettled, self._unsettled = self._unsettled, {}
        return list(unsettled)

    def _redeliver(
        self, deliveries: list[Delivery], reason: str, culprit: tuple[Delivery, BaseException] | None = None
    ) -> None:
        queues = [subscription.queue for subscription in self._subscriptions.copy()]
        for queue in queues:
            queue.pause(_ROLLING_BACK)  # until all are back in their places
        try:
            for delivery in deliveries:
                cause = f"Gave up after {delivery.failures + 1} deliveries. {reason}"
                run_blocking(delivery.fail(culprit[1] if culprit and culprit[0] is delivery else cause, block))
        finally:
            for queue in queues:
                queue.resume(_ROLLING_BACK)

    def _close_retired(self) -> None:
        if self._retired:
            self._close(self._retired.copy()).result()

    def _close(self, subscriptions: list[Subscription]) -> Future[None]:
        """The future is that of the last one, whose removal the broker answers last."""
        with self._lock:
            self._subscriptions = [each for each in self._subscriptions if each not in subscriptions]
            self._retired = [each for each in self._retired if each not in subscriptions]
            for delivery, subscription in self._unsettled.copy().items():
                if subscription in subscriptions:
                    self._unsettled.pop(delivery, None)
        closed = Future.of(None)
        for subscription in subscriptions:
            subscription.stop_taking()
            run_blocking(subscription.save_retries(block))
            closed = subscription.close()
        return closed


def _count_lost(deliveries: list[Delivery]) -> int:
    """How many came on a lost link, and have not been received again since."""
    lost = {each.read().message_id for each in deliveries if each.is_stale}
    return len(lost and lost - {each.read().message_id for each in deliveries if not each.is_stale})
