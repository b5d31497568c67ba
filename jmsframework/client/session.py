"""The one door to the client. Every method is for any thread, and hands its work to the I/O thread."""

import time
from collections.abc import AsyncGenerator, Sequence
from typing import TypeVar

from jmsframework.client.conditions import Conditions
from jmsframework.client.delivery import Delivery
from jmsframework.client.dialects import Dialect
from jmsframework.client.handler_commit import HandlerCommit
from jmsframework.client.inspector import Inspector
from jmsframework.client.link.connection import Connection
from jmsframework.client.listening import ListenerSubscription
from jmsframework.client.messages import OutgoingMessage
from jmsframework.client.options import ConnectionOptions
from jmsframework.client.receiving.config import ConsumerConfig
from jmsframework.client.receiving.consumer import Consumer
from jmsframework.client.receiving.requests import REPLY_TIMEOUT_PROPERTY
from jmsframework.client.replies import Replies
from jmsframework.client.sending.acceptance import AcceptanceTracker
from jmsframework.client.sending.sender import Sender
from jmsframework.client.spares import Spares, make_way_for
from jmsframework.client.subscription import PolicyChoice, Subscription
from jmsframework.client.transaction import Transaction
from jmsframework.concurrency.future import Future, drive
from jmsframework.concurrency.waiting import Wait, block
from jmsframework.model.destination import Destination
from jmsframework.model.errors import IllegalStateError, JmsError, JmsTimeoutError
from jmsframework.model.java_types import Long
from jmsframework.model.message import Message
from jmsframework.wire.commands import ConsumerInfo, RemoveSubscriptionInfo

D = TypeVar("D", bound=Destination)
S = TypeVar("S", bound=Subscription)

_BROWSER_PREFETCH = 100
# A link that takes longer over a round trip is blocked, and nobody should wait for it.
_FLUSH_SECONDS = 1.0


