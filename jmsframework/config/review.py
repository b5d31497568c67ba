"""Keys that were renamed, removed or misspelt, or that have no effect here."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from difflib import get_close_matches

from pydantic import SecretStr

from jmsframework.config.binding import Binder
from jmsframework.config.other_brokers import unsupported_sections
from jmsframework.config.properties import Branch, Entry, Property, Source, split_key, uniform
from jmsframework.config.sections import (
    DEFAULT_BROKER,
    EMPTY_URL,
    URL_KEY,
    ActiveMq,
    Spring,
    key_of_broker,
    keys_and_values,
)
from jmsframework.model.ack_mode import AckMode
from jmsframework.model.errors import ConfigurationError

RENAMED = {
    "spring.activemq.in-memory": "spring.activemq.embedded.enabled",
    "spring.activemq.pooled": "spring.activemq.pool.enabled",
    "spring.activemq.pool.maximum-active-session-per-connection": "spring.activemq.pool.max-sessions-per-connection",
    "spring.jms.listener.acknowledge-mode": "spring.jms.listener.session.acknowledge-mode",
    "spring.jms.listener.concurrency": "spring.jms.listener.min-concurrency",
}

REMOVED = (
    "spring.activemq.pool.create-connection-on-startup",
    "spring.activemq.pool.expiry-timeout",
    "spring.activemq.pool.reconnect-on-exception",
)

# By key, or by the start of one.
NO_EFFECT = {
    "spring.jms.cache.": "sessions are pooled, under spring.activemq.pool",
    "spring.jms.jndi-name": f"there is no JNDI, so the broker is the one in {URL_KEY}",
    "spring.jms.listener.max-messages-per-task": "listeners do not poll",
    "spring.jms.listener.receive-timeout": "listeners do not poll",
    "spring.jms.template.session.": "a template's calls are confirmed singly, or together in transaction()",
}


def with_current_names(root: Branch) -> Branch:
    """Add each old key under its current name. Within one layer, the current name wins."""
    renamed = [
        Entry(split_key(new), rank, replace(item, origin=f"{item.origin} (as {old})"))
        for old, new in RENAMED.items()
        for rest, rank, item in root.at(old).entries
        if not rest
    ]
    return Branch(sorted(renamed + root.entries, key=lambda entry: entry.rank))


def review(spring: Spring, root: Branch, binder: Binder) -> list[str]:
    """One notice for each key that does nothing.

    Raises ConfigurationError where a key that was not understood may be the broker's URL,
    and the embedded broker would start for want of it.
    """
    activemq = spring.activemq
    falls_back = activemq.broker_url is None and activemq.embedded.enabled
    notices = [*_without_effect(spring, binder.origins), *_doubtful_texts(spring, binder.origins)]
    for key in REMOVED:
        if item := root.at(key).leaf:
            notices.append(f"{item.origin}: {key} has no effect: Spring Boot 2.1 removed it.")

    known = [key for key, _ in keys_and_values(spring, "spring.")]
    for notice, may_be_url in _not_understood(root, binder, known):
        if may_be_url and falls_back:
            raise ConfigurationError(
                f"{notice} With no {URL_KEY}, messages would go to the embedded broker. "
                "Correct the key or, if that broker is meant, set the URL to vm://localhost."
            )
        notices.append(notice)
    return list(dict.fromkeys([*notices, *unsupported_sections(root), *_repeated_keys(root, binder)]))


def misspelt_keys(section: Branch, binder: Binder) -> Iterator[str]:
    """Keys of a user's section that its model lacks, and that resemble a field which was left at its default."""
    unset = {uniform(key): key for key in binder.keys if key not in binder.origins}
    for rest, _, item in section.entries:
        if rest and id(item) not in binder.used:
            prefix = uniform(item.key.rpartition(".")[0]) + "."
            siblings = [key.removeprefix(prefix) for key in unset if key.startswith(prefix)]
            for nearest in get_close_matches(uniform(rest[-1]), siblings, n=1, cutoff=0.8):
                yield _unknown(item, unset[prefix + nearest])


def _repeated_keys(root: Branch, binder: Binder) -> Iterator[str]:
    """A key that one document sets twice, perhaps in two spellings. As in Spring, the later value counts."""
    # The keys of a map are no fields: there, two spellings are two keys.
    fields = {uniform(key) for key in binder.keys if "[" not in key}
    earlier: dict[tuple[int, str], Property] = {}
    for _, rank, item in root.entries:
        if item.source is Source.FILE and uniform(item.key) in fields:
            first = earlier.setdefault((rank, uniform(item.key)), item)
            if first.value != item.value:
                yield f"{first.origin}: {first.key} has no effect: it is set again in {item.origin}."


