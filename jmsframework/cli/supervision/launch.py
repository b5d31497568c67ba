"""Makes this process a worker or the supervisor, and starts the workers anew when a file changes."""

import os
import sys
from collections.abc import Callable, Collection, Generator
from contextlib import closing
from pathlib import Path

import typer

from jmsframework.admin.extras import missing_extra
from jmsframework.application.application import JmsApplication
from jmsframework.application.signals import StopRequest
from jmsframework.cli.output import tell
from jmsframework.cli.supervision.protocol import SOCKET_VARIABLE
from jmsframework.cli.supervision.supervisor import POLL_SECONDS, Supervisor
from jmsframework.cli.supervision.worker import work
from jmsframework.model.errors import ConfigurationError, JmsError

_SETTINGS_FILES = (".yaml", ".yml", ".properties")


def launch(load: Callable[[], JmsApplication], count: int, watched: Callable[[], Collection[Path]] | None) -> None:
    """`load` is called in each worker, and `watched` in the supervisor."""
    if sys.platform == "win32":
        raise ConfigurationError(
            '--workers and --reload need Linux or macOS. To reload on Windows, run: watchfiles "jms run MODULE"'
        )
    if SOCKET_VARIABLE in os.environ:
        work(load, with_pid=count > 1)
        return
    with StopRequest() as stop:
        if watched:
            with closing(_watch(watched())) as changes:
                _Reloader(stop, changes).run(count)
        elif not Supervisor(count).run(lambda: stop.comes_within(POLL_SECONDS)):
            raise typer.Exit(1)


def _watch(folders: Collection[Path]) -> Generator[object, None, None]:
    """Gives a set of changes after each short wait, and most are empty."""
    try:
        import watchfiles
    except ModuleNotFoundError as error:
        raise missing_extra("--reload", error, "reload") from None
    return watchfiles.watch(
        *folders,
        watch_filter=watchfiles.PythonFilter(extra_extensions=_SETTINGS_FILES),
        rust_timeout=int(POLL_SECONDS * 1000),
        yield_on_timeout=True,
    )


class _Reloader:
    def __init__(self, stop: StopRequest, changes: Generator[object, None, None]) -> None:
        self._stop = stop
        self._changes = changes
        self._is_stopped = False

    def run(self, count: int) -> None:
        while True:
            self._wait_for_news()  # the new workers will see what has changed so far
            if self._is_stopped:
                return
            try:
                has_run = Supervisor(count).run(self._wait_for_news)
            except JmsError as error:
                has_run = False
                tell(f"error: {error}")
            if not has_run:
                tell("Waiting for a file to change.")
                while not self._wait_for_news():
                    pass
            if not self._is_stopped:
                tell("A file has changed: restarting.")

    def _wait_for_news(self) -> bool:
        has_changed = bool(next(self._changes))
        self._is_stopped |= self._stop.comes_within(0)
        return has_changed or self._is_stopped
