"""Flattens YAML from its nodes, which keep their lines, and leave `0123` and `no` as text."""

import re
from collections.abc import Iterator
from typing import Any

import yaml
from yaml._yaml import CParser
from yaml.composer import Composer
from yaml.resolver import BaseResolver

from jmsframework.config.properties import MAX_DEPTH, Layer, Property, Source, split_key
from jmsframework.model.errors import ConfigurationError

MAX_NODES = 50_000

_NULLS = ("~", "null", "Null", "NULL")
_QUOTE_IT = "Put a value in quotes if it starts with one of @ ` % * & ! { [ or holds ': '."
# Comments in another encoding can decode to these, which YAML refuses or takes for line ends.
_CONTROLS = re.compile("[\x7f-\x9f\ufffe\uffff]")
# Text copied from a web page has no-break spaces for its indentation and after its colons.
_LAYOUT = re.compile(r"(?m)^[ \xa0-]*(?:[\w.-]+:[ \xa0]+)?")


class _Loader(Composer, CParser, BaseResolver):
    """libyaml's parser under the Python composer, since the C one overflows its stack on deep nesting."""

    def __init__(self, text: str) -> None:
        CParser.__init__(self, text)
        Composer.__init__(self)
        BaseResolver.__init__(self)


def yaml_documents(text: str, name: str) -> list[Layer]:
    text = _CONTROLS.sub("\ufffd", text)
    text = _LAYOUT.sub(lambda layout: layout[0].replace("\xa0", " "), text)
    try:
        roots = list(yaml.compose_all(text, _Loader))  # type: ignore[arg-type]
    except yaml.MarkedYAMLError as error:
        problem = _explain(error, text)
    except yaml.reader.ReaderError as error:
        line = text.encode()[: error.position].count(b"\n") + 1
        problem = f", line {line}: there is a control character. Remove it, and save the file as UTF-8."
    except RecursionError:
        problem = f" is nested more than {MAX_DEPTH} levels deep."
    else:
        flattener = _Flattener(name)
        return [flattener.document(root) for root in roots]
    # Raised out here because PyYAML's errors quote the file, secrets and all.
    raise ConfigurationError(name + problem)


def _explain(error: yaml.MarkedYAMLError, text: str) -> str:
    last = error.problem_mark.line if error.problem_mark else 0
    first = error.context_mark.line if error.context_mark else last
    for number, line in enumerate(text.splitlines()[last : last + 1], last + 1):
        if re.match(r" *\t", line):
            return f", line {number}: the line is indented with a tab. YAML allows only spaces."
        if line.startswith("```"):
            return f", line {number}: ``` is Markdown, not YAML. Remove the line."
    problem = re.sub(r"(?<=alias) .*", "", error.problem or "")
    start = f" (in what starts on line {first + 1})" if first != last else ""
    return f", line {last + 1}: not valid YAML: {problem}{start}. Check the indentation. {_QUOTE_IT}"


class _Flattener:
    def __init__(self, name: str) -> None:
        self._name = name
        self._visits = 0

    def document(self, root: yaml.Node) -> Layer:
        if isinstance(root, yaml.MappingNode):
            return list(self._flatten((), root, root, 0))
        if root.value in ("", *_NULLS):
            return []
        raise self._error(root, "expected `key: value` lines, with a space after the colon.")

    def _flatten(self, path: tuple[str, ...], node: yaml.Node, at: yaml.Node, depth: int) -> Iterator[Property]:
        self._visit(node, depth)
        if not node.tag.startswith("tag:yaml.org,2002:"):
            raise self._error(node, f"YAML reads a value that starts with ! as a tag. {_QUOTE_IT}")
        if isinstance(node, yaml.ScalarNode) or not node.value:
            yield Property(path, self._value(node), self._origin(at), Source.FILE)
        elif isinstance(node, yaml.SequenceNode):
            for index, item in enumerate(node.value):
                yield from self._flatten((*path, str(index)), item, item, depth + 1)
        else:
            for key, value in self._pairs(path, node, depth).values():
                yield from self._flatten(path + split_key(key.value), value, key, depth + 1)

    def _value(self, node: Any) -> object:
        if not isinstance(node, yaml.ScalarNode):
            return [] if isinstance(node, yaml.SequenceNode) else {}
        if node.style:
            return node.value
        if not node.value and node.start_mark.index != node.end_mark.index:
            raise self._error(node, f"YAML reads a value that starts with & or ! as a label. {_QUOTE_IT}")
        return "" if node.value in _NULLS else node.value

    def _pairs(self, path: tuple[str, ...], node: yaml.Node, depth: int) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        """A mapping's own pairs, over those that `<<` merges in."""
        if not isinstance(node, yaml.MappingNode):
            raise self._error(node, "<< takes a mapping, or a list of mappings.")
        merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, value in node.value:
            self._visit(key, depth)
            if isinstance(key, yaml.SequenceNode) and len(key.value) == 1:
                # `[a.b]: c` without its quotes, which Spring reads as the exact key that was meant.
                key = yaml.ScalarNode(key.tag, f"[{key.value[0].value}]", key.start_mark, key.end_mark)
            if not isinstance(key, yaml.ScalarNode):
                raise self._error(key, f"a key must be plain text. {_QUOTE_IT}")
            if key.value[:1].isspace() and not key.style:
                raise self._error(key, "the line is indented with a wide space. Use plain spaces.")
            if key.value == "<<":
                for other in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    self._visit(other, depth + 1)
                    merged = self._pairs(path, other, depth + 1) | merged
            elif key.value in own:
                name, first = ".".join((*path, key.value)), own[key.value][0].start_mark.line + 1
                raise self._error(key, f"{name} is a duplicate of the key on line {first}. Join the two.")
            else:
                own[key.value] = key, value
        return merged | own

    def _visit(self, node: yaml.Node, depth: int) -> None:
        self._visits += 1
        if depth > MAX_DEPTH:
            raise self._error(node, f"nested more than {MAX_DEPTH} levels deep, or an alias holds itself.")
        if self._visits > MAX_NODES:
            raise self._error(node, f"with its aliases expanded, the file has over {MAX_NODES} keys and values.")

    def _origin(self, node: yaml.Node) -> str:
        return f"{self._name}, line {node.start_mark.line + 1}"

    def _error(self, node: yaml.Node, problem: str) -> ConfigurationError:
        return ConfigurationError(f"{self._origin(node)}: {problem}")
