"""Log records as JSON, with the fields that Spring Boot gives its three structured formats."""

import logging
import re
import socket
from abc import ABC, abstractmethod
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from pythonjsonlogger.json import JsonFormatter

from jmsframework.config.logs import Structured
from jmsframework.model.causes import describe

Fields = dict[str, Any]

_JAVA_LEVEL_NAMES = {"WARNING": "WARN", "CRITICAL": "FATAL"}
_SYSLOG_SEVERITIES = ((logging.CRITICAL, 2), (logging.ERROR, 3), (logging.WARNING, 4), (logging.INFO, 6))
_SYSLOG_DEBUG = 7


@dataclass(frozen=True, slots=True, kw_only=True)
class _Event:
    record: logging.LogRecord
    message: str
    level: str
    time: datetime
    trace_id: str | None
    span_id: str | None
    error_type: str | None
    error_message: str | None
    stack_trace: str | None
    #: The listener's and the message's id, and whatever the call gave as `extra=`.
    context: Fields


class _SpringFormatter(JsonFormatter, ABC):
    def __init__(self, keys: Structured, application_name: str | None) -> None:
        super().__init__()
        self._keys = keys
        self._application_name = application_name

    @abstractmethod
    def lay_out(self, event: _Event) -> Fields:
        """The JSON object."""

    def add_fields(self, log_data: Fields, record: logging.LogRecord, message_dict: Fields) -> None:
        context: Fields = {}
        super().add_fields(context, record, message_dict)
        for name in ("listener_id", "message_id", "trace_id", "span_id"):
            if context.get(name) == "-":
                del context[name]
        error = record.exc_info[1] if record.exc_info else None
        stacks = [context.pop(name, None) for name in ("exc_info", "stack_info")]
        event = _Event(
            record=record,
            message=str(context.pop("message", None) or message_dict.get("message", "")),
            level=_JAVA_LEVEL_NAMES.get(record.levelname, record.levelname),
            time=datetime.fromtimestamp(record.created, UTC),
            trace_id=context.pop("trace_id", None),
            span_id=context.pop("span_id", None),
            error_type=None if error is None else type(error).__qualname__,
            error_message=None if error is None else describe(error).removeprefix(f"{type(error).__name__}: "),
            stack_trace="\n".join(filter(None, stacks)) or None,
            context=context,
        )
        log_data.update(self.lay_out(event))


class _Ecs(_SpringFormatter):
    def lay_out(self, event: _Event) -> Fields:
        record, service = event.record, self._keys.ecs.service
        fields = {
            "@timestamp": event.time,
            "log": {"level": event.level, "logger": record.name},
            "process": {"pid": record.process, "thread": {"name": record.threadName}},
            "service": {
                "name": service.name or self._application_name,
                "version": service.version,
                "environment": service.environment,
                "node": {"name": service.node_name},
            },
            "message": event.message,
            "trace": {"id": event.trace_id},
            "span": {"id": event.span_id},
            "error": {"type": event.error_type, "message": event.error_message, "stack_trace": event.stack_trace},
            "ecs": {"version": "8.11"},
        }
        return _with_context(fields, event.context)


class _Logstash(_SpringFormatter):
    def lay_out(self, event: _Event) -> Fields:
        fields = {
            "@timestamp": event.time.astimezone(),
            "@version": "1",
            "message": event.message,
            "logger_name": event.record.name,
            "thread_name": event.record.threadName,
            "level": event.level,
            "level_value": event.record.levelno * 1000,
            "traceId": event.trace_id,
            "spanId": event.span_id,
            "stack_trace": event.stack_trace,
        }
        return _with_context(fields, event.context)


class _Gelf(_SpringFormatter):
    def lay_out(self, event: _Event) -> Fields:
        record, gelf = event.record, self._keys.gelf
        fields = {
            "version": "1.1",
            "short_message": event.message if event.message.strip() else "(blank)",  # Graylog refuses an empty one
            "timestamp": round(record.created, 3),
            "level": next((number for level, number in _SYSLOG_SEVERITIES if record.levelno >= level), _SYSLOG_DEBUG),
            "host": gelf.host or self._application_name or socket.gethostname(),
            "full_message": event.stack_trace and f"{event.message}\n\n{event.stack_trace}",
            "_level_name": event.level,
            "_process_pid": record.process,
            "_process_thread_name": record.threadName,
            "_service_version": gelf.service.version,
            "_log_logger": record.name,
            "_traceId": event.trace_id,
            "_spanId": event.span_id,
            "_error_type": event.error_type,
            "_error_message": event.error_message,
            "_error_stack_trace": event.stack_trace,
        }
        # GELF has only texts and numbers.
        context = {
            _gelf_name(str(name)): value if value is None or type(value) in (int, float) else str(value)
            for name, value in event.context.items()
        }
        return _with_context(fields, context)


_FORMATS: dict[str | None, type[_SpringFormatter]] = {"ecs": _Ecs, "logstash": _Logstash, "gelf": _Gelf}


def structured_formatter(keys: Structured, application_name: str | None) -> logging.Formatter:
    return _FORMATS[keys.format.console](keys, application_name)


def _with_context(fields: Fields, context: Fields) -> Fields:
    """The format's own fields win. What is None is left out."""
    fields = _without_none(fields)
    return fields | {name: value for name, value in context.items() if name not in fields and value is not None}


def _without_none(fields: Fields) -> Fields:
    inner = {name: _without_none(value) or None if isinstance(value, dict) else value for name, value in fields.items()}
    return {name: value for name, value in inner.items() if value is not None}


def _gelf_name(name: str) -> str:
    """Graylog drops a field named `_id`, or with other characters than these."""
    return "_id_" if name == "id" else "_" + re.sub(r"[^\w.-]", "_", name, flags=re.ASCII)
