"""Hands a result from one thread to another. All of it is for any thread."""

import math
import threading
from collections.abc import Callable, Coroutine, Generator
from typing import Any, Generic, TypeVar

from jmsframework.concurrency.affinity import this_thread
from jmsframework.concurrency.logs import get_logger
from jmsframework.model.errors import IllegalStateError, JmsError

T = TypeVar("T")

logger = get_logger(__name__)


class Future(Generic[T]):
    """A result that one thread settles and any thread may wait for. The first outcome stands."""

    __slots__ = ("_callbacks", "_value", "done", "error")

    def __init__(self) -> None:
        self.done = False
        self.error: BaseException | None = None
        self._callbacks: list[Callable[[], object]] = []

    @classmethod
    def of(cls, value: T) -> "Future[T]":
        future = cls()
        future.succeed(value)
        return future

    def succeed(self, value: T) -> None:
        if not self.done:
            self._value, self.done = value, True
            self._run_callbacks()

    def fail(self, error: BaseException) -> None:
        if not self.done:
            self.error, self.done = error, True
            self._run_callbacks()

    def on_done(self, callback: Callable[[], object]) -> None:
        """Call back on the thread that settles this, or at once if it is settled."""
        self._callbacks.append(callback)
        if self.done:
            self._run_callbacks()

    def wait(self, seconds: float = math.inf) -> bool:
        """Block until this is settled or the time is up, and tell whether it is settled."""
        if not self.done:
            if this_thread.is_io:  # a finalizer can run there, since the garbage collector picks its own thread
                raise IllegalStateError("This call waits for the I/O thread, so it cannot be made on that thread.")
            gate = threading.Lock()
            gate.acquire()
            self.on_done(gate.release)
            timeout = -1 if seconds > threading.TIMEOUT_MAX else max(0, seconds)
            if this_thread.around_wait is None:
                gate.acquire(timeout=timeout)
            else:
                with this_thread.around_wait():
                    gate.acquire(timeout=timeout)
        return self.done

    def result(self) -> T:
        """Block until this is settled, and give its value or raise its error."""
        if not self.done:
            self.wait()
        if self.error is not None:
            raise self.error
        return self._value

    def __await__(self) -> Generator["Future[T]", None, T]:
        """For coroutines under `drive`. Others wait through `block` or `suspend`."""
        if not self.done:
            yield self
        return self.result()

    def _run_callbacks(self) -> None:
        # Two threads may get here at once. The atomic pop gives each callback to one of them.
        while self._callbacks:
            try:
                callback = self._callbacks.pop(0)
            except IndexError:
                return
            callback()


def first_of(*futures: Future[Any]) -> Future[None]:
    """Succeeds as soon as one of them is settled, with a value or an error."""
    first: Future[None] = Future()
    for future in futures:
        future.on_done(lambda: first.succeed(None))
    return first


def drive(coroutine: Coroutine[Any, Any, T], outcome: Future[T] | None = None) -> Future[T]:
    """Run a coroutine that awaits only Futures: at once, and then from inside whatever settles each.

    Unlike a task it takes no turn of the event loop, so nothing can happen between an answer and the next step.
    """
    settled: Future[T] = outcome or Future()
    try:
        awaited: Future[Any] = coroutine.send(None)
    except StopIteration as finished:
        settled.succeed(finished.value)
    except Exception as error:
        if not isinstance(error, JmsError):
            logger.exception("Internal error in %r", coroutine)
        settled.fail(error)
    else:
        awaited.on_done(lambda: drive(coroutine, settled))
    return settled
