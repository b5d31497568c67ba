"""Finds the folder that holds a program's settings, wherever the program was started."""

import glob
import os
import stat
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import takewhile
from pathlib import Path

from jmsframework.config.documents import EXTENSIONS
from jmsframework.config.files import DEFAULT_FOLDERS

_ROOT_MARKERS = ("pyproject.toml", "setup.py", "setup.cfg", ".git", ".hg")
# Folders such as docs/ and tests/ have these too, so they count only where there is none of the above.
_LESSER_ROOT_MARKERS = ("requirements.txt", "Pipfile", "manage.py", ".venv", "venv")
_OWN_PACKAGE = __name__.partition(".")[0]

_main_module: str | None = None


@contextmanager
def as_main_script(module: str) -> Iterator[None]:
    """Look for settings beside this module, for a launcher such as `jms run`."""
    global _main_module
    previous, _main_module = _main_module, module
    try:
        yield
    finally:
        _main_module = previous


def starting_folders(working_directory: Path) -> list[Path]:
    script_folder = _main_script_folder()
    return [working_directory, script_folder] if script_folder else [working_directory]


def folders_to_search(starts: list[Path]) -> list[Path]:
    """The starts themselves, then the way up from each to its project's root."""
    return list(dict.fromkeys([*starts, *(folder for start in starts for folder in _up_to_root(start))]))


def folders_passed_over(starts: list[Path]) -> list[Path]:
    """Folders that may belong to the program, but not surely enough for their settings to be used."""
    folders = [Path(entry) for entry in sys.path if os.path.isabs(entry) and not _is_shared(Path(entry))]
    for start in starts:
        path = _up_to_shared(start)
        if not _project_root(path):
            folders += path[1:]
            # Some hosts make the project's folder the home directory.
            above = path[-1].parent if path else start
            if _has_any(above, ("pyproject.toml", "setup.py", "requirements.txt")):
                folders.append(above)
    return list(dict.fromkeys(folders))


def settings_files(folder: Path, names: Sequence[str], profiles: Sequence[str]) -> list[Path]:
    """The files that loading this folder would start from."""
    stems = [f"{name}{ending}" for name in names for ending in ("", *(f"-{profile}" for profile in profiles))]
    paths = (
        folder / match / f"{stem}{extension}"
        for pattern in DEFAULT_FOLDERS
        for match in sorted(glob.glob(pattern, root_dir=folder))
        for stem in stems
        for extension in EXTENSIONS
    )
    return [path for path in paths if os.path.lexists(path)]


def _up_to_root(start: Path) -> list[Path]:
    path = _up_to_shared(start)
    root = _project_root(path)
    # Where nothing marks a root, the folder that holds the outermost package is one.
    count = path.index(root) if root else len(list(takewhile(lambda at: _has_any(at, ["__init__.py"]), path)))
    return path[: count + 1]


def _project_root(path: list[Path]) -> Path | None:
    return next((at for markers in (_ROOT_MARKERS, _LESSER_ROOT_MARKERS) for at in path if _has_any(at, markers)), None)


def _up_to_shared(start: Path) -> list[Path]:
    return list(takewhile(lambda folder: not _is_shared(folder), [start, *start.parents]))


def _is_shared(folder: Path) -> bool:
    """Whether unrelated things lie side by side here, as in /tmp, the home directory or a Python installation."""
    if folder == folder.parent or folder.name in ("site-packages", "dist-packages"):
        return True
    temporary = filter(None, map(os.environ.get, ("TMPDIR", "TEMP", "TMP")))
    if str(folder) in map(os.path.realpath, (sys.prefix, sys.base_prefix, *temporary)):
        return True
    if Path(os.path.realpath(os.path.expanduser("~"))).is_relative_to(folder):
        return True
    return os.path.isdir(folder) and bool(folder.stat().st_mode & stat.S_ISVTX)


def _has_any(folder: Path, names: Sequence[str]) -> bool:
    return any(os.path.exists(folder / name) for name in names)


def _main_script_folder() -> Path | None:
    """None for a prompt, `python -c` or the `jms` command."""
    if _main_module is not None:
        return _module_folder(_main_module)
    main = sys.modules.get("__main__")
    if spec := getattr(main, "__spec__", None):
        if spec.name != "__main__":  # which is a folder or zip file that Python runs as a script
            return _module_folder(spec.name)
    elif sys.argv[:1] == ["-m"]:  # Python is still importing the packages around the module
        return _module_folder(sys.orig_argv[-len(sys.argv)].removeprefix("-m"))
    if not (file := getattr(main, "__file__", None)):
        return None
    script = Path(os.path.realpath(file))
    if script.suffix != ".py":
        from importlib.metadata import entry_points

        # An installed command is only a stub, and the program lies where its module does.
        for entry in entry_points(group="console_scripts", name=script.name):
            return _module_folder(entry.module)
    return script.parent


def _module_folder(name: str) -> Path | None:
    """Found without importing, since a module may load the settings as it is imported."""
    top, *rest = name.split(".")
    spec = find_spec(top) if top.isidentifier() and top not in (_OWN_PACKAGE, "__main__") else None
    if spec is None:
        return None
    for location in spec.submodule_search_locations or ():
        path = Path(os.path.realpath(location), *rest)
        return path if os.path.isdir(path) else path.parent
    return Path(os.path.realpath(spec.origin)).parent if spec.origin and spec.has_location else None
