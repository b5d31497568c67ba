"""A link to a broker in the same process. Commands cross as objects. For the I/O thread."""

from collections.abc import Awaitable, Callable

from jmsframework.concurrency.io_thread import IoThread
from jmsframework.model.errors import JmsConnectionError, JmsError, MessageTooLargeError
from jmsframework.transport.link import Link
from jmsframework.wire.codec import MAX_FRAME_SIZE
from jmsframework.wire.commands import Command, WireMessage


class VmLink(Link):
    """One of two ends."""

    def __init__(self, io: IoThread, peer: str) -> None:
        self.peer = peer
        self.other: VmLink
        #: Awaited before the handler hears that the link is closed.
        self.before_closed: Callable[[], Awaitable[None]] | None = None
        self._io = io
        self._inbox: list[Command] = []
        self._paused = False
        self._closed = False

    def send(self, command: Command) -> None:
        if isinstance(command, WireMessage) and command.size > MAX_FRAME_SIZE:
            raise MessageTooLargeError(
                f"The message has {command.size} bytes, above the frame limit of {MAX_FRAME_SIZE}. "
                "Split it, or send a reference to the data."
            )
        if not self._closed:
            if not self.other._inbox:
                # Through the loop, so that a busy pair of ends cannot starve the sockets.
                self._io.loop.call_soon(self._io.run_batch, self.other._deliver)
            self.other._inbox.append(command)

    def close(self) -> None:
        self._end(None)
        self.other._end(JmsConnectionError("the peer closed the link"))

    def abort(self, error: JmsError) -> None:
        self._end(error)
        self.close()

    def pause_reading(self) -> None:
        self._paused = True

    def resume_reading(self) -> None:
        self._paused = False
        self._io.after_batch(self._deliver)

    def _deliver(self) -> None:
        if self._inbox and not self._paused:
            commands, self._inbox = self._inbox, []
            self.handler.link_received(commands)

    def _end(self, error: JmsError | None) -> None:
        async def tell_handler() -> None:
            self._paused = False
            self._deliver()
            try:
                if self.before_closed is not None:
                    await self.before_closed()
            finally:
                self.handler.link_closed(error)

        if not self._closed:
            self._closed = True
            self._io.run(tell_handler)
