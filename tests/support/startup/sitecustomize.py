"""Every Python process that a test starts runs this first, unless the test has the `plain_python` fixture.

What imports make stays to the end. Yet the garbage collector looks through it many times, and takes it apart at the
exit, which is a quarter of a short process's work. So each import hides from the collector all that exists by then.
What a program makes after its last import is collected as usual.
"""

import gc
import sys


class FreezeAtEachImport:
    @staticmethod
    def find_spec(*_):
        """Finds nothing, and so leaves the import to the usual finders."""
        gc.freeze()


sys.meta_path.insert(0, FreezeAtEachImport)

# Unbuffered, `print` writes each of its arguments by itself, and another thread's line can come between them.
if sys.stdout is not None and sys.stdout.write_through:
    sys.stdout.reconfigure(write_through=False, line_buffering=True)
