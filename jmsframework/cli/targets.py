"""Finds the application that `MODULE[:app]` stands for."""

import ast
import importlib
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from jmsframework.application.application import JmsApplication
from jmsframework.application.scanning import import_if_present, modules_of
from jmsframework.config.search import as_main_script
from jmsframework.model.errors import ConfigurationError


@contextmanager
def running(target: str) -> Iterator[None]:
    """Make the target importable, and have settings looked for beside it."""
    sys.path.insert(0, os.getcwd())
    with as_main_script(_module_name(target)):
        yield


def find_application(target: str) -> JmsApplication:
    """The module's own, else the one in any module of the package, else a new one that scans it."""
    try:
        return _find_application(target)
    except Exception as error:
        django = sys.modules.get("django.core.exceptions")
        if not (django and isinstance(error, django.AppRegistryNotReady | django.ImproperlyConfigured)):
            raise
        if "DJANGO_SETTINGS_MODULE" not in os.environ:
            raise ConfigurationError(
                f'{target} needs Django to be set up. Add "jmsframework.django" to INSTALLED_APPS and use '
                f"`python manage.py jms`, or set DJANGO_SETTINGS_MODULE. Django says: {error}"
            ) from None
    # Only now, since a program that sets Django up by itself may have things to do before that.
    sys.modules["django"].setup()
    return _find_application(target)


def _find_application(target: str) -> JmsApplication:
    path, _, attribute = target.partition(":")
    name = _module_name(target)
    module = import_if_present(name) if all(name.split(".")) else None
    if module is None:
        raise ConfigurationError(f"There is no module {path!r}. Check the name, and run from the folder that holds it.")

    found = _applications_in([module])
    if application := found.get(f"{name}:{attribute or 'app'}"):
        return application
    if attribute:
        raise ConfigurationError(f"{name} has no JmsApplication named {attribute!r}.")
    if found:
        return _only_one(name, found)

    modules = list(modules_of(module))
    found = _applications_in([*modules, *_importable_main(module)])
    if not found:
        _refuse_hidden_set_up([*(Path(each.__file__) for each in modules if each.__file__), *_main_files(module)])
        return JmsApplication(name)
    application = _only_one(name, found)
    if not application.sources:
        raise ConfigurationError(
            f"{next(iter(found))} has no sources, so no listener of {name} would run. Write JmsApplication({name!r})."
        )
    return application


def _module_name(target: str) -> str:
    return os.path.normpath(target.partition(":")[0].removesuffix(".py")).replace(os.sep, ".")


def _applications_in(modules: Iterable[ModuleType]) -> dict[str, JmsApplication]:
    return {
        f"{module.__name__}:{key}": value
        for module in modules
        for key, value in vars(module).items()
        if issubclass(type(value), JmsApplication)  # isinstance would wake a lazy proxy
    }


def _only_one(name: str, found: dict[str, JmsApplication]) -> JmsApplication:
    targets: dict[JmsApplication, str] = {}
    for target, application in found.items():
        targets.setdefault(application, target)
    if len(targets) > 1:
        raise ConfigurationError(f"{name} has several applications. Name one of {', '.join(targets.values())}.")
    return next(iter(targets))


def _main_files(package: ModuleType) -> list[Path]:
    return [file for folder in getattr(package, "__path__", []) for file in Path(folder).glob("__main__.py")]


def _importable_main(package: ModuleType) -> Iterator[ModuleType]:
    """The package's `__main__`, if it defines an application and keeps its own run behind `if __name__`."""
    for file in _main_files(package):
        body = ast.parse(file.read_bytes(), file).body
        defines = any(isinstance(each, ast.Assign | ast.AnnAssign) and _makes_application(each.value) for each in body)
        if defines and any(isinstance(each, ast.If) and "__name__" in ast.unparse(each.test) for each in body):
            yield importlib.import_module(f"{package.__name__}.__main__")


def _refuse_hidden_set_up(files: Iterable[Path]) -> None:
    """A scan would run the listeners without the container, converter or interceptors that a function gives them."""
    for file in files:
        if file.suffix != ".py" or file.stem.startswith(("test_", "conftest")) or file.stem == "tests":
            continue
        for node in ast.walk(ast.parse(file.read_bytes(), file)):
            if isinstance(node, ast.Call) and node.keywords and _makes_application(node):
                raise ConfigurationError(
                    f"{file}, line {node.lineno} sets up a JmsApplication that an import does not reach. Assign it to "
                    "a name at the top level of a module, as in app = create_app(), or start the program with python."
                )


def _makes_application(node: ast.expr | None) -> bool:
    return isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] == JmsApplication.__name__
