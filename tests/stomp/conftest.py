import pytest

from jmsframework import JmsTemplate


@pytest.fixture
def openwire_url(request, broker_id):
    """The OpenWire port of the broker that `broker_url` names."""
    if broker_id.startswith("activemq"):
        return request.getfixturevalue("activemq").url
    return request.getfixturevalue("embedded_broker").add_connector("tcp://127.0.0.1:0")


@pytest.fixture
def openwire(openwire_url):
    with JmsTemplate.from_url(openwire_url) as template:
        yield template
