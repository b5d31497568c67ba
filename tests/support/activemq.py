"""Debian's Apache ActiveMQ as a throwaway broker on loopback."""

import copy
import shutil
import signal
import tempfile
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from urllib.parse import urlsplit
from xml.etree.ElementTree import Element

from tests.support import jvm
from tests.support.activemq_xml import activemq_xml
from tests.support.ports import HOST, free_port
from tests.support.postgres import Postgres
from tests.support.processes import Process

MIB = 1024 * 1024
START_TIMEOUT = 90


@dataclass(frozen=True)
class User:
    """An account, and the queues and topics that it may use, as ActiveMQ wildcards."""

    name: str
    password: str
    reads: tuple[str, ...] = (">",)
    writes: tuple[str, ...] = (">",)


# The accounts of the `secured_activemq` fixture.
ADMIN = User("admin", "admin-s3cret")
GUEST = User("guest", "guest-s3cret", reads=("public.>", "readonly.>"), writes=("public.>",))
AWKWARD = User("awkward", "colon:back\\slash\nnewline")


@dataclass(eq=False)
class ActiveMQ:
    """A broker that runs inside its `with` block, and keeps its ports and data across restarts.

    It listens on `url`, `nio_url` and `stomp_url`. A `key_store` adds `ssl_url`, `nio_ssl_url` and
    `stomp_ssl_url`; a `trust_store` adds `client_auth_url`, which demands a client certificate.
    `auto_urls` has a further connector for each of `auto_schemes`, such as `auto+nio` or `mqtt`.

    Queues named `priority.*` deliver by priority. Queues named `small.*` hold 64 KiB, and then
    block their senders. Those named `megabyte.*` have that much memory, and spill to the store.
    A plain topic keeps 1000 messages for a slow consumer, as ActiveMQ ships.
    """

    directory: Path | None = None  # by default a temporary one, which `close` removes
    _: KW_ONLY
    scheduler: bool = True
    statistics: bool = True
    users: tuple[User, ...] = ()
    max_frame_size: int = 100 * MIB
    key_store: Path | None = None
    trust_store: Path | None = None
    auto_schemes: tuple[str, ...] = ()
    postgres: Postgres | None = None  # the JDBC store, in place of KahaDB
    amend: Callable[[Element], None] | None = None  # changes the <broker> element
    full_speed: bool = False  # for benchmarks: the JVM's whole JIT and KahaDB's usual journal files

    def __post_init__(self):
        optional = ["activemq-spring", "xbean-spring", "spring3-*", "commons-pool2"]
        self._jars = jvm.activemq_jars()
        self._jars += [jar for name in optional for jar in jvm.ACTIVEMQ_JARS.glob(f"optional/{name}.jar")]
        if "mqtt" in self.auto_schemes:
            self._jars.append(jvm.shared_jar("mqtt-client", "libmqtt-client-java"))
        if self.postgres:
            self._jars.append(jvm.shared_jar("postgresql", "libpostgresql-jdbc-java"))
        self._owns_directory = self.directory is None
        self.directory = Path(self.directory or tempfile.mkdtemp(prefix="activemq-")).resolve()
        self._process = None
        self._choose_ports()

    def __enter__(self):
        try:
            return self if self.running else self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_):
        self.close()

    @property
    def urls(self):
        secure = (self.ssl_url, self.nio_ssl_url, self.stomp_ssl_url, self.client_auth_url)
        return [self.url, self.nio_url, self.stomp_url, *filter(None, secure), *self.auto_urls.values()]

    @property
    def port(self):
        return urlsplit(self.url).port

    @property
    def stomp_port(self):
        return urlsplit(self.stomp_url).port

    @property
    def running(self):
        return self._process is not None and self._process.running

    @property
    def pid(self):
        return self._process.pid

    @property
    def log(self):
        """What the broker has logged since it last started."""
        return self._process.output

    def start(self, *, wait=True):
        assert not self.running, "The broker is running already."
        self.directory.mkdir(parents=True, exist_ok=True)
        configuration = self.directory / f"activemq-{self.port}.xml"
        configuration.write_text(activemq_xml(self), encoding="utf-8")
        self._process = Process(
            "java",
            "-Xmx1g",
            *(() if self.full_speed else jvm.QUICK_START),
            "-cp",
            jvm.class_path(self._jars),
            "org.apache.activemq.console.command.ShellCommand",
            "start",
            f"xbean:file:{configuration}?validate=false",
            cwd=self.directory,
        )
        self._ready = False
        if wait:
            self.wait_until_ready()
        return self

    def wait_until_ready(self, timeout=START_TIMEOUT):
        """Return once every connector accepts clients; for a standby, once it has taken over."""
        if not self._ready:
            self._process.expect(r"Apache ActiveMQ .* started$", timeout)
            self._ready = True

    def standby(self):
        """Start a second broker on this one's store and other ports. It waits for the store's lock."""
        standby = copy.copy(self)
        standby._owns_directory = False
        standby._process = None
        standby._choose_ports()
        return standby.start(wait=False)

    def stop(self):
        """Shut down in good order."""
        if self.running:
            self.thaw()
            self._process.terminate()

    def kill(self):
        """Crash, as by `kill -9`."""
        if self._process:
            self._process.kill()

    def restart(self, *, wait=True):
        """Crash if still running, then start on the same ports and data."""
        self.kill()
        return self.start(wait=wait)

    def freeze(self):
        """Stop answering, with every socket left open."""
        self._process.freeze()

    def thaw(self):
        self._process.signal(signal.SIGCONT)

    def close(self):
        self.kill()
        if self._owns_directory:
            shutil.rmtree(self.directory, ignore_errors=True)

    def _choose_ports(self):
        def url(scheme, wanted=True):
            return f"{scheme}://{HOST}:{free_port()}" if wanted else None

        self.url, self.nio_url, self.stomp_url = url("tcp"), url("nio"), url("stomp")
        self.ssl_url = url("ssl", self.key_store)
        self.nio_ssl_url = url("nio+ssl", self.key_store)
        self.stomp_ssl_url = url("stomp+ssl", self.key_store)
        self.client_auth_url = url("ssl", self.trust_store)
        self.auto_urls = {scheme: url(scheme) for scheme in self.auto_schemes}
