"""One temporary queue for the replies to all of a connection's requests. For the I/O thread."""

from jmsframework.client.delivery import Delivery
from jmsframework.client.receiving.config import LARGEST_PREFETCH, ConsumerConfig
from jmsframework.client.sending.acceptance import AcceptanceTracker
from jmsframework.client.sending.sender import Sender
from jmsframework.client.subscription import Subscription
from jmsframework.concurrency.future import Future, drive
from jmsframework.concurrency.logs import get_logger
from jmsframework.model.destination import TemporaryQueue
from jmsframework.model.errors import ClosedError, IllegalStateError, JmsError, JmsTimeoutError
from jmsframework.wire.commands import WireMessage

logger = get_logger(__name__)


class Replies:
    def __init__(self, tracker: AcceptanceTracker, sender: Sender) -> None:
        self._tracker = tracker
        self._connection = tracker.connection
        self._sender = sender
        self._queue: Future[TemporaryQueue] | None = None
        self._expected: dict[str, Future[Delivery]] = {}

    @property
    def are_awaited(self) -> bool:
        return bool(self._expected)

    async def request(self, message: WireMessage, deadline: float, reply: Future[Delivery]) -> None:
        """Send a message with our reply queue on it. A caller that no longer waits fails `reply`, from any thread."""
        # Responders echo either the correlation id or the message id, so both are expected.
        message.correlation_id = message.correlation_id or str(message.message_id)
        keys = {message.correlation_id, str(message.message_id)}
        try:
            if message.correlation_id in self._expected:
                raise IllegalStateError(
                    f"A request with the correlation id {message.correlation_id!r} still awaits its reply. "
                    "Give each its own id, or none."
                )
            self._expected.update(dict.fromkeys(keys, reply))
            reply.on_done(lambda: [self._expected.pop(key) for key in keys])
            message.reply_to = await self._reply_queue(deadline)
            send_by = min(deadline, self._connection.options.deadline())
            if not reply.done and (sent := self._sender.send(message, send_by)):
                await sent
        except JmsError as error:
            reply.fail(error)
        self._connection.io.unless_done(reply, deadline, lambda: reply.fail(_no_reply(message)))

    async def _reply_queue(self, deadline: float) -> TemporaryQueue:
        # Many requests may wait for the one opening, each until its own deadline.
        if self._queue is None or self._queue.error is not None:
            self._queue = drive(self._open(self._connection.options.deadline()))
        queue = self._queue
        if not await self._connection.io.within(queue, deadline):
            cause = "The broker is frozen." if self._connection.channel else self._connection.problem
            raise JmsTimeoutError(f"There was no reply queue in time, so the request was not sent. {cause}")
        return queue.result()

    async def _open(self, deadline: float) -> TemporaryQueue:
        queue = await self._connection.create_temporary(TemporaryQueue, deadline)
        config = ConsumerConfig(destination=queue, prefetch=LARGEST_PREFETCH, user_may_fix_prefetch=False)
        subscription = Subscription(self._tracker, config, None)
        subscription.queue.on_backlog = lambda: self._hand_out(subscription)
        await subscription.open_by(deadline)
        subscription.ended.on_done(self._fail_all)
        return queue

    def _hand_out(self, subscription: Subscription) -> None:
        while deliveries := subscription.queue.take(LARGEST_PREFETCH):
            for delivery in deliveries:
                correlation_id = delivery.wire.correlation_id
                if reply := self._expected.get(correlation_id or ""):
                    reply.succeed(delivery)
                elif correlation_id is None:
                    logger.warning("Dropped a reply with no correlation id. The responder must copy the request's.")
                delivery.ack()

    def _fail_all(self) -> None:
        for reply in self._expected.copy().values():
            reply.fail(self._connection.copy_of_problem() if self._connection.ended.done else _closed())


def _closed() -> ClosedError:
    return ClosedError("The template was closed before the reply came.")


def _no_reply(request: WireMessage) -> JmsTimeoutError:
    return JmsTimeoutError(
        f"No reply came in time to the request {request.message_id} on {request.destination}, which may still "
        "be handled. Check that a listener answers there, or raise the timeout."
    )
