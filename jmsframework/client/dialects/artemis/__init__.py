"""ActiveMQ Artemis over OpenWire. It takes Classic's commands, and gives many of them another meaning."""

import re

from jmsframework.client.dialects.activemq import Dialect
from jmsframework.client.dialects.artemis.link import ArtemisLink
from jmsframework.client.dialects.artemis.names import explain_missing_queue
from jmsframework.concurrency.io_thread import IoThread
from jmsframework.model.destination import Queue
from jmsframework.model.errors import InvalidDestinationError, InvalidSelectorError, JmsError
from jmsframework.transport.link import Link
from jmsframework.wire.commands import BrokerInfo, WireMessage

_MISSING_QUEUE = re.compile(r"AMQ229017: Queue (.+) does not exist")
_NODE_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def is_artemis(greeting: BrokerInfo) -> bool:
    """It calls itself ActiveMQ too. But its id is a bare UUID, where Classic's starts with `ID:`."""
    return greeting.broker_id is not None and _NODE_ID.fullmatch(greeting.broker_id.value) is not None


class Artemis(Dialect):
    product = "ActiveMQ Artemis"
    # It would deliver a message that names a transaction which was never begun.
    checks_rights_first = False
    has_destination_policies = False
    recovers_topic_messages = False
    shows_everything = True
    lists_delayed = False
    can_send_blind = forwards_unseen = holds_rolled_back_sends = False
    evicts_old_link = False
    # Its max-delivery-attempts is 10 unless configured, and each lost link counts as one.
    most_deliveries = 7
    takes_back_unmarked = takes_back_at_tail = False
    # It shares a disk sync among a link's sends by itself. And a send in a transaction cannot be resent safely: a
    # half-dead link's open transaction would make the second one a duplicate, and then roll back.
    needs_group_commit = False
    has_management_address = True

    def adapt(self, link: Link, io: IoThread, connection_id: str, client_id: str) -> Link:
        return ArtemisLink(link, io, connection_id, client_id)

    def keeps_poisoned(self, message: WireMessage) -> bool:
        # It does keep the message, but hides from OpenWire where that came from, which a replay needs.
        return False

    def check_in_transaction(self, message: WireMessage) -> None:
        """The link refuses what Artemis cannot take, in a transaction or not."""

    def explain_refused_consumer(self, error: JmsError, selector: str | None) -> JmsError:
        if isinstance(error, InvalidSelectorError):
            return super().explain_refused_consumer(InvalidSelectorError(selector), selector)
        if isinstance(error, InvalidDestinationError) and (missing := _MISSING_QUEUE.search(str(error))):
            return explain_missing_queue(Queue(missing[1]))
        return error
