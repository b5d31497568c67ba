"""The client's door. All that lies above it imports from here, and all of it is safe from any thread.

A `Session` sends, subscribes, pulls and makes transactions. Behind it, `sending/`, `receiving/` and `link/` run on
the I/O thread.
"""

from jmsframework.client.advisories import DurableSubscriber, read_advisory
from jmsframework.client.conditions import Condition, Conditions
from jmsframework.client.delivery import Delivery
from jmsframework.client.dialects import Dialect
from jmsframework.client.dialects.artemis.names import MANAGEMENT_ADDRESS, from_artemis, to_artemis
from jmsframework.client.handler_commit import HandlerCommit, Output
from jmsframework.client.identity import OUTBOX_ID_PROPERTY, copy_for_sending
from jmsframework.client.listening import ListenerSubscription
from jmsframework.client.messages import (
    CRON_PROPERTY,
    DELAY_PROPERTY,
    OutgoingMessage,
    check_priority,
    without_schedule,
)
from jmsframework.client.options import ConnectionOptions
from jmsframework.client.parked import id_before_parking
from jmsframework.client.parking import parking_prefix
from jmsframework.client.pool import Lease, Pool, PoolLimits, PoolStats, Purpose, detour
from jmsframework.client.receiving.config import LARGEST_PREFETCH, ConsumerConfig, Workers
from jmsframework.client.receiving.dead_letters import (
    CAUSE_PROPERTY,
    ORIGINAL_DESTINATION_PROPERTY,
    ORIGINAL_ID_PROPERTY,
    SUBSCRIPTION_PROPERTY,
    Cause,
)
from jmsframework.client.receiving.dispatch_queue import Load
from jmsframework.client.receiving.redelivery import RedeliveryPolicy
from jmsframework.client.receiving.requests import REPLY_TIMEOUT_PROPERTY, raise_if_failure, reply_timeout
from jmsframework.client.session import Session
from jmsframework.client.stored import StoredMessage, body_as_received
from jmsframework.client.subscription import Subscription
from jmsframework.client.transaction import HeldSends, Transaction
from jmsframework.client.waits import read_postponement

__all__ = [
    "CAUSE_PROPERTY",
    "CRON_PROPERTY",
    "DELAY_PROPERTY",
    "LARGEST_PREFETCH",
    "MANAGEMENT_ADDRESS",
    "ORIGINAL_DESTINATION_PROPERTY",
    "ORIGINAL_ID_PROPERTY",
    "OUTBOX_ID_PROPERTY",
    "REPLY_TIMEOUT_PROPERTY",
    "SUBSCRIPTION_PROPERTY",
    "Cause",
    "Condition",
    "Conditions",
    "ConnectionOptions",
    "ConsumerConfig",
    "Delivery",
    "Dialect",
    "DurableSubscriber",
    "HandlerCommit",
    "HeldSends",
    "Lease",
    "ListenerSubscription",
    "Load",
    "OutgoingMessage",
    "Output",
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
    "copy_for_sending",
    "detour",
    "from_artemis",
    "id_before_parking",
    "parking_prefix",
    "raise_if_failure",
    "read_advisory",
    "read_postponement",
    "reply_timeout",
    "to_artemis",
    "without_schedule",
]
