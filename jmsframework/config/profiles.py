"""Which profiles are active, and which documents they switch on."""

import re
from collections import deque
from collections.abc import Collection, Iterable

from jmsframework.config.binding import read_list
from jmsframework.config.properties import MAX_DEPTH, Branch, Layer, uniform
from jmsframework.model.errors import ConfigurationError

_NAME = re.compile(r"\w[\w.+@-]*")

# A variable that each platform sets, in the order in which Spring Boot tries them.
_PLATFORM_VARIABLES = (
    ("cloud-foundry", "VCAP_APPLICATION"),
    ("cloud-foundry", "VCAP_SERVICES"),
    ("heroku", "DYNO"),
    ("sap", "HC_LANDSCAPE"),
    ("nomad", "NOMAD_ALLOC_ID"),
    ("kubernetes", "KUBERNETES_SERVICE_HOST"),
    ("azure-app-service", "WEBSITE_INSTANCE_ID"),
)


def active_profiles(layers: list[Layer]) -> list[str]:
    """The profiles that these layers ask for, weakest first, with groups expanded."""
    root = Branch.root(layers)
    # Spring Boot gathers the includes from its strongest source down.
    names = included_profiles(layers[::-1], root) + _names(root, "spring.profiles.active", root)
    return with_groups(names or _names(root, "spring.profiles.default", root) or ["default"], root)


def included_profiles(layers: list[Layer], root: Branch) -> list[str]:
    """Unlike other lists, those of `include` add up."""
    return [name for layer in layers for name in _names(Branch.root([layer]), "spring.profiles.include", root)]


def with_groups(names: Iterable[str], root: Branch) -> list[str]:
    expanded: list[str] = []
    waiting = deque(names)
    while waiting:
        name = waiting.popleft()
        if name not in expanded:
            expanded.append(name)
            waiting.extendleft(reversed(_names(root, f"spring.profiles.group.{name}", root)))
    return expanded


def _names(scope: Branch, key: str, root: Branch) -> list[str]:
    names = read_list(scope, key, root)
    for name, origin in names:
        if not _NAME.fullmatch(name):
            raise ConfigurationError(
                f"{origin}: {key} must list profile names, made of letters, digits and - _ . + @ "
                f"and separated by commas, but has {name!r}."
            )
    return [name for name, _ in names]


def conditions(document: Layer, root: Branch) -> list[tuple[str, str]]:
    """A document's profile expressions, each with its origin. `spring.profiles` is the older key."""
    scope = Branch.root([document])
    return read_list(scope, "spring.config.activate.on-profile", root) or read_list(scope, "spring.profiles", root)


def runs_on_platform(document: Branch, root: Branch) -> bool:
    """Whether the document's `on-cloud-platform`, if it has one, holds."""
    wanted = read_list(document, "spring.config.activate.on-cloud-platform", root)
    return all(uniform(name) == uniform(_platform(root)) for name, _ in wanted)


def _platform(root: Branch) -> str:
    for name, _ in read_list(root, "spring.main.cloud-platform", root):
        return name
    for name, variable in _PLATFORM_VARIABLES:
        if root.at(variable.replace("_", ".")).leaf:
            return name
    runtime = root.at("aws.execution.env").leaf
    return "aws-ecs" if runtime and str(runtime.value).startswith("AWS_ECS") else "none"


def accepts(expressions: list[tuple[str, str]], profiles: Collection[str]) -> bool:
    """Whether any of the expressions holds."""
    return any(_Expression(text, origin, profiles).holds() for text, origin in expressions)


def names_in(expression: str) -> list[str]:
    return _NAME.findall(expression)


class _Expression:
    """Names joined by `!`, `&`, `|` and parentheses."""

    def __init__(self, text: str, origin: str, profiles: Collection[str]) -> None:
        self._tokens = deque(re.findall(r"[()&|!]|[^()&|!\s]+", text))
        self._profiles = profiles
        self._malformed = ConfigurationError(
            f"{origin}: {text!r} is not a profile expression. Write one like 'live & (eu | !us)'; "
            "& and | need parentheses to be mixed."
        )

    def holds(self) -> bool:
        result = self._chain(0)
        if self._tokens:
            raise self._malformed
        return result

    def _chain(self, depth: int) -> bool:
        results, operators = [self._operand(depth)], set()
        while self._tokens and self._tokens[0] in "&|":
            operators.add(self._tokens.popleft())
            results.append(self._operand(depth))
        if len(operators) > 1:
            raise self._malformed
        return all(results) if "&" in operators else any(results)

    def _operand(self, depth: int) -> bool:
        if not self._tokens or self._tokens[0] in "&|)" or depth > MAX_DEPTH:
            raise self._malformed
        token = self._tokens.popleft()
        if token == "!":
            return not self._operand(depth + 1)
        if token != "(":
            return token in self._profiles
        result = self._chain(depth + 1)
        if not self._tokens or self._tokens.popleft() != ")":
            raise self._malformed
        return result