def _without_effect(spring: Spring, origins: dict[str, str]) -> Iterator[str]:
    reasons = dict(NO_EFFECT)
    session = spring.jms.listener.session
    if session.transacted and session.acknowledge_mode is not AckMode.TRANSACTED:
        reasons["spring.jms.listener.session.acknowledge-mode"] = "session.transacted is true"
    if spring.jms.template.qos_enabled is False:
        for name in ("delivery-mode", "priority", "time-to-live"):
            reasons[f"spring.jms.template.{name}"] = "qos-enabled is false"
    for name, broker in spring.brokers.items():
        reasons |= {f"{key_of_broker(name)}.{start}": reason for start, reason in _idle_broker_keys(name, broker)}
    for key, origin in origins.items():
        for start, reason in reasons.items():
            if key.startswith(start) and "[" not in key:
                yield f"{origin}: {key} has no effect: {reason}."


def _idle_broker_keys(name: str, broker: ActiveMq) -> Iterator[tuple[str, str]]:
    """The starts of one broker's keys that have no effect, each with the reason."""
    yield "packages.", "no Java class is ever loaded from a message"
    yield "pool.use-anonymous-producers", "one producer always serves every destination"
    if not re.search("(?i)ssl://|sslEnabled=true", broker.broker_url or ""):
        yield "ssl.", "the broker URL is not ssl://, so the link is not encrypted"
    if not broker.pool.enabled:
        for start in ("max-", "block-if-full", "idle-timeout", "time-between-expiration-check"):
            yield f"pool.{start}", "pool.enabled is false"
    elif not broker.pool.block_if_full:
        yield "pool.block-if-full-timeout", "block-if-full is false"
    if name != DEFAULT_BROKER:
        for start in ("enabled", "users", "connectors", "ssl."):
            yield f"embedded.{start}", "it counts only under spring.activemq"


def _doubtful_texts(spring: Spring, origins: dict[str, str]) -> Iterator[str]:
    """Values that are taken as Spring takes them, though that is seldom what was meant."""
    if spring.activemq.broker_url == "" and spring.activemq.embedded.enabled:
        yield f"{origins[URL_KEY]}: {EMPTY_URL}"
    for key, value in keys_and_values(spring, "spring."):
        text = value.get_secret_value() if isinstance(value, SecretStr) else value
        if isinstance(text, str) and text != text.strip():
            yield f"{origins[key]}: {key} starts or ends with white space, which counts as part of it."
        elif isinstance(text, str) and re.fullmatch(r"([\"']).*\1", text):
            yield f"{origins[key]}: {key} is in quotes, which count as part of it here."
        elif isinstance(text, str) and re.fullmatch(r"ENC\(.+\)|\{cipher\}.+", text):
            yield f"{origins[key]}: {key} looks encrypted, and is used as it is. Set it from a variable instead."


def _not_understood(root: Branch, binder: Binder, known: list[str]) -> Iterator[tuple[str, bool]]:
    """A notice for each such key, and whether it could have been meant to name the broker."""
    for key, item in binder.values_for_sections:
        if key.startswith("spring"):
            notice = f"{item.origin}: {key} takes keys, not a value. Is a space missing after a colon?"
            yield notice, key == "spring" or key.startswith("spring.activemq")

    handled = binder.used | {
        id(entry.property) for key in (*RENAMED, *REMOVED) for entry in root.at(key).entries if not entry.rest
    }
    for section in ("spring.activemq", "spring.jms"):
        inside = [entry.property for entry in root.at(section).entries]
        for item in inside:
            if id(item) not in handled:
                yield _unknown(item, _nearest(item.key, section, known)), section == "spring.activemq"
        handled.update(map(id, inside))

    # A slip in the first two names, as in spring.activmq.user, takes a key out of both sections.
    by_ending = {uniform(key.split(".", 2)[2]): key for key in known}
    for _, _, item in root.entries:
        right = by_ending.get(uniform(".".join(item.path[2:])))
        if right and id(item) not in handled:
            typed = uniform(".".join(item.path[:2]))
            if get_close_matches(typed, [".".join(right.split(".")[:2])], cutoff=0.9):
                yield _unknown(item, right), right == URL_KEY


def _unknown(item: Property, nearest: str | None) -> str:
    # With no space after its colon, a key runs on into its value, which may be a secret.
    key = re.split(r"[:=：\s]", item.key.strip(), maxsplit=1)[0]
    return f"{item.origin}: {key} is not a known key." + (f" Did you mean {nearest}?" if nearest else "")


def _nearest(key: str, section: str, known: Collection[str]) -> str | None:
    def letters(text: str) -> str:
        return uniform(text.replace(".", ""))

    typed = letters(re.split(r"[:=：]", key)[0]).removeprefix(letters(section))
    names = {letters(name.removeprefix(section)): name for name in known if name.startswith(section)}
    for name in get_close_matches(typed, names, n=1, cutoff=0.75):
        return names[name]
    # Not a slip of the finger, but perhaps the right name at the wrong level, or a longer or shorter one.
    last = {uniform(name.rpartition(".")[2]): name for name in reversed(list(known))}
    related = (name for short, name in names.items() if typed.startswith(short) or short.endswith(typed))
    return last.get(typed) or next(related, None)
