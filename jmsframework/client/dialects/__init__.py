"""All that differs between brokers and protocols. Each link gets its dialect from the peer's greeting."""

from jmsframework.client.dialects.activemq import ActiveMqStomp, Dialect, Embedded, Stomp
from jmsframework.client.dialects.artemis import Artemis, is_artemis
from jmsframework.model.errors import UnsupportedError
from jmsframework.transport.url import LIKE_ACTIVEMQ_OPTION, BrokerAddress
from jmsframework.wire.commands import BrokerInfo

__all__ = ["Dialect", "choose_dialect"]

# By the product in STOMP's `server` header.
_SAFE_OVER_STOMP = ("ActiveMQ", "jmsframework")
_UNSAFE_OVER_STOMP = {
    "ActiveMQ-Artemis": (
        "it is Artemis, which over STOMP drops messages that have no consumer yet, and ignores transactions in "
        "acknowledgements. Use a tcp:// URL, with its OpenWire port (usually 61616)"
    ),
    "RabbitMQ": (
        "it is RabbitMQ, where a browse deletes messages, and selectors and delays are ignored. "
        "Use ActiveMQ Classic or Artemis"
    ),
}


def choose_dialect(greeting: BrokerInfo, endpoint: BrokerAddress) -> Dialect:
    """Raises UnsupportedError for a broker that could lose messages."""
    if greeting.stomp_server is not None:
        _check_stomp_server(greeting.stomp_server, endpoint)
        return ActiveMqStomp() if greeting.stomp_server.startswith("ActiveMQ/") else Stomp()
    if is_artemis(greeting):
        return Artemis()
    return Embedded() if (greeting.broker_url or "").startswith("vm://") else Dialect()


def _check_stomp_server(server: str, endpoint: BrokerAddress) -> None:
    product = server.partition("/")[0]
    if reason := _UNSAFE_OVER_STOMP.get(product):
        raise UnsupportedError(reason)
    if product not in _SAFE_OVER_STOMP and not endpoint.is_like_activemq():
        who = f"it calls itself {server!r:.80}" if server else "it does not say which broker it is"
        raise UnsupportedError(
            f"{who}, and STOMP brokers differ in ways that lose messages. If it behaves as ActiveMQ Classic does, "
            f"say so in the URL: {endpoint}?{LIKE_ACTIVEMQ_OPTION}=true"
        )
