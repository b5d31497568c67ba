"""The embedded broker in a process of its own, so that it can be killed or frozen like an `ActiveMQ`."""

import signal
import tempfile

from tests.support.ports import HOST, free_port
from tests.support.processes import python_script

_SERVE = """
    import sys
    from jmsframework import BrokerService

    with BrokerService(data_dir=sys.argv[1]) as broker:
        for url in sys.argv[2:]:
            broker.add_connector(url)
        print("ready")
        sys.stdin.readline()
"""


class EmbeddedProcess:
    """Runs inside its `with` block, on `url` and `stomp_url`, and keeps its ports and data across restarts."""

    def __init__(self):
        self.url, self.stomp_url = f"tcp://{HOST}:{free_port()}", f"stomp://{HOST}:{free_port()}"
        self._directory = tempfile.TemporaryDirectory(prefix="embedded-")

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()
        self._directory.cleanup()

    def start(self):
        self._process = python_script(_SERVE, self._directory.name, self.url, self.stomp_url)
        self._process.expect("^ready$")
        return self

    def stop(self):
        self._process.write_line("stop")
        assert self._process.wait() == 0, self._process.output

    def kill(self):
        self._process.kill()

    def restart(self):
        self.kill()
        return self.start()

    def freeze(self):
        self._process.freeze()

    def thaw(self):
        self._process.signal(signal.SIGCONT)
