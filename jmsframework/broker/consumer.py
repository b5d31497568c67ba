"""One consumer as the broker sees it: its window, its pulls and its unacknowledged messages. I/O thread only."""

from collections import OrderedDict
from dataclasses import dataclass

from jmsframework.broker.context import Context
from jmsframework.broker.entry import ID_MASK, Entry
from jmsframework.broker.queue import MessageQueue, Reader
from jmsframework.broker.selectors import Selector
from jmsframework.concurrency.io_thread import Timer
from jmsframework.concurrency.logs import get_logger
from jmsframework.model.destination import Destination
from jmsframework.model.errors import BrokerError, JmsError
from jmsframework.transport.link import Link
from jmsframework.wire import commands as wire
from jmsframework.wire.ids import MessageId

# How long a pull may outlast its time-out to finish searching a deep queue. The next pull resumes the search.
_LONGEST_SEARCH_SECONDS = 4.0

logger = get_logger(__name__)


@dataclass(slots=True, eq=False)
class Delivery:
    consumer: "Consumer"
    queue: MessageQueue
    message_id: MessageId
    destination: Destination
    #: None where the broker has no further use for the message: a browser's, or a plain topic consumer's.
    entry: Entry | None
    #: Acknowledged in a transaction that has not ended.
    in_transaction: bool = False


