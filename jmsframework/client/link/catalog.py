"""Asks the broker which queues it has. For the I/O thread."""

from jmsframework.client.link.channel import Channel
from jmsframework.client.link.connection import Connection
from jmsframework.model.destination import Destination, Topic
from jmsframework.model.errors import JmsSecurityError
from jmsframework.wire.commands import ConsumerInfo, DestinationInfo, MessageDispatch, RemoveInfo

_ADVISORIES = Topic("ActiveMQ.Advisory.Queue")
_MOST_QUEUES = 32767


async def list_queues(connection: Connection, channel: Channel) -> frozenset[Destination]:
    """Empty if the broker does not tell. ActiveMQ names them all to each new consumer of an advisory topic."""
    queues: set[Destination] = set()

    def note(dispatch: MessageDispatch) -> None:
        if dispatch.message and isinstance(about := dispatch.message.data_structure, DestinationInfo):
            queues.add(about.destination)

    if not channel.dialect.carries_every_body:
        return frozenset()
    consumer_id = connection.new_consumer_id()
    # With synchronous dispatch they come ahead of the answer, so no time-out has to mark the end.
    info = ConsumerInfo(
        consumer_id=consumer_id, destination=_ADVISORIES, prefetch_size=_MOST_QUEUES, dispatch_async=False
    )
    channel.consumers[consumer_id.value] = note
    try:
        await channel.ask(info, connection.options.deadline())
    except JmsSecurityError:
        return frozenset()
    finally:
        del channel.consumers[consumer_id.value]
        channel.ask(RemoveInfo(object_id=consumer_id), connection.options.deadline())
    return frozenset(queues)
