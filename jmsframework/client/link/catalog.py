"""Asks the broker which queues it has, without creating any. For the I/O thread."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from jmsframework.client.link.channel import Channel
from jmsframework.client.link.connection import Connection
from jmsframework.concurrency.future import Future, first_of
from jmsframework.model.destination import Destination, Queue, Topic
from jmsframework.model.errors import JmsSecurityError
from jmsframework.wire.commands import ConsumerInfo, DestinationInfo, MessageDispatch, RemoveInfo

_ADVISORIES = Topic("ActiveMQ.Advisory.Queue")
_MOST_QUEUES = 32766


async def list_queues(connection: Connection, channel: Channel) -> frozenset[Destination]:
    """Empty if the broker does not tell. ActiveMQ names them to each new consumer of an advisory topic.

    With some settings, such as `gcInactiveDestinations`, it leaves out the dead letter queues that it has made itself.
    """
    queues: set[Destination] = set()

    def note(dispatch: MessageDispatch) -> None:
        if dispatch.message and isinstance(about := dispatch.message.data_structure, DestinationInfo):
            queues.add(about.destination)

    if channel.dialect.carries_every_body:
        # With synchronous dispatch they come ahead of the answer, so no time-out has to mark the end.
        info = ConsumerInfo(
            consumer_id=connection.new_consumer_id(),
            destination=_ADVISORIES,
            prefetch_size=_MOST_QUEUES,
            dispatch_async=False,
        )
        with _consuming(connection, channel, info, note) as subscribed, suppress(JmsSecurityError):
            await subscribed
    return frozenset(queues)


async def find_one_with_messages(
    connection: Connection, channel: Channel, queues: list[Destination]
) -> Destination | None:
    """Browses several at once, since ActiveMQ does not create the parts of a composite destination."""
    first: Future[MessageDispatch] = Future()
    info = ConsumerInfo(
        consumer_id=connection.new_consumer_id(),
        destination=Queue(",".join(queue.name for queue in queues)),
        prefetch_size=1,
        browser=True,
    )
    with _consuming(connection, channel, info, first.succeed) as subscribed, suppress(JmsSecurityError):
        await subscribed
        await connection.io.within(first_of(first, channel.closed), connection.options.deadline())
    return message.destination if first.done and (message := first.result().message) else None


@contextmanager
def _consuming(
    connection: Connection, channel: Channel, info: ConsumerInfo, receive: Callable[[MessageDispatch], None]
) -> Iterator[Future[None]]:
    channel.consumers[info.consumer_id.value] = receive
    try:
        yield channel.ask(info, connection.options.deadline())
    finally:
        del channel.consumers[info.consumer_id.value]
        channel.ask(RemoveInfo(object_id=info.consumer_id), connection.options.deadline())
