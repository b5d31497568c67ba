"""One temporary queue for the replies to all of a connection's requests."""

import logging

from jmsframework.client.connection import Connection
from jmsframework.client.consumer import TOPIC_PREFETCH, Consumer, Delivery, Sink, describe_consumer
from jmsframework.concurrency.future import Future, drive
from jmsframework.model.destination import TemporaryQueue
from jmsframework.model.errors import IllegalStateError, JmsError, JmsTimeoutError
from jmsframework.wire.commands import WireMessage

logger = logging.getLogger(__name__)


class Replies(Sink):
    """For the I/O thread."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._queue: Future[TemporaryQueue] | None = None
        self._expected: dict[str, Future[Delivery]] = {}

    @property
    def are_awaited(self) -> bool:
        return bool(self._expected)

    async def request(self, message: WireMessage, deadline: float) -> Delivery:
        """Send a message with our reply queue on it, and give its reply."""
        # Responders echo either the correlation id or the message id, so both are expected.
        message.correlation_id = message.correlation_id or str(message.message_id)
        keys = {message.correlation_id, str(message.message_id)}
        if message.correlation_id in self._expected:
            raise IllegalStateError(
                f"A request with the correlation id {message.correlation_id!r} still awaits its reply. "
                "Give each its own id, or none."
            )
        reply: Future[Delivery] = Future()
        self._expected.update(dict.fromkeys(keys, reply))
        reply.on_done(lambda: [self._expected.pop(key) for key in keys])
        try:
            message.reply_to = await self._reply_queue(deadline)
            send_by = min(deadline, self._connection.options.deadline())
            if not reply.done and (sent := self._connection.sender.send(message, send_by)):
                await sent
        except JmsError as error:
            reply.fail(error)
        self._connection.io.unless_done(reply, deadline, lambda: reply.fail(_no_reply(message)))
        return await reply

    def abandon(self, request: WireMessage) -> None:
        """Its caller no longer waits, and may use its correlation id again."""
        if reply := self._expected.get(str(request.message_id)):
            reply.fail(_no_reply(request))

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
        info, _ = describe_consumer(self._connection, queue)
        info.prefetch_size = TOPIC_PREFETCH
        await Consumer(self._connection, info, self).open_by(deadline)
        return queue

    def deliver(self, deliveries: list[Delivery]) -> None:
        for delivery in deliveries:
            correlation_id = delivery.message.correlation_id
            if reply := self._expected.get(correlation_id or ""):
                reply.succeed(delivery)
            elif correlation_id is None:
                logger.warning("Dropped a reply with no correlation id. The responder must copy the request's.")
            delivery.consumer.acknowledge(delivery)

    def ended(self, error: JmsError) -> None:
        for reply in list(self._expected.values()):
            reply.fail(error)


def _no_reply(request: WireMessage) -> JmsTimeoutError:
    return JmsTimeoutError(
        f"No reply came in time to the request {request.message_id} on {request.destination}, which may still "
        "be handled. Check that a listener answers there, or raise the timeout."
    )
