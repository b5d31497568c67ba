"""Turns a parsed Java object into strings, numbers, dates, lists and dicts."""

import struct
from typing import Any

from javaobj.v2.beans import BlockData, FieldType, JavaArray, JavaClass, JavaEnum, JavaInstance, JavaString

from jmsframework.model.errors import MessageFormatError
from jmsframework.wire.java_objects.jdk_classes import BOXES, JDK_CLASSES, Written
from jmsframework.wire.java_objects.parser import MAX_DEPTH, MAX_STEPS, TOO_DEEP, TOO_MANY, parse

# A reference repeats a whole object in five bytes, so a kilobyte can stand for billions of values.
_FREE_VALUES = 50_000
_VALUES_PER_BYTE = 50
_BYTES_PER_VALUE = 128


def decode_java_object(content: bytes) -> Any:
    """Raises MessageFormatError."""
    try:
        allowance = min(MAX_STEPS, _FREE_VALUES + _VALUES_PER_BYTE * len(content))
        return _Converter(allowance).convert(parse(content))
    except EOFError:
        reason = "it ends too early"
    except UnicodeError:
        reason = "a string is not UTF-8"
    except ValueError as error:
        reason = str(error)
    except ArithmeticError:
        reason = "a date or a number is beyond Python's range"
    except (LookupError, TypeError, struct.error):
        reason = "an object lacks the data that its class writes"
    raise MessageFormatError(
        f"The ObjectMessage cannot be read as plain data: {reason:.300}. Have the sender use JSON."
    )


class _Converter:
    def __init__(self, allowance: int) -> None:
        self._allowance = allowance
        self._path: list[int] = []

    def convert(self, value: Any) -> Any:
        self._spend(1)
        if value is None or isinstance(value, (int, float, str)):
            return value
        if isinstance(value, (JavaString, JavaClass)):
            text = value.value if isinstance(value, JavaString) else value.name
            self._spend(len(text) // _BYTES_PER_VALUE)
            return text
        if isinstance(value, JavaEnum):
            return self.convert(value.constant)
        if not isinstance(value, (JavaArray, JavaInstance)):
            raise ValueError("it holds raw data where an object belongs")
        if isinstance(value, JavaInstance) and value.classdesc.name in BOXES:  # a short cut for most objects
            boxed = next(iter(value.field_data[value.classdesc].values()), None)
            if isinstance(boxed, (int, float, str)):
                return boxed
        if id(value) in self._path:
            raise ValueError(f"a {value.classdesc.name} contains itself")
        if len(self._path) >= MAX_DEPTH:
            raise ValueError(TOO_DEEP)
        self._path.append(id(value))
        result = self._array(value) if isinstance(value, JavaArray) else self._instance(value)
        self._path.pop()
        return result

    def _spend(self, values: int) -> None:
        self._allowance -= values
        if self._allowance < 0:
            raise ValueError(TOO_MANY)

    def _array(self, array: Any) -> Any:
        if array.field_type == FieldType.BYTE:
            # The parser leaves the bytes in one piece.
            self._spend(len(array[0]) // _BYTES_PER_VALUE)
            return array[0]
        return [self.convert(item) for item in array]

    def _instance(self, instance: Any) -> Any:
        classes: list[Any] = []
        instance.classdesc.get_hierarchy(classes)
        written = Written(self.convert)
        written.fields = {
            field.name: value for values in instance.field_data.values() for field, value in values.items()
        }
        known = next((each for each in reversed(classes) if each.name in JDK_CLASSES), None)
        owners = classes if known is None else classes[: classes.index(known) + 1]
        extras = [extra for owner in owners for extra in instance.annotations.get(owner, ())]
        written.block = b"".join(extra.data for extra in extras if isinstance(extra, BlockData))
        written.objects = [extra for extra in extras if not isinstance(extra, BlockData)]
        self._spend(len(classes) + (len(written.fields) + len(extras) + len(written.block)) // 8)
        if known is not None:
            _refuse_added_fields(classes[len(owners) :], known)
            return JDK_CLASSES[known.name](written)
        if extras:
            raise ValueError(f"{instance.classdesc.name} writes its data in a form of its own")
        return {name: written[name] for name in written.fields}


def _refuse_added_fields(subclasses: list[Any], known: Any) -> None:
    """A list, a map or a date has no place for them. The JDK's own, and the compiler's with a $, hold no data."""
    for subclass in subclasses:
        if not subclass.name.startswith(("java.", "sun.")) and any("$" not in each.name for each in subclass.fields):
            raise ValueError(f"{subclass.name} adds fields to {known.name}, which would be lost")
