"""Logging handlers are user code, which may block, raise, or send a message. So they run apart from our work."""

import logging
import threading
import traceback
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from jmsframework.concurrency.affinity import this_thread

# Beyond this a handler is stuck, and further records are dropped.
_MOST_WAITING_RECORDS = 10_000


class LogThread:
    """Passes the I/O thread's records to their handlers, in order."""

    def __init__(self) -> None:
        self._waiting: SimpleQueue[logging.LogRecord | threading.Event] = SimpleQueue()
        threading.Thread(target=self._run, name="jms-log", daemon=True).start()

    def add(self, record: logging.LogRecord) -> None:
        if self._waiting.qsize() < _MOST_WAITING_RECORDS:
            self._waiting.put(record)

    def flush(self, seconds: float) -> None:
        """Wait, for at most this long, until the records so far are handled."""
        handled = threading.Event()
        self._waiting.put(handled)
        handled.wait(seconds)

    def _run(self) -> None:
        while True:
            item = self._waiting.get()
            if isinstance(item, threading.Event):
                item.set()
            else:
                with suppress(Exception):  # a broken handler leaves nowhere to report it
                    logging.getLogger(item.name).handle(item)


_log_thread: LogThread | None = None


def start_log_thread() -> None:
    global _log_thread
    _log_thread = _log_thread or LogThread()


def forget_log_thread() -> None:
    """For a forked child, in which the thread does not exist."""
    global _log_thread
    _log_thread = None


def flush_logs(seconds: float = 1.0) -> None:
    if _log_thread is not None:
        _log_thread.flush(seconds)


class SafeLogger(logging.LoggerAdapter[logging.Logger]):
    """A handler that raises would otherwise end the caller's thread, or come between a message and its ack."""

    def log(self, level: int, msg: object, *args: object, **kwargs: Any) -> None:
        try:
            self.logger.log(level, msg, *args, stacklevel=2, **kwargs)
        except Exception:
            with suppress(Exception):
                traceback.print_exc()  # as logging's own handlers do


def get_logger(name: str) -> SafeLogger:
    """For code on any of our threads. It never raises, and no handler runs on the I/O thread."""
    logger = logging.getLogger(name)
    logger.addFilter(_divert)
    return SafeLogger(logger)


def _divert(record: logging.LogRecord) -> bool:
    if this_thread.is_io and _log_thread is not None:
        _log_thread.add(record)
        return False
    return True
