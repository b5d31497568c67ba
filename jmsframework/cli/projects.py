"""`jms init`, which fills in the files of `new_project/`."""

import keyword
import re
import shlex
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from jmsframework.admin.display import as_json
from jmsframework.cli.output import show
from jmsframework.config.schema import settings_schema
from jmsframework.model.errors import ConfigurationError

_TEMPLATES = Path(__file__).with_name("new_project")
_TAKEN_NAMES = {"tests", "wheels", "config", "pytest", *keyword.kwlist, *sys.stdlib_module_names}


def init(folder: Annotated[Path, typer.Argument(metavar="NAME", help="The project's name, or its folder.")]) -> None:
    """Write a small project: settings, a listener, a sender, a test and a Dockerfile."""
    name = folder.resolve().name.lower()
    if not re.fullmatch(r"[a-z]([a-z0-9_-]*[a-z0-9])?", name):
        raise ConfigurationError(
            f"{name!r} cannot name a Python package. Start with a letter, and use a to z, digits, - and _."
        )
    package = name.replace("-", "_")
    files = {folder / path: text for path, text in _files(name, package).items()}
    if existing := next((path for path in files if path.exists() or path.is_symlink()), None):
        raise ConfigurationError(f"{existing} exists already, so nothing was written. Choose another name.")
    if package in _TAKEN_NAMES or ((spec := find_spec(package)) and spec.origin):
        raise ConfigurationError(f"{package} already means something else to Python or here. Choose another name.")
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    show(
        f"Wrote the project {name}. Try it:\n\n  cd {shlex.quote(str(folder))}\n"
        f"  python -m {package}.sender 7\n  jms run {package}\n  pytest"
    )


def _files(name: str, package: str) -> dict[str, str]:
    def filled(text: str) -> str:
        return text.replace("PROJECT_PACKAGE", package).replace("PROJECT_NAME", name)

    files = {"application.schema.json": as_json(settings_schema(), indent=2) + "\n"}
    # The ending keeps linters, git and pytest from taking these files for our own.
    for template in sorted(_TEMPLATES.rglob("*.template")):
        files[filled(str(template.relative_to(_TEMPLATES).with_suffix("")))] = filled(template.read_text("utf-8"))
    return files
