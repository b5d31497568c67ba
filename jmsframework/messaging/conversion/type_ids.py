"""The message property that names a payload's class, as Spring's Jackson converter writes and reads it."""

import dataclasses
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import date, timedelta
from decimal import Decimal
from functools import lru_cache
from types import NoneType
from typing import Any
from uuid import UUID

from pydantic import BaseModel

from jmsframework.messaging.conversion.annotations import has_discriminator, members_of, narrow
from jmsframework.messaging.conversion.naming import relaxed
from jmsframework.model.errors import ConversionError
from jmsframework.model.message import Message

JAVA_STRING = "java.lang.String"

# Spring loads the class that an id names, so plain data needs the name of a class that Java has.
_JAVA_CLASSES: dict[type, str] = {
    str: JAVA_STRING,
    bool: "java.lang.Boolean",
    int: "java.lang.Long",
    float: "java.lang.Double",
    Decimal: "java.math.BigDecimal",
    UUID: "java.util.UUID",
    date: "java.time.LocalDate",
    timedelta: "java.time.Duration",
    list: "java.util.ArrayList",
    tuple: "java.util.ArrayList",
    set: "java.util.LinkedHashSet",
    frozenset: "java.util.LinkedHashSet",
    dict: "java.util.LinkedHashMap",
    NoneType: "java.lang.Object",
}
# The ids of plain data and of Java's arrays say nothing about which of the user's classes is meant.
_PLAIN_DATA_ID = re.compile(r"java\.|\[|(?:dict|list)$")


class TypeIds:
    """Gives a class its id, and tells which class an id names. An id is only compared, so it never loads a class.

    `mappings` goes from a class, its name or its `module.name` to an id. A class with no entry has its name as its id.
    """

    def __init__(self, property_name: str, mappings: Mapping[Any, str] | None = None) -> None:
        self.property_name = property_name
        self._mappings = dict(mappings or {})
        # An environment variable's key arrives in lower case, and with a dot for each underscore.
        self._caseless = {
            _caseless(key): value for key, value in self._mappings.items() if isinstance(key, str) and key.islower()
        }
        self._registered: frozenset[type] = frozenset()
        self._id_for = lru_cache(maxsize=1024)(self._find_id)
        self._named = lru_cache(maxsize=1024)(self._find_named)
        self._narrowed = lru_cache(maxsize=1024)(self._narrow)

    @staticmethod
    def classes_in(target: Any) -> tuple[type, ...]:
        """The user's classes that an annotation names. `Message`, `dict`, `str` and `list[Order]` name none."""
        return tuple(filter(_is_users_class, members_of(target)))

    def register(self, classes: Iterable[type]) -> None:
        """Make classes known, so that a message which names one of them never converts to another."""
        self._registered = self._registered.union(classes)
        self._named.cache_clear()
        self._narrowed.cache_clear()

    def id_for(self, kind: type) -> str:
        return self._id_for(kind)

    def id_of(self, message: Message) -> str | None:
        """None if the message has no id, or one that only says that it holds plain data."""
        value = message.properties.get(self.property_name)
        if value is None or value == "":
            return None
        type_id = str(value)
        return None if _PLAIN_DATA_ID.match(type_id) and type_id not in self._mappings.values() else type_id

    def named_by(self, message: Message, classes: Collection[type]) -> tuple[type, ...]:
        """Which of the classes the message's id names, itself or by a subclass. Several only if they share the id."""
        type_id = self.id_of(message)
        return () if type_id is None else self._named(type_id, tuple(classes))

    def target_for(self, message: Message, target: Any) -> Any:
        """The part of the annotation that the message's id picks. Raises ConversionError if it rules all out."""
        type_id = self.id_of(message)
        return target if type_id is None else self._narrowed(type_id, target)

    def _find_id(self, kind: type) -> str:
        plain = _JAVA_CLASSES.get(dict if issubclass(kind, dict) and not _is_users_class(kind) else kind)
        keys = (kind, f"{kind.__module__}.{kind.__qualname__}", kind.__name__)
        ids = [self._mappings.get(key) for key in keys] + [self._caseless.get(_caseless(key)) for key in keys[1:]]
        return next(filter(None, ids), plain or kind.__name__)

    def _narrow(self, type_id: str, target: Any) -> Any:
        classes = self.classes_in(target)
        if not classes:
            return target
        if named := self._named(type_id, classes):
            return narrow(target, lambda member: member in named or member is NoneType)
        if any(member in (dict, Mapping, Any) for member in members_of(target)):
            return narrow(target, lambda member: member not in classes)
        wanted = " or ".join(each.__name__ for each in classes)
        if type_id in self._mappings.values() or self._matching(type_id, self._known(classes)):
            problem = f"names another class than {wanted}"
        elif len(classes) > 1 and not has_discriminator(target):
            problem = f"does not say whether it is {wanted}"
        else:
            return target  # The sender may well have another name for the one class that is asked for.
        raise ConversionError(
            f"The message's type id {type_id[:200]!r} {problem}. "
            "If it stands for a class that is asked for, say so in spring.jms.converter.type-id-mappings."
        )

    def _find_named(self, type_id: str, classes: tuple[type, ...]) -> tuple[type, ...]:
        matching = self._matching(type_id, self._known(classes))
        if exact := tuple(each for each in classes if each in matching):
            return exact
        nearest = {next((base for base in each.__mro__ if base in classes), None) for each in matching}
        return tuple(each for each in classes if each in nearest)

    def _matching(self, type_id: str, classes: Collection[type]) -> list[type]:
        exact = [each for each in classes if self.id_for(each) == type_id]
        if exact or type_id in self._mappings.values():
            return exact
        # Java sends `com.shop.Order` or `com.shop.Events$Order` for a class that it has no mapping for.
        simple_name = re.split(r"[.$]", type_id)[-1]
        return [
            each
            for each in classes
            if each.__name__.partition("[")[0] == simple_name
            and ("." not in self.id_for(each) or simple_name == type_id)
        ]

    def _known(self, classes: Iterable[type]) -> set[type]:
        """These and the registered classes, the models and dataclasses in their modules, and all their subclasses."""
        named = self._registered.union(classes)
        modules = filter(None, {sys.modules.get(each.__module__) for each in named})
        neighbours = {
            each
            for module in modules
            for each in list(vars(module).values())
            if isinstance(each, type)
            and each.__module__ == module.__name__
            and (issubclass(each, BaseModel) or dataclasses.is_dataclass(each))
        }
        return {each for root in named | neighbours for each in _with_subclasses(root)}


def _caseless(name: str) -> str:
    return relaxed(name).replace(".", "")


def _with_subclasses(kind: type) -> Iterator[type]:
    yield kind
    subclasses: list[type] = type.__subclasses__(kind)
    for subclass in subclasses:
        yield from _with_subclasses(subclass)


def _is_users_class(kind: Any) -> bool:
    if not isinstance(kind, type) or issubclass(kind, Message):
        return False
    package = kind.__module__.partition(".")[0]
    is_library = package in sys.stdlib_module_names or package in ("pydantic", "pydantic_core")
    return not is_library or dataclasses.is_dataclass(kind)
