"""The keys that the framework's models do not have: the user's own sections, and `logging.*`.

No model says which of these are secret. So a text is shown only if it is typed in a settings file, where secrets do
not belong, and nothing about it suggests one.
"""

import re
from collections.abc import Collection, Iterator
from typing import get_args

from jmsframework.config.logs import Level
from jmsframework.config.masking import MASK, mask_url
from jmsframework.config.placeholders import Expansion
from jmsframework.config.properties import Branch, Layer, Property, Source, uniform
from jmsframework.model.errors import ConfigurationError

_SECRET_WORDS = (
    r"pass|pasw|psw|pwd|secret|token|key|cred|auth|private|salt|pepper|sign|cert|cookie|session.?id|licen[cs]e|dsn|hook|bearer|"
    r"jwt|hmac|(?<![a-z])(?:pw|pin|sig|sk|ak|otp)(?![a-z])"
)
_SECRET_NAME = re.compile(_SECRET_WORDS, re.IGNORECASE)
# An option or placeholder with such a name, a URL whose whole login is a token, or a key in PEM.
_SECRET_INSIDE = re.compile(
    rf"(?:{_SECRET_WORDS})[\w.-]{{0,64}}\"? ?[=:}}](?!//)|://[^:/@]+@|^(?:bearer|basic) |-----BEGIN", re.IGNORECASE
)
_HARMLESS = re.compile(r"true|false|-?\d{1,5}(?:\.\d{1,3})?(?:ms|s|m|h|d)?|", re.IGNORECASE)
_LOGGING_SECTIONS = ("level", "group", "structured")


def other_keys(layers: list[Layer], known: Collection[str], show_secrets: bool) -> Iterator[tuple[str, str, str]]:
    """Key, text and origin. The keys at and below the `known` ones are left out."""
    root = Branch.root(layers)
    public = Branch.root([item for item in layer if _is_public(item)] for layer in layers)
    ours = {id(entry.property) for key in known for entry in root.at(key).entries}
    keys: dict[str, Property] = {}
    for path, _, named in root.entries:
        # Of the variables, most are other programs'. One counts where it overrides a key of a file.
        if path and id(named) not in ours and (named.source is not Source.ENVIRONMENT or _is_logging(named)):
            keys.setdefault(uniform("".join(path)), named)
    for named in keys.values():
        if (item := _in_force(root, named.path)) and item.value is not None:
            # With no space after its colon, a key runs on into its value, which may be a secret.
            key = named.key if show_secrets else re.sub(r"(?s)(?<=[:=：]).+", MASK, named.key)
            try:
                text, origin = _expanded(root, item), item.origin
            except ConfigurationError:
                text, origin = str(item.value), f"{item.origin} (cannot be expanded)"
            yield key, text if show_secrets else _masked(text, item, public), origin


def _in_force(root: Branch, path: tuple[str, ...]) -> Property | None:
    """None for an item of a list that a stronger source has replaced."""
    branch = root
    for name in path:
        branch = (branch.strongest_list() if name.isdecimal() else branch).child(name)
    return branch.leaf


def _masked(text: str, item: Property, public: Branch) -> str:
    if _is_logging(item) and text.lower() in get_args(Level):  # whatever the logger is called
        return text
    if _has_secret_name(item) or item.source is Source.MOUNTED:
        return text and MASK
    try:
        is_typed_in_files = _is_public(item) and _expanded(public, item) == text
    except ConfigurationError:
        is_typed_in_files = _is_public(item) and text == item.value
    is_shown = is_typed_in_files or _is_logging(item) or _HARMLESS.fullmatch(text)
    return mask_url(text) if is_shown and not _SECRET_INSIDE.search(str(item.value)) else MASK


def _expanded(root: Branch, item: Property) -> str:
    return str(Expansion(root, item.key, secret=_has_secret_name(item)).of_property(item))


def _is_public(item: Property) -> bool:
    return item.source is Source.FILE and not _has_secret_name(item) and not _SECRET_INSIDE.search(str(item.value))


def _has_secret_name(item: Property) -> bool:
    return _SECRET_NAME.search(item.key) is not None


def _is_logging(item: Property) -> bool:
    return len(item.path) > 2 and uniform(item.path[0]) == "logging" and uniform(item.path[1]) in _LOGGING_SECTIONS
