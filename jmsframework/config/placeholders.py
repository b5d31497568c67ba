"""Expands `${key}` and `${key:default}`."""

import os
import re
import secrets
import uuid
from collections.abc import Iterator

from pydantic import SecretStr

from jmsframework.config.properties import Branch, Property, Source
from jmsframework.model.errors import ConfigurationError

MAX_NESTING = 32
MAX_EXPANSIONS = 1000
MAX_LENGTH = 100_000

_UNDECODED = re.compile("[\ufffd\ud800-\udfff]")
_ONE_PLACEHOLDER = re.compile(r"\s*\$\{[^{}]*\}\s*")
_RANDOM_NUMBER = re.compile(r"random\.(int|long)(?:[(\[](?:(-?\d{1,19}), *)?(\d{1,19})[)\]])?")


class Expansion:
    """The expansion of one value. `subject` starts each error: where the value stands, and its key."""

    def __init__(self, root: Branch, subject: str, *, secret: bool = False) -> None:
        self._root = root
        self._subject = subject
        self._secret = secret
        self._open: list[Property] = []
        self._count = 0

    def of_property(self, item: Property, depth: int = 0) -> object:
        text = item.value
        if not isinstance(text, str):
            return text
        if item.source in (Source.FILE, Source.MOUNTED) and _UNDECODED.search(text):
            where = f" (see {item.origin})" if self._open else ""
            raise self._error(f"holds bytes that are not UTF-8{where}. Save the file as UTF-8")
        if item.source is Source.MOUNTED:
            return text
        # A generated password may hold "${" by chance, and nobody is there to escape it.
        if self._secret and item.source is not Source.FILE and not _ONE_PLACEHOLDER.fullmatch(text):
            return text
        if item in self._open:
            circle = " -> ".join(link.key for link in [*self._open, item])
            raise self._error(f"has placeholders that refer to each other: {circle}")
        self._open.append(item)
        expanded = self.of_text(text, depth)
        self._open.pop()
        return expanded

    def of_text(self, text: str, depth: int = 0) -> str:
        if depth > MAX_NESTING:
            raise self._error(f"nests placeholders more than {MAX_NESTING} deep")
        done, position = "", 0
        while (start := text.find("${", position)) >= 0:
            self._count += 1
            if self._count > MAX_EXPANSIONS:
                raise self._error(f"expands more than {MAX_EXPANSIONS} placeholders")
            if text.endswith("\\", position, start):
                done += text[position : start - 1] + "${"
                position = start + 2
                continue
            end = next(_outside_braces(text, start + 2, "}"), None)
            if end is None:
                if self._secret and start > 0:
                    break
                raise self._error("has a ${ that is never closed. Add the }, or write \\${ for the text itself")
            # Part of a password that only looks like a placeholder must not be quoted in an error.
            quotable = not self._secret or text.strip() == text[start : end + 1]
            done += text[position:start] + self._replace(text[start + 2 : end], depth + 1, quotable)
            position = end + 1
            if len(done) > MAX_LENGTH:
                raise self._error(f"expands to more than {MAX_LENGTH} characters")
        return done + text[position:]

    def _replace(self, inside: str, depth: int, quotable: bool) -> str:
        colon = next(_outside_braces(inside, 0, ":"), None)
        name = self.of_text(inside[:colon], depth).strip()
        item = self._find(name)
        if item is not None and item.value is not None:
            return _as_text(self.of_property(item, depth))
        if (value := _built_in(name)) is not None:
            return value
        if colon is not None:
            return self.of_text(inside[colon + 1 :], depth)
        if quotable:
            raise self._error(
                f"needs ${{{name}}}, which is not set. "
                f"Set that variable or key, or give a default, as in ${{{name}:default}}"
            )
        raise self._error("holds a placeholder that is not set. Set it, or write \\${ for the text itself")

    def _find(self, name: str) -> Property | None:
        matches = [entry for entry in self._root.at(name).entries if not entry.rest] if name else []
        exact = [entry for entry in matches if name in (entry.property.key, "_".join(entry.property.path))]
        # Capitals name a variable: `mq-url: ${MQ_URL:x}` does not refer to itself.
        if name.isupper():
            matches = exact or [entry for entry in matches if "." in name]
        return matches[-1].property if matches else None

    def _error(self, problem: str) -> ConfigurationError:
        return ConfigurationError(f"{self._subject} {problem}.")


def _outside_braces(text: str, start: int, wanted: str) -> Iterator[int]:
    depth = 0
    for index in range(start, len(text)):
        if depth == 0 and text[index] == wanted:
            yield index
        depth += (text[index] == "{") - (text[index] == "}")


def _as_text(value: object) -> str:
    if isinstance(value, SecretStr):
        return value.get_secret_value()
    return str(value).lower() if isinstance(value, bool) else str(value)


def _built_in(name: str) -> str | None:
    """Spring's random values, and the Java system properties that files use for paths."""
    if number := _RANDOM_NUMBER.fullmatch(name):
        kind, low, high = number.groups()
        choices = int(high or (2**31 if kind == "int" else 2**63)) - int(low or 0)
        return str(int(low or 0) + secrets.randbelow(choices)) if choices > 0 else None
    match name:
        case "random.uuid":
            return str(uuid.uuid4())
        case "random.value":
            return secrets.token_hex(16)
        case "user.home":
            return os.path.expanduser("~")
        case "user.dir":
            return os.getcwd()
    return None