class Session:
    """A connection to a broker, with all that can be done on it. It starts to connect when it is made.

    Any number of threads may send, receive and run transactions on one. It outlives the loss of a link.
    """

    def __init__(
        self, options: ConnectionOptions, client_id: str | None = None, *, for_one_destination: bool = False
    ) -> None:
        connection = self._connection = Connection(options.with_detour(), client_id)
        self.options = connection.options
        #: Settled after the first try: connected with its queues declared, or still trying, or failed for good.
        self.first_attempt = connection.first_attempt
        #: Settled, with the reason, once it is closed or has failed for good.
        self.ended = connection.ended
        self._io = connection.io
        self._tracker = AcceptanceTracker(connection, may_block=for_one_destination)
        self._sender = Sender(self._tracker)
        self._replies = Replies(self._tracker, self._sender)
        #: Pull consumers that a loop of receives will soon want again.
        self.spares = Spares(connection)
        self._overdue_flush: Future[None] = Future.of(None)
        connection.senders += [self._tracker, self._sender.windows, self._sender, self._replies]
        connection.open()

    # Sending

    async def send(self, outgoing: OutgoingMessage, deadline: float, wait: Wait, confirm: bool = False) -> str:
        """Gives the message id. A persistent message is on the broker's disk by then.

        With `confirm`, any other message has reached the broker too.
        """
        message = outgoing.encode(self._connection.new_message_id(), self.options.compress)
        sent = self._sender.send(message, deadline, wait is block, confirm=confirm)
        return str(await wait(sent) if sent else message.message_id)

    def request(self, outgoing: OutgoingMessage, deadline: float) -> tuple[str, Future[Delivery]]:
        """Gives the request's id and its reply. To stop waiting for the reply, fail that future."""
        seconds = deadline - time.monotonic()
        outgoing.message.properties[REPLY_TIMEOUT_PROPERTY] = Long(
            max(1, round(seconds * 1000)) if seconds < 2**40 else 0
        )
        message = outgoing.encode(self._connection.new_message_id(), self.options.compress)
        reply: Future[Delivery] = Future()
        self._io.drive(self._replies.request(message, deadline, reply))
        return str(message.message_id), reply

    def transaction(self, deliveries: Sequence[Delivery] = (), commits: HandlerCommit | None = None) -> Transaction:
        return Transaction(self._tracker, deliveries, commits)

    def is_slow_for(self, destination: Destination, *, in_transaction: bool) -> bool:
        """Whether a session for that one destination would be faster, and its sends could overtake none of ours."""
        channel = self._connection.channel
        if channel is None or not channel.dialect.can_send_blind:
            return False
        if not (in_transaction or channel.dialect.drops_repeated_sends):
            return False  # a blocked link gets ended, and the sends that were on it are repeated
        return type(destination) in channel.dialect.needs_blind_sends and not self._sender.windows.is_open(destination)

    def flush(self) -> Future[bool] | None:
        """Have the broker read the unconfirmed sends and closed consumers so far, so that another session sees them."""
        channel = self._connection.channel
        has_posted = (self._connection.consumers or self._sender.windows.were_used) and not self._io.is_up_to_date()
        if channel is None or (not has_posted and channel.last_unsettled <= channel.last_answered):
            return None
        return self._io.drive(self._flush())

    # Receiving

    def subscribe(self, config: ConsumerConfig, policy_for: PolicyChoice | None = None) -> Subscription:
        """Messages come ahead of being taken. Open the subscription to begin."""
        return self._after_spares(Subscription(self._tracker, config, policy_for))

    def listen(
        self, config: ConsumerConfig, policy_for: PolicyChoice, conditions: Conditions, parking_prefix: str
    ) -> ListenerSubscription:
        """A subscription for a listener's workers."""
        return self._after_spares(ListenerSubscription(self._tracker, config, policy_for, conditions, parking_prefix))

    def pull(self, source: Destination, selector: str | None = None, prefetch: int = 0) -> Subscription:
        """A subscription that takes from a queue only what is asked for, so that other consumers get the rest."""
        return self.subscribe(
            ConsumerConfig(destination=source, selector=selector, prefetch=prefetch, user_may_fix_prefetch=False)
        )

    async def browse(self, queue: Destination, selector: str | None, wait: Wait) -> AsyncGenerator[Message, None]:
        """A queue's messages, none of them consumed."""
        config = ConsumerConfig(destination=queue, selector=selector, browser=True, prefetch=_BROWSER_PREFETCH)
        browser = self.subscribe(config)
        try:
            await wait(browser.open_by(self.options.deadline()))
            while deliveries := await browser.receive(self.options.send_timeout, wait, _BROWSER_PREFETCH):
                for delivery in deliveries:
                    delivery.ack()  # consumes nothing, but makes room for the next
                for delivery in deliveries:
                    yield delivery.read()
        finally:
            browser.close()

    # Destinations

    def create_temporary(self, kind: type[D]) -> Future[D]:
        return self._io.drive(self._connection.create_temporary(kind, self.options.deadline()))

    def owns(self, destination: Destination) -> bool:
        """Whether it is one of this session's temporary destinations."""
        return destination.is_temporary and destination.name.startswith(self._connection.id.value)

    def delete_destination(self, destination: Destination) -> Future[None]:
        if any(info.destination == destination for info in self._consumer_infos()):
            raise IllegalStateError(f"{destination} still has a consumer. Close that first.")
        return self._io.drive(self._connection.delete_destination(destination, self.options.deadline()))

    def delete_subscription(self, name: str) -> Future[None]:
        """Delete a durable subscription and its messages."""
        connection = self._connection
        if any(info.subscription_name == name for info in self._consumer_infos()):
            raise IllegalStateError(
                f"The subscription {name!r} is in use. Close its consumer, and end that session's transaction."
            )

        def removal() -> RemoveSubscriptionInfo:
            return RemoveSubscriptionInfo(
                connection_id=connection.id, subscription_name=name, client_id=connection.client_id
            )

        return self._io.drive(connection.ask(removal, self.options.deadline()))

    # The connection

    def connected(self) -> Future[Dialect]:
        """Wait for a link as long as a send would, and tell what its broker can do."""
        return self._io.drive(self._dialect(self.options.deadline()))

    @property
    def inspector(self) -> Inspector:
        return Inspector(self._connection)

    def ping(self, deadline: float) -> Future[None]:
        """Fails unless the broker answers by then, and at once if the link is known to be down."""
        return self._io.drive(self._ping(deadline))

    @property
    def problem(self) -> JmsError | None:
        """Why there is no link."""
        return None if self._connection.channel else self._connection.copy_of_problem()

    @property
    def address(self) -> str:
        """The broker that it is connected to, or else its URL. Without credentials or options."""
        channel = self._connection.channel
        return str(channel.endpoint if channel else self.options.url)

    @property
    def links_made(self) -> int:
        return self._connection.links_made

    @property
    def reconnects(self) -> int:
        return max(0, self._connection.links_made - 1)

    @property
    def awaits_replies(self) -> bool:
        return self._replies.are_awaited

    @property
    def is_inherited(self) -> bool:
        """True in a forked child, where the connection is the parent's and cannot be used."""
        return self._io.inherited

    def close(self, deadline: float | None = None) -> Future[None]:
        """Finish the sends under way, give back what was not consumed, and leave. Never fails."""
        return self._connection.close(deadline)

    def _after_spares(self, subscription: S) -> S:
        make_way_for(subscription, self.options)
        return subscription

    def _consumer_infos(self) -> list[ConsumerInfo]:
        return [each.info for each in self._connection.consumers.copy() if isinstance(each, Consumer)]

    # What follows runs on the I/O thread.

    async def _dialect(self, deadline: float) -> Dialect:
        return (await self._connection.connected(deadline)).dialect

    async def _ping(self, deadline: float) -> None:
        await self._io.within(self.first_attempt, deadline)
        if self._connection.channel and not await self._io.within(drive(self._connection.round_trip()), deadline):
            raise JmsTimeoutError(f"The broker at {self.address} is silent. It is frozen, or the network is down.")
        if problem := self.problem:
            raise problem

    async def _flush(self) -> bool:
        channel = self._connection.channel
        if channel is None or channel.last_unsettled <= channel.last_answered or not self._overdue_flush.done:
            return False
        round_trip = drive(self._connection.round_trip())
        if not (in_time := await self._io.within(round_trip, time.monotonic() + _FLUSH_SECONDS)):
            self._overdue_flush = round_trip
        return in_time
