"""What a soak process is told when it starts, and what all of the roles share."""

import itertools
import os
import sys
import threading
import uuid
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from jmsframework import JmsApplication, Retry, Settings
from tests.soak.journal import Journal

CONCURRENCY = 4
PARKING_RETRY = Retry(max_redeliveries=0, delayed=[0.05, 1, 2, 5, 5, 10, 10, 15])


@dataclass(frozen=True, kw_only=True)
class Job:
    url: str
    directory: str
    #: Begins the keys that it sends.
    name: str
    #: Messages a second.
    rate: float = 0
    #: Acknowledge before the work, and relay outside a transaction.
    careless: bool = False

    @cached_property
    def journal(self):
        return Journal(self.directory)

    def keys(self):
        run = uuid.uuid4().hex[:8]
        return (f"{self.name}-{run}:{number}" for number in itertools.count())

    def flag(self, name):
        return Path(self.directory) / name

    def application(self, *listeners, settings=None):
        values = {"spring.activemq.broker-url": self.url, "spring.application.name": self.name}
        return JmsApplication(*listeners, settings=Settings.of(values | (settings or {})))


class PlannedFailure(Exception):
    pass


def until_told(then=lambda: None):
    """Say that the process is ready. Gives an event that is set when it reads a line."""

    def wait_for_line():
        os.read(0, 1024)  # `sys.stdin` would hold a lock, which a forked child needs to close it
        told.set()
        then()

    told = threading.Event()
    threading.Thread(target=wait_for_line, daemon=True).start()
    sys.stdout.write("ready\n")  # `print` writes twice, and a log line could come between
    return told
