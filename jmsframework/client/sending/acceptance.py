"""Learns when the broker has accepted the sends of a transaction. For the I/O thread.

A full queue holds a message back, and a commit written meanwhile succeeds without it. So each send needs a sign of
acceptance. A Response is one, but ActiveMQ syncs its disk for each. A ProducerAck is free, but names only the
producer, and one message may earn several (a virtual topic) or none (a delay). So a transaction has a producer of
its own for each queue, and counts acks only for queues that are known to give exactly one (`trust.py`).

A send can also go blind, with no sign at all, as Java's do. A full queue then blocks the whole link, so the answer to
any later command proves that it was accepted. Sends to a topic go so on a link that nobody else needs. On any other,
those to a virtual topic do, once it has room (`room.py`).

A message that a full queue holds back can be passed by the next. So where order matters, sends go blind or else
one at a time.
"""

import math
import time
from collections import deque
from dataclasses import dataclass
from functools import partial
from itertools import islice

from jmsframework.client.link.channel import Channel
from jmsframework.client.link.connection import WINDOW_BYTES, Connection, LinkObserver
from jmsframework.client.sending.room import RoomLines
from jmsframework.client.sending.trials import Trials
from jmsframework.client.sending.trust import Trust, key_of
from jmsframework.client.sending.turns import RollbackPause, Turns
from jmsframework.concurrency.future import Future, drive, first_of
from jmsframework.model.destination import Destination, Queue, Topic
from jmsframework.model.errors import JmsConnectionError, JmsError
from jmsframework.wire.commands import ProducerAck, ProducerInfo, RemoveInfo, WireMessage
from jmsframework.wire.ids import ProducerId

# For one transaction. Once it has this many, its further sends ask for Responses.
_MOST_PRODUCERS = 256
#: How long a link may stay blocked, if ending it has handlers run again or fails others' transactions.
BLOCKED_SECONDS = 10.0


@dataclass(slots=True)
class _AckCount:
    producer_id: ProducerId
    queue: str
    acceptance: "Acceptance"
    due: int = 0


class Acceptance:
    """What the broker has yet to accept of one transaction."""

    def __init__(self, channel: Channel, *, counts_acks: bool, may_block: bool, keeps_order: bool) -> None:
        self.channel = channel
        self.counts_acks = counts_acks
        self.may_block = may_block and counts_acks and channel.dialect.can_send_blind
        self.keeps_order = keeps_order and channel.dialect.reorders_when_full
        #: Sends that are not yet written.
        self.backlog: deque[WireMessage] = deque()
        #: Whether they wait for their turn, a trial, room, or the end of a pause.
        self.is_waiting = False
        #: Settled at its commit or rollback.
        self.ended: Future[None] = Future()
        #: Whether it sends blind with no trial, so that a refusal which names no command may be its own.
        self.has_blind_turn = False
        #: Where it has sent blind, and whether a command has yet to follow the last such send.
        self.blind: set[str] = set()
        self.needs_proof = False
        self.counts: dict[str, _AckCount] = {}
        self.acks_due = 0
        self.responses_due = 0
        #: Why a send failed.
        self.error: BaseException | None = None
        #: A refusal that named no command, and may be of one of these sends or of another sender's.
        self.doubt: JmsError | None = None
        self._waiter: Future[None] | None = None

    @property
    def is_complete(self) -> bool:
        is_due = self.acks_due or self.responses_due or self.is_waiting or self.needs_proof
        return not (self.error or is_due or (self.doubt and self.has_blind_turn))

    def is_unanswered(self) -> bool:
        return self.channel.is_open and bool(self.acks_due or self.responses_due)

    def news(self) -> Future[None]:
        """Settles once nothing is due or a send has failed, or at the next doubt."""
        waiter = self._waiter = self._waiter or Future()
        self.review()
        return waiter

    def review(self, *, has_news: bool = False) -> None:
        if self._waiter is not None and (has_news or self.error or self.is_complete):
            waiter, self._waiter = self._waiter, None
            waiter.succeed(None)


