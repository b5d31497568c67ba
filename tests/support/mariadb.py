"""Debian's MariaDB as a throwaway server on loopback."""

import getpass
import tempfile
from contextlib import ExitStack
from pathlib import Path

from tests.support import NotInstalledError
from tests.support.ports import HOST, free_port
from tests.support.processes import Process

_SERVER = Path("/usr/sbin/mariadbd")


class MariaDB:
    """A server that runs inside its `with` block, and never syncs to disk. `url` is for SQLAlchemy, less a database.

    Its defaults are the worst that users have: tables in MyISAM and latin1, compared without regard to case.
    """

    def __init__(self):
        if not _SERVER.exists():
            raise NotInstalledError("MariaDB", "mariadb-server")
        self.port = free_port()
        self.url = f"mysql+pymysql://root@{HOST}:{self.port}"

    def __enter__(self):
        with ExitStack() as stack:
            directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="mariadb-"))
            server = Process(
                _SERVER,
                "--no-defaults",
                f"--datadir={directory}",
                f"--socket={directory}/socket",
                f"--user={getpass.getuser()}",
                f"--bind-address={HOST}",
                f"--port={self.port}",
                "--skip-grant-tables",  # so it needs no system tables, which take seconds to make
                "--skip-name-resolve",
                "--debug-no-sync",
                "--innodb-flush-log-at-trx-commit=0",
                "--innodb-log-file-size=16M",
                "--default-storage-engine=MyISAM",
                "--character-set-server=latin1",
            )
            stack.enter_context(server).expect("ready for connections")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()
