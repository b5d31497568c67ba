"""Debian's PostgreSQL as a throwaway server on loopback."""

import os
import shutil
import signal
import tempfile
from contextlib import ExitStack
from pathlib import Path

from tests.support import NotInstalledError
from tests.support.ports import HOST, free_port
from tests.support.processes import Process


class Postgres:
    """A server that runs inside its `with` block. `url` is for SQLAlchemy, blocking or async.

    It skips syncing to disk unless `durable` is set, as a benchmark should.
    """

    def __init__(self, *, durable=False):
        servers = sorted(Path("/usr/lib/postgresql").glob("*/bin/postgres"))
        if not servers:
            raise NotInstalledError("PostgreSQL", "postgresql")
        self._programs = servers[-1].parent
        self._durable = durable
        self.port = free_port()
        self.url = f"postgresql+psycopg://postgres@{HOST}:{self.port}/postgres"
        self.jdbc_url = f"jdbc:postgresql://{HOST}:{self.port}/postgres?user=postgres"

    def __enter__(self):
        with ExitStack() as stack:
            self._directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="postgres-"))
            # PostgreSQL refuses to run as root.
            self._account = {"user": "postgres", "group": "postgres"} if os.geteuid() == 0 else {}
            if self._account:
                shutil.chown(self._directory, **self._account)
            self._run("initdb", "-D.", "-Upostgres", "--auth=trust", "--no-sync", "--no-locale", "-EUTF8")
            syncing = () if self._durable else ("-F",)
            server = self._start("postgres", "-D.", f"-h{HOST}", f"-p{self.port}", "-k", "", *syncing)
            stack.enter_context(server).expect("ready to accept connections")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _run(self, *command):
        with self._start(*command) as process:
            assert process.wait(timeout=90) == 0, process.output

    def _start(self, program, *arguments):
        # SIGQUIT ends the server at once, yet lets it free its shared memory.
        return Process(
            self._programs / program,
            *arguments,
            cwd=self._directory,
            env={"LC_ALL": "C"},
            end_with=signal.SIGQUIT,
            **self._account,
        )
