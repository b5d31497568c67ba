from contextlib import ExitStack

import pytest

from jmsframework import BrokerService
from jmsframework.broker.limits import BrokerLimits
from tests.support.activemq import ActiveMQ
from tests.support.activemq_xml import SMALL_QUEUE_BYTES
from tests.support.embedded import EmbeddedProcess


@pytest.fixture(params=["embedded", "activemq"])
def own_broker(request):
    """A broker to kill or freeze. Starting one is slow, so a test tries `url` and `stomp_url` side by side."""
    with EmbeddedProcess() if request.param == "embedded" else ActiveMQ(scheduler=False) as broker:
        yield broker


@pytest.fixture
def link(broker_url, proxy):
    """A proxy in front of each broker in turn. The `template` fixture goes around it."""
    return proxy(broker_url)


@pytest.fixture
def small_url(request, broker_id, name):
    """Each broker in turn, set up so that a `small.*` queue holds its senders back from 64 KiB."""
    product, _, scheme = broker_id.partition("-")
    if product == "activemq":
        broker = request.getfixturevalue("activemq")
        yield broker.stomp_url if scheme == "stomp" else broker.url
        return
    with BrokerService(name, persistent=False, limits=BrokerLimits(memory_bytes=2 * SMALL_QUEUE_BYTES)) as broker:
        yield broker.add_connector(f"{scheme}://127.0.0.1:0")


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture(autouse=True)
def no_internal_errors(caplog):
    yield
    logged = [record.getMessage() for record in caplog.get_records("call")]
    assert not [line for line in logged if "nternal error" in line or "Exception in callback" in line]
