"""Java's variant of UTF-8: NUL takes two bytes, and a character above U+FFFF goes as two surrogates."""

import re
from functools import lru_cache

_ABOVE_BASIC_PLANE = re.compile("([\U00010000-\U0010ffff])")
_SURROGATE_PAIR = re.compile(rb"(\xed[\xa0-\xaf][\x80-\xbf]\xed[\xb0-\xbf][\x80-\xbf])")
_FOUR_BYTE_LEADS = range(0xF0, 0xF5)

# Python's UTF-8 codec is slow on surrogates. So in a text that is dense with them, U+Dxxx passes through the codec
# as U+Exxx, which is for private use. That changes only the first byte, in UTF-8 as in UTF-16.
_D_LEAD, _E_LEAD = b"\xed", b"\xee"
_D_TO_E = bytes.maketrans(bytes(range(0xD0, 0xE0)), bytes(range(0xE0, 0xF0)))
_E_TO_D = bytes.maketrans(bytes(range(0xE0, 0xF0)), bytes(range(0xD0, 0xE0)))
_BYTES_PER_DENSE_SURROGATE = 20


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
        if _may_shift(data, surrogates=2 * data.count(0xF0)):
            data = _shift(text, _D_TO_E).encode().replace(_E_LEAD, _D_LEAD)
        else:
            pieces = _ABOVE_BASIC_PLANE.split(text)
            pieces[1::2] = map(_as_surrogates, pieces[1::2])
            data = "".join(pieces).encode("utf-8", "surrogatepass")
    return data.replace(b"\0", b"\xc0\x80")


def decode_modified_utf8(data: bytes | bytearray | memoryview) -> str:
    """Read the modified or the standard form, since ActiveMQ relays both. Raises UnicodeDecodeError."""
    try:
        return str(data, "utf-8")
    except UnicodeDecodeError:
        data = bytes(data)
    if 0xC0 in data:  # far quicker than the search for two bytes
        data = data.replace(b"\xc0\x80", b"\0")
    if _may_shift(data, surrogates=data.count(_D_LEAD)):
        return _shift(data.replace(_D_LEAD, _E_LEAD).decode(), _E_TO_D)
    pieces = _SURROGATE_PAIR.split(data)
    pieces[1::2] = map(_as_four_bytes, pieces[1::2])
    return b"".join(pieces).decode("utf-8", "surrogatepass")


def _may_shift(data: bytes, surrogates: int) -> bool:
    """Whether it pays, and the text has no U+Exxx of its own."""
    return surrogates * _BYTES_PER_DENSE_SURROGATE > len(data) and _E_LEAD not in data


def _shift(text: str, high_bytes: bytes) -> str:
    units = bytearray(text, "utf-16-le", "surrogatepass")
    units[1::2] = units[1::2].translate(high_bytes)
    return units.decode("utf-16-le", "surrogatepass")
