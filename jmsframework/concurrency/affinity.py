"""Tells whether code runs on the I/O thread, so that each module can assert the thread that it is written for."""

import threading


class _ThisThread(threading.local):
    is_io = False


this_thread = _ThisThread()

#: For `assert this_thread.is_io, IO_THREAD_ONLY`.
IO_THREAD_ONLY = "This belongs on the I/O thread. Post it there."
