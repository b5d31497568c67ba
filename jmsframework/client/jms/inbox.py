"""One JMS consumer's messages: those that wait for it, and those that it holds unacknowledged."""

import logging
from collections.abc import Iterable, Sequence
from functools import partial

from jmsframework.client.connection import Connection
from jmsframework.client.consumer import Delivery
from jmsframework.client.dead_letters import dead_letter
from jmsframework.client.receiver import Receiver
from jmsframework.concurrency.future import Future, drive
from jmsframework.model.errors import ClosedError, JmsError, UnsupportedError
from jmsframework.wire.commands import AckType, ConsumerInfo

logger = logging.getLogger(__name__)


class Inbox(Receiver):
    """For the I/O thread."""

    def __init__(self, connection: Connection, info: ConsumerInfo) -> None:
        super().__init__(connection, info)
        #: Handed to the application and not yet settled, in that order.
        self.held: dict[Delivery, None] = {}
        #: Closed by the application, but kept subscribed for the transaction that holds its messages.
        self.is_retired = False
        self._uncredited: list[Delivery] = []
        self._is_started = True

    def set_started(self, started: bool) -> None:
        if started != self._is_started:
            self._is_started = started
            (self.resume if started else self.pause)()

    def stop_taking(self) -> None:
        self._answer([])

    def hold(self, delivery: Delivery, *, make_room: bool) -> None:
        """With `make_room`, what is held stops counting against the prefetch."""
        self.held[delivery] = None
        prefetch = self.consumer.info.prefetch_size
        if not self.consumer.broker_redelivers:
            self.consumer.acknowledge(delivery)  # only our own copy can ever be delivered again
        elif make_room and prefetch and not delivery.seen:
            self._uncredited.append(delivery)
            # ActiveMQ reads a backlog in pages of 200, and may not turn the page until some ack wakes it.
            if 2 * len(self._uncredited) >= prefetch or not self._waiting:
                self._credit()
        delivery.seen = True

    def release(self) -> list[Delivery]:
        held, self.held = list(self.held), {}
        return held

    def acknowledge(self, deliveries: Iterable[Delivery]) -> None:
        for delivery in deliveries:
            self.held.pop(delivery, None)
            self.consumer.acknowledge(delivery)
        if self.held:
            # ActiveMQ takes one credit back for each ack, also for a message that never earned one.
            self._credit()

    async def redeliver(self, deliveries: Sequence[Delivery], cause: str) -> None:
        """Count a failure for each. Have them taken again after the delay, or dead-letter them."""
        retry = self._connection.options.retry
        live = [delivery for delivery in deliveries if not delivery.is_stale]
        for delivery in live:
            delivery.failures += 1
        self.pause()
        again = [each for each in live if retry.allows(each.failures) or not await self._give_up(each, cause)]
        if again:
            self._put_back_after(retry.delay_after(again[0].failures), again)
        self.resume()

    def retire(self) -> None:
        self.is_retired = True
        self.ended(ClosedError("The consumer is closed."))
        self.consumer.set_prefetch(0)

    def check_room(self) -> None:
        """Raise if no message can come, where waiting would look like an empty destination."""
        prefetch = self.consumer.info.prefetch_size
        if (
            self._connection.options.uses_stomp
            and self.consumer.broker_redelivers
            and len(self.held) >= prefetch
            and sum(not delivery.is_stale for delivery in self.held) >= prefetch
        ):
            raise UnsupportedError(
                f"Over STOMP a consumer can hold only its prefetch of {prefetch} unacknowledged messages. "
                "Commit or acknowledge sooner, raise jms.prefetchPolicy.all, or use a tcp:// URL."
            )

    def _credit(self) -> None:
        self.consumer.report(self._uncredited, AckType.DELIVERED)
        self._uncredited = []

    def _put_back_after(self, delay: float, deliveries: list[Delivery]) -> None:
        io = self._connection.io
        if delay and self._connection.options.non_blocking_redelivery:
            io.call_later(delay, self.put_back, deliveries)
            return
        if delay:
            self.pause()
            io.call_later(delay, self.resume)
        self.put_back(deliveries)

    async def _give_up(self, delivery: Delivery, cause: str) -> bool:
        message = delivery.message
        try:
            await dead_letter(delivery, f"Gave up after {delivery.failures} deliveries. {cause}")
        except JmsError as error:
            logger.error("Cannot dead-letter message %s, so it is delivered again. %s", message.message_id, error)
            return False
        logger.warning("Dead-lettered message %s from %s. %s", message.message_id, message.destination, cause)
        return True


Taken = tuple[Inbox, Delivery]


def take_first(inboxes: Iterable[Inbox], timeout: float, outcome: Future[Taken | None]) -> None:
    """Settle `outcome` with the first message that any of them has. Settling it from outside ends the wait."""

    def settle(inbox: Inbox, take: Future[list[Delivery]]) -> None:
        if take.error is not None:
            outcome.fail(take.error)
        else:
            outcome.succeed(next(((inbox, delivery) for delivery in take.result()), None))

    for inbox in inboxes:
        if outcome.done:
            return
        take = drive(inbox.take(timeout))
        if not take.done:
            outcome.on_done(inbox.stop_taking)
        take.on_done(partial(settle, inbox, take))
