"""WireFormatInfo, the greeting that each end sends first. Both derive the same terms from the two greetings."""

import struct

from jmsframework.model.errors import ConfigurationError, MessageFormatError, ProtocolError
from jmsframework.model.java_types import Long
from jmsframework.wire.codec import WireOptions
from jmsframework.wire.openwire.fields import read_bytes, write_bytes
from jmsframework.wire.openwire.frames import SIZE
from jmsframework.wire.primitives import decode_properties, encode_properties

VERSION = 12
MAX_GREETING_SIZE = 16 * 1024
NOT_OPENWIRE = "The peer did not open with OpenWire's greeting. Check the port and the URL's scheme."

_OPENING = b"\x01ActiveMQ"
_VERSION = struct.Struct(">i")
_VERSION_AT = SIZE.size + len(_OPENING)
_OPTIONS_AT = _VERSION_AT + _VERSION.size

_FRAME_SIZE = "MaxFrameSize"
_INACTIVITY = "MaxInactivityDuration"
_INITIAL_DELAY = "MaxInactivityDurationInitalDelay"  # Misspelt by the protocol.


def write_greeting(options: WireOptions) -> bytes:
    # An option that either end leaves out is off for both. So there is no tight encoding, cache or stack trace.
    try:
        proposal = {
            "ProviderName": "jmsframework",
            # The blank line ends a STOMP frame, so a STOMP port answers at once and is recognised.
            "PlatformDetails": "Python\n\n",
            "TcpNoDelayEnabled": True,
            _FRAME_SIZE: Long(options.max_frame_size),
            _INACTIVITY: Long(options.max_inactivity_ms),
            _INITIAL_DELAY: Long(_initial_delay_ms(options)),
        }
    except MessageFormatError:
        raise ConfigurationError(f"{options} holds a number beyond a Java long. Lower it.") from None
    data = _OPENING + _VERSION.pack(VERSION) + write_bytes(encode_properties(proposal))
    return SIZE.pack(len(data)) + data


def negotiate(ours: WireOptions, frame: bytes) -> WireOptions:
    """The terms that follow from our options and the peer's first frame. Raises ProtocolError."""
    theirs = _read_greeting(frame)
    return WireOptions(
        max_frame_size=min(ours.max_frame_size, theirs[_FRAME_SIZE] or ours.max_frame_size),
        max_inactivity_ms=min(ours.max_inactivity_ms, theirs[_INACTIVITY]),
        initial_delay_ms=min(_initial_delay_ms(ours), theirs[_INITIAL_DELAY]),
    )


def read_version(frame: bytes) -> str | None:
    """The peer's release, from a greeting that `negotiate` has accepted."""
    version = decode_properties(read_bytes(frame, _OPTIONS_AT)[0]).get("ProviderVersion")
    return version if isinstance(version, str) else None


def _initial_delay_ms(options: WireOptions) -> int:
    # Java sends no keep-alive during this delay, so a long one would defeat a short inactivity limit.
    return min(options.initial_delay_ms, options.max_inactivity_ms // 3)


def _read_greeting(frame: bytes) -> dict[str, int]:
    if not frame.startswith(_OPENING, SIZE.size) or len(frame) <= _OPTIONS_AT:
        raise ProtocolError(NOT_OPENWIRE)
    (version,) = _VERSION.unpack_from(frame, _VERSION_AT)
    if version < VERSION:
        raise ProtocolError(
            f"The peer speaks OpenWire version {version}, and {VERSION} is needed. "
            "Upgrade it to ActiveMQ 5.15 or later."
        )
    try:
        data, end = read_bytes(frame, _OPTIONS_AT)
        options = decode_properties(data)
    except (MessageFormatError, struct.error):
        raise ProtocolError("The options in the peer's OpenWire greeting cannot be read.") from None
    if end != len(frame):
        raise ProtocolError("The peer's OpenWire greeting is not as long as it states.")
    limits = {name: options.get(name) or 0 for name in (_FRAME_SIZE, _INACTIVITY, _INITIAL_DELAY)}
    for name, value in limits.items():
        if not isinstance(value, int):
            raise ProtocolError(f"{name} in the peer's OpenWire greeting is not a whole number.")
    return {name: max(value, 0) for name, value in limits.items()}
