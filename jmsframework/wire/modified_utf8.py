"""Java's variant of UTF-8: NUL takes two bytes, and a character above U+FFFF goes as two surrogates."""

import re

_ABOVE_BASIC_PLANE = re.compile("[\U00010000-\U0010ffff]")
_FOUR_BYTE_LEADS = range(0xF0, 0xF5)


def _as_surrogates(match: re.Match[str]) -> str:
    high, low = divmod(ord(match[0]) - 0x10000, 0x400)
    return chr(0xD800 + high) + chr(0xDC00 + low)


def encode_modified_utf8(text: str) -> bytes:
    if text.isascii() and "\0" not in text:
        return text.encode()
    data = text.encode("utf-8", "surrogatepass")
    if any(byte in data for byte in _FOUR_BYTE_LEADS):  # far quicker than the pattern
        data = _ABOVE_BASIC_PLANE.sub(_as_surrogates, text).encode("utf-8", "surrogatepass")
    return data.replace(b"\0", b"\xc0\x80")


def decode_modified_utf8(data: bytes | memoryview) -> str:
    """Read the modified or the standard form, since ActiveMQ relays both. Raises UnicodeDecodeError."""
    try:
        return str(data, "utf-8")
    except UnicodeDecodeError:
        units = bytes(data).replace(b"\xc0\x80", b"\0").decode("utf-8", "surrogatepass")
        # The trip through UTF-16 joins each pair of surrogates into one character.
        return units.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "surrogatepass")