class AcceptanceTracker(LinkObserver):
    """Writes the sends of a connection's transactions, and keeps their counts.

    Any thread may call `needs_no_response`. With `may_block`, the connection serves one destination and nothing else.
    """

    def __init__(self, connection: Connection, *, may_block: bool = False) -> None:
        self.connection = connection
        self.may_block = may_block
        self._trials = Trials(connection)
        self.trust = Trust(self._trials)
        self._room = RoomLines(self._trials, self.trust)
        self._counts: dict[int, _AckCount] = {}
        self._blind: set[Acceptance] = set()
        self._idle_producers: list[ProducerId] = []
        self._blind_producer: ProducerId | None = None
        self._pause = RollbackPause(connection.io)
        self._turns = Turns(connection.io)

    def needs_no_response(self, message: WireMessage, may_block: bool = False) -> bool:
        """Whether this message will earn exactly one ProducerAck, or may go blind."""
        kind = type(message.destination)
        return (kind is Queue or (kind is Topic and (may_block or self.may_block))) and self.trust.covers(message)

    def begin(self, channel: Channel, *, counts_acks: bool, may_block: bool, keeps_order: bool) -> Acceptance:
        channel.open_transactions += 1
        channel.resume_reading()
        return Acceptance(
            channel, counts_acks=counts_acks, may_block=may_block or self.may_block, keeps_order=keeps_order
        )

    def send(self, acceptance: Acceptance, messages: list[WireMessage]) -> None:
        """Write them and the backlog, as far as that can be done now. A failure shows in the acceptance."""
        backlog = acceptance.backlog
        backlog += messages
        try:
            while backlog and not acceptance.error and self._may_write(acceptance):
                self._write_next(acceptance)
        except JmsError as error:
            acceptance.error = error

    def send_in_turn(self, acceptance: Acceptance, messages: list[WireMessage]) -> None:
        """For a transaction that starts over. If several did so at once, each could hold room and wait for more."""
        is_over = Future[None]()
        self._wait_for(acceptance, self._turns.line_up({message.destination for message in messages}, is_over))
        self.send(acceptance, messages)
        first_of(acceptance.news(), acceptance.ended).on_done(partial(is_over.succeed, None))

    def ask_for_proof(self, acceptance: Acceptance, give_up_at: float) -> None:
        """Have the blind sends so far confirmed. Only the end of a blocked link frees what the broker holds for it."""

        def unblock() -> None:
            self.trust.note_trouble(acceptance.blind)
            names = ", ".join(sorted(acceptance.blind))
            acceptance.channel.link.abort(JmsConnectionError(f"a full queue seems to block it, on the way to {names}"))

        acceptance.needs_proof = False
        answer = self.connection.probe(acceptance.channel, math.inf)
        self._expect(acceptance, answer)
        self.connection.io.unless_done(answer, give_up_at, unblock)

    def end(self, acceptance: Acceptance, rolled_back: Future[None] | None = None) -> None:
        """`rolled_back` is the answer to its rollback, if it ends with one."""
        acceptance.backlog.clear()
        if rolled_back and acceptance.is_unanswered() and acceptance.channel.dialect.holds_rolled_back_sends:
            pause = drive(self._pause.last_while(rolled_back, acceptance.is_unanswered))
            pause.on_done(partial(self._forget, acceptance))
        else:
            self._forget(acceptance)
        acceptance.ended.succeed(None)

    def link_opened(self, channel: Channel) -> None:
        channel.routes[ProducerAck] = self._count

    def link_lost(self) -> None:
        counts, self._counts, self._idle_producers, self._blind_producer = self._counts, {}, [], None
        self.trust.reset()
        for count in counts.values():
            if count.due:
                count.acceptance.error = count.acceptance.error or count.acceptance.channel.loss()
                count.acceptance.review()

    def command_refused(self, error: JmsError) -> None:
        for acceptance in self._blind | {count.acceptance for count in self._counts.values() if count.due}:
            acceptance.doubt = error
            acceptance.review(has_news=True)

    def _forget(self, acceptance: Acceptance) -> None:
        acceptance.channel.open_transactions -= 1
        self._blind.discard(acceptance)
        for count in acceptance.counts.values():
            if self._counts.pop(count.producer_id.value, None) is None:
                continue  # it went with its link
            if count.due:  # a late ack must not count for another transaction
                acceptance.channel.tell(RemoveInfo(object_id=count.producer_id))
            else:
                self._idle_producers.insert(0, count.producer_id)
        acceptance.counts = {}

    def _may_write(self, acceptance: Acceptance) -> bool:
        if not (acceptance.is_waiting or self._pause.is_over.done):
            self._wait_for(acceptance, self._pause.is_over)
        return not (acceptance.is_waiting or (acceptance.keeps_order and acceptance.responses_due))

    def _wait_for(self, acceptance: Acceptance, future: Future[None]) -> None:
        def stop_waiting() -> None:
            acceptance.is_waiting = False
            self._go_on(acceptance, future.error)

        acceptance.is_waiting = True
        future.on_done(stop_waiting)

    def _expect(self, acceptance: Acceptance, response: Future[None]) -> None:
        def note_response() -> None:
            acceptance.responses_due -= 1
            self._go_on(acceptance, response.error)

        acceptance.responses_due += 1
        response.on_done(note_response)

    def _go_on(self, acceptance: Acceptance, error: BaseException | None) -> None:
        acceptance.error = acceptance.error or error
        self.send(acceptance, [])
        acceptance.review(has_news=acceptance.needs_proof and acceptance.has_blind_turn)

    def _write_next(self, acceptance: Acceptance) -> None:
        """Write the first of the backlog. If that needs no Response, also write the next ones to its destination."""
        backlog, channel = acceptance.backlog, acceptance.channel
        if not channel.is_open:
            raise channel.loss()
        message = backlog.popleft()
        destination, count = message.destination, None
        if not (acceptance.counts_acks and self.needs_no_response(message, acceptance.may_block)):
            return self._send_slowly(acceptance, message)
        if acceptance.may_block and (acceptance.keeps_order or type(destination) in channel.dialect.needs_blind_sends):
            if not acceptance.has_blind_turn:
                # A blocked send may need the room that another transaction holds, whose commit would be behind it.
                acceptance.has_blind_turn, turn = True, self._turns.line_up([channel], acceptance.ended)
                if not turn.done:
                    backlog.appendleft(message)
                    return self._wait_for(acceptance, turn)
            producer_id = self._go_blind(acceptance, destination)
            self._blind.add(acceptance)
        elif acceptance.keeps_order or destination.is_topic or len(acceptance.counts) >= _MOST_PRODUCERS:
            return self._send_slowly(acceptance, message)
        elif channel.dialect.forwards_unseen and not self.trust.has_passed_trial(destination):
            for later in islice(backlog, _MOST_PRODUCERS - len(acceptance.counts)):  # or each would wait for a sync
                if not later.destination.is_topic and self.trust.covers(later):
                    self.trust.trial_for(channel, later)
            backlog.appendleft(message)
            return self._wait_for(acceptance, self.trust.trial_for(channel, message))
        else:
            count = acceptance.counts.get(destination.name) or self._start_count(acceptance, destination.name)
            producer_id = count.producer_id
        while True:
            message.producer_id = producer_id
            channel.tell(message)
            if count is not None:
                count.due += 1
                acceptance.acks_due += 1
            if not backlog or backlog[0].destination is not destination or backlog[0].may_be_scheduled():
                return None
            message = backlog.popleft()

    def _send_slowly(self, acceptance: Acceptance, message: WireMessage) -> None:
        """In a way that costs a disk sync, but tells of a refusal and leaves the link free if a queue is full."""
        channel, destination = acceptance.channel, message.destination
        channel.dialect.check_in_transaction(message)
        if channel.dialect.can_send_blind and self.trust.may_be_copied(destination) and not message.may_be_scheduled():
            self._wait_for(acceptance, drive(self._send_once_there_is_room(acceptance, message)))
            return
        message.producer_id = self.connection.producer_id
        response = channel.ask(message, math.inf)
        response.on_done(lambda: None if response.error else self.trust.note_accepted(destination))
        self._expect(acceptance, response)

    async def _send_once_there_is_room(self, acceptance: Acceptance, message: WireMessage) -> None:
        def watch_for_block() -> None:  # now, since the transaction may stay open for long, or be rolled back
            if acceptance.needs_proof:
                self.ask_for_proof(acceptance, time.monotonic() + BLOCKED_SECONDS)

        await self._room.join(acceptance.channel, message, acceptance.ended)
        if not acceptance.ended.done:
            self.trust.note_accepted(message.destination)
            message.producer_id = self._go_blind(acceptance, message.destination)
            acceptance.channel.tell(message)
            self.connection.io.after_batch(watch_for_block)

    def _go_blind(self, acceptance: Acceptance, destination: Destination) -> ProducerId:
        if not acceptance.channel.is_open:
            raise acceptance.channel.loss()  # or the next link would count on a producer that it never declared
        if self._blind_producer is None:
            # With a window, the broker would set a message aside for a full queue, and commit without it.
            self._blind_producer = self.connection.new_producer_id()
            acceptance.channel.tell(ProducerInfo(producer_id=self._blind_producer, window_size=0))
        acceptance.blind.add(key_of(destination))
        acceptance.needs_proof = True
        return self._blind_producer

    def _start_count(self, acceptance: Acceptance, queue: str) -> _AckCount:
        if self._idle_producers:
            producer_id = self._idle_producers.pop()
        else:
            producer_id = self.connection.new_producer_id()
            acceptance.channel.tell(ProducerInfo(producer_id=producer_id, window_size=WINDOW_BYTES))
        count = acceptance.counts[queue] = self._counts[producer_id.value] = _AckCount(producer_id, queue, acceptance)
        return count

    def _count(self, ack: ProducerAck) -> None:
        if count := self._counts.get(ack.producer_id.value):
            arrived = 1 + ack.followers
            if arrived > count.due:
                self.trust.note_forwarding(count.queue)
                arrived = count.due
            count.due -= arrived
            count.acceptance.acks_due -= arrived
            count.acceptance.review()
        else:
            self._trials.note_ack(ack)
