"""JMS message selectors, with the answers that ActiveMQ gives. The package is safe on any thread."""

from collections.abc import Callable
from functools import lru_cache

from jmsframework.broker.selectors.scope import Scope
from jmsframework.model.errors import InvalidSelectorError, MessageFormatError
from jmsframework.wire.commands import WireMessage

__all__ = ["MAX_SELECTOR_LENGTH", "Selector", "compile_selector"]

Selector = Callable[[WireMessage], bool]

#: As much as OpenWire can carry.
MAX_SELECTOR_LENGTH = 65_535

_CONVERT_STRINGS = "convert_string_expressions:"


@lru_cache(maxsize=128)
def compile_selector(text: str) -> Selector:
    """Raises InvalidSelectorError. The result never raises, and a blank selector takes every message."""
    source = text.removeprefix(_CONVERT_STRINGS)
    if len(source) > MAX_SELECTOR_LENGTH:
        raise InvalidSelectorError(
            f"The selector has {len(source)} characters, and the limit is {MAX_SELECTOR_LENGTH}. "
            "Shorten it, or split the messages over several destinations."
        )
    if not source.strip():
        return lambda _: True

    # Imported here because lark is slow to import, and most programs use no selector.
    from jmsframework.broker.selectors.parser import parse

    condition, converts_strings = parse(source), source != text

    def matches(message: WireMessage) -> bool:
        try:
            return condition(Scope(message, converts_strings)) is True
        except MessageFormatError:
            return False

    return matches
