"""A user's function, with all that is needed to call it."""

import inspect
from collections.abc import Callable
from typing import Any

from jmsframework.client import RedeliveryPolicy
from jmsframework.concurrency.logs import get_logger
from jmsframework.listener.binding import Binding
from jmsframework.listener.config import ListenerConfig
from jmsframework.listener.stats import Counters
from jmsframework.messaging.conversion import MessageConverter

logger = get_logger("jmsframework.listener")


class Handler:
    def __init__(
        self, config: ListenerConfig, function: Callable[..., Any], binding: Binding, converter: MessageConverter
    ) -> None:
        self.config = config
        self.function = function
        self.binding = binding
        #: For its payloads and its results.
        self.converter = converter
        self.is_async = inspect.iscoroutinefunction(function)
        self.policy = RedeliveryPolicy(config.retry, f"Listener {config.id}", logger, {"listener_id": config.id})
        self.counters = Counters()
        self.has_warned_of_result = False
