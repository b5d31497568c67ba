"""Where Debian keeps its jars, and how to compile against them and start a JVM cheaply."""

import hashlib
import shutil
from pathlib import Path

from filelock import FileLock

from tests.support import NotInstalledError
from tests.support.processes import PROJECT_ROOT, Process

SHARED_JARS = Path("/usr/share/java")
ACTIVEMQ_JARS = Path("/usr/share/activemq/lib")
STORE_PASSWORD = "store-s3cret"  # of every PKCS12 store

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


def spring_jars():
    parts = ("aop", "beans", "context", "core", "jms", "messaging", "transaction")
    return [shared_jar(f"spring3-{part}", "libspring-jms-java") for part in parts]


def compile_java(directory, jars):
    """Compile a folder of sources, unless that was done for the same text. Returns the classes' folder."""
    if not shutil.which("javac"):
        raise NotInstalledError("A JDK", "default-jdk-headless")
    sources = sorted(Path(directory).glob("*.java"))
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()
    classes = PROJECT_ROOT / "build" / "java" / digest[:16]
    with FileLock(classes.with_suffix(".lock")):
        if not classes.exists():
            unfinished = classes.with_suffix(".partial")
            flags = [f"-J{flag}" for flag in QUICK_START]
            with Process("javac", *flags, "-proc:none", "-cp", class_path(jars), "-d", unfinished, *sources) as javac:
                assert javac.wait(timeout=90) == 0, javac.output
            unfinished.rename(classes)
    return classes
