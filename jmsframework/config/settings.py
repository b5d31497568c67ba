"""The settings of one application."""

import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar
from urllib.parse import quote, unquote

from pydantic import JsonValue, PrivateAttr, SecretStr, TypeAdapter
from pydantic.fields import FieldInfo
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from jmsframework.config.artemis import unread_artemis_keys, with_artemis_keys
from jmsframework.config.binding import UNSET, Binder, Place
from jmsframework.config.loading import Stack, load_stack
from jmsframework.config.masking import MASK, mask_url
from jmsframework.config.other_brokers import refusal
from jmsframework.config.other_keys import other_keys
from jmsframework.config.placeholders import Expansion
from jmsframework.config.properties import Branch
from jmsframework.config.review import misspelt_keys, review, with_current_names
from jmsframework.config.sections import (
    DEFAULT_DATA_DIR,
    DEFAULTS,
    URL_KEY,
    Management,
    Spring,
    key_of_broker,
    keys_and_values,
)
from jmsframework.model.errors import ConfigurationError

T = TypeVar("T")

_DATA_DIRECTORY_OPTION = re.compile(r"(?<=[?&,]broker\.dataDirectory=)[^&,)]+")

logger = logging.getLogger("jmsframework.config")


class EffectiveValue(NamedTuple):
    key: str
    value: JsonValue
    origin: str


class SpringSource(PydanticBaseSettingsSource):
    """The one source. Keys are relaxed before layers merge, which separate sources could not do."""

    def __init__(self, settings_cls: type[BaseSettings], stack: Stack) -> None:
        super().__init__(settings_cls)
        self._stack = stack
        as_typed = Branch.root(stack.layers)
        self.root = with_current_names(with_artemis_keys(as_typed))
        self.notices = list(unread_artemis_keys(as_typed))
        # Any of them may be a misspelt address, unless it is about the embedded broker.
        self.doubts = [notice for notice in self.notices if "artemis.embedded." not in notice]
        self.binder = Binder(self.root, stack.directory)

    def get_field_value(self, field: FieldInfo, field_name: str) -> tuple[Any, str, bool]:
        value = self.binder.shape(self.root.child(field_name), field.annotation, Place("").field(field_name))
        return value, field_name, False

    def __call__(self) -> dict[str, Any]:
        found = (self.get_field_value(field, name) for name, field in self.settings_cls.model_fields.items())
        values = {name: value for value, name, _ in found if value is not UNSET}
        activemq = values.setdefault("spring", {}).setdefault("activemq", {})
        default_store = self._stack.existing_store or self._stack.directory / DEFAULT_DATA_DIR
        activemq.setdefault("embedded", {}).setdefault("data_dir", default_store)
        for broker in (activemq, *values["spring"].get("jms", {}).get("brokers", {}).values()):
            broker.setdefault("embedded", {}).setdefault("data_dir", activemq["embedded"]["data_dir"])
            if isinstance(url := broker.get("broker_url"), str):
                broker["broker_url"] = _DATA_DIRECTORY_OPTION.sub(self._anchored, url)
        return values

    def _anchored(self, option: re.Match[str]) -> str:
        """A relative path in the URL starts where the other paths do, and not where the program was started."""
        path = unquote(option[0].strip())
        return option[0] if os.path.isabs(path) else quote(str(self._stack.directory / path))


