"""Values as Python holds them, and as the Java peer describes them."""

from pydantic import BaseModel

from jmsframework import (
    Byte,
    BytesMessage,
    Char,
    Float,
    Long,
    MapMessage,
    Message,
    ObjectMessage,
    Short,
    StreamMessage,
    TextMessage,
)

CHINESE = "订单：两杯茶"
AWKWARD = f"{CHINESE} 😀 a\0b"
EVERY_BYTE = bytes(range(256))

#: By name: the Python value and the Java one.
VALUES = {
    "boolean": (True, ["boolean", True]),
    "byte": (Byte(-128), ["byte", -128]),
    "short": (Short(-32768), ["short", -32768]),
    "int": (2**31 - 1, ["int", 2**31 - 1]),
    "smallLong": (Long(7), ["long", 7]),
    "long": (Long(-(2**63)), ["long", -(2**63)]),
    "float": (Float(1.5), ["float", 1.5]),
    "double": (0.1, ["double", 0.1]),
    "char": (Char("茶"), ["char", "茶"]),
    "string": (CHINESE, ["string", CHINESE]),
    "empty": ("", ["string", ""]),
    "bytes": (EVERY_BYTE, ["bytes", EVERY_BYTE]),
    "nothing": (None, None),
}
IN_PYTHON = {name: value for name, (value, _) in VALUES.items()}
IN_JAVA = {name: value for name, (_, value) in VALUES.items()}

#: The class and body in Python, then the kind and body in Java.
BODIES = [
    (TextMessage, AWKWARD, "text", AWKWARD),
    (TextMessage, "", "text", ""),
    (TextMessage, None, "text", None),
    (BytesMessage, EVERY_BYTE, "bytes", EVERY_BYTE),
    (BytesMessage, b"", "bytes", b""),
    (MapMessage, IN_PYTHON | {CHINESE: AWKWARD}, "map", IN_JAVA | {CHINESE: ["string", AWKWARD]}),
    (MapMessage, {}, "map", {}),
    (StreamMessage, [*IN_PYTHON.values(), AWKWARD], "stream", [*IN_JAVA.values(), ["string", AWKWARD]]),
    (StreamMessage, [], "stream", []),
    (ObjectMessage, AWKWARD, "object", ["string", AWKWARD]),
    (ObjectMessage, None, "object", None),
    (Message, None, "plain", None),
]


class Order(BaseModel):
    id: int
    customer: str
    total: float
    items: list[str]


ORDER = Order(id=7, customer="李雷 😀", total=12.5, items=["tea", "茶"])


def typed(value):
    """So that a comparison tells a Short from an int."""
    if isinstance(value, dict):
        return {name: typed(each) for name, each in value.items()}
    if isinstance(value, list):
        return [typed(each) for each in value]
    return type(value), value
