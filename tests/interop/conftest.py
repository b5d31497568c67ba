import pytest

from jmsframework import ConnectionFactory


@pytest.fixture
def peer(java, broker_url):
    """ActiveMQ's Java client, on the test's broker."""
    with java.connect(broker_url) as connection:
        yield connection


@pytest.fixture
def session(broker_url):
    with ConnectionFactory(broker_url).create_connection() as connection:
        connection.start()
        yield connection.create_session()
