"""The web console. It needs the extra `console`."""

from jmsframework.model.errors import ConfigurationError

try:
    from jmsframework.console.app import create_console
except ModuleNotFoundError as error:
    raise ConfigurationError(f"The console needs {error.name}: pip install 'jmsframework[console]'") from error

__all__ = ["create_console"]
