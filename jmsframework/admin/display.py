"""Messages as JSON and as text that is safe to show."""

import base64
import json
import math
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from jmsframework.model.errors import JmsError, MessageFormatError
from jmsframework.model.message import Message

# Controls, which steer a terminal; direction overrides, which reorder text; surrogates, which cannot be encoded.
_HAZARDS = "\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff"
_IN_TEXT = re.compile(f"[{_HAZARDS}]")
_IN_LINE = re.compile(f"[{_HAZARDS}\t\n]")
_HARMLESS_ASCII = bytes(code for code in range(128) if not _IN_TEXT.match(chr(code)))
_YEAR_10000_MS = 253_402_300_800_000


def as_text(value: object) -> str:
    """With each hazardous character spelled out, as in `\\x1b`. Tabs and line feeds stay."""
    text = str(value)
    return text if _is_harmless(text) else _IN_TEXT.sub(_spell, text)


def as_line(value: object, width: int | None = None) -> str:
    text = str(value)
    if width is not None and len(text) > width:
        text = f"{text[: width - 1]}…"
    return _IN_LINE.sub(_spell, text)


def as_json(value: object, *, indent: int | None = None) -> str:
    """Loses nothing, and is as safe to show as `as_text`. Bytes are base64."""
    text = json.dumps(_plain(value), ensure_ascii=False, indent=indent)
    return text if _is_harmless(text) else _IN_TEXT.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def as_time(epoch_ms: int) -> str:
    if not 0 < epoch_ms < _YEAR_10000_MS:
        return ""
    return f"{datetime.fromtimestamp(epoch_ms // 1000, UTC):%Y-%m-%d %H:%M:%S} UTC"


def message_fields(message: Message) -> dict[str, Any]:
    """Headers, properties and body, under Message's names. What is damaged is None, and `problem` says why."""
    fields = {
        "message_id": message.message_id,
        "kind": type(message).__name__.removesuffix("Message").lower() or "none",
        "destination": message.destination,
        "timestamp": message.timestamp,
        "expiration": message.expiration,
        "priority": message.priority,
        "persistent": message.persistent,
        "redelivered": message.redelivered,
        "delivery_count": message.delivery_count,
        "correlation_id": message.correlation_id,
        "reply_to": message.reply_to,
        "type": message.type,
        "group": message.group,
    }
    for part in ("properties", "body"):
        try:
            fields[part] = getattr(message, part)
        except JmsError as error:
            fields |= {part: None, "problem": str(error)}
    return fields


def header_rows(message: Message) -> list[tuple[str, str]]:
    """The headers that are set, and then the properties."""
    fields = message_fields(message)
    fields |= {name: as_time(fields[name]) or None for name in ("timestamp", "expiration")}
    properties = fields.pop("properties") or {}
    del fields["body"]
    return [
        (as_line(name), as_text(as_json(value) if isinstance(value, bool | bytes) else value))
        for name, value in (*fields.items(), *properties.items())
        if value is not None
    ]


def body_text(message: Message) -> str:
    """Not yet safe to show."""
    try:
        body = message.body
    except MessageFormatError as error:
        return f"({error})"
    if isinstance(body, bytes):
        return body.decode(errors="backslashreplace")
    return body or "" if isinstance(body, str | None) else as_json(body)


def _is_harmless(text: str) -> bool:
    """For most texts, a far quicker answer than the pattern's."""
    return text.isascii() and not text.encode().translate(None, _HARMLESS_ASCII)


def _spell(match: re.Match[str]) -> str:
    return match[0].encode("unicode_escape").decode()


def _plain(value: object) -> Any:
    if value is None or type(value) in (str, int, bool):
        return value
    match value:
        case bytes():
            return base64.b64encode(value).decode()
        case Mapping():
            return {str(name): _plain(item) for name, item in value.items()}
        case list() | tuple():
            return list(map(_plain, value))
        case float() if not math.isfinite(value):
            return str(value)
        case str() | int() | float():
            return value
    return str(value)
