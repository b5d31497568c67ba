"""Finds the files, and stacks them with the environment in Spring Boot's order."""

import glob
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple, Self

from jmsframework.config.binding import read_list
from jmsframework.config.documents import EXTENSIONS, read_bytes, read_documents
from jmsframework.config.masking import mask_url
from jmsframework.config.profiles import accepts, active_profiles, conditions, included_profiles, names_in, with_groups
from jmsframework.config.properties import (
    MAX_DEPTH,
    Branch,
    Layer,
    Property,
    Source,
    from_environment,
    from_mapping,
    split_key,
)
from jmsframework.model.errors import ConfigurationError

_DEFAULT_LOCATIONS = "optional:./;optional:./config/;optional:./config/*/"
# A scheme has two letters or more, so that C:\ is a path.
_LOCATION = re.compile(r"(optional:)?(?:([a-z][\w+-]+):)?(.*?)(?:\[(\.\w+)\])?", re.DOTALL)


@dataclass(frozen=True, slots=True)
class Stack:
    """All that was read, weakest layer first."""

    directory: Path
    layers: list[Layer] = field(default_factory=list)
    profiles: tuple[str, ...] = ()
    notices: tuple[str, ...] = ()

    def under(self, overrides: Mapping[str, object]) -> Self:
        return replace(self, layers=[*self.layers, from_mapping(overrides, "code")])


def load_stack(
    directory: Path,
    profiles: str | Sequence[str] | None,
    overrides: Mapping[str, object],
    environ: Mapping[str, str],
) -> Stack:
    if not os.path.isdir(directory):
        raise ConfigurationError(f"{directory} is not a directory. Name the one that holds application.yaml.")
    outside = [from_environment(environ), _application_json(environ), from_mapping(overrides, "code")]
    if profiles:
        names = profiles if isinstance(profiles, str) else ",".join(profiles)
        outside.append(from_mapping({"spring.profiles.active": names}, "code"))

    files = _Files(directory, outside)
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

    notices = [*files.notices, *_likely_slips(active, files.profiles_named)] + [
        f"{item.origin}: spring.profiles.active has no effect in a profile's own file or document."
        for document in documents
        if document not in unconditional
        for item in {entry.property for entry in Branch.root([document]).at("spring.profiles.active").entries}
    ]
    return Stack(directory, documents + outside, tuple(active), tuple(notices))


def _likely_slips(active: list[str], named: set[str]) -> Iterator[str]:
    """A mistyped profile would quietly leave the application on the embedded broker."""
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


class _Candidate(NamedTuple):
    """A file that may exist, split where a profile's name goes in."""

    stem: Path
    suffix: str
    format: str

    def path(self, profile: str | None) -> Path:
        return Path(f"{self.stem}-{profile}{self.suffix}" if profile else f"{self.stem}{self.suffix}")

    def profiles(self) -> list[str]:
        start = f"{self.stem}-"
        paths = glob.glob(f"{glob.escape(start)}*{glob.escape(self.suffix)}")
        return [path.removeprefix(start).removesuffix(self.suffix) for path in paths]


