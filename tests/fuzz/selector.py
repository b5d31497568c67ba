"""Any text is refused with an InvalidSelectorError, or gives a selector that answers yes or no."""

import jmsframework.broker.selectors.parser  # noqa: F401 (now, so that atheris instruments it)
from jmsframework.broker.selectors import compile_selector
from jmsframework.model.errors import InvalidSelectorError
from tests.support.selectors import ANSWERS, REFUSED, message

MESSAGE = message()


def seeds():
    return [text.encode() for text in (*ANSWERS, *REFUSED)]


def check(data):
    try:
        selector = compile_selector(data.decode(errors="surrogateescape"))
    except InvalidSelectorError:
        return
    assert isinstance(selector(MESSAGE), bool)
