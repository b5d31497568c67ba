"""Reads Spring Boot's `spring.artemis` section as the keys of `spring.activemq` that mean the same."""

from collections.abc import Iterator
from dataclasses import replace

from jmsframework.config.placeholders import Expansion
from jmsframework.config.properties import Branch, Entry, split_key
from jmsframework.config.sections import URL_KEY
from jmsframework.model.errors import ConfigurationError

_SECTION = "spring.artemis"
_SAME_KEYS = ("user", "password", "pool", "embedded.enabled")
_ADDRESS_KEYS = ("broker-url", "host", "port", "mode")
# Spring Boot 2 had a host and a port in place of the URL. The defaults are those of its native mode.
_FROM_HOST_AND_PORT = "tcp://${spring.artemis.host:localhost}:${spring.artemis.port:61616}"


def with_artemis_keys(root: Branch) -> Branch:
    if not _is_used(root):
        return root
    section = root.at(_SECTION)
    aliases = [
        Entry((*split_key(f"spring.activemq.{key}"), *rest), rank, item)
        for key in _SAME_KEYS
        for rest, rank, item in section.at(key).entries
    ]
    if url := _url(root):
        aliases.append(url._replace(rest=split_key(URL_KEY)))
    # A login belongs to the URL that it was written beside, and must not go to the other broker.
    overruled_rank = max((entry.rank for entry in root.at(URL_KEY).entries), default=-1)
    overruled = {
        id(entry.property)
        for key in ("broker-url", "user", "password")
        for entry in root.at(f"spring.activemq.{key}").entries
        if entry.rank <= overruled_rank
    }
    kept = [entry for entry in root.entries if id(entry.property) not in overruled]
    return Branch(sorted(aliases + kept, key=lambda entry: entry.rank))


def unread_artemis_keys(root: Branch) -> Iterator[str]:
    """A notice for each. `root` is as it was before `with_artemis_keys`."""
    section = root.at(_SECTION)
    if section and not _is_used(root):
        yield f"{section.entries[-1].property.origin}: {_SECTION} is not read, since {URL_KEY} names the broker."
        return
    read = {id(entry.property) for key in (*_SAME_KEYS, *_ADDRESS_KEYS) for entry in section.at(key).entries}
    for _, _, item in section.entries:
        if id(item) not in read:
            # With no space after its colon, a key runs on into its value, which may be a secret.
            yield f"{item.origin}: {item.key.partition(':')[0]} has no effect here."


def _is_used(root: Branch) -> bool:
    """Of the two sections, the one whose address comes from the stronger source counts."""
    if not root.at(_SECTION):
        return False
    other = _strongest(root, URL_KEY)
    return other is None or ((url := _url(root)) is not None and url.rank > other.rank)


def _url(root: Branch) -> Entry | None:
    url, host, port, mode = (_strongest(root, f"{_SECTION}.{key}") for key in _ADDRESS_KEYS)
    older = max(filter(None, (host, port)), key=lambda entry: entry.rank, default=None)
    address = url or (older and _with_value(older, _FROM_HOST_AND_PORT))
    if mode is None:
        return address
    subject = f"{mode.property.origin}: {_SECTION}.mode"
    match str(Expansion(root, subject).of_property(mode.property) or "").strip().lower():
        case "":
            return address
        case "native":
            return address or _with_value(mode, _FROM_HOST_AND_PORT)
        case "embedded":
            return address if address and address.rank > mode.rank else _with_value(mode, "vm://localhost")
    raise ConfigurationError(f"{subject} must be native or embedded.")


def _strongest(root: Branch, key: str) -> Entry | None:
    return next((entry for entry in reversed(root.at(key).entries) if not entry.rest), None)


def _with_value(entry: Entry, value: str) -> Entry:
    return entry._replace(property=replace(entry.property, value=value))
