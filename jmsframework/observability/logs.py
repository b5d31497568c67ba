"""Names the listener and the message on log records."""

import logging

from jmsframework.listener.processor import current_ids

_OUTSIDE_A_HANDLER = ("-", "-")


class LogContext(logging.Filter):
    """Gives every record a `listener_id` and a `message_id`. Add it to a logging handler."""

    def filter(self, record: logging.LogRecord) -> bool:
        listener_id, message_id = current_ids.get() or _OUTSIDE_A_HANDLER
        vars(record).setdefault("listener_id", listener_id)
        vars(record).setdefault("message_id", message_id)
        return True
