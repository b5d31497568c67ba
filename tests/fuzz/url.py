"""Any text is refused with a JmsError, or gives options that can be shown and used. Nothing connects."""

import itertools

from jmsframework.client.options import ConnectionOptions
from jmsframework.model.errors import JmsError

_SECRET = "hunter2"
_URLS = [
    "tcp://localhost:61616?jms.prefetchPolicy.all=10&jms.sendTimeout=500&wireFormat.maxFrameSize=4096",
    "nio://[::1]:1?connectionTimeout=5&jms.connectResponseTimeout=-1&jms.closeTimeout=0",
    "stomp://user:p%40ss@broker.example?wireFormat.maxInactivityDuration=0&jms.clientID=a",
    "vm://name?broker.persistent=false&create=false&broker.dataDirectory=data",
    "failover:(tcp://a:1?jms.useAsyncSend=true,tcp://b:2)?randomize=false&timeout=3000&nested.connectionTimeout=1",
    "failover://tcp://a,tcp://b?initialReconnectDelay=1&maxReconnectDelay=-1&backOffMultiplier=1.5",
    "tcp://a?jms.redeliveryPolicy.maximumRedeliveries=-1&jms.redeliveryPolicy.redeliveryDelay=5"
    "&jms.redeliveryPolicy.initialRedeliveryDelay=0&jms.redeliveryPolicy.maximumRedeliveryDelay=9"
    "&jms.redeliveryPolicy.useExponentialBackOff=true&jms.redeliveryPolicy.backOffMultiplier=2",
]


def seeds():
    return [url.encode() for url in _URLS]


def check(data):
    try:
        options = ConnectionOptions.parse(data.decode(errors="surrogateescape"), "user", _SECRET)
    except JmsError:
        return
    shown = f"{options!r} {options.url} {options.url.notices()}"
    assert _SECRET not in shown or _SECRET.encode() in data.lower()
    # A wait that is not a finite time would stall a client for good.
    waits = [*itertools.islice(options.reconnect.delays(), 3), *map(options.retry.delay_after, (1, 2, 100))]
    assert all(0 <= wait < float("inf") for wait in waits), waits
