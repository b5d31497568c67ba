"""Which of the outbox's rows this process may count and change: all of them, except in a test.

The test kit's broker forgets its messages, so the rows that a database had before the test must stay there.
"""

from collections.abc import Hashable

from jmsframework.client import ConnectionOptions
from jmsframework.outbox.store import OutboxTable

#: By the test's broker and the database.
_last_before_test: dict[tuple[str, Hashable], int] = {}


def last_before_test(table: OutboxTable) -> int | None:
    """In a test, the last position that the table had at the first call. So call it before each insert too."""
    if (test := ConnectionOptions.detour) is None:
        return None
    key = str(test.url), table.database
    if key not in _last_before_test:
        _last_before_test.setdefault(key, table.last_position())
    return _last_before_test[key]
