"""Metrics, tracing, log context, the management endpoints and AsyncAPI documents."""

import importlib
from typing import TYPE_CHECKING, Any

from jmsframework import ConfigurationError
from jmsframework.observability.logs import LogContext

# Each has an optional dependency, in the extra of its module's name.
_LAZY = {"Metrics": "metrics", "Tracing": "tracing"}

if TYPE_CHECKING:
    from jmsframework.observability.metrics import Metrics
    from jmsframework.observability.tracing import Tracing
else:

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        try:
            return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
        except ModuleNotFoundError as missing:
            raise ConfigurationError(
                f'{name} needs {missing.name}. In a clone of jmsframework, run: pip install ".[{_LAZY[name]}]"'
            ) from None


__all__ = ["LogContext", "Metrics", "Tracing"]
