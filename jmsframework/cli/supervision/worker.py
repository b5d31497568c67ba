"""What a worker process does: it runs the application, reports its health, and obeys the supervisor."""

import ctypes
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from jmsframework.application.application import JmsApplication, register_management_factory
from jmsframework.application.hooks import on_startup
from jmsframework.application.signals import request_stop
from jmsframework.cli.logs import configure_logging
from jmsframework.cli.supervision.protocol import REPORTS, SOCKET_VARIABLE, START, Failed, Loaded, Report, Running
from jmsframework.concurrency.logs import get_logger
from jmsframework.config import Settings
from jmsframework.config.logs import Logging
from jmsframework.observability.management import metrics_sources
from jmsframework.transport.url import parse_broker_url

_REPORT_EVERY_SECONDS = 0.25
_PR_SET_PDEATHSIG = 1

logger = get_logger("jmsframework.supervisor")


def work(load: Callable[[], JmsApplication], *, with_pid: bool) -> None:
    supervisor = _Supervisor(int(os.environ.pop(SOCKET_VARIABLE)))
    register_management_factory(metrics_sources)  # the port is the supervisor's
    try:
        application = load()
        loaded = _describe(application.settings)
        configure_logging(loaded.logging, loaded.application_name, with_pid=with_pid)
        supervisor.send(loaded)
        if supervisor.lets_start():

            @on_startup(order=sys.maxsize)
            def report_to_supervisor() -> None:
                threading.Thread(
                    target=supervisor.keep_told, args=[application], name="jms-report", daemon=True
                ).start()

            application.sources += (report_to_supervisor,)
            application.run()
    except KeyboardInterrupt:  # Ctrl-C during the imports, which has reached the supervisor too
        pass
    except BaseException:
        supervisor.send(Failed())
        raise


def _describe(settings: Settings) -> Loaded:
    spring = settings.spring
    return Loaded(
        application_name=spring.application.name,
        logging=settings.bind("logging", Logging),
        management=settings.management.server,
        drain_seconds=spring.lifecycle.timeout_per_shutdown_phase.total_seconds(),
        embedded_brokers=[
            (broker.url, broker.embedded.data_dir)
            for broker in spring.brokers.values()
            if all(endpoint.scheme == "vm" for endpoint in parse_broker_url(broker.url).endpoints)
        ],
    )


class _Supervisor:
    """The worker's end of the socket pair. This process ends when the other end closes."""

    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.set_inheritable(False)
        self._sending = threading.Lock()
        self._has_order = threading.Event()
        self._last_order = b""
        if sys.platform == "linux":
            # The thread below cannot run while a handler's C code holds the GIL, but the kernel can.
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        threading.Thread(target=self._obey, name="jms-supervisor", daemon=True).start()

    def send(self, report: Report) -> None:
        with self._sending, suppress(OSError):  # `_obey` sees to a supervisor that is gone
            self._socket.sendall(REPORTS.dump_json(report) + b"\n")

    def lets_start(self) -> bool:
        self._has_order.wait()
        return self._last_order == START

    def keep_told(self, application: JmsApplication) -> None:
        pause = 0.01  # short at first, since the application is about to be up
        while True:
            try:
                self.send(Running(health=application.health()))
            except Exception:
                logger.exception("This worker's health could not be reported")
            time.sleep(pause := min(2 * pause, _REPORT_EVERY_SECONDS))

    def _obey(self) -> None:
        with suppress(OSError), self._socket.makefile("rb") as orders:
            for order in orders:
                self._last_order = order
                if order != START:
                    request_stop()
                self._has_order.set()
        os.kill(os.getpid(), signal.SIGKILL)
