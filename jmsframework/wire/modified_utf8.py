"""Java's variant of UTF-8: NUL takes two bytes, and a character above U+FFFF goes as two surrogates."""

import re
from functools import lru_cache

_ABOVE_BASIC_PLANE = re.compile("([\U00010000-\U0010ffff])")
_SURROGATE_PAIR = re.compile(rb"(\xed[\xa0-\xaf][\x80-\xbf]\xed[\xb0-\xbf][\x80-\xbf])")
_FOUR_BYTE_LEADS = range(0xF0, 0xF5)


# Cached, and called through `map`, so that a text full of emoji runs no Python code for each.
@lru_cache(maxsize=4096)
def _as_surrogates(character: str) -> str:
    high, low = divmod(ord(character) - 0x10000, 0x400)
    return chr(0xD800 + high) + chr(0xDC00 + low)


@lru_cache(maxsize=4096)
def _as_four_bytes(pair: bytes) -> bytes:
    return pair.decode("utf-8", "surrogatepass").encode("utf-16", "surrogatepass").decode("utf-16").encode()


def encode_modified_utf8(text: str) -> bytes:
    if text.isascii() and "\0" not in text:
        return text.encode()
    data = text.encode("utf-8", "surrogatepass")
    if any(byte in data for byte in _FOUR_BYTE_LEADS):  # far quicker than the pattern
        pieces = _ABOVE_BASIC_PLANE.split(text)
        pieces[1::2] = map(_as_surrogates, pieces[1::2])
        data = "".join(pieces).encode("utf-8", "surrogatepass")
    return data.replace(b"\0", b"\xc0\x80")


def decode_modified_utf8(data: bytes | bytearray | memoryview) -> str:
    """Read the modified or the standard form, since ActiveMQ relays both. Raises UnicodeDecodeError."""
    try:
        return str(data, "utf-8")
    except UnicodeDecodeError:
        pieces = _SURROGATE_PAIR.split(bytes(data).replace(b"\xc0\x80", b"\0"))
        pieces[1::2] = map(_as_four_bytes, pieces[1::2])
        return b"".join(pieces).decode("utf-8", "surrogatepass")
