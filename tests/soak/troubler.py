"""Sets troubles off in the payer, and watches the healthy listener beside the troubled one."""

import itertools
import time
from contextlib import contextmanager
from pathlib import Path

from tests.soak import troubles
from tests.soak.journal import Journal
from tests.soak.roles import ASYNC_PAYMENTS, NEIGHBOUR, PAYMENTS
from tests.support.brokers import FILLER
from tests.support.dead_letters import DEAD_LETTER_QUEUE
from tests.support.waiting import wait_until

_PROBES = 10
_OUTAGE_PAYMENTS = 30  # enough to brake the listener
_LARGE_BYTES = 20 * 1024 * 1024


class Troubler:
    """Each method is one fault. It returns once the fault is over, and no other happens meanwhile."""

    def __init__(self, template, ledger, directory, patience):
        #: The keys of the messages that kill their process.
        self.killers = set()
        #: What went wrong, in words.
        self.findings = []
        self._template = template
        self._ledger = ledger
        self._directory = Path(directory)
        self._journal = Journal(directory)
        self._patience = patience
        self._numbers = itertools.count()

    def outage(self):
        with self._flag(troubles.OUTAGE), self._watching_neighbour(troubles.OUTAGE) as probe:
            failed = self._ledger.catch_up().outage_failures
            for _ in range(_OUTAGE_PAYMENTS):
                self._send(PAYMENTS, "payment")
            self._wait(lambda ledger: ledger.outage_failures >= failed + _OUTAGE_PAYMENTS, "nothing was tried")
            probe()

    def killer(self):
        self.killers.add(key := f"{troubles.DEADLY}:{next(self._numbers)}")
        self._template.send(PAYMENTS, key)

        def is_dead_lettered(_):
            return any(message.body == key for message in self._template.browse(DEAD_LETTER_QUEUE))

        self._wait(is_dead_lettered, f"{key} was not stopped", times=4, interval=0.2)

    def trouble(self, name):
        if name == "full_queue":
            self._template.send(troubles.FULL_QUEUE, FILLER)
        with self._watching_neighbour(name) as probe:
            with self._flag(name):
                queue = ASYNC_PAYMENTS if name in troubles.ON_THE_LOOP else PAYMENTS
                key = self._send(queue, name, padding=_LARGE_BYTES if name == "large_message" else 0)
                self._wait(lambda ledger: key in ledger.begun, f"{key} never began")
                probe()
                if name == "hang":
                    self._wait(lambda ledger: key in ledger.handled, f"{key} was not tried again while it hung")
            while name == "full_queue" and self._template.receive(troubles.FULL_QUEUE, timeout=0.5):
                pass
            self._wait(lambda ledger: key in ledger.handled, f"{key} was not handled in the end")
            probe()

    @contextmanager
    def _flag(self, name):
        (flag := self._directory / name).touch()
        yield
        flag.unlink()
        time.sleep(0.05)  # for the handler that waits for this

    @contextmanager
    def _watching_neighbour(self, trouble):
        """Gives a function that sends the neighbour some work, and waits until that is done."""
        keys = []

        def probe():
            keys.extend(self._send(NEIGHBOUR, "probe") for _ in range(_PROBES))
            self._wait(lambda ledger: all(map(ledger.handled.get, keys)), f"{trouble} stalled the neighbour")

        yield probe
        if any(self._ledger.catch_up().handled[key] > 1 for key in keys):
            self.findings.append(f"{trouble} made the neighbour repeat work")

    def _send(self, queue, kind, padding=0):
        key = f"{kind}:{next(self._numbers)}"
        self._template.send(queue, key + " " * padding)
        self._journal.write("confirmed", key)
        return key

    def _wait(self, condition, complaint, *, times=1, interval=0.01):
        try:
            wait_until(lambda: condition(self._ledger.catch_up()), times * self._patience, what="", interval=interval)
        except AssertionError:
            self.findings.append(complaint)
