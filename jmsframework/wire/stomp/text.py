"""The two forms of UTF-8 that a text body has: the standard one, and Java's, which OpenWire uses."""

import re
from contextlib import suppress

from jmsframework.wire.modified_utf8 import decode_modified_utf8, encode_modified_utf8

_ACTIVEMQ_VERSION = re.compile(r"ActiveMQ/(\d{1,9})\.(\d{1,9})\.(\d{1,9})")


def takes_java_form(server: str) -> bool:
    """Whether the broker with this `server` header gets text in Java's form. Any other gets standard UTF-8.

    ActiveMQ stored a text's bytes as they came, for Java to read, until 5.18.6 and 6.1.4 (AMQ-8398).
    The embedded broker reads both forms, and Java's can carry every str.
    """
    found = _ACTIVEMQ_VERSION.match(server)
    if found is None:
        return server == "jmsframework"
    version = tuple(map(int, found.groups()))
    return version < (5, 18, 6) or (6, 0, 0) <= version < (6, 1, 4)


def in_java_form(text: bytes) -> bytes:
    """The only UTF-8 that Java's getText() reads. It has no NUL, so its frame needs no length."""
    if not text.isascii():
        with suppress(UnicodeDecodeError):  # then it is in that form already, or is no text at all
            return encode_modified_utf8(text.decode())
    return text.replace(b"\0", b"\xc0\x80")


def in_standard_form(text: bytes) -> bytes:
    """Raises UnicodeError for what has no such form: half a surrogate pair, or bytes that are no text."""
    return text if text.isascii() else decode_modified_utf8(text).encode()
