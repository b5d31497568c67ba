"""A channel for commands between one client and one broker. All of it runs on the I/O thread."""

import socket
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from jmsframework.model.errors import JmsError
from jmsframework.wire.codec import MAX_FRAME_SIZE
from jmsframework.wire.commands import Command


class LinkHandler(Protocol):
    """Never called from inside one of the link's own methods."""

    def link_received(self, commands: Sequence[Command]) -> None: ...

    def link_drained(self) -> None:
        """The link is `writable` again."""

    def link_closed(self, error: JmsError | None) -> None:
        """Called once, whichever end closed it. The error is None only after our own `close()`."""


@dataclass(frozen=True, slots=True)
class LentSocket:
    """A copy of an idle OpenWire link's socket. The link reads nothing until its `resume_reading`."""

    socket: socket.socket
    max_frame_size: int


class Link(ABC):
    handler: LinkHandler
    #: The other end, for errors and logs.
    peer: str
    #: False while the peer is not keeping up. `send` still works, and buffers.
    writable = True

    @property
    def max_frame_size(self) -> int:
        """The lower of both ends' limits, as far as the peer has told its own."""
        return MAX_FRAME_SIZE

    @property
    def peer_version(self) -> str | None:
        return None

    @abstractmethod
    def send(self, command: Command) -> None:
        """Queue a command; those of one batch are written together. On a closed link this does nothing.

        Raises a JmsError, and the link stays usable, if the protocol cannot carry the command.
        """

    def lend(self, take_back: Callable[[], bytes | None]) -> LentSocket | None:
        """Let other threads use the socket, if this link has one that they can.

        Before the link writes again it calls `take_back`, which gives the rest of a frame that was written in
        part, or None if nobody can know how much was written.
        """
        return None

    def recall(self) -> None:  # noqa: B027
        """End the loan, if there is one."""

    @abstractmethod
    def close(self) -> None:
        """Close once what was sent has been written."""

    @abstractmethod
    def abort(self, error: JmsError) -> None:
        """Close at once."""

    @abstractmethod
    def pause_reading(self) -> None: ...

    @abstractmethod
    def resume_reading(self) -> None: ...
