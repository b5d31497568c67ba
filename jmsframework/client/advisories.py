"""Reads what ActiveMQ announces on its advisory topics. For any thread."""

from dataclasses import dataclass

from jmsframework.client.delivery import Delivery
from jmsframework.model.destination import Destination
from jmsframework.wire.commands import ConsumerInfo, DestinationInfo


@dataclass(frozen=True, slots=True)
class DurableSubscriber:
    client_id: str
    name: str
    topic: str
    selector: str | None


def read_advisory(delivery: Delivery) -> Destination | DurableSubscriber | None:
    """None for an advisory about anything else."""
    match delivery.wire.data_structure:
        case DestinationInfo(destination=destination):
            return destination
        case ConsumerInfo(subscription_name=str(name)) as info:
            return DurableSubscriber(info.client_id or "", name, info.destination.name, info.selector)
    return None
