"""Artemis's figures, from its management address. That answers a message as a call of the broker's JMX operation."""

import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import count

import orjson

from jmsframework.admin.session import AdminSession
from jmsframework.client import MANAGEMENT_ADDRESS, from_artemis
from jmsframework.model.destination import Destination, Queue, Topic
from jmsframework.model.errors import BrokerError, JmsTimeoutError
from jmsframework.model.message import TextMessage

_LIST_QUEUES = {"_AMQ_ResourceName": "broker", "_AMQ_OperationName": "listQueues"}
# Artemis fails the whole call if a queue goes while it is being listed, as temporary ones keep doing.
_LASTING_QUEUES = '{"field": "temporary", "operation": "EQUALS", "value": "false"}'
_TRIES = 3
_PAGE = 1000
# A durable subscription's queue is its client id and its name, in each of which a dot is escaped.
_SUBSCRIPTION = re.compile(r"((?:[^.\\]|\\.)+)\.((?:[^.\\]|\\.)+)")


@dataclass(frozen=True, slots=True)
class ArtemisQueue:
    """Artemis has a queue for each subscription to a topic too."""

    destination: Destination
    depth: int
    consumers: int
    enqueued: int
    dequeued: int
    selector: str | None
    #: The client id and the name, if it is a durable subscription.
    subscription: tuple[str, str] | None


def list_queues(session: AdminSession) -> list[ArtemisQueue]:
    """Raises JmsSecurityError unless the user has the `manage` permission."""
    for _ in range(_TRIES - 1):
        with suppress(BrokerError):
            return _list_queues(session)
    return _list_queues(session)


def _list_queues(session: AdminSession) -> list[ArtemisQueue]:
    rows: list[dict[str, str]] = []
    with session.temporary_queue() as answers, session.reader(answers) as reader:
        for page in count(1):
            arguments = orjson.dumps([_LASTING_QUEUES, page, _PAGE]).decode()
            session.send(MANAGEMENT_ADDRESS, TextMessage(arguments, properties=dict(_LIST_QUEUES), reply_to=answers))
            answer = next(reader.until_silent(session.patience), None)
            if answer is None:
                raise JmsTimeoutError("The broker's statistics did not arrive in time. Try again.")
            answer.ack()
            found = _read_page(answer.read().body)
            rows += found
            if len(found) < _PAGE:
                break
    return list(map(_queue, rows))


def _read_page(body: str) -> list[dict[str, str]]:
    """The answer is a list of one text: JSON, or else why the call failed."""
    try:
        return list(orjson.loads(orjson.loads(body)[0])["data"])
    except (ValueError, LookupError, TypeError):
        raise BrokerError(f"Artemis did not list its queues: {body!s:.300}") from None


def _queue(row: dict[str, str]) -> ArtemisQueue:
    name, address = row["name"], row["address"]
    destination, subscription = from_artemis(Queue(name)), None
    if row["routingType"] == "MULTICAST" and from_artemis(Queue(f"{address}::{name}")) != Queue(name):
        destination = Topic(address)
        if row["durable"] == "true" and (found := _SUBSCRIPTION.fullmatch(name)):
            client_id, subscription_name = (re.sub(r"\\(.)", r"\1", part) for part in found.groups())
            subscription = client_id, subscription_name
    depth, consumers, enqueued, dequeued = (
        int(row[key]) for key in ("messageCount", "consumerCount", "messagesAdded", "messagesAcked")
    )
    return ArtemisQueue(destination, depth, consumers, enqueued, dequeued, row["filter"] or None, subscription)
