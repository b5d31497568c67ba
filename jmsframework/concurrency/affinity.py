"""Tells whether code runs on the I/O thread, so that each module can assert the thread that it is written for."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager


class _ThisThread(threading.local):
    is_io = False
    #: Surrounds each blocking wait. A Django test lends its database connection to the handlers meanwhile.
    around_wait: Callable[[], AbstractContextManager[None]] | None = None


this_thread = _ThisThread()

#: For `assert this_thread.is_io, IO_THREAD_ONLY`.
IO_THREAD_ONLY = "This belongs on the I/O thread. Post it there."
