"""Values that force a Java type in a property, a MapMessage or a StreamMessage.

A plain `int` goes as a Java int where it fits and as a long otherwise, and a plain `float` as a double.
Received values have these classes too, so a message that is sent on keeps its types.
"""

from typing import ClassVar, Self

from jmsframework.model.errors import MessageFormatError

_FLOAT_MAX = 3.4028235677973362e38


class _SizedInt(int):
    __slots__ = ()
    bits: ClassVar[int]

    def __new__(cls, value: int) -> Self:
        limit = 1 << (cls.bits - 1)
        if not -limit <= value < limit:
            raise MessageFormatError(
                f"{value} does not fit a Java {cls.__name__.lower()} ({-limit} to {limit - 1}). "
                "Use a wider type, or a string."
            )
        return super().__new__(cls, value)


class Byte(_SizedInt):
    """An int that is sent as a Java byte, from -128 to 127."""

    __slots__ = ()
    bits = 8


class Short(_SizedInt):
    """An int that is sent as a Java short, from -32,768 to 32,767."""

    __slots__ = ()
    bits = 16


class Long(_SizedInt):
    """An int that is sent as a Java long, even if it would fit a Java int."""

    __slots__ = ()
    bits = 64


class Float(float):
    """A float that is sent as a Java float, which has 32 bits. A plain float is sent as a double."""

    __slots__ = ()

    def __new__(cls, value: float) -> Self:
        if _FLOAT_MAX < abs(value) < float("inf"):
            raise MessageFormatError(f"{value} does not fit a Java float. Use a plain float, a Java double.")
        return super().__new__(cls, value)


class Char(str):
    """One character that is sent as a Java char, from U+0000 to U+FFFF."""

    __slots__ = ()

    def __new__(cls, value: str) -> Self:
        if len(value) != 1 or ord(value) > 0xFFFF:
            raise MessageFormatError(f"{value!r} is not one Java char (U+0000 to U+FFFF). Use a plain str.")
        return super().__new__(cls, value)
