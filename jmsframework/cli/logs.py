"""Sets logging up for the commands that keep running."""

import logging
import sys

from jmsframework.admin.display import as_text
from jmsframework.config import Settings
from jmsframework.config.logs import Level, Logging
from jmsframework.observability.logs import LogContext

_LEVELS: dict[Level, int] = {
    "trace": 5,
    "debug": logging.DEBUG,
    "info": logging.INFO,
    "warn": logging.WARNING,
    "warning": logging.WARNING,
    "error": logging.ERROR,
    "fatal": logging.CRITICAL,
    "critical": logging.CRITICAL,
    "off": sys.maxsize,
}
_HANDLER_NAME = "jms"


class _TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        listener_id, message_id, trace_id = map(vars(record).get, ("listener_id", "message_id", "trace_id"))
        # The framework's own lines name the listener and the message already.
        ids = [] if listener_id == "-" or record.name.startswith("jmsframework.") else [listener_id, message_id]
        if trace_id != "-":
            ids.append(trace_id)
        record.handling = f"[{' '.join(map(str, ids))}] " if ids else ""
        return as_text(super().format(record))


def start_logging(settings: Settings) -> None:
    configure_logging(settings.bind("logging", Logging), settings.spring.application.name)


def configure_logging(keys: Logging, application_name: str | None, *, with_pid: bool = False) -> None:
    """What an application has set up itself stays, except where a key says otherwise."""
    root = logging.getLogger()
    for earlier in [each for each in root.handlers if each.name == _HANDLER_NAME]:  # before a reload
        root.removeHandler(earlier)
    own = logging.StreamHandler()
    own.name = _HANDLER_NAME
    own.addFilter(LogContext())
    pid = "%(process)d " if with_pid else ""
    own.setFormatter(_TextFormatter(f"%(asctime)s %(levelname)-7s {pid}%(handling)s%(message)s"))
    logging.basicConfig(level=logging.INFO, handlers=[own])

    if keys.structured.format.console:
        from jmsframework.observability.structured_logs import structured_formatter

        if not any(map(_is_console, root.handlers)):
            root.addHandler(own)
        for handler in filter(_is_console, root.handlers):
            handler.addFilter(LogContext())
            handler.setFormatter(structured_formatter(keys.structured, application_name))
        logging.captureWarnings(True)

    for key, level in keys.level.items():
        for name in keys.group.get(key, [key]):
            for logger in _loggers_named(name):
                logger.setLevel(_LEVELS[level])


def _is_console(handler: logging.Handler) -> bool:
    return isinstance(handler, logging.StreamHandler) and handler.stream in (sys.stdout, sys.stderr)


def _loggers_named(name: str) -> list[logging.Logger]:
    """LOGGING_LEVEL_MY_SHOP arrives as `my.shop`, so a name also stands for the imported module that it may spell."""
    if name.lower() == "root":
        return [logging.getLogger()]
    modules = [module for module in list(sys.modules) if module.replace("_", ".").lower() == name]
    return [logging.getLogger(each) for each in {name, *modules}]
