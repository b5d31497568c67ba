"""Reads the settings files and their imports, and ranks their documents as Spring Boot does."""

import glob
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from jmsframework.config.binding import read_list
from jmsframework.config.documents import EXTENSIONS, read_bytes, read_documents
from jmsframework.config.masking import mask_url
from jmsframework.config.profiles import accepts, conditions, names_in, runs_on_platform
from jmsframework.config.properties import MAX_DEPTH, Branch, Layer, Property, Source, split_key
from jmsframework.model.errors import ConfigurationError

DEFAULT_FOLDERS = ("./", "./config/", "./config/*/")

# A scheme has two letters or more, so that C:\ is a path.
_LOCATION = re.compile(r"(optional:)?(?:([a-z][\w+-]+):)?(.*?)(?:\[(\.\w+)\])?", re.DOTALL)
_CONFIG_TREE = "configtree"


def config_names(outside: Branch) -> list[str]:
    return [name for name, _ in read_list(outside, "spring.config.name", outside)] or ["application"]


class _Candidate(NamedTuple):
    """A file that may exist, split where a profile's name goes in. Or a config tree, which has no profiles."""

    stem: Path
    suffix: str
    format: str

    def path(self, profile: str | None) -> Path:
        return Path(f"{self.stem}-{profile}{self.suffix}" if profile else f"{self.stem}{self.suffix}")

    def profiles(self) -> list[str]:
        start = f"{self.stem}-"
        paths = glob.glob(f"{glob.escape(start)}*{glob.escape(self.suffix)}")
        return [path.removeprefix(start).removesuffix(self.suffix) for path in paths]


@dataclass(slots=True)
class _Node:
    """A document with all that it imports. Imports beat the document, and each list is weakest first."""

    document: Layer
    folder: Path
    depth: int = 0
    is_profile_file: bool = False
    #: Each import, as the files that it stands for. None until the document is known to apply.
    imports: list[list[_Candidate]] | None = None
    read_before_profiles: list["_Node"] = field(default_factory=list)
    read_with_profiles: list["_Node"] = field(default_factory=list)

    def weakest_first(self) -> Iterator["_Node"]:
        yield self
        for child in self.read_before_profiles + self.read_with_profiles:
            yield from child.weakest_first()


