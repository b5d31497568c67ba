"""Finds the marked functions and methods, the interceptors and the outboxes in an application's sources."""

import importlib
import inspect
import pkgutil
import symtable
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import MethodType, ModuleType
from typing import Any

from jmsframework.application.components import Infrastructure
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
    def declared_function(self) -> Any:
        """As it is written: a method of a class that is yet to be made has no object."""
        return self.function or getattr(self.owner, self.name)

    @property
    def label(self) -> str:
        if self.owner is None:
            return self.name
        return f"{(self.owner if isinstance(self.owner, type) else type(self.owner)).__name__}.{self.name}"


#: An object of these classes counts wherever a scanned module or the container has it, whoever made it.
INFRASTRUCTURE = (Infrastructure, Interceptor)


class OptionalModule(str):
    """The name of a module that was discovered and not asked for, so it is no mistake if it declares nothing."""


def expand(sources: Sequence[object]) -> list[object]:
    """The sources, with what each module holds in place of the module. An object that is found twice is there once.

    In the order of the sources, a package's modules by name, and a module's contents as written.
    """
    # The order of interceptors matters, so one that is a source itself keeps the place that it was given.
    placed = {id(source) for source in sources if isinstance(source, Interceptor)}
    candidates: dict[int, object] = {}
    for source in sources:
        found = [each for each in _contents_of(source) if _is_infrastructure(each) or any(_marks_in(each))]
        if not found and not isinstance(source, OptionalModule):
            raise ConfigurationError(
                f"{source!r} has no @jms_listener, @scheduled, @on_startup or @on_shutdown, "
                "and is no Interceptor object. "
                "Pass decorated functions, objects or classes with such methods, modules, or package names."
            )
        candidates.update((id(each), each) for each in found if each is source or id(each) not in placed)
    return list(candidates.values())


def scan(sources: Sequence[object]) -> list[Found]:
    """The marks in the sources, in the order of `expand`."""
    candidates = expand(sources)
    # A class is made only if no object or subclass of it is there to stand for it.
    kinds = [each if isinstance(each, type) else type(each) for each in candidates]
    stood_for = {base for kind in kinds for base in kind.__mro__[1:]} | set(map(type, candidates))
    return [
        found
        for each in candidates
        if not (isinstance(each, type) and (each in stood_for or inspect.isabstract(each)))
        for found in _marks_in(each)
    ]


def _contents_of(source: object) -> Iterator[object]:
    if isinstance(source, str):
        source = _import(source)
    if not isinstance(source, ModuleType):
        yield source
        return
    for module in modules_of(source):
        for name, value in list(vars(module).items()):
            is_defined_here = f"{_home_of(value)}.".startswith(f"{source.__name__}.")
            if is_defined_here or _is_infrastructure(value) or _is_made_in(module, name, value):
                yield value


def _is_infrastructure(value: object) -> bool:
    return issubclass(type(value), INFRASTRUCTURE)  # isinstance would wake a lazy proxy


def _is_made_in(module: ModuleType, name: str, value: object) -> bool:
    """True for `billing = Billing()` with a class from elsewhere. Listeners that are merely imported do not count."""
    if issubclass(type(value), type | ModuleType) or not any(_marks_in(value)):
        return False
    try:
        names = symtable.symtable(inspect.getsource(module), module.__name__, "exec")
    except (OSError, TypeError):  # it has no source
        return False
    return name in names.get_identifiers() and not names.lookup(name).is_imported()


def _home_of(value: object) -> object:
    # Statically where possible: asking a lazy proxy, such as Flask's `request`, for an attribute would run it.
    home = inspect.getattr_static(value, "__module__", None)
    return value.__module__ if inspect.isdatadescriptor(home) or type(value) is MethodType else home


def modules_of(module: ModuleType) -> Iterator[ModuleType]:
    yield module
    folders = getattr(module, "__path__", [])
    names = {child.name for child in pkgutil.iter_modules(folders)}
    # pkgutil passes over a folder with no __init__.py, whose listeners would then silently never run.
    names.update(file.parent.name for folder in folders for file in Path(folder).glob("*/*.py"))
    for name in sorted(names):
        if name.isidentifier() and name != "__main__":
            yield from modules_of(importlib.import_module(f"{module.__name__}.{name}"))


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
    is_class = issubclass(type(candidate), type)
    if not is_class and (marks := marks_of(candidate)):
        owner = candidate.__self__ if isinstance(candidate, MethodType) else None
        yield from (Found(mark, _name_of(candidate), candidate, owner) for mark in marks)
        return
    kind = candidate if is_class else type(candidate)
    members = {name: member for base in reversed(kind.__mro__) for name, member in vars(base).items()}
    for name, member in members.items():
        yield from (Found(mark, name, owner=candidate) for mark in marks_of(member))
