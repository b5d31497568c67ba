"""The plain blocking JMS API, in snake case: a thin face on the engine that templates and listeners use."""

from jmsframework.jms.browser import QueueBrowser
from jmsframework.jms.connection import Connection, ConnectionFactory
from jmsframework.jms.consumer import MessageConsumer
from jmsframework.jms.producer import DeliveryMode, MessageProducer
from jmsframework.jms.session import Session

__all__ = [
    "Connection",
    "ConnectionFactory",
    "DeliveryMode",
    "MessageConsumer",
    "MessageProducer",
    "QueueBrowser",
    "Session",
]
