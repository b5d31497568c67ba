"""Finds text in messages, as a person would type it."""

import json
import re

from jmsframework.admin.display import body_text, header_rows
from jmsframework.model.message import Message

# A run of them, since JSON writes an emoji as two.
_JSON_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')


def mentions(message: Message, words: str) -> bool:
    """Whether its body, a header or a property has this text, in either case, also where JSON has escaped it."""
    wanted = words.casefold()
    if _has(body_text(message), wanted):
        return True
    headers = [str(message.original_destination or ""), *(value for _, value in header_rows(message))]
    return _has("\n".join(headers), wanted)


def without_escapes(text: str) -> str:
    return _JSON_ESCAPES.sub(lambda escapes: json.loads(f'"{escapes[0]}"'), text)


def _has(text: str, wanted: str) -> bool:
    return wanted in text.casefold() or wanted in without_escapes(text).casefold()
