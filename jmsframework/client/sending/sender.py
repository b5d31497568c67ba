"""Sends outside a transaction: confirms them, keeps them while the link is down, and repeats them after."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from jmsframework.client.link.channel import Channel
from jmsframework.client.link.connection import LinkObserver
from jmsframework.client.sending.acceptance import AcceptanceTracker
from jmsframework.client.sending.group_commit import LARGEST_PART_BYTES, GroupCommit
from jmsframework.client.sending.loan import SocketLender
from jmsframework.client.sending.pending import PendingSend
from jmsframework.client.sending.windows import SendWindows
from jmsframework.concurrency.future import Future
from jmsframework.concurrency.io_thread import Timer
from jmsframework.model.errors import ClosedError, JmsConnectionError, JmsTimeoutError, SendTimeoutError
from jmsframework.wire.commands import WireMessage
from jmsframework.wire.ids import MessageId

# One timer looks at all sends. A deadline each would keep them alive for the garbage collector to go through.
_SWEEP_SECONDS = 0.05


class Sender(LinkObserver):
    """`send` is for any thread, the rest for the I/O thread."""

    def __init__(self, tracker: AcceptanceTracker) -> None:
        connection = self._connection = tracker.connection
        self.windows = SendWindows(connection, self._start)
        self._tracker = tracker
        self._io = connection.io
        self._options = connection.options
        self._lender = SocketLender(connection.io, self._adopt)
        self._group_commit: _SendCommit
        self._pending: dict[PendingSend, None] = {}
        self._sweep: Timer | None = None
        self._finished: Future[None] | None = None

    def send(
        self,
        message: WireMessage,
        deadline: float,
        may_block: bool = False,
        *,
        keeps_id: bool = False,
        confirm: bool = False,
    ) -> Future[MessageId] | None:
        """If this gives a future, wait for it: it has the id under which the message went."""
        needs_confirming, size = confirm or self._needs_confirming(message), message.size
        if not needs_confirming and (window := self.windows.with_room(message.destination, size)):
            return self.windows.send(window, message, size)
        send = PendingSend(
            messages=[message],
            goes_alone=keeps_id or not message.persistent or size > LARGEST_PART_BYTES,
            deadline=deadline,
            outcome=Future(),
            may_block=may_block and needs_confirming,
        )
        if not (send.may_block and self._lender.send_on_loan(send)):
            self._io.post(self._start, send)
        return send.outcome

    def link_opened(self, channel: Channel) -> None:
        self._group_commit = _SendCommit(channel, self._tracker, partial(self._send_alone, channel), self._confirm)
        for send in list(self._pending):
            self._send_alone(channel, send)

    def link_lost(self) -> None:
        for send in self._pending:
            self._limit_wait_for_link(send)

    def connection_closing(self, deadline: float) -> Future[None]:
        if channel := self._connection.channel:
            channel.link.recall()  # a send on the lent socket becomes one of ours
        finished = self._finished = Future()
        if not self._pending:
            finished.succeed(None)
        self._io.unless_done(finished, deadline, lambda: finished.succeed(None))
        return finished

    def connection_ended(self) -> None:
        problem = self._connection.problem
        for send in list(self._pending):
            self._fail(send, type(problem)(f"{problem} {send.fate}"))

    def _needs_confirming(self, message: WireMessage) -> bool:
        return self._options.always_sync_send or (message.persistent and not self._options.async_send)

    def _start(self, send: PendingSend) -> None:
        if self._finished is not None:
            send.outcome.fail(ClosedError(f"The connection is closed. {send.fate}"))
            return
        self._watch(send)
        if self._connection.ended.done:
            self.connection_ended()
        elif (channel := self._connection.channel) is None:
            self._limit_wait_for_link(send)
        elif send.may_have_arrived or send.goes_alone or not channel.dialect.needs_group_commit:
            self._send_alone(channel, send)
        else:
            self._group_commit.add(send)

    def _send_alone(self, channel: Channel, send: PendingSend) -> Future[None]:
        """Gives the broker's answer, once the send's outcome has followed it."""
        # If it was tried before, the id stays, so that the broker can drop a duplicate.
        if send.message.command_id or send.message.transaction_id:
            send.messages = [replace(send.message, producer_id=self._connection.producer_id, transaction_id=None)]
        send.may_have_arrived = True
        answer = channel.ask(send.message, send.deadline)
        answer.on_done(partial(self._note_answer, channel, send, answer))
        return answer

    def _adopt(self, channel: Channel, send: PendingSend) -> None:
        """Go on with a send that its own thread has written on the lent socket."""
        send.may_have_arrived = True
        self._pending = {send: None, **self._pending}  # it went before the others, and must again on a new link
        if channel.is_open:
            self._watch(send)
            answer = channel.expect(send.message.command_id, send.deadline)
            answer.on_done(partial(self._note_answer, channel, send, answer))
        else:
            self._start(send)

    def _note_answer(self, channel: Channel, send: PendingSend, answer: Future[None]) -> None:
        if answer.error is None:
            if send.may_block and len(self._pending) == 1 and not (self._connection.consumers or self._finished):
                self._lender.note_lone_send(channel, send.message.command_id)
            self._tracker.trust.note_accepted(send.message.destination)
            self._confirm(send)
        elif isinstance(answer.error, JmsConnectionError):
            pass  # the next link repeats it
        elif isinstance(answer.error, JmsTimeoutError):
            self._time_out(send)
        else:
            self._fail(send, answer.error)

    def _watch(self, send: PendingSend) -> None:
        self._pending[send] = None
        self._sweep_later()

    def _sweep_later(self) -> None:
        self._sweep = self._sweep or self._io.call_later(_SWEEP_SECONDS, self._time_out_overdue)

    def _time_out_overdue(self) -> None:
        now, self._sweep = time.monotonic(), None
        for send in [send for send in self._pending if send.deadline <= now]:
            self._time_out(send)
        if self._pending:
            self._sweep_later()

    def _limit_wait_for_link(self, send: PendingSend) -> None:
        def time_out_if_still_down() -> None:
            if self._connection.channel is None:
                self._time_out(send)

        self._io.unless_done(send.outcome, time.monotonic() + self._options.hold_timeout, time_out_if_still_down)

    def _confirm(self, send: PendingSend) -> None:
        if not self._needs_confirming(message := send.message):
            self.windows.open(message.destination)
        send.outcome.succeed(message.message_id)
        self._forget(send)

    def _time_out(self, send: PendingSend) -> None:
        if channel := self._connection.channel:
            cause = f"The broker at {channel.endpoint} is frozen, or the destination is full."
        else:
            cause = str(self._connection.problem)
        text = f"The send to {send.message.destination} was not confirmed in time. {cause} {send.fate}"
        self._fail(send, SendTimeoutError(text, send.may_have_arrived))

    def _fail(self, send: PendingSend, error: BaseException) -> None:
        send.outcome.fail(error)
        self._forget(send)

    def _forget(self, send: PendingSend) -> None:
        self._pending.pop(send, None)
        if self._finished is not None and not self._pending:
            self._finished.succeed(None)


class _SendCommit(GroupCommit[PendingSend]):
    """For one link. What is open when that is lost, the sender repeats on the next."""

    def __init__(
        self,
        channel: Channel,
        tracker: AcceptanceTracker,
        send_alone: Callable[[PendingSend], Future[None]],
        confirm: Callable[[PendingSend], None],
    ) -> None:
        super().__init__(tracker)
        self._channel = channel
        self._send_alone = send_alone
        self._confirm = confirm
        if not tracker.may_block:  # then a group that is too large is only broken up, and large messages gain a third
            self.most_bytes *= 8

    def _can_share(self, part: PendingSend) -> bool:
        if self._tracker.may_block and not self._overdue.done:
            return False  # a group would block the link, and ending that would repeat the send that the broker holds
        return self._tracker.needs_no_response(part.messages[0])

    def _is_wanted(self, part: PendingSend) -> bool:
        if is_wanted := self._channel.is_open and not part.outcome.done:
            part.may_have_arrived = True
        return is_wanted

    def _deadline_for(self, group: list[PendingSend]) -> float:
        return max(send.deadline for send in group)

    def _commit_alone(self, part: PendingSend) -> Future[None]:
        return self._send_alone(part)

    def _note_outcome(self, part: PendingSend, error: BaseException | None) -> None:
        if error is None:
            self._confirm(part)