class Settings(BaseSettings):
    """Spring Boot's keys as attributes, such as `settings.spring.activemq.pool.idle_timeout`.

    `Settings(spring={...})` is `Settings.load(overrides={"spring": {...}})`.
    Whatever cannot be used raises ConfigurationError.
    """

    model_config = SettingsConfigDict(frozen=True, hide_input_in_errors=True, defer_build=True)

    spring: Spring = DEFAULTS
    management: Management = DEFAULTS

    _stack: Stack = PrivateAttr()
    _origins: dict[str, str] = PrivateAttr()
    _notices: list[str] = PrivateAttr()

    def __init__(self, stack: Stack | None = None, /, **overrides: Any) -> None:
        stack = stack or load_stack(None, None, overrides, os.environ)
        source = SpringSource(type(self), stack)
        source.binder.validated(lambda: BaseSettings.__init__(self, _build_sources=((source,), {})))
        self._stack = stack
        self._origins = source.binder.origins
        self._notices = [
            *stack.notices,
            *source.notices,
            *review(self.spring, source.root, source.binder),
            *self._second_store(),
        ]
        doubts = [*stack.doubts, *source.doubts]
        self.spring.activemq.refuse_connections(refusal(self.spring, source.root, source.binder.used, doubts))
        for name, broker in self.spring.jms.brokers.items():
            if not broker.broker_url:
                broker.refuse_connections(f"The broker {name!r} has no URL. Set {key_of_broker(name)}.broker-url.")

    def _second_store(self) -> Iterator[str]:
        """Messages in a store that is not used would otherwise wait unseen."""
        existing, usual = self._stack.existing_store, self._stack.directory / DEFAULT_DATA_DIR
        activemq = self.spring.activemq
        if existing is None or self._origins.get(URL_KEY) == "code":
            return
        if activemq.embedded.data_dir != existing or not (activemq.broker_url or "vm:").startswith("vm:"):
            yield f"The store in {existing} is not used, since the settings name another. It may still hold messages."
        elif os.path.isdir(usual):
            yield f"The store in {existing} is used, and not the one in {usual}. Remove the one that you do not need."

    @classmethod
    def load(
        cls,
        directory: str | os.PathLike[str] | None = None,
        *,
        profiles: str | Sequence[str] | None = None,
        overrides: Mapping[str, Any] | None = None,
        environ: Mapping[str, str] | None = None,
    ) -> Self:
        """Read the `application*` files of a directory, then the environment, then `overrides`.

        With no directory, they are looked for in the working directory, beside the main script, and up from each
        to the project's root. `profiles` replaces `spring.profiles.active`, and `environ` replaces `os.environ`.
        """
        environ = os.environ if environ is None else environ
        folder = None if directory is None else Path(os.path.abspath(directory))
        return cls(load_stack(folder, profiles, overrides or {}, environ))

    @classmethod
    def of(cls, values: Mapping[str, Any] | None = None) -> Self:
        """Build from a flat or nested mapping alone, with no files and no environment."""
        return cls(Stack(Path.cwd()).under(values or {}))

    def with_overrides(self, values: Mapping[str, Any]) -> Self:
        """A copy in which these keys win. None restores a key's default. No file is read again."""
        return type(self)(self._stack.under(values))

    @property
    def directory(self) -> Path:
        """Where the files were found, and where relative paths start."""
        return self._stack.directory

    @property
    def profiles(self) -> tuple[str, ...]:
        """The active profiles, weakest first."""
        return self._stack.profiles

    @property
    def notices(self) -> list[str]:
        """One line for each key that is set but has no effect, or is misspelt."""
        return list(self._notices)

    def resolve(self, text: str) -> str:
        """Expand each `${key}` and `${key:default}` in a text."""
        return Expansion(Branch.root(self._stack.layers), repr(mask_url(text))).of_text(text)

    def as_typed(self, key: str) -> list[str]:
        """What each source says of a key, weakest first, with placeholders left as they are."""
        entries = Branch.root(self._stack.layers).at(key).entries
        return [item.value for rest, _, item in entries if not rest and isinstance(item.value, str)]

    def names_under(self, key: str) -> list[str]:
        """The next part of each key that any source has below this one."""
        return list(Branch.root(self._stack.layers).at(key).children())

    def bind(self, prefix: str, model: type[T]) -> T:
        """Build a pydantic model or a dataclass from the keys under `prefix`."""
        root = Branch.root(self._stack.layers)
        binder = Binder(root, self._stack.directory)
        values = binder.shape(root.at(prefix), model, Place(prefix))
        for key, item in binder.values_for_sections:
            raise ConfigurationError(f"{item.origin}: {key} takes keys, not a value.")
        for notice in misspelt_keys(root.at(prefix), binder):
            logger.warning("%s", notice)
        return binder.validated(lambda: TypeAdapter(model).validate_python({} if values is UNSET else values))

    def effective(self, show_secrets: bool = False) -> list[EffectiveValue]:
        """Every key with its value as JSON would hold it, durations in milliseconds, and its origin."""
        return [
            EffectiveValue(key, as_json_value(value, show_secrets), self._origins.get(key, "default"))
            for name in Settings.model_fields
            for key, value in keys_and_values(getattr(self, name), f"{name}.")
        ]

    def other_values(self, show_secrets: bool = False) -> list[EffectiveValue]:
        """The keys that are set and are not in `effective`, such as those of your own sections, with values as text."""
        # An unknown key in these sections is a mistake, which `notices` reports.
        known = ["spring.activemq", "spring.artemis", "spring.jms", *(row.key for row in self.effective())]
        rows = other_keys(self._stack.layers, known, show_secrets)
        return [EffectiveValue(*row) for row in rows]


def as_json_value(value: object, show_secrets: bool) -> JsonValue:
    match value:
        case SecretStr():
            return value.get_secret_value() if show_secrets or not value else MASK
        case timedelta():
            milliseconds = value / timedelta(milliseconds=1)
            return int(milliseconds) if milliseconds.is_integer() else milliseconds
        case Enum():
            return value.name.lower()
        case list():
            return [as_json_value(item, show_secrets) for item in value]
        case dict():
            return {name: as_json_value(item, show_secrets) for name, item in value.items()}
        case None | int() | float():
            return value
    return str(value) if show_secrets else mask_url(str(value))
