"""Which of the outbox's rows this process may count and change: all of them, except in a test.

The test kit's broker forgets its messages, so the rows that a database had before the test must stay there.
"""

from sqlalchemy import URL, ColumnElement, Connection, func, select, true

from jmsframework.client import ConnectionOptions
from jmsframework.sql.tables import OUTBOX

#: By the test's broker and the database.
_last_before_test: dict[tuple[str, URL], int] = {}


def note_rows_before_test(connection: Connection) -> int | None:
    """Call it before each insert. In a test, it gives the last position that the table had at the first call."""
    if (test := ConnectionOptions.detour) is None:
        return None
    key = str(test.url), connection.engine.url.set(drivername=connection.engine.url.get_backend_name())
    if key not in _last_before_test:
        _last_before_test.setdefault(key, connection.scalar(select(func.max(OUTBOX.c.position))) or 0)
    return _last_before_test[key]


def is_waiting(connection: Connection) -> ColumnElement[bool]:
    return OUTBOX.c.error.is_(None) & _is_in_reach(connection)


def has_failed(connection: Connection) -> ColumnElement[bool]:
    return OUTBOX.c.error.is_not(None) & _is_in_reach(connection)


def _is_in_reach(connection: Connection) -> ColumnElement[bool]:
    last = note_rows_before_test(connection)
    return true() if last is None else OUTBOX.c.position > last
