"""Starts the soak's processes, and starts them again after a kill."""

import itertools
import json
from dataclasses import asdict, replace

import psutil

from tests.support.processes import PROJECT_ROOT, python
from tests.support.waiting import wait_until

_numbers = itertools.count(1)
# glibc then gives a large message's memory back at once. What it kept would be room beyond the memory cap.
_ENVIRONMENT = {"MALLOC_MMAP_THRESHOLD_": str(1024 * 1024)}
# Their memory is measured, so they go without the tests' `sitecustomize`, which keeps some garbage.
_MEASURED_ROLES = ("witness", "payer")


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
        env = _ENVIRONMENT | ({"PYTHONPATH": str(PROJECT_ROOT)} if self.role in _MEASURED_ROLES else {})
        self.process = python("-m", "tests.soak.roles", self.role, json.dumps(asdict(job)), env=env)
        self._outputs.append(self.process.lines)
        return self

    def wait_until_ready(self, times=1):
        def is_ready():
            assert self.process.running, f"The {self.role} ended by itself:\n{self.process.output[-4000:]}"
            return self.process.lines.count("ready") >= times

        wait_until(is_ready, 60, what=f"the {self.role} to be ready")

    def restart(self):
        """`kill -9`. The process that was started is a supervisor, which forks the next at once."""
        self.wait_until_ready()
        starts = self.process.lines.count("ready")
        (worker,) = wait_until(psutil.Process(self.process.pid).children)
        worker.kill()
        self.wait_until_ready(starts + 1)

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
