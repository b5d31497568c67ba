"""Finds the marked functions and methods in an application's sources."""

import importlib
import inspect
import pkgutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import MethodType, ModuleType
from typing import Any

from jmsframework.listener.declaration import marks_of
from jmsframework.messaging.interceptors import Interceptor
from jmsframework.model.errors import ConfigurationError


@dataclass(frozen=True, slots=True)
class Found:
    """One mark on a function, or on a method of `owner`: an object, or a class that is yet to be made."""

    mark: object
    name: str
    function: Any = None
    owner: Any = None

    @property
    def label(self) -> str:
        if self.owner is None:
            return self.name
        return f"{(self.owner if isinstance(self.owner, type) else type(self.owner)).__name__}.{self.name}"


def scan(sources: Iterable[object]) -> list[Found]:
    """In the order of the sources, a package's modules by name, and a module's contents as written."""
    candidates: dict[int, object] = {}
    for source in sources:
        found = [each for each in _expand(source) if any(_marks_in(each))]
        if not found and not isinstance(source, Interceptor):
            raise ConfigurationError(
                f"{source!r} has no @jms_listener, @on_startup or @on_shutdown. "
                "Pass decorated functions, objects or classes with such methods, modules, or package names."
            )
        candidates.update((id(each), each) for each in found)
    # A class is made only if no object or subclass of it is there to stand for it.
    kinds = [each if isinstance(each, type) else type(each) for each in candidates.values()]
    stood_for = {base for kind in kinds for base in kind.__mro__[1:]} | set(map(type, candidates.values()))
    return [
        found
        for each in candidates.values()
        if not (isinstance(each, type) and (each in stood_for or inspect.isabstract(each)))
        for found in _marks_in(each)
    ]


def _expand(source: object) -> Iterator[object]:
    if isinstance(source, str):
        source = _import(source)
    if not isinstance(source, ModuleType):
        yield source
        return
    for module in _modules_of(source):
        for value in list(vars(module).values()):
            if f"{_home_of(value)}.".startswith(f"{source.__name__}."):  # what it merely imports does not count
                yield value


def _home_of(value: object) -> object:
    # Statically where possible: asking a lazy proxy, such as Flask's `request`, for an attribute would run it.
    home = inspect.getattr_static(value, "__module__", None)
    return value.__module__ if inspect.isdatadescriptor(home) or type(value) is MethodType else home


def _modules_of(module: ModuleType) -> Iterator[ModuleType]:
    yield module
    folders = getattr(module, "__path__", [])
    names = {child.name for child in pkgutil.iter_modules(folders)}
    # pkgutil passes over a folder with no __init__.py, whose listeners would then silently never run.
    names.update(file.parent.name for folder in folders for file in Path(folder).glob("*/*.py"))
    for name in sorted(names):
        if name.isidentifier() and name != "__main__":
            yield from _modules_of(importlib.import_module(f"{module.__name__}.{name}"))


def import_if_present(name: str) -> ModuleType | None:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # the module's own mistake, which its traceback shows best
        return None


def _import(name: str) -> ModuleType:
    module = import_if_present(name)
    if module is None:
        raise ConfigurationError(
            f"There is no module or package {name!r} to scan. Check the name, and run from the folder that holds it."
        )
    return module


def _name_of(function: Any) -> str:
    if isinstance(function, partial):
        function = function.func
    return getattr(function, "__name__", type(function).__name__)


def _marks_in(candidate: Any) -> Iterator[Found]:
    if not isinstance(candidate, type) and (marks := marks_of(candidate)):
        owner = candidate.__self__ if isinstance(candidate, MethodType) else None
        yield from (Found(mark, _name_of(candidate), candidate, owner) for mark in marks)
        return
    kind = candidate if isinstance(candidate, type) else type(candidate)
    members = {name: member for base in reversed(kind.__mro__) for name, member in vars(base).items()}
    for name, member in members.items():
        yield from (Found(mark, name, owner=candidate) for mark in marks_of(member))
