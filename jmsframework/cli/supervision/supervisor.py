"""Starts the workers, replaces those that end, and holds what they share."""

import os
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from importlib.util import find_spec
from tempfile import TemporaryDirectory

from jmsframework.application.health import Health
from jmsframework.cli.logs import configure_logging
from jmsframework.cli.supervision.health import joint_health, worker_health
from jmsframework.cli.supervision.process import WorkerProcess
from jmsframework.cli.supervision.protocol import Loaded
from jmsframework.client import ConnectionOptions, Session
from jmsframework.concurrency.logs import get_logger
from jmsframework.model.errors import ConfigurationError
from jmsframework.observability.management import ManagementServer

POLL_SECONDS = 0.05
_FIRST_DELAY_SECONDS, _LONGEST_DELAY_SECONDS = 0.5, 30.0
# A worker that has lived this long was not in a row of crashes.
_STEADY_SECONDS = 60.0
# For a worker to close its connections and exit, after its handlers' time is up.
_CLOSING_SECONDS = 10.0
_METRICS_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"

logger = get_logger("jmsframework.supervisor")


@dataclass(slots=True)
class _Slot:
    """One of the N places, which a new process takes when the last has ended."""

    number: int
    process: WorkerProcess | None = None
    restarts: int = 0
    delay: float = 0.0
    #: By `time.monotonic()`.
    start_at: float = 0.0
    vacancy: str = "It has not started yet."


class Supervisor:
    """For one run of the workers. `health` is for any thread."""

    def __init__(self, count: int) -> None:
        self._slots = [_Slot(number) for number in range(1, count + 1)]
        self._shared = ExitStack()
        self._loaded: Loaded | None = None
        self._metrics_folder: str | None = None
        self._hooks_have_run = self._has_been_up = self._cannot_start = self._is_stopping = False

    def run(self, wait_for_stop: Callable[[], bool]) -> bool:
        """Until `wait_for_stop`, which waits a moment, is true. False if the application cannot start at all."""
        with self._shared:
            if find_spec("prometheus_client"):
                folder = os.environ.get(_METRICS_VARIABLE)
                self._metrics_folder = folder or self._shared.enter_context(TemporaryDirectory(prefix="jms-metrics-"))
            try:
                while not (self._cannot_start or wait_for_stop()):
                    # One goes ahead, so that a mistake is told once, and hooks that create tables do not race.
                    for slot in self._slots if self._hooks_have_run else self._slots[:1]:
                        self._tend(slot)
            finally:
                self._stop_all()
        return not self._cannot_start

    def health(self) -> Health:
        workers = {slot.number: worker_health(slot.process, slot.vacancy, slot.restarts) for slot in self._slots}
        return joint_health(workers, is_stopping=self._is_stopping)

    @property
    def _stop_seconds(self) -> float:
        return (self._loaded.drain_seconds if self._loaded else 0) + _CLOSING_SECONDS

    def _tend(self, slot: _Slot) -> None:
        if (process := slot.process) is None:
            if time.monotonic() >= slot.start_at:
                self._start(slot)
        elif ending := process.poll():
            self._note_end(slot, process, ending)
        elif process.health is None:
            if process.loaded:
                if self._loaded is None:
                    self._open_shared(process.loaded)
                process.let_start()
        else:
            self._hooks_have_run = True
            self._has_been_up |= bool(process.health)
            if self._has_been_up and not (process.health.live or process.is_stopping):
                logger.warning("Worker %d is stopped, to be replaced: %s", slot.number, process.health.problem)
                process.stop(self._stop_seconds)

    def _start(self, slot: _Slot) -> None:
        try:
            slot.process = WorkerProcess({_METRICS_VARIABLE: self._metrics_folder} if self._metrics_folder else {})
        except OSError as error:
            if not self._has_been_up:
                raise
            self._back_off(slot, f"could not be started ({error})")

    def _note_end(self, slot: _Slot, process: WorkerProcess, ending: str) -> None:
        self._vacate(slot, process)
        # A crash may be one message's doing, and the broker needs further deliveries to tell which.
        if not self._has_been_up and (process.has_failed or process.loaded is None):
            self._cannot_start = True
            if not process.has_failed:
                logger.error("Worker %d %s before it had loaded the application", slot.number, ending)
            return
        if time.monotonic() - process.started_at > _STEADY_SECONDS:
            slot.delay = 0
        slot.restarts += 1
        self._back_off(slot, f"(process {process.pid}) {ending}")

    def _back_off(self, slot: _Slot, what_happened: str) -> None:
        slot.delay = min(2 * slot.delay or _FIRST_DELAY_SECONDS, _LONGEST_DELAY_SECONDS)
        slot.start_at = time.monotonic() + slot.delay
        slot.vacancy = f"It {what_happened}, and is about to be replaced."
        logger.warning("Worker %d %s. Another starts in %gs", slot.number, what_happened, slot.delay)

    def _vacate(self, slot: _Slot, process: WorkerProcess) -> None:
        slot.process, slot.vacancy = None, "It has ended."
        if self._metrics_folder:
            from jmsframework.cli.supervision.metrics import forget_gauges

            forget_gauges(process.pid, self._metrics_folder)

    def _stop_all(self) -> None:
        self._is_stopping = True
        while running := [(slot, slot.process) for slot in self._slots if slot.process]:
            for slot, process in running:
                process.stop(self._stop_seconds)
                if process.poll():
                    self._vacate(slot, process)
            time.sleep(POLL_SECONDS)

    def _open_shared(self, loaded: Loaded) -> None:
        self._loaded, count = loaded, len(self._slots)
        configure_logging(loaded.logging, loaded.application_name, with_pid=count > 1)
        if count > 1:
            for url, data_dir in loaded.embedded_brokers:
                self._serve_embedded_broker(ConnectionOptions.parse(url, data_dir=data_dir))
        if loaded.management.port is not None:
            registry = None
            if self._metrics_folder:
                from jmsframework.cli.supervision.metrics import joint_registry

                registry = joint_registry(self._metrics_folder, self.health)
            self._shared.enter_context(closing(ManagementServer(loaded.management, self.health, registry)))
        if count > 1:
            logger.info("Starting %d workers", count)

    def _serve_embedded_broker(self, options: ConnectionOptions) -> None:
        """The first process to connect serves it. In a worker, handlers would slow it and crash it."""
        if not all(each.options.flag("broker.persistent", True) for each in options.url.endpoints):
            raise ConfigurationError(
                "A broker in memory is private to its process, so each worker would have messages of its own. "
                "Remove broker.persistent=false from the broker's URL, or run one worker."
            )
        session = Session(replace(options, waits_for_broker=True))
        self._shared.callback(lambda: session.close().result())
        session.first_attempt.result()
