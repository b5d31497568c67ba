"""Where Debian keeps ActiveMQ's jars, and how to start a JVM on them cheaply."""

import shutil
from pathlib import Path

from tests.support import NotInstalledError

SHARED_JARS = Path("/usr/share/java")
ACTIVEMQ_JARS = Path("/usr/share/activemq/lib")

# Gives up peak speed for a short start and few threads.
QUICK_START = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xms128m")


def activemq_jars():
    """The broker, the client, and logging to standard error."""
    if not ACTIVEMQ_JARS.is_dir() or not shutil.which("java"):
        raise NotInstalledError("Apache ActiveMQ", "activemq")
    return [*sorted(ACTIVEMQ_JARS.glob("*.jar")), SHARED_JARS / "slf4j-simple.jar"]


def shared_jar(name, package):
    jar = SHARED_JARS / f"{name}.jar"
    if not jar.exists():
        raise NotInstalledError(jar.name, package)
    return jar


def class_path(entries):
    return ":".join(map(str, entries))
