"""Reads a MessageDispatch as its bytes arrive, so that its body is never held twice, and can be skipped."""

from contextlib import suppress

from jmsframework.wire.commands import BodyKind, MessageDispatch
from jmsframework.wire.large_messages import DISPATCH_ALLOWANCE, StreamedBytes, why_unreadable
from jmsframework.wire.openwire.frames import DECODING_ERRORS, invalid_frame
from jmsframework.wire.openwire.messages import read_dispatch_head, read_dispatch_tail

#: Enough for all that precedes a body: a dozen strings of at most 64 KiB each.
HEAD_SIZE = 1024 * 1024


class LargeDispatch:
    """A dispatch has three parts: the head with its headers, the body, and the tail with its properties."""

    def __init__(self, size: int, max_frame_size: int) -> None:
        #: How many bytes of the frame are still to come.
        self.lacking = size
        self._size = size
        self._max_frame_size = max_frame_size
        self._is_too_large = size > max_frame_size + DISPATCH_ALLOWANCE
        self._head = bytearray()
        self._dispatch: MessageDispatch | None = None
        self._body_size: int | None = None
        self._body = StreamedBytes(0 if self._is_too_large else size)
        self._tail = StreamedBytes(HEAD_SIZE if self._is_too_large else size)

    def receive(self, data: memoryview) -> MessageDispatch | None:
        """Take up to `lacking` bytes, and give the dispatch with the last of them. Raises ProtocolError."""
        self.lacking -= len(data)
        try:
            if self._dispatch is None:
                self._head += data
                if self.lacking and len(self._head) < HEAD_SIZE:
                    return None
                head, self._head = bytes(self._head), bytearray()
                self._dispatch, self._body_size, body_start = read_dispatch_head(head)
                if body_start + (self._body_size or 0) >= self._size:
                    raise IndexError
                data = memoryview(head)[body_start:]
            body_end = (self._body_size or 0) - self._body.size
            self._body.write(data[:body_end])
            self._tail.write(data[body_end:])
            return None if self.lacking else self._finish(self._dispatch)
        except DECODING_ERRORS as error:
            raise invalid_frame(error) from None

    def _finish(self, dispatch: MessageDispatch) -> MessageDispatch:
        assert dispatch.message is not None
        body, tail = self._body.value(), self._tail.value()
        with suppress(MemoryError):
            if tail is not None:
                read_dispatch_tail(dispatch, tail)
                if body is not None and not self._is_too_large:
                    dispatch.message.content = None if self._body_size is None else body
                    return dispatch
        dispatch.message.kind = BodyKind.MISSING
        dispatch.message.unreadable = why_unreadable(self._size, self._max_frame_size)
        return dispatch
