"""A worker process, as the supervisor sees it. No method waits."""

import math
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress

from jmsframework.application.health import Health
from jmsframework.cli.supervision.protocol import REPORTS, SOCKET_VARIABLE, START, STOP, Failed, Loaded, Running
from jmsframework.concurrency.logs import get_logger

logger = get_logger("jmsframework.supervisor")


class WorkerProcess:
    def __init__(self, variables: Mapping[str, str]) -> None:
        self.loaded: Loaded | None = None
        self.health: Health | None = None
        self.has_failed = False
        self.started_at = self.heard_at = time.monotonic()
        self._kill_at = math.inf
        self._last_order = self._unread = b""
        self._socket, theirs = socket.socketpair()
        with theirs:
            try:
                self._process = subprocess.Popen(
                    [sys.executable, *sys.orig_argv[1:]],
                    env={**os.environ, **variables, SOCKET_VARIABLE: str(theirs.fileno())},
                    pass_fds=[theirs.fileno()],
                )
            except OSError:
                self._socket.close()
                raise
        self._socket.setblocking(False)
        self.pid = self._process.pid

    @property
    def is_stopping(self) -> bool:
        return self._last_order == STOP

    def let_start(self) -> None:
        if not self._last_order:
            self._order(START)

    def stop(self, seconds: float) -> None:
        """Have it drain. `poll` kills it if it still runs after this long."""
        if not self.is_stopping:
            self._order(STOP)
            self._kill_at = time.monotonic() + seconds

    def poll(self) -> str | None:
        """Take in its reports. Says how it ended, once it has."""
        status = self._process.poll()  # ahead of the reading, so that no last report is missed
        with suppress(OSError):
            while data := self._socket.recv(65536):
                self._unread += data
        *lines, self._unread = self._unread.split(b"\n")
        for line in lines:
            self.heard_at = time.monotonic()
            match REPORTS.validate_json(line):
                case Loaded() as loaded:
                    self.loaded = loaded
                case Running(health=health):
                    self.health = health
                case Failed():
                    self.has_failed = True
        if status is None:
            if time.monotonic() > self._kill_at:
                logger.warning("Process %d has not stopped in time, and is killed", self.pid)
                self._kill_at = math.inf
                self._process.kill()
            return None
        self._socket.close()
        if status < 0:
            return f"was ended by signal {-status} ({signal.strsignal(-status)})"
        return f"exited with status {status}"

    def _order(self, order: bytes) -> None:
        self._last_order = order
        with suppress(OSError):  # it has ended, which `poll` will see
            self._socket.sendall(order)
