"""Metrics, tracing, log context, the management endpoints and AsyncAPI documents."""

import importlib
from typing import TYPE_CHECKING, Any

from jmsframework.admin.extras import missing_extra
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
            raise missing_extra(name, missing, _LAZY[name]) from None


__all__ = ["LogContext", "Metrics", "Tracing"]
