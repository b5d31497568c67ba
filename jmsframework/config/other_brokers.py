"""Signs that the settings mean a broker which `spring.activemq.broker-url` does not name."""

import glob
import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from jmsframework.config.documents import read_text
from jmsframework.config.properties import Branch, Entry, Property, Source, uniform
from jmsframework.config.sections import BROKERS_KEY, URL_KEY, Spring
from jmsframework.model.errors import ConfigurationError

_JNDI_KEY = "spring.jms.jndi-name"
_OTHER_PROVIDER = "only ActiveMQ is supported"
_SERVER = "configuration servers are not supported"
_PROFILE_KEY = "the key that activates a profile is spring.profiles.active"

# Keys that take a Java service to another broker, whatever its broker-url says.
_OTHER_ADDRESSES = {
    _JNDI_KEY: "there is no JNDI",
}

# Sections that describe a broker, or say where its URL is to be found.
_OTHER_SECTIONS = {
    "spring.hornetq": _OTHER_PROVIDER,
    "ibm.mq": _OTHER_PROVIDER,
    "solace.jms": _OTHER_PROVIDER,
    "amqphub.amqp10jms": _OTHER_PROVIDER,
    "spring.jms.servicebus": _OTHER_PROVIDER,
    "spring.cloud.config": _SERVER,
    "spring.cloud.consul.config": _SERVER,
    "spring.cloud.kubernetes.config": _SERVER,
    "spring.cloud.nacos.config": _SERVER,
    "spring.cloud.vault": _SERVER,
    "spring.cloud.zookeeper.config": _SERVER,
    "nacos.config": _SERVER,
    "apollo.bootstrap": _SERVER,
    "apollo.meta": _SERVER,
    "spring.profile.active": _PROFILE_KEY,
    "spring.active.profile": _PROFILE_KEY,
    "spring.active.profiles": _PROFILE_KEY,
}

# Where people put settings that are not read from there.
_MISPLACED_FILES = (
    ".env",
    "bootstrap.y*ml",
    "bootstrap.properties",
    "config/bootstrap.*",
    "application.*.txt",
    "Application.y*ml",
    "Application.properties",
    "resources/application.*",
    "src/main/resources/application.*",
)

_URL_KEY_LETTERS = re.compile(r"(spring|activemq).*brokerurl|.*(activemq|artemis)(broker)?(ur[li]|host)")
# Also as a placeholder's default. The ports are ActiveMQ's own.
_ACTIVEMQ_URL = re.compile(r"(?i)\s*(\$\{[\w.-]+:)?(failover:|(tcp|nio|ssl|auto|stomp)[a-z+]*://[^/\s]*:6161[2-7]\b)")
_LINE_THAT_NAMES_A_BROKER = re.compile(
    r"""(?imx)
    ^ ([ ]+ | [^\#\n]{0,40} (activemq|artemis) [._:{ ]+) broker[-_]?url [ ]*[:=] (?!.*vm://)
    | ^ ([ ]+ | spring\.) (cloud | profiles | (jms\.)?jndi-name) [ ]*[.:=]
    | ^ apollo [.:]
    """
)


def misplaced_files(directory: Path) -> list[Path]:
    return [directory / name for pattern in _MISPLACED_FILES for name in sorted(glob.glob(pattern, root_dir=directory))]


def unread_files(paths: Iterable[Path], paths_read: Collection[str]) -> Iterator[str]:
    """A line for each of these files that seems to name a broker, and was not read."""
    for path in paths:
        if os.path.isfile(path) and os.path.realpath(path) not in paths_read:
            with suppress(ConfigurationError):
                if _LINE_THAT_NAMES_A_BROKER.search(read_text(path, path.name)):
                    yield f"{path} seems to name a broker, but is not among the settings files."


def unsupported_sections(root: Branch) -> Iterator[str]:
    for section, reason in _OTHER_SECTIONS.items():
        branch = root.at(section)
        switch = branch.child("enabled").leaf
        is_off = switch is not None and str(switch.value).strip().lower() == "false"
        if not is_off and (entry := _strongest_value(branch.entries)):
            yield f"{entry.property.origin}: {section} is not read: {reason}."


def refusal(spring: Spring, root: Branch, used: Collection[int], doubts: Iterable[str]) -> str | None:
    """Why the URL, or its default, must not be connected to. `doubts` is what loading the files has noticed."""
    activemq = spring.activemq
    url = _strongest_value(root.at(URL_KEY).entries) if activemq.broker_url else None
    for key, reason in _OTHER_ADDRESSES.items():
        entry = _strongest_value(root.at(key).entries)
        is_unset = key == _JNDI_KEY and (spring.jms.jndi_name or "false").lower() == "false"
        if entry and not is_unset and (url is None or entry.rank > url.rank):
            return (
                f"{entry.property.origin}: {key} names the broker, but {reason}. "
                f"Set {URL_KEY} in the same place, or in a variable."
            )
    if activemq.broker_url is not None or not activemq.embedded.enabled:
        return None
    signs = [*unsupported_sections(root), *_stray_urls(root, used), *doubts, *_remote_only_keys(spring, root)]
    if spring.jms.brokers:
        signs.append(f"{BROKERS_KEY} names further brokers, but the default one has no URL.")
    for sign in signs:
        return (
            f"{sign} The embedded broker does not start while anything points at another. "
            f"Set {URL_KEY} to your broker or, if the embedded one is meant, to vm://localhost."
        )
    return None


def _strongest_value(entries: list[Entry]) -> Entry | None:
    """None if there is none, or if it is empty."""
    return entries[-1] if entries and entries[-1].property.value not in (None, "") else None


def _stray_urls(root: Branch, used: Collection[int]) -> Iterator[str]:
    """A URL that was indented under the wrong key, or is in a variable that no file refers to."""
    for _, _, item in root.entries:
        if id(item) not in used and _names_a_broker(item):
            # With no space after its colon, a key runs on into its value, which may be a secret.
            name = "it" if item.source is Source.ENVIRONMENT else re.split(r"[:=：\s]", item.key)[0]
            yield f"{item.origin}: {name} seems to name a broker, but is not read."


def _names_a_broker(item: Property) -> bool:
    if not isinstance(item.value, str) or not item.value:
        return False
    return bool(_URL_KEY_LETTERS.fullmatch("".join(map(uniform, item.path))) or _ACTIVEMQ_URL.match(item.value))


def _remote_only_keys(spring: Spring, root: Branch) -> Iterator[str]:
    """With these and no URL, a Java service connects to tcp://localhost:61616."""
    activemq = spring.activemq
    values = {
        "user": None if activemq.embedded.users else activemq.user,
        "ssl.ca-file": activemq.ssl.ca_file,
        "ssl.cert-file": activemq.ssl.cert_file,
    }
    for name, value in values.items():
        if value and (item := root.at(f"spring.activemq.{name}").leaf):
            yield f"{item.origin}: spring.activemq.{name} is set, which the embedded broker has no use for."
