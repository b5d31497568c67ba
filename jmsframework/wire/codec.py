"""What a protocol must offer to carry commands over a socket."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from jmsframework.wire.commands import Command

MAX_FRAME_SIZE = 100 * 1024 * 1024


@dataclass(frozen=True, slots=True, kw_only=True)
class WireOptions:
    """What this end proposes in the handshake. An inactivity limit of 0 turns keep-alives off."""

    max_frame_size: int = MAX_FRAME_SIZE
    max_inactivity_ms: int = 30_000
    initial_delay_ms: int = 10_000


class Codec(ABC):
    """One end of one connection: commands to bytes and back, with no I/O and no clock.

    After any call, and after construction, the owner writes what is in `outgoing` and hands on what is
    in `incoming`, and empties both. Either call may add to either list, since the STOMP codecs answer
    some commands themselves. Every call is made on the I/O thread.
    """

    def __init__(self, options: WireOptions) -> None:
        self.options = options
        self.outgoing: list[bytes] = []
        self.incoming: list[Command] = []
        #: The largest frame that may be sent: the lower of both ends' limits, once the peer has told its own.
        self.max_frame_size = options.max_frame_size
        #: The release that the peer's greeting names, such as "6.1.4".
        self.peer_version: str | None = None
        #: Whether the peer's greeting has arrived. Until then, the two times below are 0.
        self.negotiated = False
        #: Seconds within which this end must write something; 0 if it need not.
        self.keep_alive_interval = 0.0
        #: Seconds of silence after which the peer counts as gone; 0 for no limit.
        self.silence_limit = 0.0
        #: Set when the protocol wants the socket closed once `outgoing` is written.
        self.finished = False

    @abstractmethod
    def send(self, command: Command) -> None:
        """Encode a command. Raises a JmsError, and adds nothing, if the protocol cannot carry it."""

    @abstractmethod
    def receive(self, data: bytes) -> None:
        """Take bytes, split anywhere. Raises ProtocolError, after which the connection must close."""

    @abstractmethod
    def keep_alive(self) -> None:
        """Add whatever tells the peer that this end is alive."""
