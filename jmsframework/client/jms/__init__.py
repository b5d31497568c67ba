"""The plain blocking JMS API, in snake case: a thin face on the engine that templates and listeners use."""

from jmsframework.client.jms.browser import QueueBrowser
from jmsframework.client.jms.connection import Connection, ConnectionFactory
from jmsframework.client.jms.consumer import MessageConsumer
from jmsframework.client.jms.producer import DeliveryMode, MessageProducer
from jmsframework.client.jms.session import Session

__all__ = [
    "Connection",
    "ConnectionFactory",
    "DeliveryMode",
    "MessageConsumer",
    "MessageProducer",
    "QueueBrowser",
    "Session",
]
