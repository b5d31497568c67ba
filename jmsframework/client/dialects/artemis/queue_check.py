"""Makes sure that a queue exists before the first send to it. For the I/O thread.

Artemis creates no queue on an address that has another, such as a topic's subscription. It then confirms the sends
and drops them. A consumer is told that the queue is missing, so one that takes nothing goes ahead of the first send.
"""

from collections.abc import Callable
from functools import partial
from itertools import count

from jmsframework.client.dialects.artemis.names import explain_missing_queue, is_plain_queue, to_artemis
from jmsframework.client.dialects.artemis.own_commands import OwnCommands
from jmsframework.model.destination import Destination
from jmsframework.model.errors import InvalidDestinationError, JmsError
from jmsframework.wire.commands import ConsumerInfo, ExceptionResponse, RemoveInfo, WireMessage
from jmsframework.wire.faults import to_error
from jmsframework.wire.ids import ConsumerId, TransactionId

_MOST_REMEMBERED = 10_000


class QueueCheck:
    """`go_on` gets each send that had to wait, and the reason if it must be refused."""

    def __init__(
        self, commands: OwnCommands, connection_id: str, go_on: Callable[[WireMessage, JmsError | None], None]
    ) -> None:
        self._commands = commands
        self._connection_id = connection_id
        self._go_on = go_on
        self._numbers = count(-1, -1)  # the client's consumers have the positive ones
        self._checked: set[Destination] = set()
        self._waiting: dict[Destination, list[WireMessage]] = {}

    def holds(self, message: WireMessage) -> bool:
        queue = message.destination
        if queue not in self._waiting:
            # The client always asks for an answer to its first send to a queue.
            if queue in self._checked or not (message.response_required and is_plain_queue(queue)):
                return False
            self._waiting[queue] = []
            consumer_id = ConsumerId(self._connection_id, 1, next(self._numbers))
            info = ConsumerInfo(consumer_id=consumer_id, destination=to_artemis(queue), prefetch_size=0, browser=True)
            self._commands.ask(info, partial(self._note_answer, queue, consumer_id))
        self._waiting[queue].append(message)
        return True

    def take_back(self, transaction: TransactionId) -> list[WireMessage]:
        """The waiting sends of a transaction that has ended. Artemis would take them for sends outside any."""
        taken = [each for waiting in self._waiting.values() for each in waiting if each.transaction_id == transaction]
        for message in taken:
            self._waiting[message.destination].remove(message)
        return taken

    def _note_answer(self, queue: Destination, consumer_id: ConsumerId, refusal: ExceptionResponse | None) -> None:
        if refusal is None:
            self._commands.tell(RemoveInfo(object_id=consumer_id))
        # A user who may only send is refused too, but only once Artemis has found the queue.
        is_missing = refusal is not None and isinstance(to_error(refusal.exception), InvalidDestinationError)
        if not is_missing:
            if len(self._checked) >= _MOST_REMEMBERED:
                self._checked.clear()
            self._checked.add(queue)
        for message in self._waiting.pop(queue):
            self._go_on(message, explain_missing_queue(queue) if is_missing else None)
