"""The outbox and the inbox: a database change and a message that take effect together, and once."""

try:
    import sqlalchemy.ext.asyncio  # noqa: F401
except ImportError as error:
    raise ImportError(
        'jmsframework.sql needs SQLAlchemy. In a clone of jmsframework, run: pip install ".[sql]"'
    ) from error

from jmsframework.outbox.outbox import FailedMessage
from jmsframework.sql.inbox import Inbox
from jmsframework.sql.outbox import Outbox
from jmsframework.sql.tables import metadata

__all__ = ["FailedMessage", "Inbox", "Outbox", "metadata"]