class Files:
    """Reads in two passes: first all that needs no profile, then what the active profiles add, which beats it.

    Each pass goes from the strongest file down, so a file that is imported twice takes the stronger place.
    """

    def __init__(self, directory: Path, working_directory: Path, outside: list[Layer]) -> None:
        """`outside` is the environment and the overrides. Locations that they name start at `working_directory`."""
        self._directory = directory
        self._working_directory = working_directory
        self._outside = outside
        self._names = config_names(Branch.root(outside))
        self._parsed: dict[Path, list[Layer]] = {}
        #: The profiles that a file or a document is meant for, active or not.
        self.profiles_named: set[str] = set()

    def collect(self, profiles: list[str]) -> list[Layer]:
        """The documents that count under these profiles, weakest first. With none, those that have no condition."""
        #: One line for each optional import that is no file, such as a configuration server.
        self.unsupported_imports: list[str] = []
        #: The real path of each file that was read.
        self.paths_read: set[str] = set()
        self._root = _Node([], self._directory, imports=[], read_before_profiles=self._first_locations())
        self._read_imports(self._root, [])
        if profiles:
            self._read_imports(self._root, profiles)
        return [node.document for node in self._root.weakest_first() if node.document and node.imports is not None]

    def _first_locations(self) -> list[_Node]:
        outside = Branch.root(self._outside)

        def named_by(key: str) -> list[list[_Candidate]]:
            start = self._working_directory
            return [self._open(group, origin, start, start) for group, origin in read_list(outside, key, outside)]

        usual = ";".join(f"optional:{folder}" for folder in DEFAULT_FOLDERS)
        locations = named_by("spring.config.location") or [self._open(usual, "", self._directory, self._directory)]
        locations += named_by("spring.config.additional-location")
        levels = [*([location] for location in locations), named_by("spring.config.import")]
        return [_Node([], self._directory, imports=level) for level in levels]

    def _read_imports(self, node: _Node, profiles: list[str]) -> None:
        if node.imports is None:
            node.imports = self._imports_if_active(node, profiles)
        if not profiles:
            node.read_before_profiles += self._read(node, profiles)
        for child in reversed(node.read_before_profiles):
            self._read_imports(child, profiles)
        if profiles:
            added = self._read(node, profiles)
            node.read_with_profiles = added + ([] if node is self._root else _lift_profile_files(node))
            for child in reversed(added):
                self._read_imports(child, profiles)

    def _imports_if_active(self, node: _Node, profiles: list[str]) -> list[list[_Candidate]] | None:
        """None if the document does not apply."""
        visible = [
            each.document
            for each in self._root.weakest_first()
            if each is node or each.imports is not None or not _is_conditional(each.document)
        ]
        own = Branch.root([node.document])
        root = Branch.root(visible + self._outside)
        if not runs_on_platform(own, root):
            return None
        expressions = conditions(node.document, root)
        self.profiles_named.update(name for text, _ in expressions for name in names_in(text))
        if expressions and not (profiles and accepts(expressions, profiles)):
            return None
        imports = read_list(own, "spring.config.import", root)
        if imports and node.depth > MAX_DEPTH:
            raise ConfigurationError(f"{imports[0][1]}: imports are nested more than {MAX_DEPTH} deep.")
        return [self._open(group, origin, node.folder, self._directory) for group, origin in imports]

    def _read(self, node: _Node, profiles: list[str]) -> list[_Node]:
        """The documents of those imports that have not been read yet, weakest first."""
        wanted = [
            (candidate, profile)
            for group in node.imports or []
            for profile in [None, *profiles]
            for candidate in group
            if not (profile and candidate.format == _CONFIG_TREE)
        ]
        children: list[_Node] = []
        for candidate, profile in reversed(wanted):
            path = candidate.path(profile)
            children[:0] = [
                _Node(document, path.parent, node.depth + 1, is_profile_file=bool(profile))
                for document in self._documents_if_new(path, candidate.format)
            ]
        return children

    def _documents_if_new(self, path: Path, kind: str) -> list[Layer]:
        # A broken link, or the folder that Docker makes for a missing file, is read so that it fails.
        if not os.path.lexists(path) or (real := os.path.realpath(path)) in self.paths_read:
            return []
        self.paths_read.add(real)
        if path not in self._parsed:
            is_tree = kind == _CONFIG_TREE
            self._parsed[path] = (
                [list(self._tree(path, ()))] if is_tree else read_documents(path, self._name(path), kind)
            )
        return self._parsed[path]

    def _open(self, group: str, origin: str, beside: Path, base: Path) -> list[_Candidate]:
        """Locations joined by `;` are one level: any profile file among them beats every plain one."""
        return [
            candidate
            for location in filter(None, map(str.strip, group.split(";")))
            for candidate in self._open_location(location, origin, beside, base)
        ]

    def _open_location(self, location: str, origin: str, beside: Path, base: Path) -> list[_Candidate]:
        """A plain path starts at `beside`, and one with a scheme at `base`."""
        parts = _LOCATION.fullmatch(location)
        assert parts is not None
        optional, scheme, text, hint = parts.groups()
        subject = f"{origin}: the location {mask_url(location)}"
        if scheme not in (None, "file", "classpath", _CONFIG_TREE):
            problem = f"{subject} is not read: only files and configtree: are supported."
            if not optional:
                raise ConfigurationError(f"{problem} Remove it, or put optional: before it.")
            self.unsupported_imports.append(problem)
            return []

        base = base if scheme else beside
        pattern = text.lstrip("/") if scheme == "classpath" else text
        matches = glob.glob(glob.escape(pattern or ".").replace("[*]", "*"), root_dir=base)
        paths = [Path(os.path.normpath(base / match)) for match in sorted(matches)]
        if not paths and not optional:
            raise ConfigurationError(f"{subject} does not exist. Create it, or put optional: before it.")
        if scheme == _CONFIG_TREE:
            if not all(os.path.isdir(path) and os.access(path, os.R_OK) for path in paths):
                raise ConfigurationError(f"{subject} must be a directory that can be read.")
            return [_Candidate(path, "", _CONFIG_TREE) for path in paths]

        folders = [path for path in paths if os.path.isdir(path)]
        candidates = [_Candidate(at / name, end, end) for name in self._names for end in EXTENSIONS for at in folders]
        for path in paths or [base / pattern]:
            if path in folders:
                continue
            if (kind := hint or path.suffix.lower()) in EXTENSIONS:
                candidates.append(_Candidate(path.with_suffix(""), path.suffix, kind))
            elif paths:
                raise ConfigurationError(
                    f"{subject} is not a .yaml, .yml or .properties file. "
                    "Name its format after it, as in secrets[.properties]."
                )
        self.profiles_named.update(name for candidate in candidates for name in candidate.profiles())
        return candidates

    def _tree(self, path: Path, key: tuple[str, ...]) -> Iterator[Property]:
        """Each file is a key. Kubernetes keeps the real files in `..data`, and links to them."""
        if os.path.isfile(path):
            name = self._name(path)
            text = read_bytes(path, name).decode("utf-8-sig", errors="replace")
            yield Property(key, re.sub(r"\r?\n\Z", "", text), name, Source.MOUNTED)
        elif os.path.isdir(path) and os.access(path, os.R_OK):
            above = [os.path.realpath(parent) for parent in path.parents]
            if not key or os.path.realpath(path) not in above:
                for child in sorted(path.iterdir()):
                    if not child.name.startswith(".."):
                        yield from self._tree(child, key + split_key(child.name))

    def _name(self, path: Path) -> str:
        return str(path.relative_to(self._directory) if path.is_relative_to(self._directory) else path)


def _is_conditional(document: Layer) -> bool:
    spring = Branch.root([document]).child("spring")
    return bool(spring.at("config.activate") or spring.child("profiles").strongest_list())


def _lift_profile_files(node: _Node) -> list[_Node]:
    """Take out the profile files that the node's plain files import, to rank them above its own profile files.

    So `shared-prod` beats `application-prod` when `application` imports `shared`. A file is lifted only once.
    """
    lifted: list[_Node] = []
    for child in node.read_before_profiles:
        lifted += [each for each in child.read_with_profiles if each.is_profile_file]
        child.read_with_profiles = [each for each in child.read_with_profiles if not each.is_profile_file]
    for each in lifted:
        each.is_profile_file = False
    return lifted
