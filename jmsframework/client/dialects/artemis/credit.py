"""Keeps a consumer's prefetch on Artemis at the size that the client wants. For the I/O thread.

Classic takes a prefetch for the most that may be unacknowledged. Artemis takes it for a credit of that many further
messages, and adds one for each ack. So a change stops the flow, waits until all that is under way has arrived, and
then grants what is left of the new size.
"""

from collections.abc import Callable
from dataclasses import dataclass

from jmsframework.client.dialects.artemis.own_commands import OwnCommands
from jmsframework.wire.commands import ConsumerControl, ConsumerInfo

# An ack earns its credit only once it is on disk, so a few can arrive after a grant and add to it.
_TOLERANCE = 1.5


@dataclass(slots=True, eq=False)
class Credit:
    info: ConsumerInfo
    commands: OwnCommands
    after_batch: Callable[[Callable[[], None]], None]
    #: The prefetch that the client wants, and how many messages it has said not to count against that.
    size: int
    kept: int = 0
    unacknowledged: int = 0
    #: How many Artemis lets be unacknowledged, or 0 while the flow is stopped.
    granted: int = 0
    is_changing: bool = False
    is_closed: bool = False

    def note_dispatch(self) -> None:
        self.unacknowledged += 1
        self._review()

    def note_acknowledged(self, count: int) -> None:
        self.unacknowledged = max(0, self.unacknowledged - count)
        self.kept = max(0, self.kept - count)
        self._review()

    def note_kept(self, count: int) -> None:
        self.kept += count
        self._review()

    def resize(self, size: int) -> None:
        self.size = size
        self._review()

    def _review(self) -> None:
        limit = self.size + self.kept
        if self.granted:
            is_wrong = limit != self.granted or self.unacknowledged > limit * _TOLERANCE
        else:
            is_wrong = self.unacknowledged < limit
        if is_wrong and not self.is_changing:
            self.is_changing = True
            self.after_batch(self._stop_flow)

    def _stop_flow(self) -> None:
        if not self.is_closed:
            self.commands.ask(self._control(0), lambda _: self._grant())

    def _grant(self) -> None:
        limit = self.size + self.kept
        self.is_changing, self.granted = False, limit if limit > self.unacknowledged else 0
        if self.granted and not self.is_closed:
            self.commands.tell(self._control(limit - self.unacknowledged))

    def _control(self, prefetch: int) -> ConsumerControl:
        return ConsumerControl(consumer_id=self.info.consumer_id, destination=None, prefetch=prefetch)
