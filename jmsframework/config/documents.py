"""Reads a YAML or .properties file into its documents. Every value stays the text that was typed."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from jmsframework.config.properties import Layer, Property, Source, split_key
from jmsframework.model.errors import ConfigurationError

MAX_FILE_BYTES = 1024 * 1024
MAX_DOCUMENTS = 100
EXTENSIONS = (".yaml", ".yml", ".properties")  # weakest first


def read_documents(path: Path, name: str, extension: str) -> list[Layer]:
    """`name` is what origins and errors call the file."""
    text = read_text(path, name)
    if extension == ".properties":
        documents = list(_properties_documents(text, name))
    else:
        # Each parser takes tens of milliseconds to import, so only the one that is needed is loaded.
        from jmsframework.config.yaml_documents import yaml_documents

        documents = yaml_documents(text, name)
    if len(documents) > MAX_DOCUMENTS:
        raise ConfigurationError(f"{name} has more than {MAX_DOCUMENTS} documents, the limit for one file.")
    return documents


def read_text(path: Path, name: str) -> str:
    data = read_bytes(path, name)
    # Stray bytes are harmless in comments and in others' keys. A value that we use is checked later.
    return data.decode(json.detect_encoding(data), errors="replace")


def read_bytes(path: Path, name: str) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ConfigurationError(f"{name} cannot be read: {error.strerror}.") from None
    if len(data) > MAX_FILE_BYTES:
        raise ConfigurationError(f"{name} is larger than 1 MiB, the limit for a settings file.")
    return data


def _properties_documents(text: str, name: str) -> Iterator[Layer]:
    import javaproperties

    document: Layer = []
    line = 1
    try:
        for element in javaproperties.parse(text):
            if isinstance(element, javaproperties.KeyValue):
                origin = f"{name}, line {line}"
                document.append(Property(split_key(element.key), element.value, origin, Source.FILE))
            elif element.source.rstrip() in ("#---", "!---"):
                yield document
                document = []
            line += len(re.findall(r"\r\n?|\n", element.source))
    except javaproperties.InvalidUEscapeError:
        pass  # Its text quotes the value, so ours is raised where that cannot be chained to it.
    else:
        yield document
        return
    raise ConfigurationError(
        f"{name}, line {line}: \\u must be followed by four hex digits. For a backslash itself, write \\\\."
    )
