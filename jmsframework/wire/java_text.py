"""A property value as Java prints it, for STOMP headers and for joining strings in a selector."""

import math
from array import array
from decimal import Decimal
from typing import Any

from jmsframework.model.java_types import Float


def to_single_precision(value: float) -> float:
    return array("f", [value])[0]


def java_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if value is None:
        return "null"
    if isinstance(value, bool):
        return "true" if value else "false"
    return _float_text(value) if isinstance(value, float) else str(value)


def _float_text(value: float) -> str:
    if not math.isfinite(value):
        return str(Decimal(value))
    shortest = repr(value)
    if isinstance(value, Float):
        single = to_single_precision(value)
        candidates = (f"{single:.{digits}e}" for digits in range(9))
        shortest = next(text for text in candidates if to_single_precision(float(text)) == single)
    if value == 0 or 1e-3 <= abs(value) < 1e7:
        return repr(float(shortest))
    mantissa, _, exponent = f"{Decimal(shortest).normalize():e}".partition("e")
    return f"{mantissa if '.' in mantissa else mantissa + '.0'}E{int(exponent)}"
