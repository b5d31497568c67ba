"""The settings of one application."""

import os
from collections.abc import Mapping, Sequence
from datetime import timedelta
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

from pydantic import JsonValue, PrivateAttr, SecretStr, TypeAdapter
from pydantic.fields import FieldInfo
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from jmsframework.config.binding import UNSET, Binder, Place
from jmsframework.config.loading import Stack, load_stack
from jmsframework.config.masking import MASK, mask_url
from jmsframework.config.placeholders import Expansion
from jmsframework.config.properties import Branch
from jmsframework.config.review import review, with_current_names
from jmsframework.config.sections import DEFAULT_DATA_DIR, DEFAULTS, Management, Spring, keys_and_values
from jmsframework.model.errors import ConfigurationError

T = TypeVar("T")


class EffectiveValue(NamedTuple):
    key: str
    value: JsonValue
    origin: str


class SpringSource(PydanticBaseSettingsSource):
    """The one source. Keys are relaxed before layers merge, which separate sources could not do."""

    def __init__(self, settings_cls: type[BaseSettings], stack: Stack) -> None:
        super().__init__(settings_cls)
        self._directory = stack.directory
        self.root = with_current_names(Branch.root(stack.layers))
        self.binder = Binder(self.root, stack.directory)

    def get_field_value(self, field: FieldInfo, field_name: str) -> tuple[Any, str, bool]:
        value = self.binder.shape(self.root.child(field_name), field.annotation, Place("").field(field_name))
        return value, field_name, False

    def __call__(self) -> dict[str, Any]:
        found = (self.get_field_value(field, name) for name, field in self.settings_cls.model_fields.items())
        values = {name: value for value, name, _ in found if value is not UNSET}
        embedded = values.setdefault("spring", {}).setdefault("activemq", {}).setdefault("embedded", {})
        embedded.setdefault("data_dir", self._directory / DEFAULT_DATA_DIR)
        return values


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
        stack = stack or load_stack(Path.cwd(), None, overrides, os.environ)
        source = SpringSource(type(self), stack)
        source.binder.validated(lambda: BaseSettings.__init__(self, _build_sources=((source,), {})))
        self._stack = stack
        self._origins = source.binder.origins
        self._notices = [*stack.notices, *review(self.spring, source.root, source.binder)]

    @classmethod
    def load(
        cls,
        directory: str | os.PathLike[str] = ".",
        *,
        profiles: str | Sequence[str] | None = None,
        overrides: Mapping[str, Any] | None = None,
        environ: Mapping[str, str] | None = None,
    ) -> Self:
        """Read the `application*` files of a directory, then the environment, then `overrides`.

        `profiles` replaces `spring.profiles.active`, and `environ` replaces `os.environ`.
        """
        environ = os.environ if environ is None else environ
        return cls(load_stack(Path(os.path.abspath(directory)), profiles, overrides or {}, environ))

    @classmethod
    def of(cls, values: Mapping[str, Any] | None = None) -> Self:
        """Build from a flat or nested mapping alone, with no files and no environment."""
        return cls(Stack(Path.cwd()).under(values or {}))

    def with_overrides(self, values: Mapping[str, Any]) -> Self:
        """A copy in which these keys win. None restores a key's default. No file is read again."""
        return type(self)(self._stack.under(values))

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

    def bind(self, prefix: str, model: type[T]) -> T:
        """Build a pydantic model or a dataclass from the keys under `prefix`."""
        root = Branch.root(self._stack.layers)
        binder = Binder(root, self._stack.directory)
        values = binder.shape(root.at(prefix), model, Place(prefix))
        for key, item in binder.values_for_sections:
            raise ConfigurationError(f"{item.origin}: {key} takes keys, not a value.")
        return binder.validated(lambda: TypeAdapter(model).validate_python({} if values is UNSET else values))

    def effective(self, show_secrets: bool = False) -> list[EffectiveValue]:
        """Every key with its value as JSON would hold it, durations in milliseconds, and its origin."""
        return [
            EffectiveValue(key, _as_json(value, show_secrets), self._origins.get(key, "default"))
            for name in Settings.model_fields
            for key, value in keys_and_values(getattr(self, name), f"{name}.")
        ]


def _as_json(value: object, show_secrets: bool) -> JsonValue:
    match value:
        case SecretStr():
            return value.get_secret_value() if show_secrets or not value else MASK
        case timedelta():
            milliseconds = value / timedelta(milliseconds=1)
            return int(milliseconds) if milliseconds.is_integer() else milliseconds
        case Enum():
            return value.name.lower()
        case list():
            return [_as_json(item, show_secrets) for item in value]
        case dict():
            return {name: _as_json(item, show_secrets) for name, item in value.items()}
        case None | int() | float():
            return value
    return str(value) if show_secrets else mask_url(str(value))
