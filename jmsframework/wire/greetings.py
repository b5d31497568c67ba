"""Tells from a peer's first bytes that it speaks another protocol than the URL names."""

import re
from typing import Literal

from jmsframework.model.errors import WrongProtocolError

#: How many bytes it takes to recognise OpenWire. Four are enough for every other protocol.
GREETING_SIZE = 13

_GREETINGS = {
    "OpenWire": (rb"(?s)....\x01ActiveMQ", "Use a tcp:// URL (ssl:// with TLS), or the broker's STOMP port."),
    "STOMP": (
        rb"ERRO|CONN|STOM",
        "Use a stomp:// URL (stomp+ssl:// with TLS), or the broker's OpenWire port.",
    ),
    "TLS": (rb"[\x15\x16]\x03", "Use an ssl:// URL for OpenWire, or stomp+ssl:// for STOMP."),
    "HTTP": (
        rb"HTTP|GET |POST|HEAD|PUT |OPTI|<[!hH]",
        "It may be the web console. Use tcp:// with the broker's OpenWire port (usually 61616), "
        "or stomp:// with its STOMP port (usually 61613).",
    ),
    "AMQP": (rb"AMQP", "Use tcp:// with the broker's OpenWire port (usually 61616)."),
}


def wrong_protocol(first_bytes: bytes, expected: Literal["OpenWire", "STOMP"] = "STOMP") -> WrongProtocolError | None:
    """The error to raise if these bytes open a known protocol other than the expected one."""
    for name, (pattern, cure) in _GREETINGS.items():
        if name != expected and re.match(pattern, first_bytes):
            return WrongProtocolError(f"The port speaks {name}, not {expected}. {cure}")
    return None
