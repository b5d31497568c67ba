"""Comparison, arithmetic and LIKE on Java's types. None is SQL's NULL and UNKNOWN.

Where ActiveMQ throws, as it does for `'a' * 2`, the result here is unknown.
"""

import math
import operator
import re
from collections.abc import Callable
from typing import Any

from jmsframework.model.java_types import Byte, Char, Float, Long, Short
from jmsframework.wire.java_text import java_text, to_single_precision

Relation = Callable[[Any, Any], bool]

_MAX_JOINED_LENGTH = 65_535

_BITS = {Byte: 8, Short: 16, int: 32, Long: 64}
_WIDTHS = {kind: width for width, kind in enumerate((Byte, Short, int, Long, Float, float))}
_WHOLE_NUMBER = re.compile(r"([+-]?)0*([0-9]{1,19})")
_FRACTION = re.compile(r"([+-]?(?:NaN|Infinity|(?:\d++\.?\d*+|\.\d++)(?:[eE][+-]?\d++)?))[fFdD]?", re.ASCII)


def equal(left: Any, right: Any, converts_strings: bool) -> bool | None:
    # Not SQL's rule, but ActiveMQ's: two missing values are equal, and only one on the left is unknown.
    if right is None:
        return left is None
    if type(left) is type(right) and not isinstance(left, float):
        return bool(left == right)
    return compare(operator.eq, left, right, converts_strings)


def compare(relation: Relation, left: Any, right: Any, converts_strings: bool) -> bool | None:
    """Values of unlike types are in no relation, so the answer for them is false."""
    if left is None or right is None:
        return None
    if converts_strings and type(left) is not type(right):
        if type(left) is str:
            left = _parse_as(type(right), left)
        elif type(right) is str:
            right = _parse_as(type(left), right)
    kind = _common_type(type(left), type(right))
    if kind in _BITS or kind is bool:
        return relation(left, right)
    if kind is float:
        return relation(_total_order(left), _total_order(right))
    if kind is Float:
        return relation(_total_order(to_single_precision(left)), _total_order(to_single_precision(right)))
    if kind is str or kind is Char:
        return relation(left.encode("utf-16-be", "surrogatepass"), right.encode("utf-16-be", "surrogatepass"))
    return False


def calculate(symbol: str, left: Any, right: Any) -> Any:
    if symbol == "+" and type(left) is str and right is not None:
        tail = java_text(right)
        return left + tail if len(left) + len(tail) <= _MAX_JOINED_LENGTH else None
    if type(left) not in _WIDTHS or type(right) not in _WIDTHS:
        return None
    operation = _OPERATIONS[symbol]
    if symbol in "/%" or isinstance(left, float) or isinstance(right, float):
        return operation(float(left), float(right))
    return _wrap(operation(left, right), Long if Long in (type(left), type(right)) else int)


def negate(value: Any) -> Any:
    if isinstance(value, float):
        return type(value)(-value)
    return _wrap(-value, type(value)) if type(value) in _BITS else None


def _wrap(number: int, kind: type[int]) -> int:
    """Overflow as Java's whole numbers do."""
    half = 1 << (_BITS[kind] - 1)
    return kind((number + half) % (2 * half) - half)


def like_pattern(pattern: str, escape: str | None) -> re.Pattern[str]:
    """Matches in time bounded by the product of the two lengths, however many `%` there are."""
    escaped = f"{re.escape(escape)}[%_{re.escape(escape)}]|" if escape else ""
    runs = [""]
    for symbol in re.findall(f"(?s){escaped}.", pattern):
        if symbol == "%":
            runs.append("")
        else:
            runs[-1] += "." if symbol == "_" else re.escape(symbol[-1])
    if len(runs) == 1:
        return re.compile(runs[0], re.DOTALL)
    # Matching each run between two `%` at its first place is always enough, so atomic groups prevent backtracking.
    first, *inner, last = runs
    return re.compile(first + "".join(f"(?>.*?{run})" for run in inner) + f".*{last}", re.DOTALL)


def _common_type(left: type, right: type) -> type | None:
    if left is right:
        return left
    if left not in _WIDTHS or right not in _WIDTHS:
        return None
    if _WIDTHS[left] < _WIDTHS[right]:
        return right
    # ActiveMQ widens a byte or a short only when it stands on the left.
    return None if right in (Byte, Short) else left


def _total_order(number: float) -> tuple[float, float]:
    """Java puts -0.0 below 0.0, and NaN, which equals itself, above everything."""
    return (math.inf, 2) if math.isnan(number) else (float(number), math.copysign(1, number))


def _parse_as(kind: type, text: str) -> Any:
    """The text itself if it is no value of that type."""
    if kind is bool:
        return text.lower() == "true"
    if kind in _BITS and (whole := _WHOLE_NUMBER.fullmatch(text)):
        number = int(whole[1] + whole[2])
        return kind(number) if _wrap(number, kind) == number else text
    if kind in (Float, float) and (fraction := _FRACTION.fullmatch(text.strip())):
        value = float(fraction[1])
        return Float(to_single_precision(value)) if kind is Float else value
    return text


def _divide(left: float, right: float) -> float:
    return left / right if right else left * math.copysign(math.inf, right)


def _remainder(left: float, right: float) -> float:
    return math.fmod(left, right) if right and math.isfinite(left) else math.nan


_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _divide,
    "%": _remainder,
}
