"""The client's door. All that lies above it imports from here, and all of it is safe from any thread.

A `Session` sends, subscribes, pulls and makes transactions. Behind it, `sending/`, `receiving/` and `link/` run on
the I/O thread.
"""

from jmsframework.client.advisories import DurableSubscriber, read_advisory
from jmsframework.client.delivery import Delivery
from jmsframework.client.dialects import Dialect
from jmsframework.client.messages import CRON_PROPERTY, OutgoingMessage, check_priority, without_schedule
from jmsframework.client.options import ConnectionOptions
from jmsframework.client.pool import Lease, Pool, PoolLimits, PoolStats, Purpose, detour
from jmsframework.client.receiving.config import LARGEST_PREFETCH, ConsumerConfig, Workers
from jmsframework.client.receiving.dead_letters import (
    CAUSE_PROPERTY,
    ORIGINAL_DESTINATION_PROPERTY,
    ORIGINAL_ID_PROPERTY,
    SUBSCRIPTION_PROPERTY,
)
from jmsframework.client.receiving.dispatch_queue import Load
from jmsframework.client.receiving.redelivery import RedeliveryPolicy
from jmsframework.client.session import Session
from jmsframework.client.stored import StoredMessage, body_as_received
from jmsframework.client.subscription import Subscription
from jmsframework.client.transaction import Transaction

__all__ = [
    "CAUSE_PROPERTY",
    "CRON_PROPERTY",
    "LARGEST_PREFETCH",
    "ORIGINAL_DESTINATION_PROPERTY",
    "ORIGINAL_ID_PROPERTY",
    "SUBSCRIPTION_PROPERTY",
    "ConnectionOptions",
    "ConsumerConfig",
    "Delivery",
    "Dialect",
    "DurableSubscriber",
    "Lease",
    "Load",
    "OutgoingMessage",
    "Pool",
    "PoolLimits",
    "PoolStats",
    "Purpose",
    "RedeliveryPolicy",
    "Session",
    "StoredMessage",
    "Subscription",
    "Transaction",
    "Workers",
    "body_as_received",
    "check_priority",
    "detour",
    "read_advisory",
    "without_schedule",
]
