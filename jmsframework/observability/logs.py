"""Names the listener, the message and the trace on log records."""

import logging
import sys
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from jmsframework.listener.processor import current_ids
from jmsframework.model.message import Message

if TYPE_CHECKING:
    from opentelemetry.trace import Span, SpanContext

_UNKNOWN = ("-", "-")
_MOST_FAILURES_REMEMBERED = 1000

# By listener and message id. A failure is logged after its span has ended, and often on another thread.
_failed_spans: OrderedDict[tuple[str, str | None], "SpanContext"] = OrderedDict()


class LogContext(logging.Filter):
    """Gives every record a `listener_id`, `message_id`, `trace_id` and `span_id`. Add it to a logging handler."""

    def filter(self, record: logging.LogRecord) -> bool:
        fields = vars(record)
        listener_id, message_id = current_ids.get() or _UNKNOWN
        listener_id = fields.setdefault("listener_id", listener_id)
        message_id = fields.setdefault("message_id", message_id)
        span = _current_span() or _failed_spans.get((str(listener_id), str(message_id)))
        trace_id, span_id = (f"{span.trace_id:032x}", f"{span.span_id:016x}") if span else _UNKNOWN
        fields.setdefault("trace_id", trace_id)
        fields.setdefault("span_id", span_id)
        return True


def remember_failure(listener_id: str, messages: Sequence[Message], span: "Span") -> None:
    """Have later records about these messages name this span."""
    if span.get_span_context().is_valid:
        for message in messages:
            _failed_spans[listener_id, message.message_id] = span.get_span_context()
        with suppress(KeyError):  # another thread trims it too
            while len(_failed_spans) > _MOST_FAILURES_REMEMBERED:
                _failed_spans.popitem(last=False)


def _current_span() -> "SpanContext | None":
    # There is no span unless something has imported OpenTelemetry, which is optional.
    get_current_span = getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None)
    span: SpanContext | None = get_current_span().get_span_context() if get_current_span else None
    return span if span and span.is_valid else None
