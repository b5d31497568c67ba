"""Stacks the files with the environment and the overrides, under the active profiles."""

import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Self

from jmsframework.config.binding import read_list
from jmsframework.config.files import Files, config_names
from jmsframework.config.other_brokers import misplaced_files, unread_files
from jmsframework.config.profiles import active_profiles, included_profiles, with_groups
from jmsframework.config.properties import Branch, Layer, from_environment, from_mapping
from jmsframework.config.search import folders_passed_over, folders_to_search, settings_files, starting_folders
from jmsframework.config.sections import DEFAULT_DATA_DIR
from jmsframework.model.errors import ConfigurationError

# They say which files to read, so it is too late for a file to set them.
_LOCATION_KEYS = ("spring.config.name", "spring.config.location", "spring.config.additional-location")


@dataclass(frozen=True, slots=True)
class Stack:
    """All that was read, weakest layer first."""

    directory: Path
    layers: list[Layer] = field(default_factory=list)
    profiles: tuple[str, ...] = ()
    notices: tuple[str, ...] = ()
    #: Signs that something which was not read names a broker.
    doubts: tuple[str, ...] = ()
    #: A store that the search came across in another folder, and that takes the default one's place.
    existing_store: Path | None = None

    def under(self, overrides: Mapping[str, object]) -> Self:
        return replace(self, layers=[*self.layers, from_mapping(overrides, "code")])


@dataclass(frozen=True, slots=True)
class Project:
    """What a web framework knows of the program."""

    #: Takes the working directory's place as the first to search, and as the home of a program with no files.
    folder: Path | None = None
    #: Stronger than the files, and weaker than the environment.
    values: Layer = field(default_factory=list)


_describe_project: Callable[[], Project] = Project


def use_project(describe: Callable[[], Project]) -> None:
    """For each later load that names no directory."""
    global _describe_project
    _describe_project = describe


def load_stack(
    directory: Path | None,
    profiles: str | Sequence[str] | None,
    overrides: Mapping[str, object],
    environ: Mapping[str, str],
) -> Stack:
    """With no `directory`, the settings are searched for."""
    if directory and not os.path.isdir(directory):
        raise ConfigurationError(f"{directory} is not a directory. Name the one that holds application.yaml.")
    project = Project() if directory else _describe_project()
    outside = [project.values, from_environment(environ), _application_json(environ), from_mapping(overrides, "code")]
    if profiles:
        names = profiles if isinstance(profiles, str) else ",".join(profiles)
        outside.append(from_mapping({"spring.profiles.active": names}, "code"))
    given = Branch.root(outside)
    if directory or read_list(given, "spring.config.location", given):
        directory = directory or project.folder or Path.cwd()
        return _load(directory, directory, outside, misplaced_files(directory))
    return _search_and_load(project.folder or Path.cwd(), outside)


def default_data_dir() -> Path:
    """Where `Settings.load()` would put the store by default, found without reading any file."""
    return _find_places(_describe_project().folder or Path.cwd(), ["application"], ["default"])[1]


def _find_places(working_directory: Path, names: Sequence[str], profiles: Sequence[str]) -> tuple[Path | None, Path]:
    """The folder that has settings files, if any has, and the default store. A store that exists stays in use."""
    folders = folders_to_search(starting_folders(working_directory))
    directory = next((folder for folder in folders if settings_files(folder, names, profiles)), None)
    stores = (folder / DEFAULT_DATA_DIR for folder in ([working_directory, directory] if directory else folders))
    return directory, next(filter(os.path.isdir, stores), (directory or working_directory) / DEFAULT_DATA_DIR)


def _search_and_load(working_directory: Path, outside: list[Layer]) -> Stack:
    names, profiles = config_names(Branch.root(outside)), active_profiles(outside)
    directory, store = _find_places(working_directory, names, profiles)
    if directory:
        suspects = misplaced_files(directory)
    else:
        starts = starting_folders(working_directory)
        suspects = [path for folder in folders_to_search(starts) for path in misplaced_files(folder)]
        suspects += [path for at in folders_passed_over(starts) for path in settings_files(at, names, profiles)]
    stack = _load(directory or working_directory, working_directory, outside, suspects)
    return stack if store.parent == stack.directory else replace(stack, existing_store=store)


def _load(directory: Path, working_directory: Path, outside: list[Layer], suspects: list[Path]) -> Stack:
    """`suspects` are files that are not loaded by default, and may name a broker."""
    files = Files(directory, working_directory, outside)
    unconditional = files.collect([])
    active = active_profiles(unconditional + outside)
    while True:
        documents = files.collect(active)
        root = Branch.root(documents + outside)
        # Up to Boot 2.3, a profile's own document could include further profiles.
        wider = with_groups(active + included_profiles(documents, root), root)
        if len(wider) == len(active):
            break
        active = wider

    notices = [
        *files.unsupported_imports,
        *_likely_slips(active, files.profiles_named),
        *_misplaced_keys(documents, unconditional),
    ]
    doubts = [*notices, *_unread_arguments(root), *unread_files(suspects, files.paths_read)]
    if not files.paths_read:
        doubts += _files_expected(directory, active, root)
    return Stack(directory, documents + outside, tuple(active), tuple(notices), tuple(doubts))


def _misplaced_keys(documents: list[Layer], unconditional: list[Layer]) -> Iterator[str]:
    for document in documents:
        places = dict.fromkeys(_LOCATION_KEYS, "a file. Use spring.config.import")
        if document not in unconditional:
            places["spring.profiles.active"] = "a profile's own file or document"
        scope = Branch.root([document])
        for key, place in places.items():
            for _, _, item in scope.at(key).entries[:1]:
                yield f"{item.origin}: {key} has no effect in {place}."


def _unread_arguments(root: Branch) -> Iterator[str]:
    """A Java service takes keys as arguments. Here they count only if the program passes them on."""
    for argument in sys.argv[1:]:
        key = argument.partition("=")[0].removeprefix("--")
        if argument.startswith("--spring.") and not root.at(key):
            variable = key.upper().replace(".", "_").replace("-", "")
            yield f"The argument --{key} is not read. Set the variable {variable} instead."


def _files_expected(directory: Path, active: list[str], root: Branch) -> Iterator[str]:
    """For when there is no file at all."""
    if active != ["default"]:
        yield f"The profile {active[-1]} is active, but no settings file was found from {directory}."
    for key in (*_LOCATION_KEYS, "spring.config.import"):
        if (item := root.at(key).leaf) and item.value:
            yield f"{item.origin}: {key} is set, but no settings file was found from {directory}."


def _likely_slips(active: list[str], named: set[str]) -> Iterator[str]:
    unused = {name.lower(): name for name in sorted(named.difference(active))}
    for name in active:
        if name not in named and name != "default":
            for nearest in get_close_matches(name.lower(), unused, n=1, cutoff=0.55):
                yield f"The active profile {name} has no file or document. Did you mean {unused[nearest]}?"


def _application_json(environ: Mapping[str, str]) -> Layer:
    origin = "variable SPRING_APPLICATION_JSON"
    try:
        values = json.loads(environ.get("SPRING_APPLICATION_JSON") or "{}", parse_int=str, parse_float=str)
    except (ValueError, RecursionError):
        values = None
    if not isinstance(values, dict):
        raise ConfigurationError(f'{origin} must be a JSON object, such as {{"spring.activemq.user": "shop"}}.')
    return [item for item in from_mapping(values, origin) if item.value is not None]
