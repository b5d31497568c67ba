"""Starts the soak's processes, and starts them again after a kill."""

import itertools
import json
from dataclasses import asdict, replace

from tests.support.processes import python

_numbers = itertools.count(1)


class Actor:
    """One role, played by one process after another."""

    def __init__(self, role, job):
        self.role = role
        self.process = None
        #: What all of its processes have printed.
        self._outputs = []
        self._job = job

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.process.close()

    @property
    def lines(self):
        return itertools.chain.from_iterable(self._outputs)

    def start(self):
        job = replace(self._job, name=f"{self.role}{next(_numbers)}")
        self.process = python("-m", "tests.soak.roles", self.role, json.dumps(asdict(job)))
        self._outputs.append(self.process.lines)
        return self

    def wait_until_ready(self):
        self.process.expect("^ready$", timeout=60)

    def restart(self):
        assert self.process.running, f"The {self.role} ended by itself:\n{self.process.output[-4000:]}"
        self.process.kill()
        self.start().wait_until_ready()

    def deploy(self):
        """The new process starts before the old one is told to stop."""
        with self.process as old:
            self.start().wait_until_ready()
            self._stop(old)

    def stop(self):
        self._stop(self.process)

    def _stop(self, process):
        if process.running:
            process.write_line("stop")
        assert process.wait(timeout=60) == 0, f"The {self.role} failed:\n{process.output[-4000:]}"
