"""Where dead letters go."""

import logging
import time
from collections.abc import Iterator
from contextlib import aclosing, suppress

from jmsframework.admin.dead_letters import is_named_for_dead_letters
from jmsframework.client import ConsumerConfig, RedeliveryPolicy, to_artemis
from jmsframework.concurrency.logs import SafeLogger
from jmsframework.concurrency.waiting import block, run_blocking
from jmsframework.doctor.findings import Finding, Status
from jmsframework.doctor.workspace import Workspace
from jmsframework.model.destination import Destination
from jmsframework.model.errors import JmsSecurityError
from jmsframework.model.message import TextMessage
from jmsframework.model.retry import Retry

_CHECK = "dead letters"
_MOST_NAMED = 3
_PAGE = 200
_MOVE_SECONDS = 2.0

# Giving the message up is no error here, so it is not logged.
_unheard = SafeLogger(logging.Logger(__name__, logging.CRITICAL))


def describe_dead_letters(workspace: Workspace) -> Iterator[Finding]:
    """A broker does not tell its policy, so this goes by the queues that it has made so far."""
    shared = workspace.dialect.dead_letter_queue
    if workspace.dialect.has_management_address:  # there a listener writes every letter itself
        detail = f"They go to Artemis's {to_artemis(shared).name}, which the client calls {shared.name}."
        yield Finding(_CHECK, Status.OK, detail, value=[shared.name])
        return
    others = [each for each in _likely_dead_letter_queues(workspace.existing_queues) if each != shared]
    if others:
        more = f" and {len(others) - _MOST_NAMED} more" if len(others) > _MOST_NAMED else ""
        named = ", ".join(each.name for each in others[:_MOST_NAMED])
        detail = f"The broker has {named}{more}. Queues with no such policy use {shared.name}."
    else:
        detail = f"They go to {shared.name}, unless the broker has a policy that shows in no queue yet."
    value = [each.name for each in (shared, *others)]
    yield Finding(_CHECK, Status.OK, f"{detail} --dead-letter tries it.", value=value)


def try_dead_letter(workspace: Workspace) -> Iterator[Finding]:
    """Give a message up as a listener would, find it, and take it away again."""
    queue = workspace.new_queue()
    workspace.send(queue, TextMessage("jms doctor", correlation_id=workspace.token), persistent=True)
    policy = RedeliveryPolicy(Retry(), "jms doctor", _unheard)
    consumer = workspace.session.subscribe(ConsumerConfig(destination=queue), lambda _: policy)
    try:
        consumer.open_by(workspace.session.options.deadline()).result()
        run_blocking(workspace.take(consumer).reject("A trial, which is safe to delete.", block))
    finally:
        consumer.close().result()

    deadline = time.monotonic() + _MOVE_SECONDS  # a broker may move it after it has answered
    while (finding := _look_for_trial(workspace, queue)).status is not Status.OK and time.monotonic() < deadline:
        time.sleep(_MOVE_SECONDS / 8)
    yield finding


def _look_for_trial(workspace: Workspace, source: Destination) -> Finding:
    its_own = [each for each in workspace.inspector.queues().result() if source.name in each.name and each != source]
    for candidate in dict.fromkeys([*its_own, *workspace.dialect.own_dead_letter_queues(source)]):
        if _first_letters(workspace, workspace.claim(candidate)):
            pattern = candidate.name.replace(source.name, "<queue>")
            return Finding(_CHECK, Status.OK, f"Each queue has its own, {pattern}.", value=[pattern])
    shared = workspace.dialect.dead_letter_queue
    letters = _first_letters(workspace, shared)
    if letters and workspace.token in letters:
        with workspace.consumer(shared, f"JMSCorrelationID = '{workspace.token}'") as consumer:
            workspace.receive(consumer)
        return Finding(_CHECK, Status.OK, f"They go to {shared.name}.", value=[shared.name])
    detail = (
        f"A trial letter is not on {shared.name}, as far as this login can see it. The broker discards dead letters, "
        f"delivers them again, or keeps them elsewhere. Its correlation id is {workspace.token}."
    )
    cure = "In the <policyEntry>: <deadLetterStrategy><sharedDeadLetterStrategy/></deadLetterStrategy>"
    is_certain = letters is not None and len(letters) < _PAGE
    return Finding(_CHECK, Status.FAILED if is_certain else Status.UNKNOWN, detail, cure)


def _first_letters(workspace: Workspace, queue: Destination) -> list[str | None] | None:
    """The correlation ids of as many as a selector would see, or None if this login may not look."""

    async def browse() -> list[str | None]:
        ids = []
        async with aclosing(workspace.session.browse(queue, None, block)) as letters:
            async for letter in letters:
                ids.append(letter.correlation_id)
                if len(ids) == _PAGE:
                    break
        return ids

    with suppress(JmsSecurityError):
        return run_blocking(browse())
    return None


def _likely_dead_letter_queues(queues: frozenset[Destination]) -> list[Destination]:
    return sorted((each for each in queues if is_named_for_dead_letters(each)), key=str)
