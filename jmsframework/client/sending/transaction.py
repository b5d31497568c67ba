"""A transaction as the broker has it: sends and acknowledgements that take effect together. For the I/O thread."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from operator import attrgetter

from jmsframework.client.delivery import Delivery
from jmsframework.client.link.connection import WINDOW_BYTES
from jmsframework.client.sending.acceptance import BLOCKED_SECONDS, Acceptance, AcceptanceTracker
from jmsframework.client.sending.trust import DISTRUST_SECONDS
from jmsframework.concurrency.future import drive
from jmsframework.model.errors import (
    CommitRefusedError,
    JmsConnectionError,
    JmsError,
    JmsTimeoutError,
    TransactionInDoubtError,
    TransactionRolledBackError,
)
from jmsframework.wire.commands import TransactionInfo, TransactionStep, WireMessage
from jmsframework.wire.ids import LocalTransactionId

# After this long with no ack, a full queue is taken to hold a message, if the broker still answers this quickly.
_PATIENCE_SECONDS, _ANSWER_SECONDS = 2.0, 1.0


class BrokerTransaction:
    """Used once. It begins on the broker at its first send, and belongs to the link that it began on."""

    def __init__(
        self, tracker: AcceptanceTracker, deliveries: Sequence[Delivery] = (), *, keeps_order: bool = False
    ) -> None:
        #: Acknowledged by the commit. A rollback leaves them with their consumer.
        self.deliveries = list(deliveries)
        #: In seconds. It cuts each wait for acceptance short, but not the wait for a link or for the commit's answer.
        self.longest_wait_for_room = math.inf
        self._tracker = tracker
        self._connection = tracker.connection
        self._id: LocalTransactionId
        self._acceptance: Acceptance | None = None
        self._counts_acks = True
        self._keeps_order = keeps_order
        self._error: BaseException | None = None
        self._is_finished = False
        self._written_bytes = 0
        # All that was written, for as long as it fits one window, so that the transaction can start over.
        self._written: list[WireMessage] = []

    def write(self, messages: list[WireMessage]) -> None:
        """A failure shows at the next `catch_up` or `commit`."""
        if not self._is_finished and (acceptance := self._try_to_begin()):
            for message in messages:
                message.transaction_id = self._id
                self._written_bytes += message.size
            self._tracker.send(acceptance, messages)
            if self._is_repeatable:
                self._written += messages

    async def wait_for_link(self, deadline: float) -> None:
        if self._acceptance is None and not any(delivery.is_stale for delivery in self.deliveries):
            try:
                await self._connection.connected(deadline)
            except JmsError as error:
                self._error = error
                raise type(error)(f"{error} The message was not sent.") from None

    async def write_and_catch_up(self, messages: list[WireMessage], deadline: float) -> None:
        await self.wait_for_link(deadline)
        self.write(messages)
        await self.catch_up(deadline)

    async def catch_up(self, deadline: float, distrust_seconds: float = DISTRUST_SECONDS) -> None:
        """Wait until the broker has accepted every send so far, or else roll back and raise."""
        started = time.monotonic()
        deadline = min(deadline, started + self.longest_wait_for_room)
        while acceptance := self._unfinished():
            if acceptance.doubt and (acceptance.acks_due or acceptance.has_blind_turn) and self._is_repeatable:
                self._start_over()  # Responses will tell whether the refusal was ours
            elif acceptance.doubt and acceptance.has_blind_turn:
                self._error = acceptance.doubt
            else:
                is_stalled = await self._wait_for_news(acceptance, deadline)
                if self._unfinished() is not acceptance:
                    continue  # another caller may have started over, or ended the transaction
                if is_stalled or time.monotonic() >= deadline:
                    queues = [each.queue for each in acceptance.counts.values() if each.due]
                    self._tracker.trust.note_trouble(queues, distrust_seconds)
                await self._act_on_news(acceptance, started, deadline, is_stalled=is_stalled)
        if self._error is not None:
            raise self.abandon(self._error) from self._error

    async def commit(self, deadline: float, *, patience: float = 0) -> None:
        """Raises TransactionRolledBackError, or TransactionInDoubtError if the commit gets no answer.

        With `patience`, a full queue may hold the sends back for this many seconds past the deadline.
        """
        if self._acceptance is None and self._error is None and not self.deliveries:
            return None
        started = time.monotonic()
        await self.catch_up(deadline + patience)
        if patience:
            deadline += time.monotonic() - started
        try:
            acceptance = self._begin()
        except JmsError as error:
            raise self.abandon(error) from error
        channel = acceptance.channel
        self._is_finished = True
        self._tracker.end(acceptance)
        by_owner = [(owner, list(its)) for owner, its in groupby(self.deliveries, attrgetter("owner"))]
        for owner, deliveries in by_owner:
            owner.acknowledge_in(self._id, deliveries)
        try:
            await channel.ask(self._step(TransactionStep.COMMIT), deadline)
        except (JmsConnectionError, JmsTimeoutError) as error:
            # Ending the link makes the broker settle the transaction, and deliver again whatever was not consumed.
            channel.link.abort(JmsConnectionError("a commit got no answer"))
            await channel.closed  # so that the caller finds its deliveries stale
            raise TransactionInDoubtError(
                f"The commit got no answer, so the transaction may have taken effect, all of it or none. {error}"
            ) from error
        except JmsError as error:
            channel.ask(self._step(TransactionStep.ROLLBACK), deadline)
            self._tracker.trust.note_trouble(acceptance.blind)
            if not (acceptance.blind and self._counts_acks and self._is_repeatable):
                raise CommitRefusedError(f"The broker refused the commit; nothing took effect. {error}") from error
            self._is_finished, self._acceptance = False, None
            self._start_over()  # it was one of the blind sends, and a Response will say why
            return await self.commit(deadline, patience=patience)
        for owner, deliveries in by_owner:
            owner.committed(deliveries)
        return None

    def waive_proof(self) -> None:
        """Commit right behind the blind sends, which saves a round trip. A full queue then holds up the commit too."""
        if self._acceptance is not None:
            self._acceptance.needs_proof = False

    def rollback(self) -> None:
        if not self._is_finished:
            self._undo()
        self._is_finished = True

    def abandon(self, cause: BaseException) -> TransactionRolledBackError:
        """Roll back, and have a later commit fail for this cause."""
        self._error = cause
        self.rollback()
        return TransactionRolledBackError(f"The transaction was rolled back; nothing of it took effect. {cause}")

    @property
    def _is_repeatable(self) -> bool:
        return self._written_bytes <= WINDOW_BYTES

    def _unfinished(self) -> Acceptance | None:
        acceptance = self._acceptance
        return None if acceptance is None or acceptance.is_complete or self._error or self._is_finished else acceptance

    async def _wait_for_news(self, acceptance: Acceptance, deadline: float) -> bool:
        """Gives whether its acks have stalled, although the broker answers."""
        io, acks_due, now = self._connection.io, acceptance.acks_due, time.monotonic()
        if acceptance.needs_proof:
            give_up_at = now + (BLOCKED_SECONDS if self.deliveries or not acceptance.may_block else _PATIENCE_SECONDS)
            self._tracker.ask_for_proof(acceptance, give_up_at if self._is_repeatable else max(give_up_at, deadline))
        if await io.within(acceptance.news(), min(deadline, now + _PATIENCE_SECONDS)) or not self._unfinished():
            return False
        if self.deliveries:
            full = ", ".join(sorted({str(each.destination) for each in self._written})[:3]) or "its destination"
            self.deliveries[0].owner.note_held_back(f"the broker does not accept its sends. Is {full} full?")
        if not 0 < acks_due <= acceptance.acks_due or time.monotonic() >= deadline:
            return False
        answer = drive(self._connection.round_trip())
        return await io.within(answer, time.monotonic() + _ANSWER_SECONDS) and acks_due <= acceptance.acks_due

    async def _act_on_news(self, acceptance: Acceptance, started: float, deadline: float, *, is_stalled: bool) -> None:
        """Start over, fail, or leave it to wait again."""
        is_dropped, is_late = acceptance.channel.dialect.is_dropped_send(acceptance.error), time.monotonic() >= deadline
        may_have_ended_link = acceptance.blind and acceptance.may_block and not acceptance.channel.is_open
        if may_have_ended_link and self._is_repeatable and not self.deliveries:
            with suppress(JmsError):
                await self._connection.connected(deadline)
            if self._acceptance is acceptance and not self._is_finished:
                self._start_over()
        elif (is_stalled or is_dropped) and self._is_repeatable and not is_late:
            self._start_over()
        elif (acceptance.error and not is_dropped) or (is_stalled and acceptance.doubt):
            self._error = acceptance.error or acceptance.doubt
        elif is_dropped or is_late:
            self._error = JmsTimeoutError(
                f"The broker at {acceptance.channel.endpoint} did not accept a message within "
                f"{time.monotonic() - started:.0f}s. Its destination is full, or it is frozen. A transaction "
                f"must fit in its queue's memoryLimit, and this one had {self._written_bytes // 1024} KiB so far."
            )

    def _try_to_begin(self) -> Acceptance | None:
        try:
            return None if self._error else self._begin()
        except JmsError as error:
            self._error = error
            return None

    def _begin(self) -> Acceptance:
        """Begin if need be, and check that the link is still the one that everything came and went on."""
        if self.deliveries and any(delivery.is_stale for delivery in self.deliveries):
            # The broker would ignore the ack and commit the sends, which would then happen twice.
            raise JmsConnectionError("The link that the message came on was lost, so it will be delivered again.")
        if self._acceptance is None:
            channel = self._connection.channel
            if channel is None:
                raise self._connection.copy_of_problem()
            may_block = channel.dialect.evicts_old_link and any(
                each.owner.may_block_link for each in self.deliveries[:1]
            )
            self._acceptance = self._tracker.begin(
                channel, counts_acks=self._counts_acks, may_block=may_block, keeps_order=self._keeps_order
            )
            self._id = self._connection.new_transaction_id()
            channel.tell(self._step(TransactionStep.BEGIN))
        if not self._acceptance.channel.is_open:
            raise self._acceptance.channel.loss()
        return self._acceptance

    def _undo(self) -> None:
        if acceptance := self._acceptance:
            # Asked, because a refusal that names no command would put other transactions in doubt.
            answer = acceptance.channel.ask(self._step(TransactionStep.ROLLBACK), self._connection.options.deadline())
            self._tracker.end(acceptance, answer)

    def _start_over(self) -> None:
        """Write it all again in a new transaction, with Responses. Repeating one message would upset the order."""
        self._undo()
        self._acceptance, self._counts_acks, self._keeps_order = None, False, True
        if acceptance := self._try_to_begin():
            self._written = [replace(each, transaction_id=self._id, response_required=False) for each in self._written]
            self._tracker.send_in_turn(acceptance, self._written)

    def _step(self, step: TransactionStep) -> TransactionInfo:
        return self._connection.transaction_step(self._id, step)
