"""What to say when an optional dependency is not installed."""

from jmsframework.model.errors import ConfigurationError


def missing_extra(feature: str, error: ModuleNotFoundError, extra: str) -> ConfigurationError:
    return ConfigurationError(
        f'{feature} needs {error.name}. In a clone of jmsframework, run: pip install ".[{extra}]"'
    )
