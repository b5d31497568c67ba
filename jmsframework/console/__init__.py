"""The web console. It needs the extra `console`."""

from jmsframework.admin.extras import missing_extra

try:
    from jmsframework.console.app import create_console
except ModuleNotFoundError as error:
    raise missing_extra("The console", error, "console") from error

__all__ = ["create_console"]
