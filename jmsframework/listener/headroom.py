"""Keeps a draining backlog from setting off Python's garbage collector.

The collector runs when the number of live objects has risen by its threshold. A prefetch that fills and empties
passes Python 3.11's 700 again and again with no garbage at all, and in the end brings on a full collection, which
stops every thread for tens of milliseconds. Python 3.13's 2,000 is enough to avoid that. Real garbage waits for the
threshold too, so it is raised no further, only while a listener holds many messages, and only from the default.
"""

import gc
import os

from jmsframework.concurrency.io_thread import IoThread

_OLD_DEFAULT = 700
_RAISED = 2001  # not a round number, so that it is not mistaken for a program's choice
# Each is up to six objects.
_MANY_MESSAGES = 100
_REVIEW_SECONDS = 1.0


class Headroom:
    """For the I/O thread."""

    def __init__(self) -> None:
        self._is_given = self._was_needed = False

    def note_held(self, io: IoThread, messages: int) -> None:
        """A listener holds this many, now that more have arrived."""
        if messages >= _MANY_MESSAGES:
            self._was_needed = True
            if not self._is_given:
                self._is_given = True
                _replace_threshold(_OLD_DEFAULT, _RAISED)
                self._review(io)

    def take_back(self) -> None:
        self._is_given = False
        _replace_threshold(_RAISED, _OLD_DEFAULT)

    def _review(self, io: IoThread) -> None:
        if self._was_needed:
            self._was_needed = False
            io.call_later(_REVIEW_SECONDS, self._review, io)
        else:
            self.take_back()


def _replace_threshold(expected: int, new: int) -> None:
    if gc.get_threshold()[0] == expected:
        gc.set_threshold(new)


#: One for the process, as the collector is.
headroom = Headroom()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=headroom.take_back)
