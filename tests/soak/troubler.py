"""Sets troubles off in the payer, and watches the healthy listener beside the troubled one."""

import itertools
import time
from contextlib import contextmanager
from pathlib import Path

from jmsframework import BrokerService
from tests.soak import troubles
from tests.soak.journal import Journal
from tests.soak.payer import ASYNC_PAYMENTS, CHORES, NEIGHBOUR, PAYMENTS
from tests.soak.roles import KILL_PULLER
from tests.support.brokers import FILLER
from tests.support.dead_letters import DEAD_LETTER_QUEUE
from tests.support.proxy import TO_CLIENT
from tests.support.waiting import wait_until

_PROBES = 10
_OUTAGE_PAYMENTS = 22  # the listener brakes after 20, and then takes one a second
_QUEUES = {
    **dict.fromkeys(troubles.IN_A_THREAD, PAYMENTS),
    **dict.fromkeys(troubles.ON_THE_LOOP, ASYNC_PAYMENTS),
    **dict.fromkeys(troubles.IN_A_CHORE, CHORES),
}


class Troubler:
    """Each public method is one fault. It returns once the fault is over, and no other happens meanwhile."""

    def __init__(self, payer, payers_proxy, template, ledger, directory, patience):
        #: The keys of the messages that kill their process.
        self.killers = set()
        #: What went wrong, in words.
        self.findings = []
        self._payer = payer
        self._proxy = payers_proxy
        self._template = template
        self._ledger = ledger
        self._directory = Path(directory)
        self._journal = Journal(directory)
        self._patience = patience
        self._numbers = itertools.count()
        self._probes = []

    def trouble(self, trouble):
        with self._during(trouble):
            pass

    def hang(self):
        with self._during(troubles.hang) as key:
            self._wait_until_handled(key, complaint="was not tried again while it hung")

    def full_queue(self):
        self._template.send(troubles.FULL_QUEUE, FILLER)
        with self._during(troubles.full_queue) as key:
            self._probe(key)
            while self._template.receive(troubles.FULL_QUEUE, timeout=0.5):
                pass

    def full_store(self):
        """It blocks the link of the payer's template, and then that of a listener too."""
        with self._during(troubles.full_store):
            self._wait_until_handled(self._set_off(troubles.send_to_full_store))

    def stuck_at_deploy(self):
        with self._during(troubles.stuck_thread) as key:
            self._probe(key)
            self._payer.deploy()

    def large_messages(self):
        """One past the payer's frame limit fails alone, and one at the limit arrives."""
        with self._watching_neighbour("large messages"):
            key = self._new_key("upload")
            self._template.send(troubles.UPLOADS, bytes(troubles.FRAME_BYTES + troubles.MIB), correlation_id="oversize")
            self._template.send(troubles.UPLOADS, bytes(troubles.FRAME_BYTES), correlation_id=key)
            self._wait_until_handled(key)
            selector = "JMSCorrelationID = 'oversize'"
            if not self._template.receive(DEAD_LETTER_QUEUE, selector=selector, timeout=self._patience):
                self.findings.append("the message past the frame limit was not dead-lettered")

    def refused_login(self):
        """One listener loses its link, and for a while a broker that knows nobody answers in the real one's place."""
        with self._watching_neighbour("a refused login"):
            self._proxy.refuse()
            with BrokerService("stranger", persistent=False, users={"somebody": "else"}) as stranger:
                stranger.add_connector(self._proxy.url)
                refusals = self._count_refusals()
                self._proxy.cut_on(b"login:", direction=TO_CLIENT)
                key = self._send(ASYNC_PAYMENTS, "login")
                self._wait(lambda _: self._count_refusals() > refusals, "no refused login was logged")
                self._probe(key)
            self._proxy.accept()
            self._wait_until_handled(key)

    def outage(self):
        with self._watching_neighbour(troubles.OUTAGE), self._flag(troubles.OUTAGE):
            failed = self._ledger.catch_up().outage_failures
            for _ in range(_OUTAGE_PAYMENTS):
                self._send(PAYMENTS, "payment")
            self._wait(lambda ledger: ledger.outage_failures >= failed + _OUTAGE_PAYMENTS, "nothing was tried")
            self._probe(troubles.OUTAGE)

    def killer(self):
        self.killers.add(key := self._new_key(troubles.DEADLY))
        self._template.send(PAYMENTS, key)

        def is_dead_lettered(_):
            return any(message.body == key for message in self._template.browse(DEAD_LETTER_QUEUE))

        self._wait(is_dead_lettered, f"{key} was not stopped", times=4, interval=0.2)

    def kill_puller(self):
        """In the middle of a loop, when it may have read ahead."""
        (flag := self._directory / KILL_PULLER).touch()
        self._wait(lambda _: not flag.exists(), "the puller made no long loop")

    @contextmanager
    def _during(self, trouble):
        """The block runs while the trouble lasts. Its message must be handled afterwards."""
        with self._watching_neighbour(trouble.__name__):
            with self._flag(trouble.__name__) as flag:
                key = self._set_off(trouble)
                if trouble in troubles.SLOW_TO_BUILD:
                    self._wait(lambda _: flag.read_text(), f"{key} never came into force")
                yield key
                self._probe(key)
            self._wait_until_handled(key)

    @contextmanager
    def _flag(self, name):
        (flag := self._directory / name).touch()
        yield flag
        flag.unlink()
        time.sleep(0.05)  # for the handler that waits for this

    @contextmanager
    def _watching_neighbour(self, trouble):
        """After the block the neighbour still works, and has done nothing twice."""
        self._probes = []
        yield
        self._probe(trouble)
        if any(self._ledger.handled[key] > 1 for key in self._probes):
            self.findings.append(f"{trouble} made the neighbour repeat work")

    def _count_refusals(self):
        return sum("It accepted that login before" in line for line in self._payer.process.lines)

    def _probe(self, trouble):
        """Send the neighbour some work, and wait until that is done."""
        self._probes += (keys := [self._send(NEIGHBOUR, "probe") for _ in range(_PROBES)])
        self._wait(lambda ledger: all(map(ledger.handled.get, keys)), f"{trouble} stalled the neighbour")

    def _set_off(self, trouble):
        key = self._send(_QUEUES[trouble.__name__], trouble.__name__)
        self._wait(lambda ledger: key in ledger.begun, f"{key} never began")
        return key

    def _send(self, queue, kind):
        self._template.send(queue, key := self._new_key(kind))
        self._journal.write("confirmed", key)
        return key

    def _new_key(self, kind):
        return f"{kind}:{next(self._numbers)}"

    def _wait_until_handled(self, key, complaint="was not handled in the end"):
        self._wait(lambda ledger: key in ledger.handled, f"{key} {complaint}")

    def _wait(self, condition, complaint, *, times=1, interval=0.01):
        try:
            wait_until(lambda: condition(self._ledger.catch_up()), times * self._patience, what="", interval=interval)
        except AssertionError:
            self.findings.append(complaint)
