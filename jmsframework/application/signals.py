"""Waits for SIGINT, SIGTERM, or any other reason to stop."""

import os
import signal
import sys
import threading
import time
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, Self

from jmsframework.model.errors import JmsError

# A signal that comes just as the wait begins, or goes to another thread, does not end the wait by itself.
_WAKE_SECONDS = 0.25
_EXIT_SECONDS = 2.0

# The handlers that ours have replaced, by signal.
_displaced: dict[signal.Signals, Any] = {}
_forking = threading.local()
_is_requested = threading.Event()


def request_stop() -> None:
    """Make every StopRequest of this process, also one that is yet to begin. It does not count as a first signal."""
    _is_requested.set()


class StopRequest:
    """On the main thread, it takes both signals for the length of its block. A second one ends the process at once."""

    def __init__(self) -> None:
        # Unlike an Event, this queue may be written by a signal handler.
        self._reasons: SimpleQueue[JmsError | None] = SimpleQueue()
        is_main = threading.current_thread() is threading.main_thread()
        self._signals = (signal.SIGINT, signal.SIGTERM) if is_main else ()

    def make(self, failure: JmsError | None = None) -> None:
        self._reasons.put(failure)

    def wait(self) -> None:
        """Raises the failure, if the first request came with one."""
        while not self.comes_within(_WAKE_SECONDS):
            pass

    def comes_within(self, seconds: float) -> bool:
        """`wait` with a limit. Each request is told once."""
        with suppress(Empty):
            if failure := self._reasons.get(timeout=seconds):
                raise failure
            return True
        return _is_requested.is_set()

    def __enter__(self) -> Self:
        for number in self._signals:
            _displaced.setdefault(number, signal.signal(number, self._take_signal))
        return self

    def __exit__(self, *_: object) -> None:
        if self._signals:
            _restore_handlers()

    def _take_signal(self, *_: object) -> None:
        for number in self._signals:
            signal.signal(number, signal.SIG_DFL)
        self.make()


def end_process_soon(status: int) -> None:
    """For a worker with a stuck handler. Python's exit would wait for any thread that the handler has started."""

    def end() -> None:
        while not _is_waiting_for_threads():
            time.sleep(_WAKE_SECONDS)
        time.sleep(_EXIT_SECONDS)
        if not _is_waiting_for_threads():
            return
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):
                stream.flush()
        os._exit(status)

    if threading.current_thread() is threading.main_thread():
        threading.Thread(target=end, name="jms-exit", daemon=True).start()


def _is_waiting_for_threads() -> bool:
    """Whether the program is over, and Python is joining its threads. Exit handlers come after that."""
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    while frame is not None and frame.f_back is not None:
        frame = frame.f_back
    return frame is not None and frame.f_globals is vars(threading)


def _restore_handlers() -> None:
    while _displaced:
        signal.signal(*_displaced.popitem())


def _before_fork() -> None:
    # Blocked until the child has its own handlers, or ours would swallow a signal that comes at once.
    if _displaced:
        _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, _displaced.copy())


def _after_fork() -> None:
    if (mask := vars(_forking).pop("mask", None)) is not None:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


if hasattr(os, "register_at_fork"):
    # A child with our handlers would ignore the SIGTERM with which `multiprocessing` ends it.
    os.register_at_fork(after_in_child=_restore_handlers)
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