class Consumer:
    def __init__(self, context: Context, link: Link, info: wire.ConsumerInfo, client_id: str) -> None:
        self.info = info
        self.client_id = client_id
        self.prefetch = info.prefetch_size
        self.readers: list[Reader] = []
        #: Only for a queue's consumer. On a topic, the subscription applies the selector as messages arrive.
        self.selector: Selector | None = None
        self.selector_text = ""
        #: In dispatch order, by broker sequence id. Message ids can repeat, on a topic or the dead letter queue.
        self.unacknowledged: OrderedDict[int, Delivery] = OrderedDict()
        self.dispatched = 0
        self.closed = False
        self._context = context
        self._link = link
        #: How many of the unacknowledged messages no longer count against the prefetch.
        self._window_extension = 0
        self._pulling = False
        self._pull_timer: Timer | None = None
        #: Whether to send a dispatch with no message, which ends a browse or pull, once the search finds no more.
        self._owes_null = info.browser
        self._awaiting_store = 0

    def is_ready(self) -> bool:
        has_room = len(self.unacknowledged) - self._window_extension < self.prefetch
        return (has_room or self._pulling) and self._link.writable

    def wake(self) -> None:
        for reader in self.readers:
            reader.queue.wake()

    def deliver(self, queue: MessageQueue, entry: Entry, message: wire.WireMessage) -> bool:
        """False if this consumer's protocol cannot carry the message, which then waits for another."""
        kept = entry if queue.redelivers and not self.info.browser else None
        dispatch = wire.MessageDispatch(
            consumer_id=self.info.consumer_id,
            destination=message.destination,
            message=message,
            redelivery_counter=entry.redeliveries,
        )
        if kept and entry.key & ID_MASK <= self._context.highest_suspect_id:
            # Store the count before the dispatch: if this message kills the process, there is no later chance.
            self._context.store.set_redeliveries(entry.key & ID_MASK, entry.redeliveries + 1)
            self._send_after_store(dispatch)
        elif self._awaiting_store:
            self._send_after_store(dispatch)
        elif not self._send(dispatch):
            return False
        message_id = message.message_id
        self.unacknowledged[message_id.broker_sequence_id] = Delivery(
            self, queue, message_id, message.destination, kept
        )
        self.dispatched += 1
        if self._pulling:
            self._end_pull()
        return True

    def pull(self, timeout_ms: int) -> None:
        if self.prefetch > 0:
            return
        self._end_pull()
        self._pulling = True
        if timeout_ms < wire.PULL_FOREVER:
            self._stop_waiting()
        elif timeout_ms > wire.PULL_FOREVER:
            self._pull_timer = self._context.io.call_later(timeout_ms / 1000, self._stop_waiting)
        self.wake()

    def end_search(self) -> None:
        """End a browse, or a pull that may wait no longer, if no queue has anything more."""
        if self._owes_null and not any(reader.searching for reader in self.readers):
            self._send_null()

    def acknowledge(self, ack: wire.MessageAck) -> None:
        """Consume, poison or expire messages, outside any transaction."""
        thrown = ack.poison_cause
        cause = None if thrown is None else ": ".join(filter(None, (thrown.class_name, thrown.message)))
        for delivery in self.covered_by(ack):
            self.settle(delivery)
            if delivery.entry is None:
                continue
            if ack.ack_type is wire.AckType.POISON:
                delivery.queue.dead_letter(delivery.queue, delivery.entry, cause)
            elif ack.ack_type is wire.AckType.EXPIRED:
                delivery.queue.expire(delivery.entry)
            else:
                delivery.queue.discard(delivery.entry)
        self.wake()

    def covered_by(self, ack: wire.MessageAck) -> list[Delivery]:
        """The deliveries that an ack is about, in dispatch order."""
        last = self._find(ack.last_message_id)
        if ack.ack_type is wire.AckType.INDIVIDUAL:
            return [last] if last and not last.in_transaction else []
        first = self._find(ack.first_message_id)
        covered = []
        if last is not None and first is last:
            covered = [last]
        elif last is not None and (first is not None or ack.first_message_id is None):
            for delivery in self.unacknowledged.values():
                if covered or first is None or delivery is first:
                    covered.append(delivery)
                if delivery is last:
                    break
        counted = ack.ack_type is wire.AckType.STANDARD and ack.transaction_id is None
        if not covered or (counted and len(covered) != ack.message_count):
            raise BrokerError(
                f"Unmatched acknowledge: it is for {ack.message_count} messages up to {ack.last_message_id}, "
                f"and {len(covered)} such are unacknowledged."
            )
        return [delivery for delivery in covered if not delivery.in_transaction]

    def extend_window(self, count: int) -> None:
        self._window_extension = min(self._window_extension + max(count, 0), len(self.unacknowledged))
        self.wake()

    def settle(self, delivery: Delivery) -> None:
        """Count a delivery as consumed. The caller must discard or dead-letter its entry."""
        self.unacknowledged.pop(delivery.message_id.broker_sequence_id, None)
        if self._window_extension:
            self._window_extension -= 1
        if not self.info.browser:
            delivery.queue.count_consumed(delivery.destination)

    def roll_back(self, delivery: Delivery) -> None:
        """Undo an ack. An open consumer keeps the message, because the client redelivers its own copy."""
        delivery.in_transaction = False
        if self.closed:
            self._give_back(delivery, seen=True)

    def close(self, last_delivered: int) -> None:
        """Give back the unacknowledged messages. Those up to `last_delivered` count as redelivered."""
        self.closed = True
        self._end_pull()
        for reader in self.readers.copy():
            reader.queue.detach(reader)
        seen = last_delivered == wire.ALL_DELIVERED or last_delivered in self.unacknowledged
        for sequence, delivery in self.unacknowledged.items():
            if not delivery.in_transaction:
                self._give_back(delivery, seen=seen)
            seen = seen and sequence != last_delivered
        self.unacknowledged.clear()

    def _find(self, message_id: MessageId | None) -> Delivery | None:
        if message_id is None:
            return None
        if message_id.broker_sequence_id:
            found = self.unacknowledged.get(message_id.broker_sequence_id)
            return found if found and found.message_id == message_id else None
        return next((each for each in self.unacknowledged.values() if each.message_id == message_id), None)

    def _give_back(self, delivery: Delivery, *, seen: bool) -> None:
        if entry := delivery.entry:
            entry.redeliveries += seen
            id_ = entry.key & ID_MASK
            if entry.stored and (seen or id_ <= self._context.highest_suspect_id):
                self._context.store.set_redeliveries(id_, entry.redeliveries)
            delivery.queue.give_back(entry)

    def _send(self, dispatch: wire.MessageDispatch) -> bool:
        try:
            self._link.send(dispatch)
        except JmsError as error:
            logger.warning("A message on %s cannot go to %s: %s", dispatch.destination, self._link.peer, error)
            return False
        return True

    def _send_after_store(self, dispatch: wire.MessageDispatch) -> None:
        def send(_: JmsError | None) -> None:
            self._awaiting_store -= 1
            if not self.closed and not self._send(dispatch) and dispatch.message is not None:
                # The unsent message stays with this consumer until it closes, and must not use up its prefetch.
                self.extend_window(1)

        self._awaiting_store += 1
        self._context.store.flush(send)

    def _send_null(self) -> None:
        self._end_pull()
        self._owes_null = False
        null = wire.MessageDispatch(consumer_id=self.info.consumer_id, destination=self.info.destination, message=None)
        if self._awaiting_store:
            self._send_after_store(null)
        else:
            self._send(null)

    def _stop_waiting(self) -> None:
        self._owes_null = True
        if not self.info.browser:  # a browser would take an early null for the end of the queue
            self._pull_timer = self._context.io.call_later(_LONGEST_SEARCH_SECONDS, self._send_null)
        for reader in self.readers:
            reader.searching = True
        self.wake()
        self.end_search()

    def _end_pull(self) -> None:
        self._pulling = False
        self._owes_null = self._owes_null and self.info.browser
        if self._pull_timer is not None:
            self._pull_timer.cancel()
            self._pull_timer = None
