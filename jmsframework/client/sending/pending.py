"""A send outside a transaction, from its caller until the broker confirms it."""

from dataclasses import dataclass

from jmsframework.client.sending.group_commit import Part
from jmsframework.concurrency.future import Future
from jmsframework.wire.commands import WireMessage
from jmsframework.wire.ids import MessageId


@dataclass(slots=True, eq=False, kw_only=True)
class PendingSend(Part):
    """It has one message."""

    deadline: float
    #: Gives the id under which the message went.
    outcome: Future[MessageId]
    #: Whether its caller is a thread that has nothing to do but wait.
    may_block: bool = False
    may_have_arrived: bool = False

    @property
    def message(self) -> WireMessage:
        return self.messages[0]

    @property
    def fate(self) -> str:
        if self.may_have_arrived:
            return "The message may have arrived, so sending it again may duplicate it."
        return "The message was not sent."
