"""How both client codecs take a large message: with one copy of its body, or with none if it is too large."""

from io import BytesIO

#: How far a dispatch may pass the frame limit. A broker adds to what was sent: a consumer id, a dead letter's cause.
DISPATCH_ALLOWANCE = 64 * 1024
OUT_OF_MEMORY = "This process ran out of memory while it read the message. Give it more memory."


class StreamedBytes:
    """Collects bytes as they arrive. Past the limit, or once memory runs out, it drops them and only counts."""

    __slots__ = ("_buffer", "_limit", "size")

    def __init__(self, limit: int) -> None:
        self.size = 0
        self._limit = limit
        self._buffer: BytesIO | None = BytesIO()  # gives up its bytes without a copy, unlike a bytearray

    def write(self, piece: bytearray | memoryview) -> None:
        self.size += len(piece)
        if self.size > self._limit:
            self._buffer = None
        elif self._buffer is not None:
            try:
                self._buffer.write(piece)
            except MemoryError:
                self._buffer = None

    def value(self) -> bytes | None:
        """None if the bytes were dropped."""
        return None if self._buffer is None else self._buffer.getvalue()


def why_unreadable(size: int, max_frame_size: int) -> str:
    """The sentence for `WireMessage.unreadable`. A message within the limit was dropped for lack of memory."""
    if size > max_frame_size + DISPATCH_ALLOWANCE:
        return (
            f"The message takes {size} bytes, and this connection's limit is {max_frame_size}. "
            "Raise wireFormat.maxFrameSize in the broker URL, or have the sender split the message."
        )
    return OUT_OF_MEMORY