class _Files:
    def __init__(self, directory: Path, outside: list[Layer]) -> None:
        self._directory = directory
        self._outside = outside
        root = Branch.root(outside)
        self._names = [name for name, _ in read_list(root, "spring.config.name", root)] or ["application"]
        self._groups = [
            *(read_list(root, "spring.config.location", root) or [(_DEFAULT_LOCATIONS, "default")]),
            *read_list(root, "spring.config.additional-location", root),
            *read_list(root, "spring.config.import", root),
        ]
        self._on_kubernetes = bool(root.at("kubernetes.service.host"))
        self._parsed: dict[Path, list[Layer]] = {}
        #: The profiles that a file or a document is meant for, active or not.
        self.profiles_named: set[str] = set()

    def collect(self, profiles: list[str]) -> list[Layer]:
        """The documents that count under these profiles. With none, those that have no condition."""
        self.notices: list[str] = []
        self._profiles = profiles
        self._documents: list[Layer] = []
        self._seen: set[str] = set()
        for group, origin in self._groups:
            self._add_group(group, origin, self._directory, 0)
        return self._documents

    def _add_group(self, group: str, origin: str, beside: Path, depth: int) -> None:
        """Locations joined by `;` are one level: any profile file among them beats every plain one."""
        if depth > MAX_DEPTH:
            raise ConfigurationError(f"{origin}: imports are nested more than {MAX_DEPTH} deep.")
        candidates = [
            candidate
            for location in filter(None, map(str.strip, group.split(";")))
            for candidate in self._open(location, origin, beside)
        ]
        self.profiles_named.update(name for candidate in candidates for name in candidate.profiles())
        for profile in [None, *self._profiles]:
            for candidate in candidates:
                self._add_file(candidate.path(profile), candidate.format, depth)

    def _open(self, location: str, origin: str, beside: Path) -> list[_Candidate]:
        """The files that a location stands for. A config tree has no profiles, and is added at once."""
        parts = _LOCATION.fullmatch(location)
        assert parts is not None
        optional, scheme, text, hint = parts.groups()
        subject = f"{origin}: the location {mask_url(location)}"
        if scheme not in (None, "file", "classpath", "configtree"):
            problem = f"{subject} is not read: only files and configtree: are supported."
            if not optional:
                raise ConfigurationError(f"{problem} Remove it, or put optional: before it.")
            self.notices.append(problem)
            return []

        base = self._directory if scheme else beside
        pattern = text.lstrip("/") if scheme == "classpath" else text
        matches = glob.glob(glob.escape(pattern or ".").replace("[*]", "*"), root_dir=base)
        paths = [Path(os.path.normpath(base / match)) for match in sorted(matches)]
        if not paths and not optional:
            raise ConfigurationError(f"{subject} does not exist. Create it, or put optional: before it.")
        if scheme == "configtree":
            self._documents += [list(self._tree(path, (), subject)) for path in paths]
            return []

        candidates = []
        for path in paths or [base / pattern]:
            if os.path.isdir(path):
                candidates += [_Candidate(path / name, end, end) for name in self._names for end in EXTENSIONS]
            elif (kind := hint or path.suffix.lower()) in EXTENSIONS:
                candidates.append(_Candidate(path.with_suffix(""), path.suffix, kind))
            elif paths:
                raise ConfigurationError(
                    f"{subject} is not a .yaml, .yml or .properties file. "
                    "Name its format after it, as in secrets[.properties]."
                )
        return candidates

    def _add_file(self, path: Path, kind: str, depth: int) -> None:
        if not os.path.isfile(path) or (real := os.path.realpath(path)) in self._seen:
            return
        self._seen.add(real)
        if path not in self._parsed:
            self._parsed[path] = read_documents(path, self._name(path), kind)
        for document in self._parsed[path]:
            root = Branch.root([*self._documents, document, *self._outside])
            if self._applies(document, root):
                self._documents.append(document)
                for group, origin in read_list(Branch.root([document]), "spring.config.import", root):
                    self._add_group(group, origin, path.parent, depth + 1)

    def _applies(self, document: Layer, root: Branch) -> bool:
        for platform, _ in read_list(Branch.root([document]), "spring.config.activate.on-cloud-platform", root):
            if platform.lower() != ("kubernetes" if self._on_kubernetes else "none"):
                return False
        expressions = conditions(document, root)
        self.profiles_named.update(name for text, _ in expressions for name in names_in(text))
        return not expressions or (bool(self._profiles) and accepts(expressions, self._profiles))

    def _tree(self, path: Path, key: tuple[str, ...], subject: str) -> Iterator[Property]:
        """Each file is a key. Kubernetes keeps the real files in `..data`, and links to them."""
        if os.path.isfile(path) and key:
            name = self._name(path)
            text = read_bytes(path, name).decode("utf-8-sig", errors="replace")
            yield Property(key, re.sub(r"\r?\n\Z", "", text), name, Source.MOUNTED)
        elif os.path.isdir(path) and os.access(path, os.R_OK):
            above = [os.path.realpath(parent) for parent in path.parents]
            if not key or os.path.realpath(path) not in above:
                for child in sorted(path.iterdir()):
                    if not child.name.startswith(".."):
                        yield from self._tree(child, key + split_key(child.name), subject)
        elif not key:
            raise ConfigurationError(f"{subject} must be a directory that can be read.")

    def _name(self, path: Path) -> str:
        return str(path.relative_to(self._directory) if path.is_relative_to(self._directory) else path)
