"""Spring Boot's JMS support for Python: listeners, templates, an ActiveMQ client and an embedded broker."""

import importlib
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jmsframework.application.application import JmsApplication, register_management_factory
from jmsframework.application.health import Health
from jmsframework.application.hooks import on_shutdown, on_startup
from jmsframework.client import PoolStats
from jmsframework.config import Settings
from jmsframework.config.loading import default_data_dir
from jmsframework.listener.caretaker import Caretaker, register_caretaker
from jmsframework.listener.declaration import Header, Qualifier, jms_listener
from jmsframework.listener.listener import Listener
from jmsframework.listener.stats import ListenerStats
from jmsframework.messaging.conversion import JsonMessageConverter, MessageConverter
from jmsframework.messaging.interceptors import Interceptor
from jmsframework.messaging.outgoing import SendOptions
from jmsframework.messaging.template import AsyncJmsTemplate, JmsTemplate
from jmsframework.model.ack_mode import AckMode
from jmsframework.model.destination import DEAD_LETTER_QUEUE, Destination, Queue, TemporaryQueue, TemporaryTopic, Topic
from jmsframework.model.errors import (
    BrokerError,
    ClosedError,
    CommitRefusedError,
    ConfigurationError,
    ConversionError,
    HandlerTimeoutError,
    IllegalStateError,
    InvalidClientIdError,
    InvalidDestinationError,
    InvalidPriorityError,
    InvalidPropertyError,
    InvalidSelectorError,
    JmsConnectionError,
    JmsError,
    JmsSecurityError,
    JmsTimeoutError,
    MessageFormatError,
    MessageTooLargeError,
    PoolExhaustedError,
    ProtocolError,
    RemoteError,
    ResourceAllocationError,
    SendTimeoutError,
    StoreError,
    TlsError,
    TransactionInDoubtError,
    TransactionRolledBackError,
    UnsupportedError,
    WrongProtocolError,
)
from jmsframework.model.java_types import Byte, Char, Float, Long, Short
from jmsframework.model.message import BytesMessage, MapMessage, Message, ObjectMessage, StreamMessage, TextMessage
from jmsframework.model.retry import Retry, RetryAfter
from jmsframework.scheduling.declaration import scheduled
from jmsframework.scheduling.job import Job
from jmsframework.scheduling.tick import Tick
from jmsframework.transport import vm
from jmsframework.transport.rendezvous import EmbeddedBroker
from jmsframework.transport.tls import TlsOptions

# Loaded on first use, so that a program that does without them starts sooner.
_LAZY = {
    "BrokerLimits": "jmsframework.broker.limits",
    "BrokerService": "jmsframework.broker.service",
    "Connection": "jmsframework.jms",
    "ConnectionFactory": "jmsframework.jms",
    "DeliveryMode": "jmsframework.jms",
    "MessageConsumer": "jmsframework.jms",
    "MessageProducer": "jmsframework.jms",
    "QueueBrowser": "jmsframework.jms",
    "Session": "jmsframework.jms",
    "Closing": "dependency_injector.wiring",
    "Provide": "dependency_injector.wiring",
}

if TYPE_CHECKING:
    from dependency_injector.wiring import Closing, Provide

    from jmsframework.broker.limits import BrokerLimits
    from jmsframework.broker.service import BrokerService
    from jmsframework.jms import (
        Connection,
        ConnectionFactory,
        DeliveryMode,
        MessageConsumer,
        MessageProducer,
        QueueBrowser,
        Session,
    )
else:

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_LAZY[name]), name)


def _make_broker(name: str, data_dir: Path | None) -> EmbeddedBroker:
    from jmsframework.broker.core import Broker

    return Broker(name, data_dir)


def _make_management(sources: Sequence[object]) -> Sequence[object]:
    from jmsframework.observability.management import management_sources

    return management_sources(sources)


@cache
def _load_caretaker() -> Caretaker:
    from jmsframework.django import connections

    return connections


vm.register_embedded_broker(_make_broker, default_data_dir)
register_management_factory(_make_management)
register_caretaker(_load_caretaker)

__all__ = [
    "DEAD_LETTER_QUEUE",
    "AckMode",
    "AsyncJmsTemplate",
    "BrokerError",
    "BrokerLimits",
    "BrokerService",
    "Byte",
    "BytesMessage",
    "Char",
    "ClosedError",
    "Closing",
    "CommitRefusedError",
    "ConfigurationError",
    "Connection",
    "ConnectionFactory",
    "ConversionError",
    "DeliveryMode",
    "Destination",
    "Float",
    "HandlerTimeoutError",
    "Header",
    "Health",
    "IllegalStateError",
    "Interceptor",
    "InvalidClientIdError",
    "InvalidDestinationError",
    "InvalidPriorityError",
    "InvalidPropertyError",
    "InvalidSelectorError",
    "JmsApplication",
    "JmsConnectionError",
    "JmsError",
    "JmsSecurityError",
    "JmsTemplate",
    "JmsTimeoutError",
    "Job",
    "JsonMessageConverter",
    "Listener",
    "ListenerStats",
    "Long",
    "MapMessage",
    "Message",
    "MessageConsumer",
    "MessageConverter",
    "MessageFormatError",
    "MessageProducer",
    "MessageTooLargeError",
    "ObjectMessage",
    "PoolExhaustedError",
    "PoolStats",
    "ProtocolError",
    "Provide",
    "Qualifier",
    "Queue",
    "QueueBrowser",
    "RemoteError",
    "ResourceAllocationError",
    "Retry",
    "RetryAfter",
    "SendOptions",
    "SendTimeoutError",
    "Session",
    "Settings",
    "Short",
    "StoreError",
    "StreamMessage",
    "TemporaryQueue",
    "TemporaryTopic",
    "TextMessage",
    "Tick",
    "TlsError",
    "TlsOptions",
    "Topic",
    "TransactionInDoubtError",
    "TransactionRolledBackError",
    "UnsupportedError",
    "WrongProtocolError",
    "jms_listener",
    "on_shutdown",
    "on_startup",
    "scheduled",
]
