"""Child processes that never outlive whoever started them."""

import contextlib
import os
import queue
import re
import signal
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path

from tests.support.waiting import TIMEOUT

PROJECT_ROOT = Path(__file__).parents[2]


class Process:
    """A running command, whose output is read line by line. Leaving its `with` block ends it.

    `env` adds to this process's environment. Standard error is among the lines, unless `stderr`
    says otherwise. Other keywords go to `subprocess.Popen`.
    """

    def __init__(self, *command, env=None, stderr=subprocess.STDOUT, end_with=signal.SIGKILL, **options):
        self.lines = []
        self._unread = queue.SimpleQueue()
        self._popen = subprocess.Popen(
            [str(part) for part in command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr,
            env={**os.environ, **(env or {})},
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
            **options,
        )
        self.pid = self._popen.pid
        # Its input closes when we do, even if we are killed; it then ends the child's whole group.
        self._watchdog = subprocess.Popen(
            ["sh", "-c", f"read _; kill -{end_with.value} -{self.pid}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._reader = threading.Thread(target=self._read, name=f"output-of-{self.pid}", daemon=True)
        self._reader.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    @property
    def running(self):
        return self._popen.poll() is None

    @property
    def output(self):
        """All that it has printed so far, read or not."""
        return "\n".join(self.lines)

    def read_line(self, timeout=TIMEOUT):
        """The next unread line."""
        return self.expect("", timeout).string

    def expect(self, pattern, timeout=TIMEOUT):
        """Read on to the next line in which the regular expression is found; return the match."""
        deadline = time.monotonic() + timeout
        while True:
            try:
                line = self._unread.get(timeout=max(0, deadline - time.monotonic()))
            except queue.Empty:
                raise self._failure(f"printed no line matching {pattern!r} in {timeout:g}s") from None
            if line is None:
                self._unread.put(None)
                raise self._failure(f"ended without a line matching {pattern!r}")
            if match := re.search(pattern, line):
                return match

    def write_line(self, line):
        print(line, file=self._popen.stdin, flush=True)

    def signal(self, number):
        self._popen.send_signal(number)

    def freeze(self):
        """Returns once every thread has stopped, which is some time after the signal."""
        self.signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self._popen.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def wait(self, timeout=TIMEOUT):
        """Wait for it to end and return its exit code. `output` is complete afterwards."""
        try:
            self._popen.wait(timeout)
        except subprocess.TimeoutExpired:
            raise self._failure(f"was still running after {timeout:g}s") from None
        self.close()
        return self._popen.returncode

    def terminate(self, timeout=TIMEOUT):
        """Send SIGTERM and return the exit code."""
        self.signal(signal.SIGTERM)
        return self.wait(timeout)

    def kill(self):
        """`kill -9`, and wait until it is gone."""
        self.signal(signal.SIGKILL)
        self.close()

    def close(self):
        """End it and its own children, if they still run."""
        if self._watchdog.returncode is None:
            self._watchdog.communicate(b"\n")
        self._popen.wait()
        self._reader.join(TIMEOUT)
        with contextlib.suppress(BrokenPipeError):
            self._popen.stdin.close()

    def _read(self):
        with self._popen.stdout as output:
            for line in output:
                self.lines.append(line.removesuffix("\n"))
                self._unread.put(self.lines[-1])
        self._unread.put(None)

    def _failure(self, problem):
        tail = "\n".join(self.lines[-60:])
        return AssertionError(f"{self._popen.args[0]} (pid {self.pid}) {problem}. Its last output:\n{tail}")


def python_path_with(*folders):
    """This process's PYTHONPATH, with the folders in front."""
    return os.pathsep.join(filter(None, [*map(str, folders), os.environ.get("PYTHONPATH")]))


def python(*arguments, env=None, **options):
    """Start `python *arguments`, unbuffered, with the project's folders importable."""
    env = {"PYTHONUNBUFFERED": "1", "PYTHONPATH": python_path_with(PROJECT_ROOT), **(env or {})}
    return Process(sys.executable, *arguments, env=env, **options)


def python_script(source, *arguments, **options):
    """Start Python on source code, which may be indented."""
    # Unbuffered, `print` writes each word by itself, and a log line could come between two of them.
    whole_lines = "import sys; sys.stdout.reconfigure(write_through=False, line_buffering=True)\n"
    return python("-c", whole_lines + textwrap.dedent(source), *arguments, **options)
