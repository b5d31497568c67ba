"""The features that a broker may have off, and that it says nothing about when a client relies on them."""

from collections.abc import Iterator

from jmsframework.admin.artemis import list_queues
from jmsframework.admin.session import AdminSession
from jmsframework.client import DELAY_PROPERTY
from jmsframework.doctor.findings import Finding, Status
from jmsframework.doctor.workspace import PREFIX, Workspace
from jmsframework.model.destination import Queue, Topic
from jmsframework.model.errors import JmsSecurityError
from jmsframework.model.message import MapMessage, Message, TextMessage

_LAST = "last"


def check_temporary_queues(workspace: Workspace) -> Iterator[Finding]:
    try:
        with workspace.consumer(queue := workspace.new_temporary_queue()) as consumer:
            workspace.send(queue)
            workspace.receive(consumer)
    except JmsSecurityError:
        detail = "This login may not use them, so send_and_receive and jms stats will not work."
        cure = '<tempDestinationAuthorizationEntry read="GROUP" write="GROUP" admin="GROUP"/>'
        if workspace.dialect.has_management_address:
            cure = "Give it createAddress, createNonDurableQueue, send and consume on their addresses."
        yield Finding("temporary queues", Status.WARNING, detail, cure, False)
    else:
        yield Finding("temporary queues", Status.OK, "They work, and so will send_and_receive.", value=True)


def check_delay(workspace: Workspace) -> Iterator[Finding]:
    with workspace.consumer(queue := workspace.any_new_queue()) as consumer:
        workspace.send(queue, delay=0.05)
        message = workspace.receive(consumer)
    if DELAY_PROPERTY in message.properties:  # a scheduler takes it off
        detail = "The broker delivers a delayed message at once. Our listeners hold it back, and other clients do not."
        yield Finding("delay", Status.WARNING, detail, '<broker schedulerSupport="true">', False)
    else:
        yield Finding("delay", Status.OK, "The broker holds a delayed message until it is due.", value=True)


def check_priority(workspace: Workspace) -> Iterator[Finding]:
    queue = workspace.new_queue()
    for priority in (1, 9):
        workspace.send(queue, priority=priority)
    with workspace.consumer(queue) as consumer:
        first, _ = workspace.receive(consumer), workspace.receive(consumer)
    if first.priority == 9:
        yield Finding("priority", Status.OK, "An urgent message passes a backlog.", value=True)
    else:
        detail = "A backlog stays first in, first out, on queues that have no policy of their own."
        cure = '<policyEntry queue="&gt;" prioritizedMessages="true"/>'
        yield Finding("priority", Status.WARNING, detail, cure, False)


def check_statistics(workspace: Workspace) -> Iterator[Finding]:
    lack = "so jms stats and the console show only what a browse can tell."
    if not workspace.dialect.carries_every_body:
        yield Finding("statistics", Status.WARNING, f"STOMP cannot carry them, {lack}", "Use a tcp:// URL.", False)
        return
    if workspace.dialect.has_management_address:
        yield _check_management(workspace, lack)
        return
    with workspace.consumer(queue := workspace.any_new_queue()) as consumer:
        try:
            # The plugin goes by the start of the name. Without the plugin, the broker makes a topic of it.
            question = workspace.claim(Topic(f"ActiveMQ.Statistics.Broker.{workspace.token}"))
            workspace.send(question, Message(reply_to=queue))
        except JmsSecurityError:
            cure = '<authorizationEntry topic="ActiveMQ.Statistics.&gt;" write="GROUP" admin="GROUP"/>'
            yield Finding("statistics", Status.WARNING, f"This login may not ask for them, {lack}", cure, False)
            return
        workspace.send(queue)  # the answer has come by now if it ever will, so no time-out has to pass
        answer = workspace.receive(consumer)
    if isinstance(answer, MapMessage):
        yield Finding("statistics", Status.OK, "The broker gives them to jms stats and the console.", value=True)
    else:
        cure = "<plugins><statisticsBrokerPlugin/></plugins>"
        yield Finding("statistics", Status.WARNING, f"The broker gives none, {lack}", cure, False)


def _check_management(workspace: Workspace, lack: str) -> Finding:
    try:
        list_queues(AdminSession(workspace.session))
    except JmsSecurityError:
        cure = 'For activemq.management.#: <permission type="manage" roles="GROUP"/>'
        return Finding("statistics", Status.WARNING, f"This login may not ask for them, {lack}", cure, False)
    return Finding("statistics", Status.OK, "The broker gives them to jms stats and the console.", value=True)


def check_virtual_topics(workspace: Workspace, *, are_needed: bool) -> Iterator[Finding]:
    topic = workspace.claim(Topic(f"VirtualTopic.{PREFIX}.{workspace.token}"))
    queue = workspace.claim(Queue(f"Consumer.doctor.{topic.name}"))
    with workspace.consumer(queue) as consumer:
        workspace.send(topic)
        workspace.send(queue, TextMessage(_LAST))
        do_work = workspace.receive(consumer).body != _LAST
    if do_work:
        yield Finding("virtual topics", Status.OK, "Consumer.*.VirtualTopic.> queues get their events.", value=True)
    else:
        yield Finding(
            "virtual topics",
            Status.FAILED if are_needed else Status.WARNING,
            "A Consumer.*.VirtualTopic.> queue gets nothing of what is sent to its topic.",
            '<broker useVirtualTopics="true">, and among any <virtualDestinations>: '
            '<virtualTopic name="VirtualTopic.&gt;" prefix="Consumer.*."/>',
            False,
        )
