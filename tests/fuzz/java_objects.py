"""Any serialized object is refused with a MessageFormatError, or gives plain data and nothing else."""

from datetime import date, time, timedelta
from decimal import Decimal
from uuid import UUID

from jmsframework.model.errors import MessageFormatError
from jmsframework.wire.java_objects import decode_java_object
from tests.wire.samples import JAVA_OBJECTS

_PLAIN = (type(None), int, float, str, bytes, Decimal, UUID, date, time, timedelta)


def seeds():
    # Refusing the bomb takes long enough to starve the fuzzer.
    return [content for name, content in JAVA_OBJECTS.items() if name != "bomb"]


def check(data):
    try:
        pending = [decode_java_object(data)]
    except MessageFormatError:
        return
    while pending:
        value = pending.pop()
        if type(value) is dict:
            pending += [*value, *value.values()]
        elif type(value) is list:
            pending += value
        else:
            assert isinstance(value, _PLAIN)
