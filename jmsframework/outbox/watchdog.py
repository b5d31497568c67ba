"""Reports rows that nobody relays. It runs in the processes that write as well, since there may be no relay at all."""

import atexit
import threading
from functools import partial

from jmsframework.concurrency.logs import get_logger
from jmsframework.outbox.store import OutboxStore, epoch_ms

_OVERDUE_SECONDS = 60.0
_EXIT_WAIT_SECONDS = 2.0

logger = get_logger("jmsframework.sql")


class Watchdog:
    """A thread that reads the oldest row about once a minute, and ends when the table stays empty."""

    def __init__(self) -> None:
        self._thread: threading.Thread | None = None
        self._stop = threading.Event()
        self._is_wanted = False

    def watch(self, store: OutboxStore, *, look_now: bool) -> None:
        """Safe from any thread, and cheap while the thread runs."""
        self._is_wanted = True
        if (self._thread and self._thread.is_alive()) or not store.allows_background:
            return
        stop = self._stop = threading.Event()
        looked = threading.Event()
        if look_now:  # a script that cron runs never lives for a minute, but it can report the rows of earlier runs
            atexit.register(looked.wait, _EXIT_WAIT_SECONDS)
        run = partial(self._run, store, look_now, looked, stop)
        thread = threading.Thread(target=run, name="jms-outbox-watchdog", daemon=True)
        try:
            thread.start()
        except RuntimeError:  # a lack of threads must not fail a send
            atexit.unregister(looked.wait)
        self._thread = thread

    def stop(self) -> None:
        self._thread = None
        self._stop.set()

    def _run(self, store: OutboxStore, look_now: bool, looked: threading.Event, stop: threading.Event) -> None:
        age = _look(store) if look_now else None
        looked.set()
        atexit.unregister(looked.wait)
        # The next look is when the oldest row will be overdue, or else in a minute.
        while not stop.wait(_OVERDUE_SECONDS - (age if age and 0 < age < _OVERDUE_SECONDS else 0)):
            was_wanted, self._is_wanted = self._is_wanted, False
            age = _look(store)
            if age is None and not (was_wanted or self._is_wanted):
                return


def _look(store: OutboxStore) -> float | None:
    """Report the oldest waiting row if it is overdue, and give its age in seconds."""
    try:
        oldest = store.run_in_background(lambda table: table.first_waiting())
    except Exception:  # the writers and the relay meet the same trouble, and raise or log it
        logger.debug("The outbox's table could not be read", exc_info=True)
        return None
    if oldest is None:
        return None
    age: float = (epoch_ms() - oldest.created_ms) / 1000
    if age >= _OVERDUE_SECONDS:
        logger.warning(
            "Nobody has relayed outbox message %s to %s for %d s. Check that a worker runs, that it has the Outbox "
            "among its sources, in a scanned module or in its container, and that its broker takes messages.",
            oldest.outbox_id,
            oldest.destination,
            age,
        )
    return age
